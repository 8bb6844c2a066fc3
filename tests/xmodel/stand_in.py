"""Builds a DPU in software that runs under Debian's VART, and gives its environment."""

import os
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.xmodel import models

_HERE = Path(__file__).parent
_FLAGS = {
    "device": ["-lvart-dpu-controller", "-lvart-buffer-object"],
    "shim": ["-lvart-runner", "-lxir", "-lunilog", "-lglog"],
}
OTHER_FINGERPRINT = 0x101000016010406
FAULTS = {
    "flip": "one bit of the last slot's output is wrong, in one run of `every`",
    "skip": "one run of `every` writes nothing",
    "slot": "the last slot of a batch gets the answer of the first",
    "dead": "no run writes anything",
    "wrong": "the last value of each output is always off by one",
    "core": "the same, but only on the last core",
    "hang": "a run never ends",
    "timeout": "a run aborts as VART does when a DPU takes too long",
    "fingerprint": "it is another DPU than the models were compiled for",
    "absent": "there is no DPU",
    "start-status": "execute_async gives a status of 1",
    "end-status": "wait gives a status of 1",
}


def is_installed():
    return Path("/usr/include/xir/dpu_controller.hpp").exists()


def compiler(source, output, *flags):
    """A compiler at work, for `finish` to wait for."""
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-Wall", "-pthread", source, *flags]
    return subprocess.Popen([*command, "-o", output])


def finish(*compilers):
    for process in [process for process in compilers if process.wait()]:
        raise subprocess.CalledProcessError(process.returncode, process.args)


@dataclass(frozen=True)
class StandIn:
    folder: Path

    @classmethod
    def build(cls, folder):
        native = _HERE / "native"
        shared = ["-O1", "-shared", "-fPIC", "-I", native]
        finish(
            *(
                compiler(native / f"{name}.cpp", folder / f"lib{name}.so", *shared, *flags)
                for name, flags in _FLAGS.items()
            )
        )
        return cls(folder)

    def device(self, folder, *, batch=1, cores=1, milliseconds=0, fault="", after=0, every=50):
        """A new DPU, with its files in `folder`. The first `after` runs of a process are sound."""
        assert fault in ("", *FAULTS), fault
        device = Dpu(folder / "counters", folder / "network.xmodel", {})
        device.counters.write_bytes(bytes(16))
        device.model.write_bytes(models.network())
        settings = {
            "BATCH": batch,
            "CORES": cores,
            "MICROSECONDS": round(1000 * milliseconds),
            "FAULT": fault,
            "AFTER": after,
            "EVERY": every,
            "FINGERPRINT": OTHER_FINGERPRINT if fault == "fingerprint" else models.FINGERPRINT,
            "COUNTERS": device.counters,
            "SHIM": self.folder / "libshim.so",
        }
        path = [str(_HERE / "binding"), *filter(None, [os.environ.get("PYTHONPATH")])]
        device.environment.update(
            {f"STAND_IN_{name}": str(value) for name, value in settings.items()},
            LD_PRELOAD=str(self.folder / "libdevice.so"),
            PYTHONPATH=os.pathsep.join(path),
        )
        return device


@dataclass(frozen=True)
class Dpu:
    counters: Path
    model: Path
    """A file that it can run: `models.network`."""
    environment: dict

    @property
    def runs(self):
        """How many have ended, in all processes. A whole batch is one."""
        return struct.unpack("2q", self.counters.read_bytes())[0]

    @property
    def most_threads(self):
        """The greatest number of one process's threads that were in the device at once."""
        return struct.unpack("2q", self.counters.read_bytes())[1]

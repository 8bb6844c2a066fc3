"""Any OpenCL driver, with npuvet's own kernels or those of a spec."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
from typing import Any, Iterator, Sequence

from ..target import Cause, Session, SpecMistakeError, Target, UnavailableError
from . import driver
from .launch import Launch
from .oclgrind import Oclgrind
from .plan import MistakeError, Plan

_OCLGRIND_WORK = 1 << 18  # which takes it a few seconds


class OpenCL(Target):
    name = "opencl"
    summary = "an OpenCL device, with npuvet's dense and matmul kernels or those of a spec"
    script = "opencl"
    formats = ("opencl",)
    optional = ("platform", "device", "spec", "oclgrind", "oclgrind_limit")

    def __init__(self, options: dict[str, str]) -> None:
        cl, wanted = driver.library(), options.get("oclgrind", "no")
        limit = options.get("oclgrind_limit", str(_OCLGRIND_WORK))
        if not limit.isdecimal():
            raise UnavailableError("oclgrind_limit is a whole number of products")
        if wanted not in ("yes", "no") and not os.path.isfile(wanted):
            raise UnavailableError("oclgrind is yes, no, or the path of liboclgrind-rt-icd.so")
        self._limit = int(limit)
        if "spec" in options:
            # Or PoCL compiles anew for each size of group, which in a sweep is most cases.
            os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
        path = "" if wanted == "yes" else os.path.abspath(wanted)
        self._oclgrind = None if wanted == "no" else Oclgrind(cl, path)
        device = driver.choose(cl, options.get("platform", ""), options.get("device", ""))
        self._driver = driver.Driver(cl, device)

    @classmethod
    def versions(cls) -> dict[str, str]:
        # In another process, since Oclgrind's must yet be split from one that has listed no driver.
        forking, cl = multiprocessing.get_context("fork"), driver.library()
        probe = forking.Process(target=_probe, args=(cl,))
        probe.start()
        probe.join()
        if probe.exitcode:
            driver.devices(cl)  # raises, with what to do
        return {"pyopencl": cl.VERSION_TEXT}

    def driver(self) -> dict[str, str]:
        device = self._driver.device
        return {
            "platform": f"{device.platform.name}, {' '.join(device.platform.version.split())}",
            "device": device.name.strip(),
            "driver": device.driver_version,
            **({"oclgrind": self._oclgrind.version} if self._oclgrind else {}),
        }

    @classmethod
    def cause(cls, log: str) -> Cause | None:
        if 'Executable "ld" doesn\'t exist' in log:
            return Cause("PoCL needs ld on the PATH, so install binutils", is_refusal=True)
        return Cause("on a CPU device a wild read or write does that, and oclgrind=yes finds it")

    def load(self, model: bytes) -> Session:
        return _Session(self._driver, Plan.decode(model), self._oclgrind, self._limit)


class _Session(Launch):
    """Oclgrind runs the first input, before a wild write can end the process."""

    def __init__(
        self, device: driver.Driver, plan: Plan, oclgrind: Oclgrind | None, limit: int
    ) -> None:
        self._oclgrind, self._limit = oclgrind, limit
        with _blaming(plan):
            super().__init__(device, plan)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if self._oclgrind and "oclgrind" not in self._counters:
            if self._plan.work > self._limit:
                trouble = f"that needs oclgrind_limit={self._plan.work}"
            else:
                trouble = self._oclgrind.check(self._plan, inputs)
            if trouble:
                self.unchecked = f"Oclgrind did not check it: {trouble}"
            self._counters["oclgrind"] = float(not trouble)
        with _blaming(self._plan):
            return super().run(inputs)


@contextlib.contextmanager
def _blaming(plan: Plan) -> Iterator[None]:
    """Marks a mistake as the user's. If npuvet's own kernels do not build, the driver fails."""
    try:
        yield
    except MistakeError as error:
        raise SpecMistakeError(error) if plan.spec else error from None


def _probe(cl: Any) -> None:
    try:
        driver.devices(cl)
    except UnavailableError:
        os._exit(1)
    os._exit(0)

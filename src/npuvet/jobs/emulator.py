"""The `emulator` job: QEMU, and an aarch64 Python with runtimes in it. It needs no root."""

from __future__ import annotations

import compileall
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from npuvet.errors import NpuvetError, quoted_lines
from npuvet.link import emulator

# As the host's, which can then write the bytecode. Under QEMU that would take minutes.
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_GLIBC = 34  # LiteRT's wheel is tagged for 2.27, and needs 2.29
_RUNTIMES = ("numpy", "ml-dtypes", "ai-edge-litert")
_NEVER_IMPORTED = re.compile("/(tests?|idlelib|lib2to3|pip)/")


def set_up_emulator(packages: Sequence[str] = ()) -> Path:
    """Raises NpuvetError. What is there already is kept, so it can be run again to add packages."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise NpuvetError("the emulator is for Linux on x86-64.")
    if odd := [name for name in packages if name.startswith("-")]:
        raise NpuvetError(f"{odd[0][:80]!r} is not the name of a package.")
    folder = emulator.folder()
    guest, ready = folder / emulator.GUEST, folder / emulator.READY
    library = guest / f"lib/python{_PYTHON}"
    if not ready.exists() or not library.is_dir():
        ready.unlink(missing_ok=True)
        _create(folder / emulator.QEMU, "linux-64", "qemu-execve-aarch64>=10")
        system = (f"python={_PYTHON}", "libstdcxx", f"sysroot_linux-aarch64=2.{_GLIBC}")
        _create(guest, "linux-aarch64", *system)
        packages = [*_RUNTIMES, *packages]
    if packages:
        tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _GLIBC + 1))]
        _call(
            *(sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"),
            *("--target", str(library / "site-packages"), "--only-binary", ":all:"),
            *(f"--platform={tag}_aarch64" for tag in tags),
            *packages,
        )
        compileall.compile_dir(library, quiet=2, rx=_NEVER_IMPORTED, workers=0)
    _call(*emulator.command("cortex-a53"), str(emulator.python()), "-c", "import numpy")
    ready.touch()
    return folder


def _create(prefix: Path, system: str, *packages: str) -> None:
    program = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if program is None:
        raise NpuvetError("it needs micromamba, mamba or conda on the PATH. Install one of them.")
    if (prefix / "conda-meta").is_dir():  # of a try that was cut short
        shutil.rmtree(prefix)
    _call(
        *(program, "create", "--quiet", "--yes", "--prefix", str(prefix)),
        *("--override-channels", "--channel", "conda-forge", *packages),
        CONDA_SUBDIR=system,
        CONDA_OVERRIDE_GLIBC=f"2.{_GLIBC}",
        MAMBA_PYC="false",
    )


def _call(*words: str, **variables: str) -> None:
    done = subprocess.run(
        words,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        name = "pip" if "pip" in words else os.path.basename(words[0])
        said = quoted_lines(done.stdout.strip().splitlines()[-8:])
        raise NpuvetError(
            f"cannot set up the emulator: {name} gave status {done.returncode}.{said}"
        )

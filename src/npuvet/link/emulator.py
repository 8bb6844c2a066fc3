"""Where the aarch64 Python of `npuvet emulator` lies, and how QEMU runs it as a chosen core."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from pathlib import Path

from npuvet.errors import NpuvetError

FOLDER_VARIABLE = "NPUVET_EMULATOR"
QEMU, GUEST, READY = "qemu", "aarch64", "ready"


def folder() -> Path:
    import platformdirs  # which few runs need

    named = os.environ.get(FOLDER_VARIABLE)
    return Path(named).absolute() if named else platformdirs.user_data_path("npuvet") / "emulator"


def python() -> Path:
    return folder() / GUEST / "bin/python3"


def command(core: str) -> list[str]:
    """The words before a program's. This QEMU gives it the core's own /proc/cpuinfo too, from
    which kernel libraries choose their code."""
    root = folder() / GUEST / "aarch64-conda-linux-gnu/sysroot"
    return [_qemu(), "-cpu", core, "-L", str(root)]


def require_core(core: str) -> None:
    """QEMU's own properties may follow the name, as in `max,sme=off`."""
    if not (folder() / READY).exists():
        raise NpuvetError(f"there is no emulator in {folder()}. Set it up with `npuvet emulator`.")
    if core.partition(",")[0] not in cores():
        raise NpuvetError(f"QEMU has no core {core[:80]!r}. Choose from {', '.join(cores())}.")


def cores() -> list[str]:
    return _said(_qemu(), "-cpu", "help").partition(":")[2].split()


def described(core: str) -> str:
    version = re.search(r"version (\S+)", _said(_qemu(), "--version"))
    return f"QEMU {version[1] if version else 'of no known version'} as a {core}"


def _qemu() -> str:
    return str(folder() / QEMU / "bin/qemu-execve-aarch64")


@functools.cache
def _said(*words: str) -> str:
    try:
        return subprocess.run(words, capture_output=True, text=True, check=False).stdout
    except OSError as error:
        raise NpuvetError(
            f"cannot run {words[0]}: {error.strerror}. Set it up again with `npuvet emulator`."
        ) from None

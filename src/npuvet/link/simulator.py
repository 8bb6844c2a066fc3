"""Sets an agent up for VeriSilicon's library, which may be the simulator."""

from __future__ import annotations

import ctypes.util
import functools
import os
import re
from pathlib import Path

import platformdirs

from npuvet.device.nbg import library
from npuvet.device.nbg.chips import CHIPS
from npuvet.errors import NpuvetError
from npuvet.link.spec import TargetSpec

FOLDER_VARIABLE = "NPUVET_SIMULATOR"
FILES = (
    *("libOpenVX.so", "libVSC.so", "libGAL.so", "libArchModelSw.so", "libNNArchPerf.so"),
    *("libEmulator.so", "libvdtproxy.so"),
)

_CHIP_VARIABLE, _SEARCH_VARIABLE = "VSIMULATOR_CONFIG", "LD_LIBRARY_PATH"
# Given no size, the simulator clears 4 GiB as it loads, which takes seconds. Given one, it takes
# only the pages that it uses.
_MEMORY_VARIABLE, _MEMORY_BYTES = "VSIMULATOR_CONTIGUOUS_SIZE", 1 << 30


def folder() -> Path:
    """Where the simulator is, or would be unpacked to."""
    named = os.environ.get(FOLDER_VARIABLE)
    return Path(named).absolute() if named else platformdirs.user_data_path("npuvet") / "simulator"


def is_unpacked() -> bool:
    return all((folder() / name).is_file() for name in FILES)


def variables(spec: TargetSpec, *, is_remote: bool = False) -> dict[str, str]:
    """What must be in the environment before the agent of this target starts."""
    if spec.name != "openvx":
        return {}
    options = dict(spec.options)
    # A board's library ignores the simulator's variables, and any library may be a simulator.
    found = {"DISABLE_IDE_DEBUG": "1", library.PATH_VARIABLE: ""}
    found[_MEMORY_VARIABLE] = os.environ.get(_MEMORY_VARIABLE) or str(_MEMORY_BYTES)
    if is_remote:
        if options.get("simulator") == "yes":
            raise NpuvetError("simulator=yes is this machine's. With --on, give library=PATH.")
        found[library.PATH_VARIABLE] = options.get("library", "")
    elif path := _library(options.get("simulator"), options.get("library")):
        found[library.PATH_VARIABLE] = path
        if beside := os.path.dirname(path):  # the libraries that it needs, and not another's
            found[_SEARCH_VARIABLE] = os.pathsep.join([beside, *_searched()])
    if "chip" in options and not os.environ.get(_CHIP_VARIABLE):
        found[_CHIP_VARIABLE] = configuration(_number(options["chip"]))
    return found


def _library(wish: str | None, path: str | None) -> str:
    """Empty for the system's. Where that and the simulator could both be meant, the user says."""
    if wish not in (None, "yes", "no"):
        raise NpuvetError("openvx takes simulator=yes or simulator=no.")
    if wish == "yes" and path:
        raise NpuvetError("openvx takes simulator=yes or library=PATH, and not both.")
    if wish == "yes" and not is_unpacked():
        raise NpuvetError(f"there is no simulator in {folder()}. First {library.GET_SIMULATOR}.")
    if path:
        return os.path.abspath(os.path.expanduser(path)) if os.sep in path else path
    if wish == "no" or not is_unpacked():
        return ""
    if wish is None and (own := _systems_library()):
        if own.parent.name and own.with_name("libEmulator.so").is_file():
            return ""  # a simulator too, which the user has set up
        raise NpuvetError(
            f"this machine has both {own} and the simulator. "
            "Choose with --target openvx:simulator=no or --target openvx:simulator=yes"
        )
    return str(folder() / FILES[0])


def _searched() -> list[str]:
    return list(filter(None, os.environ.get(_SEARCH_VARIABLE, "").split(os.pathsep)))


def _systems_library() -> Path | None:
    """Found without loading it. Vendors also copy theirs to /usr/lib, and leave out ldconfig."""
    paths = (Path(x, name) for x in (*_searched(), "/usr/lib") for name in library.SYSTEM_NAMES)
    return next(filter(os.path.exists, paths), None) or _registered_library()


@functools.cache
def _registered_library() -> Path | None:
    name = ctypes.util.find_library("OpenVX")
    return Path(name) if name else None


def configuration(chip: int) -> str:
    """The simulator's name for a chip. Empty if it has none."""
    suffix = f"_PID0X{chip:X}"
    if chip in CHIPS:
        return CHIPS[chip].core + suffix
    # Its own list is nowhere but in its text. GPUs share the ids, and have other prefixes.
    emulator = (folder() / "libEmulator.so").read_bytes() if is_unpacked() else b""
    names = re.findall(rb"\0((?:VIP|GCNANO)\w+%s)(?=\0)" % suffix.encode(), emulator)
    return str(names[0].decode()) if names else ""


def _number(text: str) -> int:
    if not re.fullmatch("0[xX][0-9a-fA-F]{1,8}", text):
        raise NpuvetError(f"chip={text} is not a chip's id, such as 0x88.")
    return int(text, 16)

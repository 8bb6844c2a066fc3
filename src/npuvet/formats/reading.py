"""Opens a model file, whose format its content tells."""

from __future__ import annotations

import contextlib
import stat
from pathlib import Path

from npuvet import formats
from npuvet.errors import NpuvetError
from npuvet.files import readable
from npuvet.formats.compiled import ModelFile
from npuvet.formats.content import MOST_MODEL_BYTES
from npuvet.formats.format import Format
from npuvet.formats.network import MalformedError, Network, require_order

_LFS_POINTER = b"version https://git-lfs"
_HEAD = 64


def read(path: Path) -> Network:
    """A model that is to be taken apart, which a compiled one cannot be."""
    model = read_any(path)
    if not isinstance(model, Network):
        raise NpuvetError(f"{path} is compiled, and this needs a TFLite or ONNX model.")
    return model


def read_any(path: Path) -> ModelFile:
    """Raises NpuvetError, with the cause, for anything but a whole model."""
    try:
        with readable(path):
            reader = (format := format_of(path)).module("reader")
            if not format.maps_weights:
                require_size(path)
            model: ModelFile = (
                reader.read_file(path)
                if format.maps_weights
                else reader.read(path.read_bytes(), path.parent)
            )
            if isinstance(model, Network):
                require_order(model)
    except MalformedError as error:
        raise NpuvetError(f"cannot read {path}: {error}.") from None
    return model


def is_library(path: Path) -> bool:
    """Whether it is an ELF file, as a network in C is once it has been built."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"\x7fELF"
    return False


def require_size(path: Path) -> None:
    if (size := path.stat().st_size) > MOST_MODEL_BYTES:
        raise NpuvetError(f"cannot read {path}: it has {size:,} bytes, and the limit is 2 GiB.")


def format_of(path: Path) -> Format:
    if not stat.S_ISREG(path.stat().st_mode):
        raise MalformedError(f"it is {'a folder' if path.is_dir() else 'not a regular file'}")
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if not head:
        raise MalformedError("it is empty")
    if _LFS_POINTER in head:
        raise MalformedError("it is a Git LFS pointer and not the model. Run `git lfs pull`")
    every = formats.FORMATS.values()
    for each in every:
        if any(head.startswith(mark, offset) for offset, mark in each.marks):
            return each
    if path.suffix in (".c", ".h"):
        raise MalformedError("it is one file of C. Give the folder that holds the network")
    # A compiled model may have no mark, and its reader can best say what else bears its suffix.
    for each in every:
        if each.is_compiled and path.suffix.lower() in each.suffixes:
            return each
    known = " nor ".join(each.title for each in every if each.suffixes)
    raise MalformedError(f"it is neither {known} model. It begins {head[:16]!r}")

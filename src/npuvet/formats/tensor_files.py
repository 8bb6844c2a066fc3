"""The files in which users keep tensors. Reading raises MalformedError with the cause."""

from __future__ import annotations

import mmap
import re
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from npuvet.device import foreign
from npuvet.device.extras import how_to_add
from npuvet.formats import onnx
from npuvet.formats.network import MalformedError
from npuvet.tensor import Array

MOST_FILE_BYTES = 1 << 31

IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# In a folder only these count. A file that is named on its own is raw if it is none of the others.
SUFFIXES = (".npy", ".npz", ".pb", ".bin", ".raw", ".dat", *IMAGES)

TEXTS = (".csv", ".json", ".tsv", ".txt")

# NumPy reads a header as Python. An encrypted or oddly packed zip gives a RuntimeError.
_NUMPY_ERRORS = (
    *(ValueError, EOFError, SyntaxError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error, RuntimeError),
)


def natural(path: Path) -> list[int | str]:
    """A sort key under which `2.png` comes before `10.png`."""
    return [int(x) if x.isdecimal() else x.lower() for x in re.split("([0-9]{1,18})", path.name)]


def read_array(path: Path) -> Array:
    """From a .npy file, which is only mapped until it is `copied`, or an ONNX .pb file."""
    if path.suffix.lower() == ".pb":
        return _numbers(onnx.FORMAT.module("tensors").read_file(path)[1])
    try:
        # Mapped first, which finds a header that promises more than the file holds.
        return _numbers(np.lib.format.open_memmap(path, "r"))  # type: ignore[no-untyped-call,unused-ignore]
    except _NUMPY_ERRORS as error:
        raise MalformedError(f"it is not a whole .npy file of numbers ({error})") from None


def read_archive(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as members:
            if sum(member.file_size for member in members.infolist()) > MOST_FILE_BYTES:
                raise MalformedError("its arrays pass the limit of 2 GiB")
        with np.load(path) as archive:
            return {name: _numbers(archive[name]) for name in archive.files}
    except (*_NUMPY_ERRORS, MemoryError) as error:
        raise MalformedError(f"it is not a whole .npz file of numbers ({error})") from None


def write_archive(file: Path | BinaryIO, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez`, which cannot take an array that is named `file`.

    A type that NumPy lacks is written as the bits of its values.
    """
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, foreign.bits(array))


def read_image(path: Path, size: tuple[int, int] | None, channels: int) -> Array:
    """Upright, as [height, width, channel] from 0 to 255, and resized to any `size`."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise MalformedError(f"images need the package Pillow. {how_to_add('images')}") from None
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            assert image is not None
            if image.mode == "F":  # `convert` would make 0 to 1 black
                raise MalformedError("its pixels are floats. Save them as .npy")
            if image.mode.startswith("I"):  # over 8 bits, which `convert` would clip and not scale
                has_range = image.mode != "I" or opened.format in ("PNG", "PPM")
                image = Image.fromarray(_in_eight_bits(np.asarray(image), has_range))
            image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
            if size:
                image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise MalformedError(f"it is not a whole image ({error})") from None
    return np.asarray(image).reshape(image.height, image.width, channels)


def _in_eight_bits(pixels: Array, has_range: bool) -> Array:
    """Where the format does not make 65,535 white, only the pixels tell how many bits are used."""
    if pixels.min() < 0 or pixels.max() > 0xFFFF:
        raise MalformedError("its pixels are outside 0 to 65,535. Save them as .npy")
    step = 257 if has_range or pixels.max() > 0xFF else 1
    return np.asarray(np.rint(pixels / step).astype(np.uint8))


def _numbers(array: object) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise MalformedError("it holds something other than numbers")
    return array


def copied(array: Array) -> Array:
    """In memory, and in this machine's byte order. The pages of a mapped file are let go."""
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap):
        base.madvise(mmap.MADV_DONTNEED)
    return copy

"""Turns the user's files into arrays of the types and shapes that a model takes or gives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats import tensor_files
from npuvet.formats.network import Edge, MalformedError, Ports
from npuvet.ops import noise
from npuvet.reference.inputs import sources
from npuvet.reference.inputs.options import MOST_INPUTS, Inputs, chosen_shapes, fits
from npuvet.reference.inputs.sources import Source
from npuvet.tensor import Array, Shape, as_declared, is_float

MOST_INPUT_BYTES = 1 << 32


@dataclass(frozen=True)
class Loaded:
    name: str
    arrays: Sequence[Array]
    path: Path = Path()
    """Of its first file."""


def load(network: Ports, inputs: Inputs, *, unbatch: bool = False) -> list[Loaded]:
    """With `unbatch`, a batch that a free first axis would take becomes that many inputs."""
    loaded, size = [], 0
    for each in stream(network, inputs, unbatch=unbatch):
        loaded.append(each)
        size += sum(array.nbytes for array in each.arrays)
        if len(loaded) > MOST_INPUTS or size > MOST_INPUT_BYTES:
            raise NpuvetError(
                f"the inputs pass the limit of {MOST_INPUTS:,}, or of 4 GiB. Use --count."
            )
    return loaded


def stream(network: Ports, inputs: Inputs, *, unbatch: bool = False) -> Iterator[Loaded]:
    """As `load` gives them, each read only when it is asked for."""
    return itertools.islice(_samples(network, inputs, unbatch), inputs.count)


def _samples(network: Ports, inputs: Inputs, unbatch: bool) -> Iterator[Loaded]:
    edges, shapes = network.inputs, chosen_shapes(network, inputs.shapes)
    if not edges:
        raise NpuvetError("the model takes no input.")
    for name, row in sources.rows(inputs.files, edges, "input"):
        columns = []
        for source, edge, shape in zip(row, edges, shapes, strict=True):
            with sources.reading(source.path):
                columns.append(_split(_values(source, edge, shape, inputs), edge, shape, unbatch))
        if not any(
            column[0].size or 0 in (x.shape or ()) for column, x in zip(columns, edges, strict=True)
        ):
            raise NpuvetError(f"cannot use {row[0].path}: it holds no values.")
        count = max(map(len, columns))
        if any(len(column) not in (1, count) for column in columns):
            raise NpuvetError(f"the arrays of {name} hold different numbers of inputs.")
        for number in range(count):
            arrays = []
            for source, edge, column in zip(row, edges, columns, strict=True):
                with sources.reading(source.path):
                    values = tensor_files.copied(column[number % len(column)])
                    arrays.append(_converted(values, edge, inputs))
            yield Loaded(f"{name}-{number + 1}" if count > 1 else name, arrays, row[0].path)


def saved_outputs(
    files: Sequence[StrPath], edges: Sequence[Edge], like: Sequence[Sequence[Array]]
) -> list[list[Array]]:
    """For each output, an array for each input, in the type and shape of those that it is `like`.

    Floats for a quantized output are its real values.
    """
    rows = [row for _, row in sources.rows(files, edges, "output")]
    saved = []
    for number, (edge, wanted) in enumerate(zip(edges, like, strict=True)):
        pieces = []
        for source in (row[number] for row in rows):
            with sources.reading(source.path):
                values = _array(source)
                if values is None:
                    values = np.fromfile(source.path, wanted[0].dtype)
                elif np.squeeze(wanted[0]).shape[-1:] not in ((), np.squeeze(values).shape[-1:]):
                    raise MalformedError(_misfit(values, edge))
                pieces.append(_typed(tensor_files.copied(values), edge, wanted[0].dtype).ravel())
        flat, ends = np.concatenate(pieces), np.cumsum([array.size for array in wanted])
        if flat.size < ends[-1] or (flat.size > ends[-1] and flat.size % wanted[0].size):
            raise NpuvetError(
                f"--expect has {flat.size:,} values for {edge.name}, and on {len(wanted):,} "
                f"inputs the model gives {ends[-1]:,}."
            )
        parts = zip(np.split(flat, ends), wanted, strict=False)
        saved.append([part.reshape(array.shape) for part, array in parts])
    return saved


def _array(source: Source) -> Array | None:
    if source.path.suffix.lower() in tensor_files.TEXTS:
        raise MalformedError("it is text. Save the values as .npy, or name raw bytes .bin")
    if source.array is None and source.path.suffix.lower() in (".npy", ".pb"):
        return np.asarray(tensor_files.read_array(source.path))
    return source.array


def _values(source: Source, edge: Edge, shape: Shape | None, inputs: Inputs) -> Array:
    if (array := _array(source)) is not None:
        return array
    if source.path.suffix.lower() in tensor_files.IMAGES:
        return _image(source, edge, shape, bool(inputs.mean or inputs.std))
    dtype, size = _numpy(edge), source.path.stat().st_size
    shape = edge.shape or () if shape is None else shape
    if size != (needed := math.prod(shape) * dtype.itemsize):
        cure = ". For another size, give --shape" * bool(edge.free)
        raise MalformedError(
            f"it has {size:,} bytes, and as raw data {edge.name} takes {needed:,}: "
            f"{edge.type}{list(shape)}{cure}"
        )
    return np.fromfile(source.path, dtype).reshape(shape)


def _image(source: Source, edge: Edge, shape: Shape | None, is_normalized: bool) -> Array:
    """Unless they are normalized, pixels fill an 8-bit input's range, as converters assume."""
    sizes = list(shape or edge.shape or ())
    free = set() if shape else set(edge.free)
    last, first = len(sizes) - 1, len(sizes) - 3
    fixed = [axis for axis in (last, first) if axis >= 0 and axis not in free]
    channel = next((axis for axis in fixed if sizes[axis] in (1, 3, 4)), None)
    if len(sizes) == 4 and channel is not None:
        spatial = [axis for axis in (1, 2, 3) if axis != channel]
    elif len(sizes) in (2, 3):
        channel = last if len(sizes) == 3 and sizes[0] != 1 and channel == last else None
        spatial = [0, 1] if channel else [last - 1, last]
    else:
        raise MalformedError(f"it is an image, and {edge.name} is {edge.describe()}, which is not")
    size = None if free & set(spatial) else (sizes[spatial[0]], sizes[spatial[1]])
    pixels = tensor_files.read_image(source.path, size, 1 if channel is None else sizes[channel])
    pixels = pixels[..., 0] if channel is None else pixels
    pixels = pixels.transpose(2, 0, 1) if channel == first else pixels
    if is_normalized or edge.type == "uint8":
        return pixels
    if edge.type == "int8":
        return (pixels.astype(np.int16) - 128).astype(np.int8)
    return pixels.astype(np.float32)


def _converted(values: Array, edge: Edge, inputs: Inputs) -> Array:
    if (inputs.mean or inputs.std) and (edge.is_scaled or "float" in edge.type):
        mean, std = (_by_channel(n, values.shape) for n in (inputs.mean or [0], inputs.std or [1]))
        values = (values.astype(np.float64) - mean) / std
    return _typed(as_declared([values], [edge.dtype])[0], edge, _numpy(edge))


def _by_channel(numbers: Sequence[float], shape: Shape) -> Array:
    if len(numbers) == 1 or shape[-1:] == (len(numbers),):
        return np.array(numbers if len(numbers) > 1 else numbers[0])
    if shape[-3:-2] == (len(numbers),):
        return np.reshape(numbers, (-1, 1, 1))
    raise MalformedError(f"it is {list(shape)}, which has no axis of {len(numbers)} channels")


def _typed(values: Array, edge: Edge, dtype: np.dtype[np.generic]) -> Array:
    """Floats are real values. Integers of another type could be either, and so are refused."""
    if values.dtype == dtype:
        return values
    if is_float(values.dtype) and is_float(dtype):
        return noise.stored(values, dtype)
    if is_float(values.dtype) and len(edge.scales) == 1:
        if np.isnan(values).any():
            raise MalformedError("it holds a NaN, which cannot be quantized")
        return noise.stored(values.astype(np.float64) / edge.scales[0] + edge.zero_points[0], dtype)
    are_counts = values.dtype.kind in "biu" and dtype.kind in "biu" and not edge.is_scaled
    if are_counts and np.array_equal(values.astype(dtype), values):
        return values.astype(dtype)
    cure = f"Give it {dtype}"
    if edge.is_scaled:
        cure += " as the model stores it, or floats as real values"
    if edge.is_scaled or is_float(dtype):
        cure += ", or say how to scale these with --mean and --std"
    raise MalformedError(f"it holds {values.dtype}, and {edge.name} is {edge.describe()}. {cure}")


def _split(values: Array, edge: Edge, shape: Shape | None, unbatch: bool) -> list[Array]:
    """One input, or several along a first axis. A batch of one may be left out."""

    def fit(sizes: Shape) -> bool:
        return fits(sizes, edge) if shape is None else sizes == shape

    if not values.size:  # as a decoder's cache is at first
        if fit(values.shape):
            return [values]
        raise MalformedError("it holds no values")
    is_batch = values.ndim > 1 and fit((1, *values.shape[1:]))
    if fit(values.shape) and not (unbatch and is_batch and shape is None):
        return [values]
    if is_batch:
        return [values[number : number + 1] for number in range(len(values))]
    if fit((1, *values.shape)):
        return [values[None]]
    if values.ndim and fit(values.shape[1:]):
        return [np.asarray(each) for each in values]
    if shape is None:
        raise MalformedError(_misfit(values, edge))
    raise MalformedError(f"it is {list(values.shape)}, and not {list(shape)}")


def _misfit(values: Array, edge: Edge) -> str:
    return f"its shape is {list(values.shape)}, and {edge.name} is {edge.describe()}"


def _numpy(edge: Edge) -> np.dtype[Any]:
    return edge.dtype.numpy if edge.dtype else np.dtype(edge.type)

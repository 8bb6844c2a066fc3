"""ONNX's TensorProto, in a model or in a file of its own."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from npuvet.formats import four_bits, weight_files
from npuvet.formats.content import Extent
from npuvet.formats.network import Edge, MalformedError
from npuvet.formats.onnx.library import messages
from npuvet.formats.onnx.types import BY_CODE, CODES, NAMES, TYPES
from npuvet.tensor import Array

_MOST_ALIGNED = 1 << 24  # bytes. Larger weights are worked on in parts, or only looked up in.


def is_external(tensor: Any) -> bool:
    return bool(tensor.data_location == messages.TensorProto.EXTERNAL)


def stored_bytes(tensor: Any, folder: Path, raw: memoryview | None = None) -> int:
    """Raises MalformedError if the file holds less than the tensor's shape says.

    `raw` is its `raw_data`, if that has been taken out.
    """
    dtype, count = BY_CODE.get(tensor.data_type), math.prod(tensor.dims)
    width = dtype.numpy.itemsize if dtype else 0
    count = -(-count // 2) if dtype and dtype.bits == 4 else count
    if is_external(tensor):
        held = extent(tensor, folder).nbytes
    elif raw is not None:
        held = len(raw)
    elif tensor.HasField("raw_data") or dtype is None:
        held = len(tensor.raw_data) or int(tensor.ByteSize()) * (dtype is None)
    else:
        held = len(getattr(tensor, TYPES[dtype].field)) * width
    if dtype is not None and (held != count * width or min(tensor.dims, default=0) < 0):
        raise MalformedError(
            f"tensor {tensor.name[:80]!r} is {dtype.value}{list(tensor.dims)}, which takes "
            f"{count * width:,} bytes, and the file holds {held:,} for it"
        )
    return held


def taken_out(tensor: Any, folder: Path) -> memoryview:
    """The values that a tensor keeps in another file, which it then no longer names."""
    values = extent(tensor, folder).values().data
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return values


def to_array(tensor: Any, folder: Path, raw: memoryview | None = None) -> Array | None:
    dtype = BY_CODE.get(tensor.data_type)
    if dtype is None:
        return None
    count, is_packed = math.prod(tensor.dims), dtype.bits == 4
    held = np.dtype(np.uint8) if is_packed else dtype.numpy
    if is_external(tensor):
        values = extent(tensor, folder).values().view(held)
    elif raw is not None:
        values = np.frombuffer(raw, held)
        values = values if len(raw) > _MOST_ALIGNED else np.require(values, requirements="A")
    elif tensor.HasField("raw_data"):
        values = np.frombuffer(tensor.raw_data, held)
    else:
        numbers = np.array(getattr(tensor, TYPES[dtype].field))
        is_bits = dtype.is_float and dtype.bits < 32
        values = numbers.astype(f"u{dtype.bits // 8}" if is_bits else held).view(held)
    return (four_bits.unpacked(values, dtype, count) if is_packed else values).reshape(
        tuple(tensor.dims)
    )


def densified(name: str, sparse: Any, folder: Path) -> Any:
    """A SparseTensorProto as a TensorProto."""
    for part in (sparse.values, sparse.indices):
        stored_bytes(part, folder)
    values, places = to_array(sparse.values, folder), to_array(sparse.indices, folder)
    if values is None:
        kind = NAMES.get(sparse.values.data_type, "unknown")
        raise MalformedError(f"tensor {name[:80]!r} is sparse {kind}, which npuvet cannot read")
    edge = Edge(name=name, type=values.dtype.name, shape=tuple(sparse.dims))
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if values.size:
        if places is not None and places.ndim == 2:  # a row of coordinates for each value
            places = np.ravel_multi_index(tuple(places.T), dense.shape)
        if (
            places is None
            or places.shape != values.shape
            or np.any((places < 0) | (places >= edge.size))
        ):
            raise MalformedError(f"sparse tensor {name[:80]!r} has indices that do not fit it")
        dense.reshape(-1)[places] = values
    return from_array(name, dense)


def from_array(name: str, values: Array) -> Any:
    return messages.TensorProto(
        name=name,
        data_type=CODES[values.dtype.name],
        dims=values.shape,
        raw_data=four_bits.stored_bytes(values),
    )


def read_file(path: Path) -> tuple[str, Array]:
    """The name and values of a .pb file, as ONNX's test data has them."""
    try:
        tensor = messages.TensorProto.FromString(path.read_bytes())
    except DecodeError:
        raise MalformedError("it is not an ONNX tensor") from None
    stored_bytes(tensor, path.parent)
    if (values := to_array(tensor, path.parent)) is None:
        raise MalformedError("it is not an ONNX tensor of numbers")
    return tensor.name, values


def extent(tensor: Any, folder: Path) -> Extent:
    """Where an external tensor's values are."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = entries.get("offset", "0"), entries.get("length", "")
    end = int(offset) + int(length or 0) if f"{offset}{length}".isdecimal() else math.inf
    path = weight_files.find(folder, entries.get("location", ""), end)
    return Extent(path, int(offset), int(length or path.stat().st_size - int(offset)))

"""Tensors: their types, quantization and values."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from npuvet.precision import BRAIN, DOUBLE, E4M3, E5M2, HALF, SINGLE, FloatFormat, Precision

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class _Row:
    """What is known of a type. A row names another by its name."""

    name: str  # NumPy's
    bits: int
    signed: bool = False
    format: FloatFormat | None = None  # of a float type
    quantized: bool = False  # whether its activations stand for real numbers, through a scale
    zero_point: bool = False  # whether that of a quantized tensor may be other than 0
    per_channel: bool = False  # whether the weights that go with it may have a scale for each
    weights: str = ""  # the type of those weights, if ops have bounds for this type
    bias: str = ""  # and that of the bias, which is also the accumulator's
    precision: Precision | None = None  # that which a model chooses by holding its values in it
    is_foreign: bool = False  # whether it comes from ml_dtypes, since NumPy lacks it


def _float(name: str, bits: int, format: FloatFormat, **more: Any) -> _Row:
    return _Row(name, bits, format=format, weights=name, bias=name, **more)


class DType(enum.Enum):
    """The type in which a tensor is stored. Values are NumPy's names."""

    UINT8 = _Row("uint8", 8, quantized=True, zero_point=True, weights="uint8", bias="int32")
    INT8 = _Row(
        "int8",
        8,
        signed=True,
        quantized=True,
        zero_point=True,
        per_channel=True,
        weights="int8",
        bias="int32",
    )
    INT16 = _Row(
        "int16", 16, signed=True, quantized=True, per_channel=True, weights="int8", bias="int64"
    )
    UINT16 = _Row("uint16", 16, quantized=True, zero_point=True, weights="uint8", bias="int64")
    INT32 = _Row("int32", 32, signed=True)
    INT64 = _Row("int64", 64, signed=True)
    UINT32 = _Row("uint32", 32)
    UINT64 = _Row("uint64", 64)
    BOOL = _Row("bool", 1)
    FLOAT32 = _float("float32", 32, SINGLE)
    FLOAT16 = _float("float16", 16, HALF, precision=Precision.FP16)
    BFLOAT16 = _float("bfloat16", 16, BRAIN, precision=Precision.BF16, is_foreign=True)
    FLOAT64 = _float("float64", 64, DOUBLE, precision=Precision.FP64)
    # Values are only stored in these, and converted for any arithmetic.
    FLOAT8_E4M3FN = _Row("float8_e4m3fn", 8, format=E4M3, is_foreign=True)
    FLOAT8_E5M2 = _Row("float8_e5m2", 8, format=E5M2, is_foreign=True)
    INT4 = _Row("int4", 4, signed=True, is_foreign=True)
    UINT4 = _Row("uint4", 4, is_foreign=True)

    def __new__(cls, row: Any) -> DType:
        member = object.__new__(cls)
        member._value_ = row.name
        return member

    def __init__(self, row: Any) -> None:
        self._row: _Row = row
        self.bits, self.format = self._row.bits, self._row.format
        self.has_zero_point, self.per_channel = self._row.zero_point, self._row.per_channel
        self.is_computed, self.precision = bool(self._row.weights), self._row.precision
        self.is_foreign = self._row.is_foreign

    __hash__ = object.__hash__  # an enum's own is slow, and types are keys all over

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """A 4-bit value takes a byte here, and half of one in a model file."""
        if self.is_foreign:
            import ml_dtypes  # which most runs need not spend time on

            held: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self._row.name))
            return held
        return np.dtype(self._row.name)

    @cached_property
    def is_float(self) -> bool:
        return self.format is not None

    @cached_property
    def is_quantized(self) -> bool:
        return self._row.quantized

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        least = -(1 << self.bits - 1) if self._row.signed else 0
        return least, least + (1 << self.bits) - 1

    @cached_property
    def weights(self) -> DType:
        return DType(self._row.weights or self.value)

    @cached_property
    def bias(self) -> DType:
        return DType(self._row.bias or self.value)


FLOATS: tuple[DType, ...] = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
QUANTIZED = tuple(dtype for dtype in DType if dtype.is_quantized)
INTEGERS: tuple[DType, ...] = (DType.INT32, DType.INT64)
FLOAT8: tuple[DType, ...] = (DType.FLOAT8_E4M3FN, DType.FLOAT8_E5M2)
# Those that stand for real numbers, in which most ops have cases.
REALS: tuple[DType, ...] = (*QUANTIZED, *FLOATS)
BY_NAME = {dtype.value: dtype for dtype in DType}


@cache
def dtype_of(dtype: np.dtype[Any]) -> DType | None:
    return BY_NAME.get(dtype.name)


@cache  # NumPy is slow to tell a type's name
def known_type(dtype: np.dtype[Any]) -> DType:
    """Raises KeyError for one that npuvet has not."""
    return BY_NAME[dtype.name]


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether an array holds floats, which NumPy's `kind` tells only for its own types."""
    known = dtype_of(dtype)
    return known is not None and known.is_float


def format_of(dtype: np.dtype[Any]) -> FloatFormat:
    """Of an array of floats."""
    held: FloatFormat | None = known_type(dtype).format
    assert held is not None
    return held


def computable(values: Array) -> Array:
    """The same values, in a type in which NumPy computes quickly and without overflow."""
    known = dtype_of(values.dtype)
    if known is None or known.bits >= 32 or not (known.is_float or known.is_foreign):
        return values
    return values.astype(np.float32 if known.is_float else np.int8)


def as_declared(arrays: Sequence[Array], types: Sequence[DType | None]) -> list[Array]:
    """Where NumPy lacks a type, a file or a device without ml_dtypes has the bits of its values."""
    return [
        array.view(dtype.numpy)
        if dtype and dtype.is_foreign and array.dtype == f"u{dtype.numpy.itemsize}"
        else array
        for array, dtype in zip(
            arrays, itertools.chain(types, itertools.repeat(None)), strict=False
        )
    ]


def precision_for(types: Iterable[DType], claimed: Precision) -> Precision:
    """A model that holds its tensors in 16 or 64 bits has chosen that precision itself."""
    floats = [dtype for dtype in types if dtype.is_float and dtype.is_computed]
    narrowest = min(floats, key=lambda dtype: dtype.bits, default=DType.FLOAT32)
    return narrowest.precision or claimed


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one scale, or one for each index of `axis`.

    With a `block`, so many values in a row along `axis` share a scale, and the last block may be
    short. The scales then lie as the blocks do. They are float32 values, as model files hold them.
    """

    scales: tuple[float, ...]
    zero_point: int
    axis: int = 0
    block: int = field(default=0, repr=False)
    zero_points: tuple[int, ...] = field(default=(), repr=False)  # for each scale, if they differ

    @classmethod
    def of(cls, scales: Array, zero_points: Array, axis: int = 0, block: int = 0) -> Quantization:
        zeros = np.broadcast_to(np.ravel(zero_points).astype(np.int64), (scales.size,))
        each = tuple(zeros.tolist()) if (zeros != zeros[0]).any() else ()
        listed = tuple(scales.astype(np.float64).ravel().tolist())
        return cls(listed, int(zeros[0]), axis if len(listed) > 1 or block else 0, block, each)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Tensors are told to be unquantized by the very object."""
        return "UNQUANTIZED" if self is UNQUANTIZED else super().__reduce_ex__(protocol)

    @property
    def is_per_tensor(self) -> bool:
        """A tensor that is one block has one scale too, but a format ties that to its axes."""
        return len(self.scales) == 1 and not self.block

    @property
    def scale(self) -> float:
        """The scale of a tensor that has only one."""
        (scale,) = self.scales
        return scale

    def tables(self, shape: Shape) -> tuple[Array, Array]:
        """The scales and the zero points of a tensor of this shape, as ONNX lays them out."""
        sizes: Shape = (len(self.scales),) * (len(self.scales) > 1)
        if self.block:
            blocks = -(-shape[self.axis] // self.block)
            sizes = (*shape[: self.axis], blocks, *shape[self.axis + 1 :])
        zeros = np.reshape(self.zero_points, sizes) if self.zero_points else self.zero_point
        return np.reshape(self.scales, sizes), np.broadcast_to(zeros, sizes)

    def spread(self, shape: Shape) -> tuple[Array | float, Array | float]:
        """The scales and the zero points, so that they broadcast to a tensor of this shape."""
        if len(self.scales) == 1:
            return self.scales[0], float(self.zero_point)

        def spread(table: Array) -> Array:
            if self.block:
                whole = table.repeat(min(self.block, shape[self.axis]), self.axis)
                return whole[(*[slice(None)] * self.axis, slice(shape[self.axis]))]
            return table.reshape(-1, *[1] * (len(shape) - self.axis - 1))

        scales, zeros = self.tables(shape)
        return spread(scales), spread(zeros) if self.zero_points else float(self.zero_point)


UNQUANTIZED = Quantization((1.0,), 0)


@dataclass(frozen=True, eq=False)
class Tensor:
    """An edge of a graph. In a graph only constants have `data`; ops get it on every operand."""

    name: str
    shape: Shape
    dtype: DType
    quantization: Quantization = UNQUANTIZED
    data: Array | None = None

    @property
    def values(self) -> Array:
        """The stored values of a tensor that is known to have them."""
        assert self.data is not None, f"{self.name} has no values"
        return self.data

    @property
    def is_scaled(self) -> bool:
        return self.quantization is not UNQUANTIZED

    @property
    def is_whole(self) -> bool:
        """Whether it holds plain integers or flags, which stand for themselves."""
        return not self.dtype.is_float and self.quantization is UNQUANTIZED

    @property
    def is_computable(self) -> bool:
        """Whether it is as the allowances assume: floats, or one scale and a usual zero point."""
        dtype, quantization = self.dtype, self.quantization
        is_usual = dtype.has_zero_point or not quantization.zero_point
        return dtype.is_computed and (
            not self.is_scaled
            if dtype.is_float
            else self.is_scaled and len(quantization.scales) == 1 and is_usual
        )

    def is_like(self, other: Tensor) -> bool:
        """Whether a stored value stands for the same real number in both."""
        return self.dtype is other.dtype and self.quantization == other.quantization

    def holding(self, data: Array) -> Tensor:
        """This tensor with other values, whose shape it takes."""
        return Tensor(self.name, data.shape, self.dtype, self.quantization, data)

    def part(self, where: slice, axis: int) -> Tensor:
        """A stretch of a constant along an axis, by which any scales that it has are laid out."""
        own, (start, stop, _) = self.quantization, where.indices(self.shape[axis])
        if (each := len(own.scales) // self.shape[axis]) and len(own.scales) > 1:
            kept = slice(start * each, stop * each)
            own = replace(own, scales=own.scales[kept], zero_points=own.zero_points[kept])
            own = replace(own, zero_point=own.zero_points[0]) if own.zero_points else own
        values = self.values[(*[slice(None)] * axis, where)]
        return Tensor(self.name, values.shape, self.dtype, own, values)

    def real(self, stored: Array | None = None) -> Array:
        """The real numbers that `stored`, or else its own values, stand for."""
        stored = self.values if stored is None else stored
        if not self.is_scaled:
            return np.asarray(stored, np.float64)
        values = np.array(stored, np.float64)
        scales, zero_points = self.quantization.spread(values.shape)
        values -= zero_points
        values *= scales
        return values

    def numbers(self) -> Array:
        """Its real values. Plain integers stay as they are, since float64 cannot hold them all."""
        return computable(self.values) if self.is_whole else self.real()

    def unrounded(self, real: Array, *, clips: bool = True) -> Array:
        """Real numbers in this tensor's units, held to its type's range and not yet rounded."""
        if not self.is_scaled:
            return real
        scales, zero_points = self.quantization.spread(self.shape)
        steps = np.asarray(real / scales)
        steps += zero_points
        if not clips:
            return steps
        if self.dtype.format:
            return steps.clip(-self.dtype.format.largest, self.dtype.format.largest, out=steps)
        return steps.clip(*map(float, self.dtype.limits), out=steps)

    def nearest(self, real: Array) -> Array:
        """The stored values nearest to real numbers."""
        unrounded = np.asarray(self.unrounded(real))
        if not self.dtype.is_float and unrounded.dtype.kind == "f":
            unrounded = np.rint(unrounded)
        return np.asarray(unrounded, self.dtype.numpy)

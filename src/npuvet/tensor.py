"""Tensors: their types, quantization and values."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npuvet.precision import DOUBLE, HALF, SINGLE, FloatFormat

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
    computed_as: str = ""  # a wider type in which ops compute on its values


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
    INT32 = _Row("int32", 32, signed=True)
    INT64 = _Row("int64", 64, signed=True)
    FLOAT32 = _Row("float32", 32, format=SINGLE, weights="float32", bias="float32")
    # Only real models have these.
    BOOL = _Row("bool", 1)
    UINT16 = _Row("uint16", 16, quantized=True)
    UINT32 = _Row("uint32", 32)
    UINT64 = _Row("uint64", 64)
    FLOAT16 = _Row("float16", 16, format=HALF, computed_as="float32")
    FLOAT64 = _Row("float64", 64, format=DOUBLE)

    def __new__(cls, row: Any) -> DType:
        member = object.__new__(cls)
        member._value_ = row.name
        return member

    def __init__(self, row: Any) -> None:
        self._row: _Row = row
        self.bits, self.format = self._row.bits, self._row.format
        self.has_zero_point, self.per_channel = self._row.zero_point, self._row.per_channel
        self.is_computed = bool(self._row.weights)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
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

    @cached_property
    def computed_as(self) -> DType:
        return DType(self._row.computed_as or self.value)


# The types for which ops have bounds, and in which cases come.
COMPUTED = tuple(dtype for dtype in DType if dtype.is_computed)
QUANTIZED = tuple(dtype for dtype in COMPUTED if dtype.is_quantized)
_FLOATS = {dtype.numpy.type for dtype in DType if dtype.is_float}


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether an array holds floats, which NumPy's `kind` tells only for its own types."""
    return dtype.type in _FLOATS


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one scale, or one for each index of `axis`.

    Scales are float32 values, as model files hold them.
    """

    scales: tuple[float, ...]
    zero_point: int
    axis: int = 0

    @property
    def scale(self) -> float:
        """The scale of a tensor that has only one."""
        (scale,) = self.scales
        return scale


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
    def is_computable(self) -> bool:
        """Whether it is as the allowances assume: floats, or one scale and a usual zero point."""
        dtype, quantization = self.dtype, self.quantization
        is_usual = dtype.has_zero_point or not quantization.zero_point
        return dtype.is_computed and (
            dtype.is_float or (self.is_scaled and len(quantization.scales) == 1 and is_usual)
        )

    def is_like(self, other: Tensor) -> bool:
        """Whether a stored value stands for the same real number in both."""
        return self.dtype is other.dtype and self.quantization == other.quantization

    def holding(self, data: Array) -> Tensor:
        """This tensor with other values, whose shape it takes."""
        return Tensor(self.name, data.shape, self.dtype, self.quantization, data)

    def real(self, stored: Array | None = None) -> Array:
        """The real numbers that `stored`, or else its own values, stand for."""
        stored = self.values if stored is None else stored
        if not self.is_scaled:
            return np.asarray(stored, np.float64)
        values = np.array(stored, np.float64)
        scales, axis = self.quantization.scales, self.quantization.axis
        values -= float(self.quantization.zero_point)
        values *= (
            scales[0]
            if len(scales) == 1
            else np.reshape(scales, (-1,) + (1,) * (values.ndim - axis - 1))
        )
        return values

    def unrounded(self, real: Array) -> Array:
        """Real numbers in this tensor's units, held to its type's range and not yet rounded."""
        if self.dtype.is_float:
            return real
        steps = np.asarray(real / self.quantization.scale)
        steps += float(self.quantization.zero_point)
        return steps.clip(*map(float, self.dtype.limits), out=steps)

    def nearest(self, real: Array) -> Array:
        """The stored values nearest to real numbers."""
        unrounded = self.unrounded(real)
        return np.asarray(
            unrounded if self.dtype.is_float else np.rint(unrounded, out=unrounded),
            self.dtype.numpy,
        )

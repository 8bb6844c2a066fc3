"""The float precisions at which a device can be judged."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class OutOfRangeError(Exception):
    """A value cannot be held at the stated precision, so no result would be wrong."""


@dataclass(frozen=True)
class FloatFormat:
    """A binary float format that may round in either direction and flush subnormals to zero."""

    bits: int  # of the significand, the hidden one included
    max_exponent: int
    has_infinity: bool = True  # without one, the top exponent holds numbers, and one NaN

    @cached_property
    def epsilon(self) -> float:
        """The greatest relative error of one rounding."""
        return 2.0 ** (1 - self.bits)

    @cached_property
    def tiny(self) -> float:
        """The least normal number, and so the greatest error of one flush."""
        return 2.0 ** (1 - self.max_exponent)

    @cached_property
    def largest(self) -> float:
        if self.has_infinity:
            return (2 - self.epsilon) * 2.0**self.max_exponent
        return (2 - 2 * self.epsilon) * 2.0 ** (self.max_exponent + 1)

    @cached_property
    def least_far(self) -> float:
        """The least that may stand for a value past the range, after a few ops on it."""
        return self.largest / 64

    def is_far(self, values: Array) -> Array:
        """Which are past the range, or so near its end that a rounding could take them there."""
        return np.asarray(np.abs(values, dtype=np.float64) > self.largest * (1 - 8 * self.epsilon))

    def rounding_error(self, magnitudes: Array) -> Array:
        """How far rounding can move any number of at most these magnitudes, within the range."""
        return np.asarray(np.maximum(magnitudes * self.epsilon, np.minimum(magnitudes, self.tiny)))

    def holds(self, values: Array) -> Array:
        """Which of these values, taken to be in range, need no rounding and cannot be flushed."""
        significands, exponents = np.frexp(values)
        significands = significands * 2**self.bits
        return np.asarray(
            (significands == np.floor(significands)) & (exponents > 1 - self.max_exponent)
        )

    def holds_all(self, values: Array) -> bool:
        if values.dtype == np.float32 and self == SINGLE:  # only a subnormal can change
            magnitudes = np.abs(values)
            return bool(np.count_nonzero(magnitudes >= self.tiny) == np.count_nonzero(magnitudes))
        return bool(self.holds(values).all())

    def conversion_error(self, values: Array) -> Array:
        """How far rounding can move these very numbers."""
        return np.where(self.holds(values), 0.0, self.rounding_error(np.abs(values)))


DOUBLE = FloatFormat(53, 1023)
SINGLE = FloatFormat(24, 127)
HALF = FloatFormat(11, 15)
BRAIN = FloatFormat(8, 127)
E4M3 = FloatFormat(4, 7, has_infinity=False)
E5M2 = FloatFormat(3, 15)
_TENSOR = FloatFormat(11, 127)


class Precision(enum.Enum):
    """The arithmetic that a device claims for float32 models."""

    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    TF32 = "tf32"
    # Only a model's own type can ask for this one. The reference then rounds as the device does,
    # which a whole last place for each rounding covers: each of the two takes half of one.
    FP64 = "fp64"

    @cached_property
    def storage(self) -> FloatFormat:
        """The format of the tensors that go in and out of an op."""
        return {Precision.FP16: HALF, Precision.BF16: BRAIN, Precision.FP64: DOUBLE}.get(
            self, SINGLE
        )

    @cached_property
    def factor(self) -> FloatFormat:
        """The format of the two factors of each product in a dot product."""
        return _TENSOR if self is Precision.TF32 else self.storage

    @cached_property
    def accumulator(self) -> FloatFormat:
        """The format of products and partial sums. Mobile GPUs and CPUs do sum in fp16."""
        return SINGLE if self is Precision.BF16 else self.storage


CLAIMABLE = tuple(precision for precision in Precision if precision is not Precision.FP64)


@dataclass(frozen=True)
class Arithmetic:
    """How a device may compute."""

    precision: Precision = Precision.FP32
    via_float: bool = False
    """Whether quantized ops may dequantize, compute in floats and quantize, as ONNX has it."""
    saturates: bool = False
    """Whether an op that clamps its result may turn an infinity into the largest number."""

"""Smooth functions of one value: activations and the reciprocal square root."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.formula import RESCALED, Allowance, Formula
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS
from npuvet.ops.unary import UnarySpec
from npuvet.precision import Precision
from npuvet.tensor import Array, DType, Quantization, Tensor

# OpenCL lets exp be 3 units in the last place off, a division 2.5 and tanh 5. A function with a
# range of 1 that is made of a few of these is right to 8 units of that range.
CURVE_ROUNDINGS = 8


_ERF_STEPS, _ERF_END = 4096, 6  # in a unit, and where erf is 1 in float64


@functools.cache
def _erf_table() -> tuple[Array, Array]:
    places = np.arange(_ERF_STEPS * _ERF_END + 1) / _ERF_STEPS
    slopes = np.exp(-np.square(places)) * (2 / math.sqrt(math.pi))
    return np.array(list(map(math.erf, places.tolist()))), slopes


def erf(x: Array) -> Array:
    """Three terms of Taylor's series about the nearest entry of a table. The fourth is at most
    h^4 / 5, where h is half a step, and so below float64's own rounding."""
    (values, slopes), flat = _erf_table(), np.asarray(x, np.float64).ravel()
    size = np.minimum(np.abs(flat), _ERF_END)
    a = np.rint(np.fmin(size, _ERF_END) * _ERF_STEPS)
    entries = a.astype(np.intp)
    a /= _ERF_STEPS
    h = size - a
    series = (((2 * a * a - 1) / 3 * h - a) * h + 1) * h
    return np.reshape(np.copysign(values[entries] + slopes[entries] * series, flat), np.shape(x))


class Curve(Formula):
    """A smooth function. In 8 bits it is a full table, or fixed point with bits to spare.

    In 16 bits it is a table whose entries are rounded, and joined by straight lines. Over a
    spacing h, a line is off by at most h^2 / 8 times the second derivative.
    """

    least: ClassVar[float] = -math.inf  # input

    elementwise = True
    approximates = True

    def curvature(self, x: Array, spacing: float) -> float | Array:
        """A bound on the second derivative within `spacing` of x."""
        return 1

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """Integers: R in 8 bits. In int16, 2.1 + the bend between 513 entries + the slope over one
        step, since the input is rounded, straight lines join the entries, and each is up to a step
        early.
        """
        if output.dtype.bits <= 8:
            return RESCALED
        # The reference kernels have 513 entries over the input's type. An entry is rounded, and
        # then shifted by half of its line's error, which is itself found from rounded values
        # (0.625) and rounded. The result is rounded last.
        roundings = 0.5 + (0.625 + 0.5) + 0.5
        x, scale = inputs[0].tensor.real(inputs[0].low), output.quantization.scale
        spacing = 128 * inputs[0].tensor.quantization.scale
        bend = spacing**2 / 8 * self.curvature(x, spacing)
        # Entries are clamped, so a line cuts each corner at which the output saturates.
        before, after = self.value(np.maximum(x - spacing, self.least)), self.value(x + spacing)
        value, corner = self.value(x), np.zeros(())
        for side, end in zip((-1, 1), output.dtype.limits, strict=True):
            limit = min(abs(end - output.quantization.zero_point), output.dtype.limits[1]) * scale
            at_corner = (side * before > limit) != (side * after > limit)
            beyond = np.maximum(side * value - limit, 0)
            corner = corner + at_corner * (np.abs(after - before) / 8 + beyond)
        # The entries span 65,535 steps and are read as 65,536, so each is up to a step early.
        early = (inputs[0].low - float(inputs[0].tensor.dtype.limits[0])) * spacing / 128 / 65536
        drift = np.abs(value - self.value(np.maximum(x - early, self.least)))
        return Allowance(roundings + (bend + corner + drift) / scale, MULTIPLIER_ERROR)

    def float_error(
        self, sizes: Sequence[Array], result: Array, precision: Precision
    ) -> float | Array:
        """Floats: 8ε of the input, as for x times a function with a range of 1."""
        return CURVE_ROUNDINGS * precision.storage.epsilon * sizes[0]


class Logistic(Curve):
    # tanh(x) = 2 * logistic(2x) - 1, so it has the same errors, with these two factors.
    stretch: ClassVar[int] = 1

    def value(self, *operands: Array) -> Array:
        return np.asarray(0.5 + 0.5 * np.tanh(operands[0] / 2))

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return unit_range(inputs[0].dtype)

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """In 16 bits the reference kernel has a 16-bit table of logistic, 1/24 apart.

        It rounds its input to 1/12288 under a 14-bit multiplier. For logistic, the slope is at
        most 1/4, x times the slope 0.224, and the second derivative 0.0963.

        Integers: R in 8 bits. In int16, 2.5 for logistic and 5.1 for tanh, from a table joined by
        straight lines, and a rounded input.
        """
        if output.dtype.bits <= 8:
            return RESCALED
        table = (1 / 24) ** 2 / 8 * 0.0963 + 2.0**-16 + 0.224 * 2.0**-14
        rounded_input = 0.5 / 12288 / 4 * self.stretch
        return Allowance(0.5 + (table + rounded_input) * self.stretch / output.quantization.scale)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> float:
        """Floats: 8ε, absolute: a few of the operations that OpenCL allows 2.5 to 5 units each."""
        return CURVE_ROUNDINGS * precision.storage.epsilon


class Tanh(Logistic):
    stretch: ClassVar[int] = 2

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.tanh(operands[0]))

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        least, most = inputs[0].dtype.limits
        return Quantization((2 / (most - least + 1),), (least + most + 1) // 2)


class HardSwish(Curve):
    turns: ClassVar[tuple[float, ...]] = (-1.5,)

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        return np.asarray(x * np.clip(x + 3, 0, 6) / 6)

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """The reference kernel works in 16 bits, whose unit is up to 2^-6 of the input's step. It
        rounds one product and truncates another, which counts where the output's step is far finer.
        Only ONNX has the op in int16.

        Integers: 0.78 or more in 8 bits, since it keeps 6 bits below a step of its input, which may
        be far coarser. R in int16.
        """
        if output.dtype.bits > 8:
            return RESCALED
        unit = 2.0**-6 * inputs[0].tensor.quantization.scale / output.quantization.scale
        return Allowance(max(TWO_ROUNDINGS, 0.5 + 1.5 * unit), 4 * MULTIPLIER_ERROR)


class Gelu(Curve):
    approximate: bool = False

    turns: ClassVar[tuple[float, ...]] = (-0.75179152, -0.75246142)  # of each form

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        if self.approximate:
            gate = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
        else:
            gate = erf(x / math.sqrt(2))
        return np.asarray(x * (1 + gate) / 2)

    def curvature(self, x: Array, spacing: float) -> float:
        return 0.8


class Rsqrt(Curve):
    least: ClassVar[float] = 2.0**-126

    def value(self, *operands: Array) -> Array:
        return np.asarray(1 / np.sqrt(operands[0]))

    def curvature(self, x: Array, spacing: float) -> Array:
        """No more than would take a line past its own two entries."""
        start = np.maximum(x - spacing, spacing / 128)
        fall = self.value(start) - self.value(x + spacing)
        return np.asarray(np.minimum(0.75 * start**-2.5, fall * 8 / spacing**2))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 3ε of the result. OpenCL and Vulkan allow 2 units, and a root and a division may
        also take the place of it.
        """
        return result * (3 * precision.storage.epsilon)


def unit_range(dtype: DType) -> Quantization:
    """The quantization that TFLite fixes for results from 0 to 1."""
    least, most = dtype.limits
    zero_point = least if dtype.has_zero_point else 0
    return Quantization((1 / (most - zero_point + 1),), zero_point)


LogisticSpec = UnarySpec.of("logistic", Logistic, operators=["com.microsoft.qlinearsigmoid"])
TanhSpec = UnarySpec.of("tanh", Tanh)
HardSwishSpec = UnarySpec.of("hard_swish", HardSwish)
GeluSpec = UnarySpec.of(
    "gelu",
    Gelu,
    attributes={**UnarySpec.attributes, "approximate": [False, True]},
    tried={"approximate": [False, True]},
)
RsqrtSpec = UnarySpec.of("rsqrt", Rsqrt, positive=True)

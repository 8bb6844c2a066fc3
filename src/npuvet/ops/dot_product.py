"""The exact value and the allowance of every op that sums inputs times weights."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import FusedOp
from npuvet.ops.rounding import MULTIPLIER_ERROR, float_bounds, float_operand, integer_bounds
from npuvet.ops.summation import DOUBLE, Summation
from npuvet.precision import Precision
from npuvet.tensor import Array, DType, Quantization, Shape, Tensor

# Sound kernels round once, or twice with at least one more bit kept the first time (the reference
# kernels: a rounded multiply, then a rounded shift). That is a quarter step and then a half.
_TWO_ROUNDINGS = 0.25 + 0.5


@dataclass(frozen=True, kw_only=True)
class DotProduct(FusedOp):
    """Takes an input, constant weights and perhaps a constant bias. Channels come last."""

    channel_axis: ClassVar[int] = 0  # of the weights

    @abc.abstractmethod
    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        """The sums of products, as a new float64 array. Padding counts as zero."""

    @abc.abstractmethod
    def sample(self, x: Array, weights: Shape) -> Array:
        """A part of `x` whose outputs are cheap and typical, for fitting scales."""

    @staticmethod
    def bias(name: str, x: Tensor, weights: Tensor, values: Array) -> Tensor:
        """A bias of these values, which are in the accumulator's units."""
        if x.dtype.is_float:
            return Tensor(name, values.shape, x.dtype, data=values.astype(np.float32))
        scales = tuple(_accumulator_scales(x, weights).astype(np.float32).tolist())
        return Tensor(
            name, values.shape, DType.INT32, Quantization(scales, 0), values.astype(np.int32)
        )

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        x, weights, *bias = inputs
        total = self.accumulate(x, weights)
        for term in bias:
            total += term.values
        return (self.activation.apply(total * _accumulator_scales(x, weights)),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        (output,) = outputs
        if output.dtype.is_float:
            return (self._float_bounds(inputs, output, precision),)
        return (self._integer_bounds(inputs, output),)

    def accumulate(self, x: Tensor, weights: Tensor) -> Array:
        """The sums before the bias and any scale: exact for integers, float64 for floats."""
        if x.dtype.is_float:
            return self.contract(x.values, weights.values, DOUBLE)
        centred = _centred(x), _centred(weights)
        return self.contract(*centred, Summation.exact_for(*centred))

    def _integer_bounds(self, inputs: Sequence[Bounds], output: Tensor) -> Bounds:
        """The accumulator is exact, so the only errors are the multiplier's and the rounding's."""
        x, weights, *bias = inputs
        if x.is_known:
            total, doubt = self.accumulate(x.tensor, weights.tensor), None
        else:
            centred = _centred(weights.tensor)
            middle = (x.low + x.high) / 2 - x.tensor.quantization.zero_point
            total = self.contract(middle, centred, DOUBLE)
            doubt = self.contract((x.high - x.low) / 2, np.abs(centred), DOUBLE)
        for term in bias:
            total += term.low
        multipliers = _accumulator_scales(x.tensor, weights.tensor) / output.quantization.scale
        total *= multipliers
        low = high = total
        if doubt is not None:
            low, high = total - doubt * multipliers, total + doubt * multipliers
        farthest = max(abs(end - output.quantization.zero_point) for end in output.dtype.limits)
        allowance = _TWO_ROUNDINGS + MULTIPLIER_ERROR * (farthest + 1)
        return integer_bounds(output, low, high, allowance, self.activation)

    def _float_bounds(
        self, inputs: Sequence[Bounds], output: Tensor, precision: Precision
    ) -> Bounds:
        """In any order of summing n terms, each is rounded at most n times.

        So the sum is off by at most ((1 + epsilon)^n - 1) * sum|x * w|, plus a flush for each
        operation. Zero terms round nothing and are not counted, which keeps sparse data sharp.
        """
        (x, x_error), (weights, weights_error) = (
            float_operand(operand, precision.factor) for operand in inputs[:2]
        )
        bias, bias_error = np.zeros(1), None
        if len(inputs) == 3:
            bias, bias_error = float_operand(inputs[2], precision.storage)
        value = self.contract(x, weights, DOUBLE) + bias

        def magnitude(x: Array, weights: Array, bias: Array) -> Array:
            return np.asarray(self.contract(x, weights, DOUBLE) + bias)

        sizes = [np.abs(operand) for operand in (x, weights, bias)]
        errors = x_error, weights_error, bias_error
        held_exactly = all(error is None for error in errors)
        reaches = [s if e is None else s + e for s, e in zip(sizes, errors, strict=True)]
        reach = magnitude(*reaches)
        accumulator = precision.accumulator
        accumulator.require_range(reach)

        terms = self.contract(reaches[0] > 0, reaches[1] > 0, Summation(np.float32)) + (bias != 0)
        error = np.expm1(terms * math.log1p(accumulator.epsilon)) * reach
        error += 2 * accumulator.tiny * terms
        if not held_exactly:
            error += np.abs(reach - magnitude(*sizes))
        elif _has_short_significands(weights) and _has_short_significands(x):
            # Small whole numbers: every partial sum is a multiple of `unit` that the format holds.
            unit = min(_common_unit(x) * _common_unit(weights), _common_unit(bias))
            if unit >= accumulator.tiny:
                error[reach <= unit * 2**accumulator.bits] = 0
        return float_bounds(output, value, error, self.activation, precision.storage)


def _centred(tensor: Tensor) -> Array:
    """8-bit values less their zero point."""
    return np.asarray(np.subtract(tensor.values, tensor.quantization.zero_point, dtype=np.int16))


def _accumulator_scales(x: Tensor, weights: Tensor) -> Array:
    return np.array(weights.quantization.scales, np.float64) * x.quantization.scale


def _has_short_significands(values: Array) -> bool:
    """Whether no value uses the last 8 bits of float32. A quick look before `_common_unit`."""
    return not (values.view(np.uint32) & 0xFF).any()


def _common_unit(values: Array) -> float:
    """The greatest power of two that divides all of these float32 values."""
    fractions, exponents = np.frexp(values[values != 0])
    significands = (fractions * 2.0**24).astype(np.int32)
    lowest_bits = (significands & -significands).astype(np.float64)
    return float(np.ldexp(lowest_bits, exponents - 24).min(initial=math.inf))

"""The exact value and the allowance of every op that sums inputs times weights."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import FusedOp
from npuvet.ops.rounding import (
    MULTIPLIER_ERROR,
    TWO_ROUNDINGS,
    float_bounds,
    float_operand,
    integer_bounds,
    sum_error,
)
from npuvet.ops.summation import DOUBLE, Summation
from npuvet.precision import Precision
from npuvet.tensor import QUANTIZED, UNQUANTIZED, Array, Quantization, Shape, Tensor


class DotProduct(FusedOp):
    """Takes an input, weights and perhaps a constant bias. Channels come last."""

    multiplies = True
    channel_axis: ClassVar[int] = 0  # of the weights
    scales_by_channel: ClassVar[bool] = True  # whether the weights may have a scale for each

    @abc.abstractmethod
    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        """The sums of products, as a new float64 array. Padding counts as zero."""

    def terms(self, inputs: Sequence[Shape]) -> int:
        return math.prod(inputs[1]) // inputs[1][self.channel_axis]

    def sample(self, x: Array, weights: Shape) -> Array:
        """A part of `x` whose outputs are cheap and typical, for fitting scales."""
        return x

    @staticmethod
    def bias(name: str, x: Tensor, weights: Tensor, values: Array) -> Tensor:
        """A bias of these values, which are in the accumulator's units."""
        dtype, quantization = x.dtype.bias, UNQUANTIZED
        if not dtype.is_float:
            scales = _accumulator_scales(x, weights).astype(np.float32)
            quantization = Quantization(tuple(scales.tolist()), 0)
        return Tensor(name, values.shape, dtype, quantization, values.astype(dtype.numpy))

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """All floats, or all integers with the bias in the accumulator's units."""
        x, weights, *bias = inputs
        if not super().takes([x], outputs):
            return False
        if x.dtype.is_float:
            return all(each.dtype is x.dtype for each in inputs)
        if len(weights.quantization.scales) > 1:
            by_channel = self.scales_by_channel and weights.quantization.axis == self.channel_axis
            fits = by_channel and any(weights.dtype is each.weights for each in QUANTIZED)
        else:
            fits = weights.dtype.is_quantized and weights.is_computable
        biases = {each.bias for each in QUANTIZED}
        return fits and all(b.dtype in biases and not b.quantization.zero_point for b in bias)

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        x, weights, *bias = inputs
        total = self.accumulate(x, weights)
        for term in bias:
            total += term.values
        return (self.activation.apply(total * _accumulator_scales(x, weights)),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: R.

        Floats: that of a sum.
        """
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
        if x.is_known and weights.is_known:
            total, doubt = self.accumulate(x.tensor, weights.tensor), None
        else:
            (a, a_doubt), (b, b_doubt) = _middle(x), _middle(weights)
            total = self.contract(a, b, DOUBLE)
            doubt = self.contract(a_doubt, np.abs(b) + b_doubt, DOUBLE)
            if not weights.is_known:
                doubt += self.contract(np.abs(a), b_doubt, DOUBLE)
        for term in bias:
            total += term.low
        multipliers = _accumulator_scales(x.tensor, weights.tensor) / output.quantization.scale
        total *= multipliers
        low = high = total
        if doubt is not None:
            low, high = total - doubt * multipliers, total + doubt * multipliers
        return integer_bounds(output, low, high, TWO_ROUNDINGS, self.activation, MULTIPLIER_ERROR)

    def _float_bounds(
        self, inputs: Sequence[Bounds], output: Tensor, precision: Precision
    ) -> Bounds:
        """Zero terms round nothing and are not counted, which keeps sparse data sharp."""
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

        terms = self.contract(reaches[0] > 0, reaches[1] > 0, Summation(np.float32)) + (bias != 0)
        error = sum_error(terms, reach, precision)
        if not held_exactly:
            error += np.abs(reach - magnitude(*sizes))
        elif _has_short_significands(weights) and _has_short_significands(x):
            # Small whole numbers: every partial sum is a multiple of `unit` that the format holds.
            unit = min(_common_unit(x) * _common_unit(weights), _common_unit(bias))
            if unit >= accumulator.tiny:
                error[reach <= unit * 2**accumulator.bits] = 0
        if len(inputs) == 3 and precision.storage != accumulator:
            # The sum may be stored, and so rounded, before the bias is added.
            error += precision.storage.rounding_error(np.abs(value - bias) + error)
        return float_bounds(output, value, error, self.activation, precision.storage)


def _centred(tensor: Tensor) -> Array:
    """The values less their zero point, which for int16 is 0."""
    return np.asarray(np.subtract(tensor.values, tensor.quantization.zero_point, dtype=np.int16))


def _middle(operand: Bounds) -> tuple[Array, Array]:
    """The middle of an integer operand's bounds, less its zero point, and their half width."""
    low, high = np.asarray(operand.low, np.float64), np.asarray(operand.high, np.float64)
    return (low + high) / 2 - operand.tensor.quantization.zero_point, (high - low) / 2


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

"""The exact value and the allowance of every op that sums inputs times weights."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.formula import sure_values
from npuvet.ops.rounding import (
    MULTIPLIER_ERROR,
    TWO_ROUNDINGS,
    float_bounds,
    float_operand,
    integer_bounds,
    sum_error,
)
from npuvet.ops.summation import DOUBLE, SINGLE, Summation
from npuvet.precision import Precision
from npuvet.tensor import (
    QUANTIZED,
    UNQUANTIZED,
    Array,
    DType,
    Quantization,
    Shape,
    Tensor,
    computable,
)


class DotProduct(FusedOp):
    """Takes an input, weights and perhaps a constant bias. Channels come last.

    Floats may have weights of another type, which stand for their real values.
    """

    hybrid: bool = False  # whether a kernel may quantize a float input to 8 bits by itself
    asymmetric: bool = False  # whether a TFLite file asks it to do so with a zero point
    inputs_stacked: int = 1  # along the first axis, each of which such a kernel sees alone

    multiplies = True
    clamps = True
    channel_axis: ClassVar[int] = 0  # of the weights
    scales_by_channel: ClassVar[bool] = True  # whether the weights may have a scale for each

    @abc.abstractmethod
    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        """The sums of products, as a new float64 array. Padding counts as zero."""

    def counted(self, x: Array, weights: Array) -> Array:
        """The number of products in which both of these flags are set."""
        return self.contract(x, weights, SINGLE)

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
        if x.is_whole:
            return all(each.is_whole for each in inputs)
        if x.dtype.is_float:
            is_real = weights.is_scaled or weights.is_computable
            return is_real and all(each.is_computable and each.dtype.is_float for each in bias)
        quantization = weights.quantization
        fits = weights.is_scaled and not weights.dtype.is_float and not quantization.block
        if len(quantization.scales) > 1:
            fits = fits and self.scales_by_channel and quantization.axis == self.channel_axis
        biases = {each.bias for each in QUANTIZED}
        return fits and all(b.dtype in biases and not b.quantization.zero_point for b in bias)

    def by_channels(self, inputs: Sequence[Tensor]) -> Iterator[tuple[slice, Sequence[Tensor]]]:
        """Stretches of the output's channels, each with its operands. Working on those in turn
        keeps large weights from being copied whole, which float64 would do many times over."""
        yield slice(None), inputs

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return (joined([self._exact(part) for _, part in self.by_channels(inputs)]),)

    def _exact(self, inputs: Sequence[Tensor]) -> Array:
        x, weights, *bias = inputs
        if not x.is_scaled:
            factors = (
                computable(x.values),
                weights.real() if weights.is_scaled else computable(weights.values),
            )
            total = self.contract(*factors, DOUBLE)
            return self.activation.apply(total + bias[0].real() if bias else total)
        total = self.accumulate(x, weights)
        for term in bias:
            total += term.values
        return self.activation.apply(total * _accumulator_scales(x, weights))

    def is_linear(self, inputs: Sequence[Tensor]) -> bool:
        """Whether its result changes as its input does, both in float32."""
        is_single = all(each.dtype is DType.FLOAT32 for each in inputs[:2])
        return is_single and self.activation is Activation.NONE

    def changes(self, inputs: Sequence[Tensor], others: Sequence[Array]) -> Array:
        """Of one that `is_linear` and `batches`, how far its result moves for each of these inputs.

        They are so near its own that float32 loses nothing of the result.
        """
        x, weights = inputs[:2]
        moves = np.concatenate([np.atleast_2d(each - x.values) for each in others])
        shape = self.shapes([x.shape, weights.shape])[0]
        return self.contract(moves, weights.values, SINGLE).reshape(len(others), *shape)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: R.

        Floats: that of a sum. Quantized weights are rounded twice, and their zero points may be
        summed apart. A hybrid kernel adds that of quantizing its input.
        """
        (output,) = outputs
        if not output.is_whole:
            found = [
                self._float_bounds(part, output, precision)
                if output.dtype.is_float
                else self._integer_bounds(part, output)
                for part in self._parts(inputs)
            ]
            if len(found) == 1:
                return (found[0],)
            return (
                Bounds(output, joined([x.low for x in found]), joined([x.high for x in found])),
            )
        x, weights = (sure_values(each).astype(np.float64) for each in inputs)
        total, magnitude = (
            self.contract(*each, DOUBLE) for each in ((x, weights), (abs(x), abs(weights)))
        )
        is_open = (magnitude > min(output.dtype.limits[1], 2**53)) | (
            total < output.dtype.limits[0]
        )
        return (Bounds.whole(output, np.where(is_open, 0, total), is_open),)

    def _parts(self, inputs: Sequence[Bounds]) -> Iterator[Sequence[Bounds]]:
        x, *others = inputs
        if not all(each.is_known and each.tensor.data is not None for each in others):
            yield inputs
            return
        for where, part in self.by_channels([each.tensor for each in inputs]):
            yield inputs if where == slice(None) else [x, *map(Bounds.known, part[1:])]

    def accumulate(self, x: Tensor, weights: Tensor) -> Array:
        """The sums before the bias and any scale: exact for integers, float64 for floats."""
        if x.dtype.is_float:
            return self.contract(computable(x.values), computable(weights.values), DOUBLE)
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
        multipliers = (
            _accumulator_scales(x.tensor, weights.tensor).squeeze() / output.quantization.scale
        )
        total *= multipliers
        low = high = total
        if doubt is not None:
            low, high = total - doubt * multipliers, total + doubt * multipliers
        return integer_bounds(output, low, high, TWO_ROUNDINGS, self.activation, MULTIPLIER_ERROR)

    def _float_bounds(
        self, inputs: Sequence[Bounds], output: Tensor, precision: Precision
    ) -> Bounds:
        """Zero terms round nothing and are not counted, which keeps sparse data sharp."""
        x, x_error = float_operand(inputs[0], precision.factor)
        weights, weights_error, offsets = _real_weights(inputs[1], precision)
        bias, bias_error = np.zeros(()), None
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

        terms = self.counted(reaches[0] > 0, (reaches[1] > 0) | (offsets is not None)) + (bias != 0)
        summed = (
            reach if offsets is None else magnitude(reaches[0], reaches[1] + offsets, reaches[2])
        )
        error = sum_error(terms, summed, precision)
        if self.hybrid:
            error += self.quantizing_error(x, weights)
        if not held_exactly:
            error += np.abs(reach - magnitude(*sizes))
        elif not self.hybrid and _has_short_significands(weights) and _has_short_significands(x):
            # Small whole numbers: every partial sum is a multiple of `unit` that the format holds.
            unit = min(_common_unit(x) * _common_unit(weights), _common_unit(bias))
            if unit >= accumulator.tiny:
                error = np.where(reach <= unit * 2**accumulator.bits, 0, error)
        if len(inputs) == 3 and precision.storage != accumulator:
            # The sum may be stored, and so rounded, before the bias is added.
            error += precision.storage.rounding_error(np.abs(value - bias) + error)
        return float_bounds(output, value, error, self.activation, precision.storage)

    def quantizing_error(self, x: Array, weights: Array, *, likely: bool = False) -> Array:
        """Each value but 0 moves by up to half a step, or at an end of the range by a whole one.

        Those moves are independent of the weights, so their sum passes 4 times the root of the
        squares of their limits once in 10^10 times. Values that are alike move alike, so the
        errors of the usual schemes are added: with or without a zero point, for each row, each
        item of the batch or the whole input.
        """
        x = np.asarray(x, np.float64)
        half_step = np.abs(x).reshape(self.inputs_stacked, -1).max(1) / 127 / 2
        if self.inputs_stacked > 1:
            half_step = half_step.repeat(len(x) // len(half_step)).reshape(-1, *[1] * (x.ndim - 1))
        else:
            half_step = half_step[0]
        spread = half_step * np.sqrt(self.contract(x != 0, np.square(weights), DOUBLE))
        if likely:
            return np.asarray(spread)
        usual = np.zeros(spread.shape)
        for axes in {tuple(range(first, x.ndim)) for first in (0, min(1, x.ndim - 1), x.ndim - 1)}:
            low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
            for step in (np.maximum(high, -low) / 127, (high - low) / 255):
                moves = np.nan_to_num(np.rint(x / step) * step - x)
                usual = np.maximum(usual, np.abs(self.contract(moves, weights, DOUBLE)))
        worst = 2 * half_step * self.contract(x != 0, np.abs(weights), DOUBLE)
        return np.asarray(np.minimum(worst, usual + 4 * spread))


def joined(parts: Sequence[Array]) -> Array:
    """The results for all channels, from those of each stretch."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)


def _real_weights(
    weights: Bounds, precision: Precision
) -> tuple[Array, Array | None, Array | None]:
    """Their values, how far a device's may be, and what their zero points add to a sum's terms."""
    tensor = weights.tensor
    if not tensor.is_scaled:
        return *float_operand(weights, precision.factor), None
    real, (scales, zero_points) = (
        tensor.real(sure_values(weights)),
        tensor.quantization.spread(weights.low.shape),
    )
    offsets = np.broadcast_to(2 * np.abs(zero_points * scales), real.shape)
    error = 2 * precision.factor.rounding_error(np.abs(real) + offsets / 2)
    return real, error, offsets if offsets.any() else None


def _centred(tensor: Tensor) -> Array:
    """The values less their zero points."""
    quantization = tensor.quantization
    zero = (
        quantization.spread(tensor.shape)[1]
        if quantization.zero_points
        else quantization.zero_point
    )
    held = (
        np.int16
        if tensor.dtype.bits <= 8 or (tensor.dtype is DType.INT16 and not np.any(zero))
        else np.int32
    )
    return np.asarray(np.subtract(computable(tensor.values), zero, dtype=held, casting="unsafe"))


def _middle(operand: Bounds) -> tuple[Array, Array]:
    """The middle of an integer operand's bounds, less its zero point, and their half width."""
    low, high = np.asarray(operand.low, np.float64), np.asarray(operand.high, np.float64)
    return (low + high) / 2 - operand.tensor.quantization.spread(low.shape)[1], (high - low) / 2


def _accumulator_scales(x: Tensor, weights: Tensor) -> Array:
    return np.array(weights.quantization.scales, np.float64) * x.quantization.scale


def _has_short_significands(values: Array) -> bool:
    """Whether no value uses the last 8 bits of float32. A quick look before `_common_unit`."""
    return values.dtype == np.float32 and not (values.view(np.uint32) & 0xFF).any()


def _common_unit(values: Array) -> float:
    """The greatest power of two that divides all of these float32 values."""
    fractions, exponents = np.frexp(values[values != 0])
    significands = (fractions * 2.0**24).astype(np.int32)
    lowest_bits = (significands & -significands).astype(np.float64)
    return float(np.ldexp(lowest_bits, exponents - 24).min(initial=math.inf))

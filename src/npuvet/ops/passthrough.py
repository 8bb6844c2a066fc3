"""Bounds for ops whose every output is one of their inputs, untouched."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.formula import sure_values
from npuvet.ops.rounding import float_range, integer_bounds
from npuvet.precision import Precision
from npuvet.tensor import FLOAT8, Array, Quantization, Shape, Tensor


class Passthrough(FusedOp):
    """It moves values, or picks the largest or smallest. So it has no allowance at all.

    Inputs and outputs share one quantization. Raising an input never lowers an output, so the
    op carries each end of the bounds on its own.
    """

    shares_quantization = True
    takes_integers = True
    compares: ClassVar[bool] = False  # whether the values themselves decide which one it picks

    @abc.abstractmethod
    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        """The outputs, from operands in which 0 stands for zero."""

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        """Found by selecting from arrays that take no memory. An op that copies overrides this."""
        hollow = [np.broadcast_to(np.int8(0), shape) for shape in inputs]
        return tuple(output.shape for output in self.select(hollow))

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return inputs[0].quantization

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        is_float8 = outputs[0].dtype in FLOAT8 and not any(x.is_scaled for x in (*inputs, *outputs))
        is_usual = is_float8 or super().takes(inputs, outputs)
        return is_usual and all(map(outputs[0].is_like, outputs))

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return tuple(map(self.activation.apply, self.select([x.numbers() for x in inputs])))

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0.

        Floats: none.
        """
        for place in self.index_operands:
            sure_values(inputs[place])
        lows, highs = zip(*(centred_range(x, precision) for x in inputs), strict=True)
        least = most = self.select(lows)
        if any(low is not high for low, high in zip(lows, highs, strict=True)):
            most = self.select(highs)
            if self.compares and outputs[0].dtype.is_float:
                least, most = ([x] for x in tied(least[0], most[0], [*lows, *highs], precision))
        return tuple(
            unchanged(*each, self.activation) for each in zip(outputs, least, most, strict=True)
        )


def centred_range(operand: Bounds, precision: Precision) -> tuple[Array, Array]:
    """The ends of an operand, less any zero point. All but plain integers come in float64."""
    if operand.tensor.is_whole:
        return operand.low, operand.high
    if operand.tensor.dtype.is_float:
        return float_range(operand, precision.storage)
    zero_point = operand.tensor.quantization.zero_point
    low = np.subtract(operand.low, zero_point, dtype=np.float64)
    return low, low if operand.is_known else operand.high - zero_point


def tied(
    low: Array, high: Array, candidates: Sequence[Array], precision: Precision
) -> tuple[Array, Array]:
    """The range of a float that comparisons have picked.

    A processor that reads subnormals as zero finds them all equal, and still moves them unchanged.
    So where the pick is that small, any subnormal among the candidates may stand in its place.
    """
    tiny = precision.storage.tiny
    small = np.concatenate([x[np.abs(x) < tiny] for x in map(np.asarray, candidates)])
    if not small.any():
        return low, high
    is_tied = (np.abs(low) < tiny) & (np.abs(high) < tiny)
    least, most = np.minimum(low, small.min()), np.maximum(high, small.max())
    return np.where(is_tied, least, low), np.where(is_tied, most, high)


def unchanged(output: Tensor, low: Array, high: Array, activation: Activation) -> Bounds:
    """Bounds on values that need no rounding, from their centred range."""
    if output.dtype.is_float:
        if (is_open := np.isnan(low) | np.isnan(high)).any():
            ends = zip((-np.inf, np.inf), map(activation.apply, (low, high)), strict=True)
            return Bounds(output, *(np.where(is_open, *each) for each in ends))
        return Bounds(output, activation.apply(low), activation.apply(high))
    if output.is_scaled:
        return integer_bounds(output, low, high, 0, activation)
    if low is high:
        return Bounds.whole(output, activation.apply(low))
    return Bounds(output, activation.apply(low), activation.apply(high))

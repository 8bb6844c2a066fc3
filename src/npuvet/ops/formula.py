"""Bounds for ops that are a formula of their operands' real values."""

from __future__ import annotations

import abc
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import FusedOp
from npuvet.ops.rounding import (
    MULTIPLIER_ERROR,
    TWO_ROUNDINGS,
    float_range,
    float_span,
    integer_bounds,
    magnitudes,
)
from npuvet.precision import OutOfRangeError, Precision
from npuvet.tensor import Array, Shape, Tensor, is_float

_PAST_ANY_TYPE = 1e300  # stands for a finite result that float64 cannot hold


@dataclass(frozen=True)
class Allowance:
    """How far an integer result may be off: so many steps, plus a share of its own size."""

    steps: float | Array
    relative: float = 0


RESCALED = Allowance(TWO_ROUNDINGS, MULTIPLIER_ERROR)  # an exact integer, times a multiplier


class Formula(FusedOp):
    """An op with one output. Unless it says otherwise, it works element by element."""

    # The places where it stops rising or falling with an operand.
    turns: ClassVar[tuple[float, ...]] = ()
    rises: ClassVar[bool] = False  # whether it never falls as any value of an operand rises

    @abc.abstractmethod
    def value(self, *operands: Array) -> Array:
        """The real result, before the activation."""

    def whole(self, *operands: Array) -> Array:
        """The result for plain integers, which it is given in 64 bits."""
        return self.value(*operands)

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        """The least and greatest result for operands in these ranges."""
        if self.rises:
            return self.value(*lows), self.value(*highs)
        candidates = [
            [low, high, *(np.clip(turn, low, high) for turn in self.turns)]
            for low, high in zip(lows, highs, strict=True)
        ]
        values = [self.value(*operands) for operands in itertools.product(*candidates)]
        return functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """Integers: R."""
        return RESCALED

    def float_error(
        self, sizes: Sequence[Array], result: Array, precision: Precision
    ) -> float | Array:
        """The error before the last rounding, from the operands' and the result's magnitudes.

        Floats: none.
        """
        return 0

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[0] if len(set(inputs)) == 1 else np.broadcast_shapes(*inputs),)

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        if inputs[0].is_whole and self.takes_integers:
            return (self.activation.apply(self.whole(*(widened(x.values) for x in inputs))),)
        return (self.activation.apply(self.value(*(x.real() for x in inputs))),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        (output,) = outputs
        if inputs[0].tensor.is_whole and self.takes_integers:
            return (self._whole_bounds(inputs, output),)
        lows, highs = zip(*(real_range(x, precision) for x in inputs), strict=True)
        if all(low is high for low, high in zip(lows, highs, strict=True)):
            low = high = self.value(*lows)
        else:
            low, high = self.extremes(lows, highs)

        if output.dtype.is_float:
            sizes, result = list(map(magnitudes, lows, highs)), magnitudes(low, high)
            error = self.float_error(sizes, result, precision)
            if self.rises and np.isinf(result).any():
                # Finite terms of a sum may overflow the other way before an infinite one comes.
                others = [np.where(np.isinf(size), 0, size) for size in sizes]
                is_lost = np.isinf(result) & np.isinf(
                    self.float_error(others, np.zeros_like(result), precision)
                )
                low = np.where(is_lost, np.nan, low)
            return (float_span(output, low, high, error, self.activation, precision.storage),)
        scale, allowance = output.quantization.scale, self.allowance(inputs, output)
        least = low / scale
        most = least if high is low else high / scale
        return (
            integer_bounds(
                output, least, most, allowance.steps, self.activation, allowance.relative
            ),
        )

    def _whole_bounds(self, inputs: Sequence[Bounds], output: Tensor) -> Bounds:
        """Exact. No format defines a result that the type cannot hold."""
        operands = list(map(sure_values, inputs))
        result = np.asarray(self.whole(*map(widened, operands)))
        near = self.value(*(x.astype(np.float64) for x in operands))
        least, most = output.dtype.limits
        # 64 bits wrap round, which leaves a result far from the real one.
        is_near = np.abs(near - result) < 2.0**62
        is_defined = is_near & (result >= least) & (result <= most)
        return Bounds.whole(output, self.activation.apply(result), ~is_defined)


def finite(result: Array, *operands: Array) -> Array:
    """For an op whose result can pass float64's range: only an infinite operand, or a pole at 0,
    makes it truly infinite."""
    is_true = functools.reduce(np.logical_or, (np.isinf(x) | (x == 0) for x in operands))
    return np.where(np.isinf(result) & ~is_true, np.sign(result) * _PAST_ANY_TYPE, result)


def widened(values: Array) -> Array:
    is_kept = values.dtype.itemsize == 8 or is_float(values.dtype)
    return values if is_kept else values.astype(np.int64)


def sure_values(operand: Bounds) -> Array:
    """Of plain integers. Nothing can be said of a result if they are in doubt."""
    if not operand.is_known and not np.array_equal(operand.low, operand.high):
        raise OutOfRangeError
    return operand.low


def steps_from_zero(operand: Bounds) -> Array:
    """How far from its zero point each element of an integer operand can be."""
    zero_point = float(operand.tensor.quantization.zero_point)
    low, high = np.asarray(operand.low, np.float64), np.asarray(operand.high, np.float64)
    return np.asarray(np.maximum(zero_point - low, high - zero_point))


def real_range(operand: Bounds, precision: Precision) -> tuple[Array, Array]:
    """The ends of a device's copy of an operand, as real numbers."""
    if operand.tensor.dtype.is_float and not operand.tensor.is_scaled:
        return float_range(operand, precision.storage)
    low = operand.tensor.real(operand.low)
    return low, low if operand.is_known else operand.tensor.real(operand.high)

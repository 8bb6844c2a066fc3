"""The levels that a case's inputs and weights use, and the real value of one level."""

from __future__ import annotations

import math
from dataclasses import replace

from npuvet.ops.activation import Activation
from npuvet.ops.space import Data
from npuvet.suites import fitting
from npuvet.suites.draw import Draw
from npuvet.suites.patterns import FLOAT_LEVELS, Levels
from npuvet.suites.recipe import Recipe, Zero
from npuvet.tensor import Array, DType, Tensor

_SMALL = 3  # levels on each side of zero
_WHOLE_BITS = 60


class Ranges:
    def __init__(self, draw: Draw, recipe: Recipe) -> None:
        self._draw, self._recipe = draw, recipe
        self._magnitude = 2.0 ** draw.choice(range(-3, 5))
        # Results mostly pass an activation's upper limit, and sometimes stay far below it.
        self._over_limit = draw.choice((1.3, 1.3, 1.6, 2.0, 0.3))

    def input_levels(
        self, dtype: DType, like: Tensor | None, positive: bool, first: bool, data: Data
    ) -> Levels:
        recipe = self._recipe
        if dtype is recipe.dtype.weights and dtype is not recipe.dtype and dtype.limits[0]:
            levels = _signed_weights(dtype)
        elif dtype.has_zero_point:
            low, high = dtype.limits
            place = recipe.zero if first else self._draw.choice((recipe.zero, Zero.ANY))
            fixed = {Zero.MIN: low, Zero.MAX: high, Zero.MID: (low + high + 1) // 2}
            zero = fixed.get(place, self._draw.choice(range(low + 1, high)))
            zero = like.quantization.zero_point if like else low if positive else zero
            levels = Levels(low, high, zero)
        elif dtype.is_quantized:
            levels = Levels(*dtype.limits, 0)
        else:
            levels = FLOAT_LEVELS
        if positive:
            levels = replace(levels, low=levels.zero + max((levels.high - levels.zero) // 256, 1))
        return levels.within(_SMALL) if data is Data.SMALL else levels

    def input_step(
        self, dtype: DType, levels: Levels, reach: float, activation: Activation, data: Data
    ) -> float:
        """The real value of one level of an input."""
        step = fitting.scale(self._recipe, reach * self._draw.between(0.55, 1) / levels.reach)
        if dtype.is_float and data is Data.SMALL:
            return fitting.power_of_two(step) if _has_ceiling(activation) else 1
        return step

    def input_reach(self, activation: Activation, terms: int) -> float:
        """The real value of an input's farthest level."""
        data, is_float = self._recipe.data, self._recipe.dtype.is_float
        if _has_ceiling(activation):
            return self._result_reach(activation)
        if self._recipe.dtype is DType.FLOAT16 and data in (Data.TINY, Data.HUGE):
            return 2.0**-8 if data is Data.TINY else 2.0**14 / terms
        if data is Data.TINY:
            return 2.0 ** (-90 if is_float else -20)
        if data is Data.HUGE:
            return 2.0**123 / terms if is_float else 2.0**20
        # Past what fp16 holds, by a sum of two.
        return 60000 if data is Data.PEAK and is_float else self._magnitude

    def _result_reach(self, activation: Activation) -> float:
        shrink = 2.0**-10 if self._recipe.data is Data.TINY else 1
        return (
            activation.limits[1] * self._over_limit * max(self._recipe.data.overshoot, 1) * shrink
        )

    def weight_levels(self, x: Tensor, terms: int) -> Levels:
        dtype = x.dtype.weights
        if dtype.format:
            levels = FLOAT_LEVELS.within(1 << dtype.format.bits)
        elif dtype.limits[0]:
            levels = _signed_weights(dtype)
        else:
            most, half = dtype.limits[1], 1 << dtype.bits - 1
            spreads = (half * 5 // 16, half)
            usual, rare = (self._draw.choice(range(half - n, half + n)) for n in spreads)
            levels = Levels(0, most, self._draw.choice((usual, usual, usual, rare, half, 0, most)))
        if x.dtype.bias is DType.INT32:  # an accumulator that a long sum could overflow
            reach = Levels(*x.dtype.limits, x.quantization.zero_point).reach
            levels = levels.within(fitting.INT32_MAX // (terms * reach))
        return levels.within(_SMALL) if self._recipe.data is Data.SMALL else levels

    def weight_step(
        self, real: Array, levels: Levels, activation: Activation, reach: float | None
    ) -> float:
        """The real value of one level of the weights, given the results if that were 1."""
        recipe = self._recipe
        if _has_ceiling(activation):
            largest = float(max(real.max(), -real.min() / 8)) or 1
            step = self._result_reach(activation) / largest
        elif reach is not None:
            width = 2 * reach * self._draw.between(0.7, 1)
            step = width / (float(max(real.max(), 0) - min(real.min(), 0)) or 1)
        else:
            step = self._draw.between(0.05, 1) / levels.reach
        if recipe.dtype.is_float:
            whole = recipe.data is Data.SMALL and not _has_ceiling(activation)
            return 1 if whole else fitting.power_of_two(step * 0.7)
        return fitting.scale(recipe, step)


def whole_levels(
    dtype: DType, data: Data, terms: int, factors: int, reach: float | None, positive: bool
) -> Levels:
    """Those of plain integers: as large as leaves room for a sum of such products."""
    least, most = dtype.limits
    if dtype.bits >= 32 or terms * factors > 1:
        bits = min(most.bit_length() - 1, _WHOLE_BITS) - (terms - 1).bit_length()
        most = 1 << max(bits // factors, 0)
        least = max(least, -most)
    if reach:
        least, most = max(least, -int(reach)), min(most, int(reach))
    levels = Levels(1 if positive else least, most, 0)
    return levels.within(_SMALL) if data is Data.SMALL else levels


def _signed_weights(dtype: DType) -> Levels:
    """Symmetric, as TFLite's quantization specification has them."""
    return Levels(-dtype.limits[1], dtype.limits[1], 0)


def _has_ceiling(activation: Activation) -> bool:
    return math.isfinite(activation.limits[1])

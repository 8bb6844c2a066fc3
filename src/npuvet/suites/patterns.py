"""The kinds of data that a case can hold, drawn as whole-number levels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from npuvet.ops.space import Data
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, Shape

# On these a single wrong term shows in most outputs.
SHARP = (Data.UNIFORM, Data.EVERY, Data.OFFSET, Data.SPARSE, Data.EXTREME, Data.SMALL)


@dataclass(frozen=True)
class Levels:
    """The whole numbers that a tensor may hold, and the one that stands for zero."""

    low: int
    high: int
    zero: int

    @property
    def far(self) -> int:
        """The end that is farther from zero."""
        return self.high if self.high - self.zero >= self.zero - self.low else self.low

    @property
    def reach(self) -> int:
        return abs(self.far - self.zero)

    def within(self, distance: int) -> Levels:
        low, high = max(self.low, self.zero - distance), min(self.high, self.zero + distance)
        return Levels(low, high, self.zero)


# Floats are drawn as levels too, with as many bits as float32 holds, and then scaled.
FLOAT_LEVELS = Levels(-(1 << 24), 1 << 24, 0)


def inputs(draw: Draw, data: Data, levels: Levels, shape: Shape, terms: int, run: int) -> Array:
    """An input's levels on its `run`th use, when `terms` of them go into each output."""
    if data is Data.PEAK and run == 0:
        return np.full(shape, levels.far)
    if data is Data.EVERY and levels.high - levels.low < 1 << 40:
        places = draw.fractions(shape).ravel().argsort(kind="stable").reshape(shape)
        count = max(min(levels.high - levels.low, math.prod(shape) - 1), 1)
        return np.asarray(levels.low + places % (count + 1) * (levels.high - levels.low) // count)
    if data is Data.EXTREME:
        return _extreme(draw, levels, shape)
    if data in (Data.OFFSET, Data.PEAK, Data.FLAT):
        low, high = sorted((levels.zero, levels.far))
        values = draw.integers(low, high, shape)
    else:
        values = draw.integers(levels.low, levels.high, shape)
    if data is Data.FLAT:
        return np.where(_few(draw, shape, terms), values, levels.far)
    if data is Data.SPARSE:
        return np.where(_few(draw, shape, terms), values, levels.zero)
    return values


def weights(draw: Draw, data: Data, levels: Levels, shape: Shape, channel_axis: int) -> Array:
    if data is Data.EXTREME:
        return _extreme(draw, levels, shape)
    if data in (Data.PEAK, Data.FLAT):
        # Channels take turns at the two ends. Only the cancelled sums need weights that differ.
        inward = draw.integers(0, levels.reach // 8 if data is Data.FLAT else 0, shape)
        turns = np.arange(shape[channel_axis]) + draw.choice((0, 1))
        upper = np.expand_dims(turns % 2 == 0, tuple(range(1, len(shape) - channel_axis)))
        return np.where(upper, levels.high - inward, levels.low + inward)
    if data is Data.PRUNED:
        kept = draw.fractions(shape) < 0.3
        if shape[channel_axis] > 2:
            np.moveaxis(kept, channel_axis, 0)[draw.choice(range(shape[channel_axis]))] = False
        return np.where(kept, draw.integers(levels.low, levels.high, shape), levels.zero)
    if data is Data.OFFSET:
        spare = (levels.high - levels.low) // 4
        low, high = draw.choice([(spare, 0), (0, -spare)])
        return draw.integers(levels.low + low, levels.high + high, shape)
    return draw.integers(levels.low, levels.high, shape)


def _extreme(draw: Draw, levels: Levels, shape: Shape) -> Array:
    if levels == FLOAT_LEVELS:
        values = draw.integers(levels.low, levels.high, shape)
        return np.asarray(np.ldexp(values.astype(np.float64), draw.integers(-20, 0, shape)))
    return np.where(draw.fractions(shape) < 0.5, levels.low, levels.high)


def _few(draw: Draw, shape: Shape, terms: int) -> Array:
    """A mask of about eight places in each sum, and often the ends, where loops go wrong."""
    chance = np.full(shape[-1:], min(8 / terms, 0.5))
    if shape:
        chance[[0, -1]] = 0.5
    return np.asarray(draw.fractions(shape) < chance)

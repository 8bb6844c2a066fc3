"""Chooses biases and scales, so that a case's outputs span their range and can be wrong."""

import math

import numpy as np

from npuvet.ops.activation import Activation
from npuvet.ops.space import Data
from npuvet.suites.draw import Draw
from npuvet.suites.patterns import Levels
from npuvet.suites.recipe import Recipe, Scales
from npuvet.tensor import Array, Quantization, Tensor, computable

INT32_MAX = 2**31 - 1

# XNNPACK, and much hardware, takes no multiplier of 256 or more.
_GREATEST_MULTIPLIER = 127
# Only vast data passes 16 bits, so that an id tells whether a case does.
_FARTHEST_STEPS = 30000


def power_of_two(value: float) -> float:
    """The least power of two above a positive value."""
    return math.ldexp(1, math.frexp(value)[1])


def scale(recipe: Recipe, wanted: float) -> float:
    """A scale near the one wanted that a model file can hold."""
    return power_of_two(wanted) if recipe.scales is Scales.POW2 else float(np.float32(wanted))


def channel_gains(draw: Draw, recipe: Recipe, channels: int) -> Array:
    """Each channel's scale as a share of the largest: unlike enough to need their own shifts."""
    if not recipe.per_channel:
        return np.ones(1)
    gains = np.ldexp(1.0, draw.integers(-2, 0, (channels,)))
    if recipe.scales is Scales.FREE:
        gains *= 1 - draw.fractions((channels,)) / 2
    if recipe.data is Data.EXTREME and channels > 2:
        # Training leaves dead channels, whose shift can be wider than a register.
        gains[draw.choice(range(channels))] *= 2.0 ** -draw.choice(range(12, 28))
    return gains


def bias(draw: Draw, recipe: Recipe, sums: Array, activation: Activation) -> Array:
    """A bias for each column of `sums`, sized to them so that neither drowns the other."""
    channels = sums.shape[1:]
    centre = np.zeros(channels)
    if recipe.data in (Data.OFFSET, Data.FLAT) and not recipe.dtype.is_float:
        centre = (sums.max(axis=0) + sums.min(axis=0)) // 2
    # A power of two, so that the last bits of a float sum, which vary with the BLAS, do not count.
    spread = power_of_two(float(np.abs(sums - centre).max())) / 2
    shares = draw.fractions(channels) - 0.5
    if recipe.data is Data.BIG_BIAS and recipe.dtype.is_float:
        return shares * spread * 1024
    if recipe.data is Data.BIG_BIAS:
        return np.asarray(np.rint(shares / np.abs(shares).max() * INT32_MAX))
    if activation is Activation.NONE:
        # Results that are all of one sign put the output's zero point at an end of its type.
        shares += draw.choice((0, 0, 0, 0, -2, 2))
    if recipe.dtype.is_float and recipe.data is not Data.SMALL:
        return shares * spread
    return np.asarray(np.rint(shares * max(spread, 4)) - centre)


def output_quantization(
    draw: Draw, recipe: Recipe, real: Array, activation: Activation, coarsest_input: float
) -> Quantization:
    """Quantization whose range is that of `real`, the results before the activation."""
    floor, ceiling = activation.limits
    overshoot = recipe.data.overshoot
    lowest, highest = float(real.min()), float(real.max())
    low, high = lowest / max(overshoot, 1), highest / max(overshoot, 1)
    # With the range a converter would pick, an activation only repeats the saturation and a
    # device could drop it unseen. So most cases keep some room on the far side of each limit.
    room = draw.choice((0, 0.1, 0.15, 0.2)) * max(min(high, ceiling) - max(low, floor), 0)
    low, high = min(max(low, floor - room), 0), max(min(high, ceiling + room), 0)

    least, most = recipe.dtype.limits
    if not recipe.dtype.has_zero_point:
        high = max(high, -low)
        low = -high
    wanted = (high - low) / (most - least) * draw.between(0.95, 1.02) / min(overshoot, 1)
    if recipe.scales is Scales.POW2:
        wanted *= 0.6
    if recipe.data is not Data.VAST and recipe.dtype.bits < 16:
        wanted = max(wanted, max(-lowest, highest) / _FARTHEST_STEPS)
    step = scale(recipe, max(wanted, coarsest_input / _GREATEST_MULTIPLIER))
    if not recipe.dtype.has_zero_point:
        return Quantization((step,), 0)
    below_zero = -low / (high - low) if high > low else 0.5
    return Quantization((step,), least + round(below_zero * (most - least)))


def within_int32(
    bias: Array, terms: int, x: Tensor, weights: Array, levels: Levels, axis: int
) -> Array:
    """The bias, cut so that no accumulator of a right device can overflow."""
    if terms * 255 * levels.reach + np.abs(bias).max() <= INT32_MAX:
        return bias
    others = tuple(other for other in range(weights.ndim) if other != axis)
    x_ends = np.array(x.dtype.limits) - x.quantization.zero_point
    weight_ends = np.array([weights.min(others), weights.max(others)], np.int64) - levels.zero
    corners = (terms * x_ends[:, None, None] * weight_ends).reshape(4, -1)
    return np.clip(bias, -INT32_MAX - corners.min(axis=0), INT32_MAX - corners.max(axis=0))


def liveliness(
    recipe: Recipe, output: Tensor, stored: Array, activation: Activation, *, fitted: bool
) -> float:
    """At least 1 if the outputs change between runs, span their range and escape the clamps."""
    if not np.count_nonzero(stored[0] != stored[1]):
        # Beside a big bias the inputs may rightly count for nothing.
        return 1 if recipe.data is Data.BIG_BIAS and stored.min() < stored.max() else 0
    if not fitted and (activation is Activation.NONE or output.is_whole):
        return 1
    floor, ceiling = computable(output.nearest(np.array(activation.limits)))
    stored = computable(stored)
    free = np.count_nonzero((stored > floor) & (stored < ceiling)) / stored.size
    overshoot = recipe.data.overshoot
    unclamped = free / 0.2 if overshoot <= 1 else float(stored.min() < stored.max())
    if not fitted:
        return float(unclamped)
    least, most = output.dtype.limits
    if not output.dtype.has_zero_point:  # results of one sign can reach only half of it
        least = 0
    span = (int(stored.max()) - int(stored.min())) / (most - least)
    return float(min(unclamped, span / 0.6 / min(overshoot, 1)))

"""The last step of an op, from a real result to the bounds on what may be stored."""

import math

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation
from npuvet.precision import FloatFormat, OutOfRangeError, Precision
from npuvet.tensor import Array, Tensor

# The shortest multiplier in sound use has 15 fraction bits (LiteRT's own 16-bit kernels, several
# NPUs). Normalized to [0.5, 1) and rounded, it is off by at most this share of its value.
MULTIPLIER_ERROR = 2.0**-15

# Sound kernels round once, or twice with at least one more bit kept the first time (the reference
# kernels: a rounded multiply, then a rounded shift). That is a quarter step and then a half.
TWO_ROUNDINGS = 0.25 + 0.5

# Kernels find an activation's limit as round(limit / scale), in float32, with ties either way.
_LIMIT_ALLOWANCE = 0.5 + 2.0**-7


def integer_bounds(
    output: Tensor,
    low: Array,
    high: Array,
    allowance: float | Array,
    activation: Activation,
    relative: float = 0,
) -> Bounds:
    """Bounds on results that lie in [low, high] steps from the zero point, before rounding.

    A device may be `allowance` steps away, plus a share of the result. It clamps afterwards, so a
    result well past a limit must equal that limit.
    """
    scale, zero_point = output.quantization.scale, output.quantization.zero_point
    least, most = (limit - zero_point for limit in output.dtype.limits)
    limits = [min(max(limit / scale, least), most) for limit in activation.limits]

    if relative:
        allowance = allowance + relative * magnitudes(low, high)
    lowest = np.asarray(low - allowance, np.float64)
    highest = np.asarray(high + allowance, np.float64)
    np.minimum(np.ceil(lowest, out=lowest), low, out=lowest)
    np.maximum(np.floor(highest, out=highest), high, out=highest)
    lowest.clip(*[min(math.ceil(at - _LIMIT_ALLOWANCE), at) for at in limits], out=lowest)
    highest.clip(*[max(math.floor(at + _LIMIT_ALLOWANCE), at) for at in limits], out=highest)
    lowest += zero_point
    highest += zero_point
    return Bounds(output, lowest, highest)


def magnitudes(low: Array, high: Array) -> Array:
    """The greatest magnitude in each range."""
    return np.asarray(np.abs(low) if low is high else np.maximum(-low, high))


def float_bounds(
    output: Tensor, value: Array, error: Array, activation: Activation, storage: FloatFormat
) -> Bounds:
    """Bounds on results within `error` of `value` that are then rounded to `storage` once."""
    return float_span(output, value, value, error, activation, storage)


def float_span(
    output: Tensor,
    low: Array,
    high: Array,
    error: Array | float,
    activation: Activation,
    storage: FloatFormat,
) -> Bounds:
    """The same, for results within `error` of a range.

    A model's own type may overflow, to an infinity or, when rounded toward zero, to its largest
    number. An infinite result must be one. Nothing is defined where the result or its error is
    not. In a narrower format than the model's, none of that can be judged.
    """
    reach = magnitudes(low, high) + error
    rounding = storage.rounding_error(reach)
    if not np.all(error):
        is_held = (error == 0) & storage.holds(low) & (low is high or storage.holds(high))
        rounding = np.where(is_held, 0.0, rounding)
    error = error + rounding
    if reach.max(initial=0) <= storage.largest:
        return Bounds(output, activation.apply(low - error), activation.apply(high + error))
    if storage != output.dtype.format:
        raise OutOfRangeError
    is_open = np.isnan(low) | np.isnan(high) | (np.isfinite(low + high) & ~np.isfinite(error))
    ends = []
    for end, side in ((low, -1), (high, 1)):
        # Beside an infinite end, the other keeps a few roundings of its own size.
        room = np.where(np.isfinite(error), error, 8 * storage.rounding_error(np.abs(end)))
        outward = side * end + room
        outward = np.where(outward > storage.largest, np.inf, np.maximum(outward, -storage.largest))
        moved = activation.apply(np.where(np.isinf(end), end, side * outward))
        ends.append(np.where(is_open, side * np.inf, moved))
    return Bounds(output, *ends)


def subnormals(sizes: Array, held_in: FloatFormat) -> Array:
    """Those of these magnitudes that a device may take for zero, and 0 for the others."""
    return np.where(sizes < held_in.tiny, sizes, 0)


def float_operand(operand: Bounds, held_in: FloatFormat) -> tuple[Array, Array | None]:
    """An operand's middle, and how far from it a device's copy may be, if at all."""
    _require_range(operand, held_in)
    if operand.is_known:
        if held_in.holds_all(operand.low):
            return operand.low, None
        return operand.low, held_in.conversion_error(operand.low.astype(np.float64))
    middle, radius = centred(operand.low, operand.high)
    return middle, radius + np.where(
        np.isinf(middle), 0, held_in.rounding_error(np.abs(middle) + radius)
    )


def centred(low: Array, high: Array) -> tuple[Array, Array]:
    """The middle of a range and half its width, which for a lone infinity is 0."""
    return np.asarray((low + high) / 2), np.where(low == high, 0, (high - low) / 2)


def float_range(operand: Bounds, held_in: FloatFormat) -> tuple[Array, Array]:
    """The ends of a device's copy of an operand, which are one array if it is exact."""
    _require_range(operand, held_in)
    low = np.asarray(operand.low, np.float64)
    if operand.is_known and held_in.holds_all(operand.low):
        return low, low
    ends = []
    for end, side in ((low, -1), (np.asarray(operand.high, np.float64), 1)):
        # A subnormal may be flushed, which keeps its sign.
        moved = np.copysign(end + side * held_in.conversion_error(end), end)
        if held_in == operand.tensor.dtype.format and operand.is_known:
            moved = np.where(np.abs(moved) > np.abs(end), end, moved)
        ends.append(np.asarray(moved))
    return ends[0], ends[1]


def _require_range(operand: Bounds, held_in: FloatFormat) -> None:
    own = operand.tensor.dtype.format
    is_narrowed = own is not None and own.bits > held_in.bits
    if is_narrowed and not magnitudes(operand.low, operand.high).max(initial=0) <= held_in.largest:
        raise OutOfRangeError


def mean_error(
    count: int, magnitude: Array, precision: Precision, terms: Array | None = None
) -> Array:
    """A sum's error, with two more roundings for a reciprocal and a product. Only so many `terms`
    are not 0."""
    return sum_error((count if terms is None else terms) + 2, magnitude * count, precision) / count


def sum_error(terms: float | Array, magnitude: Array, precision: Precision) -> Array:
    """How far off a sum can be, in any order, if its terms' magnitudes add up to `magnitude`.

    Each term is rounded at most `terms` times, and each operation may flush a subnormal.
    Where some order overflows, the error is infinite.
    """
    accumulator = precision.accumulator
    growth = np.expm1(terms * math.log1p(accumulator.epsilon))
    error = np.asarray(growth * magnitude + 2 * accumulator.tiny * terms)
    if np.max(magnitude, initial=0) <= accumulator.largest:
        return error
    return np.where(magnitude <= accumulator.largest, error, np.inf)

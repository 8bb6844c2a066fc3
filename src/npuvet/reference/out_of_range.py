"""Bounds where operands or results are infinite, or too large for the device's floats.

A mask's fill is the usual one. A device may hold it as an infinity or as its largest number, and
what follows must be right either way: a masked score stays far down, and its share becomes 0.
"""

from __future__ import annotations

import numpy as np

from npuvet.bounds import Bounds
from npuvet.precision import FloatFormat
from npuvet.tensor import Array, format_of, is_float

MILDEST_FILL = -10_000  # of the masks that are in use
_HEADROOM = 8  # so that a few such values can be added up


def lowered(values: Array, storage: FloatFormat) -> Array:
    """With a stand-in, well within the range, for each value that is near its end or past it."""
    if not is_float(values.dtype):
        return values
    most = min(storage.largest, format_of(values.dtype).largest) / _HEADROOM
    return np.asarray(np.clip(values, -most, most), values.dtype)


def raised(values: Array, storage: FloatFormat) -> Array:
    """With an infinity for each value that is past the range."""
    if not is_float(values.dtype):
        return values
    is_past = np.abs(values, dtype=np.float64) > storage.largest
    return np.where(is_past, np.copysign(np.inf, values), values).astype(values.dtype)


def completed(
    bounds: Bounds, exact: Array, is_undefined: Array, storage: FloatFormat, *, saturates: bool
) -> Bounds:
    """`bounds`, with those of the results that are out of range or that no format defines.

    An infinity must be one, unless the device `saturates`: then any very large number will do.
    """
    far = storage.is_far(exact)
    low = np.where(far, np.where(exact > 0, storage.least_far, -np.inf), bounds.low)
    high = np.where(far, np.where(exact > 0, np.inf, -storage.least_far), bounds.high)
    if not saturates:
        low, high = (np.where(np.isinf(exact), exact, end) for end in (low, high))
        # The largest numbers that a type has are as good as any, if nothing takes them past it.
        is_held = far & np.isfinite(exact) & (bounds.low <= exact) & (exact <= bounds.high)
        low = np.where(is_held, np.where(bounds.low < -storage.largest, -np.inf, bounds.low), low)
        high = np.where(is_held, np.where(bounds.high > storage.largest, np.inf, bounds.high), high)
    is_open = is_undefined | np.isnan(exact)
    return Bounds(bounds.tensor, np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high))

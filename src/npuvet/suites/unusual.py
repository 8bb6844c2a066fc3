"""The values at which kernels go wrong, mixed in among usual ones."""

from __future__ import annotations

import numpy as np

from npuvet.ops.space import Data
from npuvet.precision import FloatFormat
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, DType, Shape

_BARRIERS = (7, 8, 11, 15, 16, 24, 31, 32, 53)  # bits at which a narrower type stops


def among(
    usual: Array,
    draw: Draw,
    data: Data,
    dtype: DType,
    terms: int,
    factors: int,
    *,
    is_bounded: bool,
) -> Array:
    """Where `terms` values go into each result, special ones are few, so that most stay defined.

    Integers that are `is_bounded` by an op's needs stay as they are.
    """
    shape = np.shape(usual)
    if dtype.format is None:
        if is_bounded or dtype is DType.BOOL:
            return usual
        if data is Data.WIDE:
            return np.asarray(usual >> draw.integers(0, dtype.bits - 2, shape))
        if data is Data.TIES:
            # They differ only in their last bits, which a float would lose.
            return np.asarray(
                (1 << (dtype.bits - 4) // factors) + draw.integers(0, 3, shape).astype(np.int64)
            )
        others, usual = _special_integers(draw, dtype, shape), np.asarray(usual, dtype.numpy)
    elif data is Data.TIES:
        return _ties(draw, dtype.format, shape)
    elif data is Data.WIDE:
        return _wide(draw, dtype.format, shape)
    else:
        others = _special_floats(draw, dtype.format, shape)
    return np.where(draw.fractions(shape) < min(0.6, 1.5 / terms), others, usual)


def _special_integers(draw: Draw, dtype: DType, shape: Shape) -> Array:
    least, most = dtype.limits
    near = [
        sign * ((1 << bits) + more) for bits in _BARRIERS for more in (-1, 0, 1) for sign in (1, -1)
    ]
    values = [
        x for x in (0, 0, 1, -1, least, least + 1, most, most - 1, *near) if least <= x <= most
    ]
    return _picked(draw, np.array(values, dtype.numpy), shape)


def _special_floats(draw: Draw, held: FloatFormat, shape: Shape) -> Array:
    sizes = [0.0, 0.0, 1.0, held.tiny, held.tiny / 4, held.tiny * held.epsilon, held.largest]
    sizes += [np.inf] * held.has_infinity * 2
    return _picked(draw, np.array([sign * size for size in sizes for sign in (1, -1)]), shape)


def _picked(draw: Draw, values: Array, shape: Shape) -> Array:
    return np.asarray(values[draw.integers(0, len(values) - 1, shape)])


def _ties(draw: Draw, held: FloatFormat, shape: Shape) -> Array:
    """Mostly small halves. An odd number of n bits is a tie for a type that has n - 1."""
    halves = draw.integers(-12, 12, shape) / 2
    widths = [bits for bits in (4, 5, 9, 12, 24) if bits <= held.bits] or [held.bits]
    bits = _picked(draw, np.array(widths, np.int32), shape)
    odd = np.floor(np.ldexp(1 + draw.fractions(shape), bits - 2)) * 2 + 1
    long = np.ldexp(odd, -draw.integers(0, 1, shape)) * np.where(halves < 0, -1, 1)
    beside = halves * (1 + draw.choice((-0.5, 1)) * held.epsilon)
    return np.choose(np.array([0, 0, 0, 1, 2])[draw.integers(0, 4, shape)], (halves, long, beside))


def _wide(draw: Draw, held: FloatFormat, shape: Shape) -> Array:
    """An exp overflows from 11 in float16, and from 89 in float32."""
    top = min(held.max_exponent, 127)
    exponents = np.where(
        draw.fractions(shape) < 0.6,
        draw.integers(-3, min(8, top), shape),
        draw.integers(1 - top, top - 1, shape),
    )
    sizes = np.ldexp(1 + draw.fractions(shape), exponents.astype(np.int32))
    return np.asarray(np.where(draw.fractions(shape) < 0.5, -sizes, sizes))

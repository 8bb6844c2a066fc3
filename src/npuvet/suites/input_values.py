"""Draws the values of one input of a real model, within its domain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npuvet.formats.network import Edge
from npuvet.ops import noise
from npuvet.suites.domain import SMALL, Domain, Role
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, DType, Shape, format_of

# What a float input may range over, and the share of its type that a quantized one then fills.
RANGES: Sequence[tuple[tuple[float, float], float]] = (
    ((-1, 1), 1),
    ((0, 1), 1 / 4),
    ((0, 255), 1 / 16),
    ((-8, 8), 1 / 2),
)
_MOST_FLAGS = 4  # in one input
_MARGIN = 1 / 64  # of a range, kept from the end of a domain, where a logarithm has no value


@dataclass(frozen=True)
class Manner:
    """How a whole sample is drawn."""

    kind: int = 0
    """The place of its range in RANGES."""
    is_bold: bool = True
    """If not, plain integers are positive and sizes are the least, which suits most ops."""
    varies_flags: bool = True


@dataclass(frozen=True)
class Input:
    edge: Edge
    shape: Shape
    domain: Domain

    @cached_property
    def radices(self) -> list[int]:
        """For each of its values that is a flag, the number of settings that it has."""
        size, is_bool = math.prod(self.shape), self._dtype is DType.BOOL
        if self._is_mask or self.domain.choices or not self._notable:
            return []
        return [len(self._notable)] * size if size <= (_MOST_FLAGS if is_bool else 1) else []

    def set_to(self, settings: Sequence[int]) -> Array:
        values = [self._notable[setting] for setting in settings]
        return np.array(values, self._dtype.numpy).reshape(self.shape)

    def drawn(self, draw: Draw, manner: Manner, turn: int, *, is_first: bool) -> Array:
        dtype, shape, domain = self._dtype, self.shape, self.domain
        if not math.prod(shape):
            return np.zeros(shape, dtype.numpy)
        if self._is_mask:
            kept = shape[-1] if is_first else max(int(shape[-1] * draw.between(0.5, 1)), 1)
            return np.broadcast_to(np.arange(shape[-1]) < kept, shape).astype(dtype.numpy)
        if domain.choices:
            # By turns, so that inputs which make up one shape agree on it.
            choice = domain.choices[turn % len(domain.choices) * manner.is_bold]
            return self._stored(np.resize(choice, shape))
        if dtype is DType.BOOL:
            return np.asarray(draw.fractions(shape) < (0.5 if manner.varies_flags else 1))
        notable = self._notable if manner.varies_flags else []
        if self._is_whole:
            values = self._whole(draw, manner, turn)
            # Later lone numbers are left to chance, or all would always have one sign.
            if manner.is_bold and domain.role is Role.DATA and (turn < 3 or values.size > 1):
                notable = [*notable, *self._signs(draw, manner)]
        else:
            values = self._real(draw, manner, is_first=is_first)
        if notable and domain.distinct_axis is None and domain.role is not Role.LENGTH:
            values = _sprinkled(draw, values, notable, turn)
        return values

    @property
    def _dtype(self) -> DType:
        assert self.edge.dtype is not None
        return self.edge.dtype

    @property
    def _is_mask(self) -> bool:
        shape, role, is_named = self.shape, self.domain.role, "mask" in self.edge.name.lower()
        if not shape or role is Role.FLAG or role >= Role.INDEX:
            return False
        if self._dtype is DType.BOOL:  # half of a shorter axis is all of it
            return shape[-1] > 2 or (is_named and len(shape) > 1)
        return is_named

    @property
    def _is_whole(self) -> bool:
        dtype, domain = self._dtype, self.domain
        if dtype.is_float or self.edge.is_scaled:
            return domain.is_whole and domain.role is not Role.DATA
        return not dtype.is_quantized or domain.is_whole

    @cached_property
    def _notable(self) -> list[float]:
        """The stored values that take the model down each of its branches."""
        if self._dtype is DType.BOOL:
            return [1, 0]
        values = [n for each in self.domain.thresholds for n in each if self.domain.admits(n)]
        if self._dtype.is_float:
            most = format_of(self._dtype.numpy).largest
            return list(dict.fromkeys(n for n in values if abs(n) <= most))
        least, most = self._dtype.limits
        near = (to(self._in_steps(n)) for n in values for to in (math.floor, math.ceil))
        valid = (n for n in near if self.edge.is_scaled or self.domain.admits(n))
        return list(dict.fromkeys(n for n in valid if least <= n <= most))

    def _signs(self, draw: Draw, manner: Manner) -> list[float]:
        """A positive value, a negative one and 0, as far as they are valid."""
        low, high = self._whole_limits(manner)
        least, most = int(low.max()), int(high.min())
        parts = range(max(least, 1), most + 1), range(least, min(most + 1, 0)), range(1)
        return [n for n in map(draw.choice, filter(None, parts)) if self.domain.admits(n)]

    def _in_steps(self, real: float) -> float:
        edge = self.edge
        return real / edge.scales[0] + edge.zero_points[0] if edge.is_scaled else real

    def _stored(self, real: Array) -> Array:
        if self._dtype is DType.BOOL:
            return real.astype(bool)
        steps = self._in_steps(1) - self._in_steps(0)
        return noise.stored(real * float(steps) + self._in_steps(0), self._dtype.numpy)

    def _whole(self, draw: Draw, manner: Manner, turn: int) -> Array:
        shape, domain = self.shape, self.domain
        low, high = self._whole_limits(manner)
        if domain.distinct_axis is not None:
            values = low + _distinct(draw, shape, high - low + 1, domain.distinct_axis)
        elif len(low) == 1 and high[0] - low[0] < 2**31 and domain.role is not Role.LENGTH:
            values = low + draw.integers(0, int(high[0] - low[0]), shape).ravel()
        else:
            low, high = (np.resize(each, math.prod(shape)) for each in (low, high))
            shares = draw.fractions(shape).ravel()
            if domain.role is Role.LENGTH:  # most of the axis, and at times all of it
                shares = 0.5 + shares / 2
                shares[: turn % 3 == 0] = 1
            values = np.minimum(low + np.floor(shares * (high - low + 1)), high)
        if domain.excluded:
            near = range(math.ceil(low.max()), math.floor(low.max()) + len(domain.excluded) + 1)
            spare = next(n for n in near if n not in domain.excluded)
            values = np.where(np.isin(values, domain.excluded), spare, values)
        return self._stored(values.reshape(shape))

    def _whole_limits(self, manner: Manner) -> tuple[Array, Array]:
        domain, dtype = self.domain, self._dtype
        low, high = np.broadcast_arrays(np.ceil(domain.low), np.floor(domain.high))
        if not dtype.is_float and not self.edge.is_scaled:
            first, last = map(float, dtype.limits)
            low, high = low.clip(first, last), high.clip(first, last)
        if domain.role >= Role.SIZE and np.isfinite([*domain.low, *domain.high]).all():
            is_least = domain.role is Role.SIZE and not manner.is_bold
            return low, low if is_least else np.maximum(low, high)
        # With no limit of its own, it stays as near to 0 as it can.
        least, most = -SMALL, SMALL
        if not manner.is_bold:
            least, most = 1, SMALL if self.shape and domain.role is Role.DATA else 1
            least, most = (0, 0) if domain.role is Role.INDEX else (least, most)
        start = np.maximum(low, np.minimum(least, high - (most - least)))
        end = np.minimum(high, np.where(low > 0, low + min(most - least, SMALL), most))
        return start, np.maximum(end, start)

    def _real(self, draw: Draw, manner: Manner, *, is_first: bool) -> Array:
        dtype, edge, ((low, high), share) = self._dtype, self.edge, RANGES[manner.kind]
        values = draw.fractions(self.shape) if is_first else _texture(draw, self.shape)
        least, most = self._in_steps(max(self.domain.low)), self._in_steps(min(self.domain.high))
        zero = edge.zero_points[0] if edge.is_scaled else 0
        if dtype.is_quantized:
            low, high = (zero + (limit - zero) * share for limit in dtype.limits)
            if least > -math.inf or most < math.inf:
                least, most = max(least, dtype.limits[0]), min(most, dtype.limits[1])
        if (low <= least or high >= most) and least <= most:
            width = min(high - low, most - least)
            start = min(max(low, least), most - width)
            low, high = start + width * _MARGIN, start + width * (1 - _MARGIN)
        values = noise.stored(low + (high - low) * values, dtype.numpy)
        if edge.is_scaled and 0 in self.domain.excluded:
            values[values == zero] = zero + (1 if zero < dtype.limits[1] else -1)
        return values


def _sprinkled(draw: Draw, values: Array, notable: Sequence[float], turn: int) -> Array:
    """With a quarter of them replaced. The inputs take the notable values by turns."""
    flat, count = values.flatten(), -(-values.size // 4)
    places = np.argsort(draw.fractions(flat.shape), kind="stable")[:count]
    flat[places] = np.array(notable, flat.dtype)[(np.arange(count) + turn * count) % len(notable)]
    return flat.reshape(values.shape)


def _distinct(draw: Draw, shape: Shape, spans: Array, axis: int) -> Array:
    """Indices into axes of these sizes, a row for each. If there is room all differ, and else
    those along one axis do."""
    sizes = tuple(int(span) for span in spans)
    room, count = math.prod(sizes), math.prod(shape) // len(sizes)
    # A step that shares no factor with the room comes to each place once.
    step = draw.choice(range(1, room + 1))
    while math.gcd(step, room) > 1:
        step += 1
    if count <= room or len(sizes) > 1 or axis >= len(shape):
        places = draw.choice(range(room)) + step * np.arange(count)
    else:
        along = np.arange(shape[axis]).reshape((-1,) + (1,) * (len(shape) - axis - 1))
        places = draw.integers(0, room - 1, (*shape[:axis], 1, *shape[axis + 1 :])) + step * along
    return np.stack(np.unravel_index(places.ravel() % room, sizes), axis=-1)


def _texture(draw: Draw, shape: Shape) -> Array:
    """Values from 0 to 1: patches of every size, whose strength falls or rises with their size."""
    total, slope = draw.fractions(shape) - 0.5, draw.between(0.8, 2.5)
    strength, stretch = 1.0, [draw.choice((1, 1, 2, 4)) for _ in shape]
    for octave in range(1, max(shape, default=1).bit_length() + 1):
        # Short axes are channels, which get patches of their own.
        patch = [
            1 if size <= 4 else more << octave - 1
            for size, more in zip(shape, stretch, strict=True)
        ]
        coarse = draw.fractions(tuple(size // p + 1 for size, p in zip(shape, patch, strict=True)))
        strength *= slope
        places = np.ix_(*(np.arange(size) // p for size, p in zip(shape, patch, strict=True)))
        total = total + (coarse[places] - 0.5) * strength * draw.fraction()
    if total.size < 8:
        return draw.fractions(shape)
    total = (total - total.min()) / np.ptp(total)
    contrast = draw.choice((1, 1, 0.6, 0.3))
    return np.asarray(total * contrast + (1 - contrast) * draw.fraction())

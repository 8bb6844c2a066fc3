"""What a tensor of a real model may hold, for the ops that read it to be valid and well tried."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

Numbers = tuple[float, ...]

SMALL = 15  # plain integers stay within this, so that sums and products of them do not overflow
_MOST_THRESHOLDS = 16


class Role(enum.IntEnum):
    """What a model uses a tensor for. Of two uses, the later one here decides."""

    DATA = enum.auto()
    FACTOR = enum.auto()  # a float by which a size is multiplied
    FLAG = enum.auto()
    ARGUMENT = enum.auto()  # an integer divisor, exponent or shift
    SIZE = enum.auto()  # also a count, an axis or a padding
    INDEX = enum.auto()
    LENGTH = enum.auto()  # how much of an axis is in use


@dataclass(frozen=True)
class Domain:
    """Its numbers are real values, and not stored ones."""

    role: Role = Role.DATA
    low: Numbers = (-math.inf,)
    high: Numbers = (math.inf,)
    """Several limits repeat over the values in turn, as those of an index into several axes do."""
    is_whole: bool = False
    excluded: Numbers = ()
    choices: tuple[Numbers, ...] = ()
    """Where the values depend on one another, as a shape's do, the lists that are valid."""
    distinct_axis: int | None = None
    """An axis along which no index may come twice."""
    thresholds: tuple[Numbers, ...] = ()
    """For each constant that it is compared with: a value below it, itself, and one above it."""

    def __and__(self, other: Domain) -> Domain:
        """Where the two cannot both hold, this one does."""
        count = max(map(len, (self.low, self.high, other.low, other.high)))
        low = np.maximum(np.resize(self.low, count), np.resize(other.low, count))
        high = np.minimum(np.resize(self.high, count), np.resize(other.high, count))
        agree = bool((low <= high).all())
        shared = tuple(each for each in self.choices if each in other.choices)
        return Domain(
            role=max(self.role, other.role),
            low=tuple(low.tolist()) if agree else self.low,
            high=tuple(high.tolist()) if agree else self.high,
            is_whole=self.is_whole or other.is_whole,
            excluded=tuple(dict.fromkeys(self.excluded + other.excluded))[:_MOST_THRESHOLDS],
            choices=shared or self.choices or other.choices,
            distinct_axis=other.distinct_axis if self.distinct_axis is None else self.distinct_axis,
            thresholds=tuple(dict.fromkeys(self.thresholds + other.thresholds))[:_MOST_THRESHOLDS],
        )

    def admits(self, value: float) -> bool:
        return max(self.low) <= value <= min(self.high) and value not in self.excluded

    def anywhere(self) -> Domain:
        """For values that an op takes to other places."""
        choices = tuple(each for each in self.choices if len(each) == 1)
        high = min(self.high)
        return replace(self, low=(min(max(self.low), high),), high=(high,), choices=choices)

    def mapped(self, function: Callable[[float], float]) -> Domain:
        """Through a function that only rises, or only falls."""

        def each(numbers: Numbers) -> Numbers:
            return tuple(map(function, numbers))

        ends = each(self.low), each(self.high)
        low, high = ends if function(0) < function(1) else ends[::-1]
        return replace(
            self,
            low=low,
            high=high,
            excluded=each(self.excluded),
            choices=tuple(map(each, self.choices)),
            thresholds=tuple(map(each, self.thresholds)),
        )


ANY = Domain()
POSITIVE = Domain(low=(0,))


def whole(
    role: Role, low: float | Sequence[float], high: float | Sequence[float] = math.inf
) -> Domain:
    """Where an axis is too short for `low`, that gives way."""
    lows, highs = np.broadcast_arrays(np.ravel(low), np.maximum(np.ravel(high), 0))
    if not lows.size:
        return Domain(role, is_whole=True)
    return Domain(role, tuple(np.minimum(lows, highs).tolist()), tuple(highs.tolist()), True)


def one_of(choices: Sequence[Sequence[float]], role: Role = Role.SIZE) -> Domain:
    """Its limit serves where the choices cannot be followed back to an input."""
    least = min((value for each in choices for value in each), default=1)
    return replace(whole(role, min(least, 1)), choices=tuple(map(tuple, choices)))

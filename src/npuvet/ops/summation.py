"""Matrix products on BLAS that lose no bit of an integer result."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuvet.tensor import Array, Shape

# Elements that one step of a computation holds: enough for BLAS to reach its speed, and few
# enough that memory stays a small multiple of the operands'.
TILE = 1 << 20

# Below this length, adding the pieces costs more than float32 saves.
_SHORTEST_PIECE = 64


@dataclass(frozen=True)
class Summation:
    """How to add products: in `dtype`, `piece` at a time, and the pieces in float64."""

    dtype: type[np.floating[Any]]
    piece: int = sys.maxsize

    @classmethod
    def exact_for(cls, x: Array, weights: Array) -> Summation:
        """The fastest way that is exact for these whole numbers.

        float32 holds every whole number up to 2^24, so a piece whose products cannot add up to
        more is exact in whichever order BLAS takes them. float64 holds any accumulator.
        """
        piece = (1 << 24) // max(_largest(x) * _largest(weights), 1)
        return cls(np.float32, piece) if piece >= _SHORTEST_PIECE else DOUBLE

    def product(self, rows: Array, weights: Array) -> Array:
        """rows @ weights.T, in float64."""
        count, length = weights.shape
        if length <= self.piece and weights.size <= TILE:
            whole = np.asarray(rows, self.dtype) @ np.asarray(weights, self.dtype).T
            return np.asarray(whole, np.float64)
        pieces = -(-length // self.piece)
        step = -(-length // pieces)
        total = np.zeros((len(rows), count))
        for start in range(0, length, step):
            part = rows[:, start : start + step].astype(self.dtype, copy=False)
            for (units,) in tiles((count,), step):
                block = weights[units, start : start + step].astype(self.dtype, copy=False)
                total[:, units] += part @ block.T
        return total


DOUBLE, SINGLE = Summation(np.float64), Summation(np.float32)


def tiles(shape: Shape, cost: int, budget: int = TILE) -> Iterator[tuple[slice, ...]]:
    """Cut an index space, in which one index costs `cost`, into blocks that fit the budget."""
    room = max(budget // cost, 1)
    if math.prod(shape) <= room:
        return iter([(slice(None),) * len(shape)])
    cuts = []
    for size in reversed(shape):
        step = min(size, room)
        room //= step
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
    return itertools.product(*reversed(cuts))


def _largest(values: Array) -> int:
    return max(int(values.max()), -int(values.min()))

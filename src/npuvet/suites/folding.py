"""Large square inputs that repeat a tile, so that the reference needs only a corner of them.

An input that repeats every `period` rows and columns is computed as one that is smaller by a whole
number of periods. The two runs of a case have periods with no common multiple below the input's
size, so a device that reads or writes any wrong pixel is wrong in at least one of them.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops import reference
from npuvet.ops.window import Slide
from npuvet.precision import Arithmetic
from npuvet.suites.built_case import BuiltCase
from npuvet.tensor import Array

# Outputs along a side of a tile. With fewer, one channel has too few values to show a small fault.
_FEWEST_PLACES = 9


@dataclass(frozen=True)
class Fold:
    slide: Slide  # of the one kind of window that the graph has, along either axis
    period: int  # a multiple of the stride

    @property
    def _clear_rows(self) -> int:
        """The fewest rows in which each phase of the period has a window clear of the padding."""
        return self.period + self.slide.extent + 2 * (self.slide.stride - 1) - 1

    @property
    def short(self) -> int:
        size = self.slide.size
        return size - max((size - self._clear_rows) // self.period, 0) * self.period

    def unfold(self, short: Array) -> Array:
        """The whole output, from that of the short input."""
        rows = self._rows()
        return short.take(rows, axis=2).take(rows, axis=1)

    def _rows(self) -> Array:
        """For each output row, the row of the short output that equals it."""
        slide = self.slide
        short = replace(slide, size=self.short).positions
        bottom = -(-slide.pads[1] // slide.stride)  # rows whose window meets the padding below
        step = self.period // slide.stride
        rows = np.arange(slide.positions)
        periods = np.maximum((rows - (short - bottom)) // step + 1, 0)
        return np.asarray(rows - np.minimum(periods * step, slide.positions - short))


@functools.cache
def cheapest_folds(slide: Slide) -> tuple[Fold, Fold] | None:
    """A fold for each of two runs, if folding saves at least half of the rows."""
    periods = range(_FEWEST_PLACES * slide.stride, slide.size // 3, slide.stride)
    folds = [Fold(slide, period) for period in periods]
    pairs = [
        (a, b)
        for a, b in itertools.combinations(folds, 2)
        if math.lcm(a.period, b.period) >= slide.size >= a.short + b.short
    ]
    return min(pairs, key=lambda pair: pair[0].short + pair[1].short, default=None)


@dataclass(frozen=True)
class FoldedCase(BuiltCase):
    """A built case with one input, which repeats as its run's fold says."""

    folds: tuple[Fold, ...]

    def bounds(self, run: int, arithmetic: Arithmetic) -> list[Bounds]:
        return [
            Bounds(short.tensor, *(self.folds[run].unfold(end) for end in short.storable()))
            for short in reference.bounds(self.graph, self._short(run), arithmetic)
        ]

    def exact(self, run: int) -> list[Array]:
        return list(map(self.folds[run].unfold, reference.exact(self.graph, self._short(run))))

    def _runs_make_a_batch(self) -> bool:
        return False

    def _short(self, run: int) -> list[Array]:
        size = self.folds[run].short
        return [x[:, :size, :size] for x in self.runs[run]]

"""The times of any number of runs, in constant memory, and what can be said of their median."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from npuvet.device.load.worker import BINS_PER_E

CONFIDENCE = 0.95
FEWEST_ROUNDS = 6  # the least and the greatest of five miss the median once in 16 times


@dataclass(frozen=True, kw_only=True)
class Latency:
    runs: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    max_ms: float


class Histogram:
    def __init__(self, bins: Iterable[tuple[int, int]] = ()) -> None:
        self._counts = Counter[int]()
        self.add(bins)

    def add(self, bins: Iterable[tuple[int, int]]) -> None:
        for place, count in bins:
            self._counts[place] += count

    @property
    def mean_ms(self) -> float:
        total = sum(math.exp(place / BINS_PER_E) * count for place, count in self._counts.items())
        return 1000 * total / self._counts.total()

    @property
    def runs(self) -> int:
        return self._counts.total()

    def tail(self) -> tuple[float, float]:
        """Between which times p99 lies. The number of runs below it is binomial, and these are
        two of its standard deviations either way."""
        middle, reach = 0.99 * self.runs, 2 * math.sqrt(0.99 * 0.01 * self.runs)
        low, high = self._at(
            [max(int(middle - reach), 1), min(math.ceil(middle + reach), self.runs)]
        )
        return low, high

    def _at(self, ranks: Sequence[int]) -> list[float]:
        places, counts = zip(*sorted(self._counts.items()), strict=True)
        found = np.searchsorted(np.cumsum(counts), ranks)
        return [float(f"{1000 * math.exp(places[at] / BINS_PER_E):.5g}") for at in found]

    def latency(self) -> Latency | None:
        """Each percentile is the time of a run, to within 0.05%."""
        if not self._counts:
            return None
        runs = self.runs
        p50, p90, p99, most = self._at([-(-runs * percent // 100) for percent in (50, 90, 99, 100)])
        return Latency(runs=runs, p50_ms=p50, p90_ms=p90, p99_ms=p99, max_ms=most)


def median_interval(medians: Sequence[float]) -> tuple[float, float] | None:
    """A 95% confidence interval, from the median of each round.

    Runs that follow each other are slow or quick together, so an interval from single runs would
    be far too narrow. Each round's median lies below the true one with a chance of a half, whatever
    the times' distribution, and so the number that do is binomial.
    """
    count, dropped, miss = len(medians), -1, 0.0
    while (miss := miss + 2 * _binomial(count, dropped + 1)) <= 1 - CONFIDENCE:
        dropped += 1
    ordered = sorted(medians)
    return None if dropped < 0 else (ordered[dropped], ordered[-1 - dropped])


def _binomial(tosses: int, heads: int) -> float:
    ways = math.lgamma(tosses + 1) - math.lgamma(heads + 1) - math.lgamma(tosses - heads + 1)
    return math.exp(ways - tosses * math.log(2))


def failure_bound(clean_runs: int) -> float:
    """The greatest failure rate that would still give so many clean runs once in 20 times."""
    return -math.expm1(math.log(1 - CONFIDENCE) / clean_runs)

"""The figures of a bench that a gate holds beside the median, each with its noise."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from npuvet.jobs.load.stats import Interval
from npuvet.judge.latency import Histogram, median_interval
from npuvet.judge.load import Conditions, Measure

# Where there are too few times to tell their noise, they are trusted to within this factor.
UNMEASURED = 1.4
_LOAD_MS = 25  # what a cold disk or a first allocation may add to a load
_MEMORY_MB = 2  # by which an allocator's arenas differ from run to run


class Measurer:
    """Takes the rounds of one worker."""

    def __init__(self, parts: Mapping[str, Sequence[int]]) -> None:
        """The numbers of the inputs in each part that is timed apart."""
        self._parts = {number: name for name, numbers in parts.items() for number in numbers}
        self._medians: dict[str, list[float]] = {name: [] for name in parts}
        self._rounds: list[Sequence[tuple[int, int]]] = []
        self._seconds, self._conditions = 0.0, list[tuple[float, float, float]]()
        self.loads_ms: list[float] = []
        """The first load, and any that were made again to see how much they vary."""

    def add(self, interval: Interval, conditions: tuple[float, float, float] | None) -> None:
        each: dict[str, Histogram] = defaultdict(Histogram)
        for number, place, count in interval.each:
            if number in self._parts:
                each[self._parts[number]].add([(place, count)])
        for name, times in each.items():
            self._medians[name] += [found.p50_ms] if (found := times.latency()) else []
        self._rounds += [interval.bins] * bool(interval.bins)
        if conditions:
            self._seconds += interval.point.duration
            self._conditions.append(conditions)

    def conditions(self) -> Conditions | None:
        if not self._seconds:
            return None
        ran, waited, paces = zip(*self._conditions, strict=True)
        running, waiting = (min(max(sum(x) / self._seconds, 0), 1) for x in (ran, waited))
        return Conditions(running=running, waiting=waiting, pace_ms=1000 * statistics.median(paces))

    def measures(self, peak_mb: float | None) -> dict[str, Measure]:
        found = {name: _of_medians(each) for name, each in self._medians.items() if each}
        if self._rounds:
            found["p99"] = self._tail()
        if self.loads_ms:
            found["the load"] = of_loads(self.loads_ms)
        if peak_mb:
            found["peak memory"] = of_memory(peak_mb)
        return found

    def _tail(self) -> Measure:
        """Other work on the machine comes in bursts, so a slow tail must be in most of the time."""
        rounds, count = self._rounds, len(self._rounds)
        whole, *thirds = (
            Histogram(each for bins in part for each in bins)
            for part in (rounds, *(rounds[n * count // 3 : (n + 1) * count // 3] for n in range(3)))
        )
        p99, *own = (found.p99_ms for each in (whole, *thirds) if (found := each.latency()))
        low, high = whole.tail()
        return Measure(kind="tail", value=p99, low=min(low, statistics.median_low(own)), high=high)


def _of_medians(medians: Sequence[float]) -> Measure:
    low, high = median_interval(medians) or (min(medians) / UNMEASURED, max(medians) * UNMEASURED)
    return Measure(kind="part", value=statistics.median(medians), low=low, high=high)


def of_loads(loads_ms: Sequence[float]) -> Measure:
    """Only the first is in a fresh process. The others tell by how much one may vary."""
    first, *again = loads_ms
    noise = max(again) - min(again) if len(again) > 1 else first * (1 - 1 / UNMEASURED)
    low, high = max(first - noise - _LOAD_MS, 0), first + noise
    return Measure(kind="load", value=first, low=low, high=high)


def of_memory(peak_mb: float) -> Measure:
    return Measure(kind="memory", value=peak_mb, low=peak_mb - _MEMORY_MB, high=peak_mb)

"""What was measured over time, in constant memory, and the trends in it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

MOST_POINTS = 256

_PARTS = 8  # of a run, the first of which is its warm-up
_LEAST_SLOW_SECONDS = 10  # in a shorter run, any other program makes a slow-down
_SLOW_STEADILY, _SLOW_AT_ONCE = 0.9, 0.75


@dataclass(frozen=True, kw_only=True)
class Point:
    """A stretch of time that ends at `seconds`. Memory and files are as they were then."""

    seconds: float
    duration: float
    runs: int
    mismatches: int = 0
    p50_ms: float | None = None
    p99_ms: float | None = None
    memory_mb: float
    mapped_mb: float
    open_files: int
    temperature: float | None = None

    @property
    def rate(self) -> float:
        return self.runs / self.duration if self.duration > 0 else 0

    def after(self, earlier: Point) -> Point:
        """Both as one: the mean of their medians, and the worse of their other figures."""
        both = (earlier, self)
        timed = [(x.p50_ms, x.runs) for x in both if x.p50_ms is not None and x.runs]
        return replace(
            self,
            duration=earlier.duration + self.duration,
            runs=earlier.runs + self.runs,
            mismatches=earlier.mismatches + self.mismatches,
            p50_ms=sum(ms * n for ms, n in timed) / sum(n for _, n in timed) if timed else None,
            p99_ms=max(filter(None, (x.p99_ms for x in both)), default=None),
            temperature=max(filter(None, (x.temperature for x in both)), default=None),
        )


class Timeline:
    """When it is full, its points become half as many, and later ones as wide as those."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._width = 0.0

    def add(self, point: Point) -> None:
        last = self.points[-1] if self.points else None
        # The rate over a sliver of time, such as that after the last full poll, is noise.
        if last and (last.duration < self._width or point.duration < last.duration / 8):
            self.points[-1] = point.after(last)
        elif len(self.points) < MOST_POINTS:
            self.points.append(point)
        else:
            every, self.points = [*self.points, point], []
            self._width = max(2 * sum(each.duration for each in every) / MOST_POINTS, 1e-9)
            for each in every:
                self.add(each)


@dataclass(frozen=True)
class Trend:
    what: str
    """`memory`, `mapped`, `files` or `throughput`."""
    message: str

    @property
    def is_leak(self) -> bool:
        return self.what != "throughput"


@dataclass(frozen=True)
class _Resource:
    what: str
    words: str
    of: Callable[[Point], float]
    least_growth: float
    unit: str
    small_unit: tuple[float, str]


# The floors are for each process, and above what an allocator adds while it settles.
_RESOURCES = (
    _Resource("memory", "memory grows", lambda x: x.memory_mb, 2, " MB", (1e6, " bytes")),
    _Resource("mapped", "mapped memory grows", lambda x: x.mapped_mb, 16, " MB", (1e6, " bytes")),
    _Resource("files", "open files grow", lambda x: x.open_files, 4, "", (1, "")),
)


def trends(points: Sequence[Point], processes: int = 1) -> list[Trend]:
    parts = _parts(points)
    if not all(parts):
        return []
    leaks = [trend for each in _RESOURCES for trend in _growth(each, parts[1:], processes)]
    if [trend.what for trend in leaks[:2]] == ["memory", "mapped"]:  # one and the same
        del leaks[1]
    return [*leaks, *_slow_down(parts)]


def _parts(points: Sequence[Point]) -> list[list[Point]]:
    """Of equal time, without any pauses between the points."""
    ends = list(itertools.accumulate(point.duration for point in points))
    parts: list[list[Point]] = [[] for _ in range(_PARTS)]
    for point, end in zip(points, ends, strict=True):
        middle = (end - point.duration / 2) / (ends[-1] or 1)
        parts[min(int(middle * _PARTS), _PARTS - 1)].append(point)
    return parts


def _growth(
    resource: _Resource, parts: Sequence[Sequence[Point]], processes: int
) -> Iterator[Trend]:
    """A leak lifts the floor in each third of the run. A cache fills, and then stays as it is."""
    floors = [min(part, key=resource.of) for part in parts][::2]
    rises = [resource.of(b) - resource.of(a) for a, b in itertools.pairwise(floors)]
    if sum(rises) >= resource.least_growth * processes and min(rises) > sum(rises) / 10:
        first, last = floors[0], floors[-1]
        runs = sum(
            x.runs for part in parts for x in part if first.seconds < x.seconds <= last.seconds
        )
        factor, unit = resource.small_unit
        each = float(f"{sum(rises) * factor / max(runs, 1):.2g}")
        yield Trend(
            resource.what,
            f"{resource.words} steadily, from {resource.of(first):,.0f} to "
            f"{resource.of(last):,.0f}{resource.unit}: about {each:,.10g}{unit} a run",
        )


def _slow_down(parts: Sequence[Sequence[Point]]) -> Iterator[Trend]:
    """Slower in each part than in the one before, or far slower for all of the second half."""
    rates = [sum(x.runs for x in part) / (sum(x.duration for x in part) or 1) for part in parts]
    is_steady = all(a > b for a, b in itertools.pairwise(rates[1:]))
    is_slow = (is_steady and rates[-1] < _SLOW_STEADILY * rates[1]) or (
        max(rates[_PARTS // 2 :]) < _SLOW_AT_ONCE * rates[0]
    )
    # With few runs in a part, the rate tells only where a run happened to end.
    is_long = sum(x.duration for part in parts for x in part) >= _LEAST_SLOW_SECONDS
    if is_slow and is_long and sum(x.runs for x in parts[0]) >= 20:
        cool, hot = parts[0][0].temperature, parts[-1][-1].temperature
        heat = (
            f", while the temperature went from {cool:.0f} to {hot:.0f} °C" if cool and hot else ""
        )
        yield Trend(
            "throughput",
            f"it slows down, from {max(rates[:2]):,.4g} to {rates[-1]:,.4g} runs a second{heat}",
        )

"""The timelines of a soak or a bench, as `plots.js` draws them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from npuvet.judge.load import Bench, Load, Track
from npuvet.judge.timeline import MOST_POINTS, Point
from npuvet.reports.text import printable

Reading = Callable[[Point], float | None]

_PLOTS: Sequence[tuple[str, Sequence[tuple[str, Reading]]]] = (
    ("Latency, ms", (("p50", lambda x: x.p50_ms), ("p99", lambda x: x.p99_ms))),
    ("Throughput, runs a second", (("", lambda x: x.rate),)),
    ("Memory, MB", (("", lambda x: x.memory_mb),)),
    ("Open files", (("", lambda x: x.open_files),)),
    ("Temperature, °C", (("", lambda x: x.temperature),)),
)


def plots(run: Load) -> list[list[dict[str, Any]]]:
    """A set for each model of a soak. The targets of a bench share one, a colour each."""
    if isinstance(run, Bench):
        return [_plots([(track.target + track.where, track) for track in run.tracks])]
    return [_plots([("", track)]) for track in run.tracks]


def _plots(named: Sequence[tuple[str, Track]]) -> list[dict[str, Any]]:
    points = [point for _, track in named for point in track.timeline[:MOST_POINTS]]
    marks = [x.seconds for x in points if x.mismatches and math.isfinite(x.seconds)]
    made = []
    for title, readings in _PLOTS:
        lines = [
            {
                "name": printable(f"{name} {label}".strip()),
                "colour": colour,
                "is_dashed": bool(place),
                "points": values,
            }
            for colour, (name, track) in enumerate(named)
            for place, (label, reading) in enumerate(readings)
            if (values := _values(track, reading))
        ]
        if lines:
            made.append({"title": title, "lines": lines, "marks": marks})
    return made


def _values(track: Track, reading: Reading) -> list[tuple[float, float]]:
    pairs = ((point.seconds, reading(point)) for point in track.timeline[:MOST_POINTS])
    return [(x, y) for x, y in pairs if y is not None and 0 <= x < 1e12 and 0 <= y < 1e12]

"""The timelines of a soak or a bench, and figures by step or op, for `plots.js`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from npuvet.judge.load import Bench, Load, Track
from npuvet.judge.losses import LOSSLESS_DB, Losses
from npuvet.judge.op_times import OpChange
from npuvet.judge.steps import Stepping
from npuvet.judge.timeline import MOST_POINTS, Point
from npuvet.printable import printable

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
        named = [(track.target + track.where, track) for track in run.tracks]
        by_context = [
            _line(name, n, x.timing.step_ms) for n, (name, x) in enumerate(named) if x.timing
        ]
        return [
            [
                *_plot("A step's latency by context length, ms", by_context, [], "positions"),
                *(x for name, track in named for x in _op_plot(name, track)),
                *_plots(named),
            ]
        ]
    return [_plots([("", track)]) for track in run.tracks]


def step_plots(stepping: Stepping | None) -> list[dict[str, Any]]:
    if stepping is None:
        return []

    def line(field: str, name: str = "", colour: int = 0) -> dict[str, Any]:
        pairs = ((x.step, getattr(x, field)) for x in stepping.errors)
        return _line(name, colour, pairs, form="dashed" if field == "limit" else "line")

    wrong = stepping.first_wrong_step if stepping.sequence == 1 else None
    errors = [
        line("error", "from its own state"),
        line("drift", "drift", 1),
        line("limit", "limit", 2),
    ]
    every = {
        "Error by step, as a share of the signal": errors,
        "KL divergence by step": [line("kl")],
        "Top-1 agreement by step": [line("top1")],
    }
    marks = [] if wrong is None else [float(wrong)]
    return [x for title, lines in every.items() for x in _plot(title, lines, marks, "steps")]


def loss_plots(losses: Losses) -> list[dict[str, Any]]:
    def lines(scale: float, *fields: tuple[str, str]) -> list[dict[str, Any]]:
        made = []
        for colour, (field, name) in enumerate(fields):
            pairs = ((x.index, getattr(x, field)) for x in losses.layers)
            shown = ((x, max(scale * y, 0)) for x, y in pairs if y is not None and y < LOSSLESS_DB)
            made.append(_line(name, colour, shown, form="line" if name == "so far" else "dots"))
        return made

    every = {
        "SNR by layer, dB": lines(1, ("own_db", "its own"), ("so_far_db", "so far")),
        "Its own, apart, dB": lines(
            1, ("weights_db", "weights"), ("activations_db", "activations")
        ),
        "The device against exact arithmetic, dB": lines(1, ("device_db", "")),
        "Values clipped, %": lines(100, ("clipped", "")),
        "Range used, %": lines(100, ("range_used", "")),
        "Won back in float, dB": lines(1, ("win_back_db", "")),
    }
    marks = [float(layer.index) for layer in losses.layers if layer.is_wrong]
    return [x for title, each in every.items() for x in _plot(title, each, marks, "ops")]


def change_plots(changes: Sequence[OpChange]) -> list[dict[str, Any]]:
    pairs = [(x.new.index, x.old.ms, x.new.ms) for x in changes if x.old and x.new]
    lines = [
        _line(name, colour, ((each[0], each[1 + colour]) for each in pairs), form="dots")
        for colour, name in enumerate(("old", "new"))
    ]
    return _plot("Time by the new run's ops, ms", lines, [], "ops")


def _op_plot(name: str, track: Track) -> list[dict[str, Any]]:
    ops = track.timing.profile.ops if track.timing and track.timing.profile else ()
    lines = [
        _line(place, colour, ((x.index, x.ms) for x in ops if x.placement == place), form="bars")
        for colour, place in enumerate(("device", "cpu"))
    ]
    return _plot(f"Time by op on {printable(name)}, ms", lines, [], "ops")


def _plots(named: Sequence[tuple[str, Track]]) -> list[dict[str, Any]]:
    points = [point for _, track in named for point in track.timeline[:MOST_POINTS]]
    marks = [x.seconds for x in points if x.mismatches and math.isfinite(x.seconds)]
    made = []
    for title, readings in _PLOTS:
        lines = [
            _line(
                f"{name} {label}",
                colour,
                ((point.seconds, reading(point)) for point in track.timeline[:MOST_POINTS]),
                form="dashed" if place else "line",
            )
            for colour, (name, track) in enumerate(named)
            for place, (label, reading) in enumerate(readings)
        ]
        made += _plot(title, lines, marks)
    return made


def _plot(
    title: str, lines: Sequence[dict[str, Any]], marks: Sequence[float], counts: str = ""
) -> list[dict[str, Any]]:
    """None if it has no points. It is over time, unless its axis `counts` something."""
    drawn = [line for line in lines if line["points"]]
    return [{"title": title, "lines": drawn, "marks": marks, "counts": counts}] if drawn else []


def _line(
    name: str, colour: int, pairs: Iterable[tuple[float, float | None]], *, form: str = "line"
) -> dict[str, Any]:
    points = [(x, float(y)) for x, y in pairs if y is not None and 0 <= x < 1e12 and 0 <= y < 1e12]
    name = printable(name.strip())
    return {"name": name, "colour": colour, "form": form, "points": points}

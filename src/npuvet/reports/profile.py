"""A model's time by op in words and figures, and as a trace."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from npuvet.judge.agreement import short
from npuvet.judge.load import Track
from npuvet.judge.op_times import OpChange, OpProfile, OpTime
from npuvet.printable import printable
from npuvet.reports.load import figure

TRACE = "trace.json"
OP_HEADINGS = ("op", "", "ms", "share", "GOP/s", "fused", "on", "name")
CHANGE_HEADINGS = ("old op", "new op", "", "old ms", "new ms", "ratio", "name")

_KINDS, _FUSED = 6, 3


def profile_facts(profile: OpProfile) -> Iterator[str]:
    if profile.source == "profiler":
        yield f"By the runtime's profiler, which adds up to {figure(profile.total_ms, 'ms')}."
    yield from [profile.note] * bool(profile.note)
    by_kind: dict[str, float] = defaultdict(float)
    for op in profile.ops:
        by_kind[op.op] += op.ms
    shares = {
        "By kind": sorted(by_kind.items(), key=lambda item: -item[1])[:_KINDS],
        "Of all that": [
            ("ops on the CPU", sum(x.ms for x in profile.ops if x.placement == "cpu")),
            ("transfers", sum(x.ms for x in profile.extras if x.is_transfer)),
            (
                "kernels that the runtime added",
                sum(x.ms for x in profile.extras if not x.is_transfer),
            ),
        ],
    }
    for heading, parts in shares.items():
        if said := ", ".join(f"{name} {ms / profile.total_ms:.1%}" for name, ms in parts if ms):
            yield f"{heading}: {said}."


def op_rows(profile: OpProfile) -> list[list[str]]:
    """With the slowest first."""
    return [_op_row(op, profile) for op in sorted(profile.ops, key=lambda op: -op.ms)]


def _op_row(op: OpTime, profile: OpProfile) -> list[str]:
    fused = f"{len(op.fused)} ops" if len(op.fused) > _FUSED else " ".join(map(str, op.fused))
    share, rate = op.ms / (profile.total_ms or 1), figure(op.gops) if op.gops else ""
    return [
        str(op.index),
        op.op,
        figure(op.ms),
        f"{share:.1%}",
        rate,
        fused,
        op.placement,
        short(op.name),
    ]


def change_row(change: OpChange) -> list[str]:
    old, new, op = change.old, change.new, change.new or change.old
    assert op is not None
    ratio = f"{new.ms / old.ms:.2f}×" if old and new and old.ms else ""
    indices, times = zip(
        *((str(x.index), figure(x.ms)) if x else ("-", "-") for x in (old, new)), strict=True
    )
    return [*indices, op.op, *times, ratio, short(op.name)]


def op_change(change: OpChange) -> str:
    _, index, kind, old, new, _, name = change_row(change)
    before = f"took {old} ms" if change.old else "had no time of its own"
    return f"op {index} {kind}{f' ({name})' * bool(name)} takes {new} ms, and {before}"


def trace(tracks: Sequence[Track]) -> bytes | None:
    """In Chrome's format for traces, which Perfetto opens: a process for each target, with a
    thread for each placement. Medians have no one start, so they are laid end to end."""
    events: list[dict[str, Any]] = []
    for process, track in enumerate(tracks, 1):
        if not (profile := track.timing and track.timing.profile):
            continue
        events.append(_named("process", printable(track.target + track.where), process, 0))
        spans = [(x.placement, x.op, x.ms, vars(x)) for x in profile.ops]
        spans += [
            ("transfers" if x.is_transfer else "added", x.op, x.ms, vars(x)) for x in profile.extras
        ]
        threads, start = dict[str, int](), 0
        for place, kind, ms, facts in spans:
            if place not in threads:
                threads[place] = 10 * process + len(threads)
                events.append(_named("thread", place, process, threads[place]))
            nanoseconds, where = round(ms * 1e6), {"pid": process, "tid": threads[place]}
            when = {"ts": start / 1000, "dur": nanoseconds / 1000}
            events.append({"ph": "X", "name": kind, "cat": "op", **when, **where, "args": facts})
            start += nanoseconds
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode() if events else None


def _named(what: str, name: str, process: int, thread: int) -> dict[str, Any]:
    return {
        "ph": "M",
        "name": f"{what}_name",
        "pid": process,
        "tid": thread,
        "args": {"name": name},
    }

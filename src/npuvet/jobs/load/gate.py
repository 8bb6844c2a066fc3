"""Holds a bench's times and memory to those of an earlier one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.jobs.load.measures import UNMEASURED, of_loads, of_memory
from npuvet.jobs.load.tracks import failed
from npuvet.jobs.load.workload import Workload
from npuvet.judge.latency import Latency
from npuvet.judge.load import Bench, Conditions, Measure, Timing, Track
from npuvet.judge.op_times import op_changes
from npuvet.judge.verdict import Verdict
from npuvet.outcome import Reason
from npuvet.reports.profile import op_change
from npuvet.store.reading import read_run

MAX_SLOWDOWN = 10.0  # percent
_LIMITS = {"tail": 50.0, "load": 50.0, "memory": 10.0}
_PARTS_NAMED, _OPS_NAMED = 4, 3


@dataclass(frozen=True)
class _Old:
    p50_ms: float
    high_ms: float
    fallen_back: int
    timing: Timing
    measures: Mapping[str, Measure]


class Gate:
    def __init__(self, folder: Path, max_slowdown: float, limits: Mapping[str, float]) -> None:
        """`limits` are the others that the user has set, by the kind of their measure."""
        if not 0 <= max_slowdown < math.inf or not all(x >= 0 for x in limits.values()):
            raise NpuvetError("the greatest slow-down or growth is a percentage from 0 up.")
        self._asked, self._limits = limits, {"part": max_slowdown, **_LIMITS, **limits}
        run = read_run(folder).run
        if not isinstance(run, Bench):
            raise NpuvetError(f"{folder} is from `npuvet {run.command}`. Give it one of `bench`.")
        self._folder, self._most, self._tracks = folder, max_slowdown, run.tracks
        self._matched: list[_Old] = []

    def match(self, workloads: Sequence[Workload]) -> None:
        """By target, and by board if the baseline has it. One target is held to a
        baseline's only one, as a new driver is to the old."""
        for workload in workloads:
            target = str(workload.connection.target)
            is_sole = len(workloads) == len(self._tracks) == 1
            alike = [track for track in self._tracks if is_sole or track.target == target]
            board = workload.connection.site.board
            old = min(alike, key=lambda track: track.result.board != board, default=None)
            if old is None:
                others = ", ".join(track.target for track in self._tracks) or "none"
                problem = f"has no times for {target}. It has {others}"
            elif not workload.is_known_as(old.digest):
                problem = f"is of another model than {workload.name}, or of other input shapes"
            elif not (
                old.latency and old.latency.p50_ms > 0 and old.timing and old.timing.interval_ms
            ):
                problem = f"has too few times for {old.target}"
            elif old.mismatches or old.result.verdict is Verdict.UNSUPPORTED:
                problem = f"timed a wrong or fallen-back result on {old.target}"
            else:
                high_ms = old.timing.interval_ms[1]
                measures = old.timing.measures or self._of_a_release(old.timing, old.latency)
                self._matched.append(
                    _Old(old.latency.p50_ms, high_ms, len(old.fallen_back), old.timing, measures)
                )
                continue
            raise NpuvetError(f"the baseline {self._folder} {problem}.")

    def _of_a_release(self, timing: Timing, latency: Latency) -> dict[str, Measure]:
        """Such a baseline gates only its median, unless the user asks for more."""
        p99 = latency.p99_ms
        found = {"p99": Measure(kind="tail", value=p99, low=p99, high=p99 * UNMEASURED)}
        if timing.load_ms:
            found["the load"] = of_loads([timing.load_ms])
        if timing.peak_memory_mb:
            found["peak memory"] = of_memory(timing.peak_memory_mb)
        return {name: each for name, each in found.items() if each.kind in self._asked}

    def passed(self, place: int, track: Track) -> Track:
        """It fails if a figure is worse by more than is allowed, and than noise explains."""
        old, timing, latency = self._matched[place], track.timing or Timing(), track.latency
        track = replace(track, timing=replace(timing, baseline_p50_ms=old.p50_ms))
        if len(track.fallen_back) > old.fallen_back or track.result.verdict is Verdict.UNSUPPORTED:
            return failed(
                track, Reason.REGRESSION, "a regression: in the baseline the device ran more of it"
            )
        if not latency or not timing.interval_ms:
            return track
        excesses = list(self._excesses(old, track, timing, latency))
        sure = [(reason, said) for reason, said, is_sure in excesses if is_sure]
        if sure:
            more = [f"and {len(sure) - _PARTS_NAMED:,} more"] * (len(sure) > _PARTS_NAMED)
            lines = [*(said for _, said in sure[:_PARTS_NAMED]), *more, *_grown(old.timing, timing)]
            return failed(track, sure[0][0], "\n".join(lines))
        doubts = (
            f"{said}, but the times vary too much to tell. Use a longer --duration."
            for _, said, _ in excesses[:1]
        )
        return replace(
            track, result=replace(track.result, warnings=(*track.result.warnings, *doubts))
        )

    def _excesses(
        self, old: _Old, track: Track, timing: Timing, latency: Latency
    ) -> Iterator[tuple[Reason, str, bool]]:
        """Each figure that is past its limit, in words, and whether noise cannot explain that."""
        assert timing.interval_ms is not None
        slowing = _slowing(old.timing.conditions, timing.conditions)
        if (percent := 100 * (latency.p50_ms / old.p50_ms - 1)) > self._most:
            is_sure = timing.interval_ms[0] > old.high_ms * slowing
            is_sure &= latency.p50_ms > old.p50_ms * slowing * (1 + self._most / 100)
            yield Reason.SLOWER, _said("p50", percent, old.p50_ms, "ms", self._most), is_sure
        for name, now in timing.measures.items():
            before, limit = old.measures.get(name), self._limits[now.kind]
            if not before or not now.value > before.value * (1 + limit / 100) > 0:
                continue
            percent, most = 100 * (now.value / before.value - 1), before.high * (1 + limit / 100)
            if now.kind == "memory":
                if now.low > most:
                    said = _said(name, percent, before.value, "MB", limit)
                    yield Reason.MORE_MEMORY, said, True
                continue
            most *= slowing
            if now.kind == "tail" and timing.conditions:
                # All its waiting for a core may have gone to the slowest hundredth of its runs.
                waited_ms = 1000 * timing.conditions.waiting * track.seconds
                most += waited_ms / max(latency.runs / 100, 1)
            yield Reason.SLOWER, _said(name, percent, before.value, "ms", limit), now.low > most


def _slowing(old: Conditions | None, new: Conditions | None) -> float:
    """By what factor the machine itself would slow a run, as it is busier or its clock is lower."""
    if not old or not new or old.pace_ms <= 0:
        return 1
    pace = 1 + max(new.pace_ms / old.pace_ms - 1, 0) * new.running
    return pace * max((1 - old.waiting) / max(1 - new.waiting, 0.01), 1)


def _said(name: str, percent: float, before: float, unit: str, limit: float) -> str:
    how = "more" if unit == "MB" else "slower"
    return (
        f"{name} is {percent:,.1f}% {how} than the baseline's {before:.4g} {unit}, and "
        f"{limit:g}% is allowed"
    )


def _grown(old: Timing, new: Timing) -> Iterator[str]:
    """The ops that account for a tenth or more of what all have grown by."""
    if not (old.profile and new.profile and old.profile.source == new.profile.source):
        return
    changes = [x for x in op_changes(old.profile, new.profile) if x.growth_ms > 0]
    least = sum(x.growth_ms for x in changes) / 10
    yield from (op_change(x) for x in changes[:_OPS_NAMED] if x.growth_ms >= least)

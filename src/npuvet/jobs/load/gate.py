"""Holds a bench's latency to that of an earlier one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.jobs.load.tracks import failed
from npuvet.jobs.load.workload import Workload
from npuvet.judge.load import Bench, Timing, Track
from npuvet.judge.verdict import Verdict
from npuvet.outcome import Reason
from npuvet.store.reading import read_run

MAX_SLOWDOWN = 10.0  # percent


@dataclass(frozen=True)
class _Old:
    p50_ms: float
    high_ms: float
    fallen_back: int


class Gate:
    def __init__(self, folder: Path, max_slowdown: float) -> None:
        if not 0 <= max_slowdown < math.inf:
            raise NpuvetError("the greatest slow-down is a percentage from 0 up.")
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
                self._matched.append(_Old(old.latency.p50_ms, high_ms, len(old.fallen_back)))
                continue
            raise NpuvetError(f"the baseline {self._folder} {problem}.")

    def passed(self, place: int, track: Track) -> Track:
        """It fails if its median is slower by more than is allowed, and by more than chance."""
        old, timing, latency = self._matched[place], track.timing or Timing(), track.latency
        track = replace(track, timing=replace(timing, baseline_p50_ms=old.p50_ms))
        if len(track.fallen_back) > old.fallen_back or track.result.verdict is Verdict.UNSUPPORTED:
            return failed(
                track, Reason.REGRESSION, "a regression: in the baseline the device ran more of it"
            )
        if not latency or not timing.interval_ms:
            return track
        percent = 100 * (latency.p50_ms / old.p50_ms - 1)
        if percent <= self._most:
            return track
        said = (
            f"p50 is {percent:.1f}% slower than the baseline's {old.p50_ms:.4g} ms, and "
            f"{self._most:g}% is allowed"
        )
        if timing.interval_ms[0] > old.high_ms:
            return failed(track, Reason.SLOWER, said)
        doubt = f"{said}, but the times vary too much to tell. Use a longer --duration."
        return replace(
            track, result=replace(track.result, warnings=(*track.result.warnings, doubt))
        )

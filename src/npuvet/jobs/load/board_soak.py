"""Keeps the workers of a soak running, and watches them."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from npuvet.errors import NpuvetError
from npuvet.jobs.load.stress import Stress
from npuvet.jobs.load.tracks import failed, track_of
from npuvet.jobs.load.worker_group import WorkerGroup
from npuvet.judge.load import Kind, Soak, Track
from npuvet.judge.timeline import trends
from npuvet.judge.verdict import FAILURES, Verdict
from npuvet.link.device import LinkLostError
from npuvet.link.load_client import LoadClient, Poll, WorkersLostError
from npuvet.outcome import Ending, Outcome, Reason

_POLLS = 24  # in a short run: three for each of the parts in which trends are sought
_SHORTEST_WAIT, _LONGEST_WAIT = 0.002, 0.25
_MOST_DROPS = 4
_SUSPECT = 10  # times the longest run


class BoardSoak:
    """Of one board, among so many `boards` that take turns at the host's attention."""

    def __init__(
        self, groups: Sequence[WorkerGroup], client: LoadClient, stress: Stress, boards: int = 1
    ) -> None:
        self.groups, self._client, self._stress, self._boards = groups, client, stress, boards
        self.stopped: str | None = None
        self.losses: Mapping[str, str] = {}
        self._must_halt = False

    def steps(self) -> Iterator[None]:
        """After a dropped link, new workers go on where the others stopped."""
        drops, runs = 0, 0
        while True:
            try:
                yield from self._round()
                break
            except WorkersLostError as lost:
                for group in self.groups:
                    group.lose(lost)
                break
            except LinkLostError:
                before, runs = runs, sum(group.stats.later_runs for group in self.groups)
                drops = 1 if runs > before else drops + 1
            if not self._is_back(drops):
                return
        if len(self.groups) > 1 and self._is_broken:
            self.stopped = "since one of the models failed."

    def halt(self) -> None:
        self._must_halt = True

    def tracks(self) -> list[Track]:
        return [self._track(group) for group in self.groups]

    @property
    def _is_broken(self) -> bool:
        return any(
            group.is_wrong_from_the_start
            or (group.ending and group.ending.ending is not Ending.REFUSED)
            for group in self.groups
        )

    def _round(self) -> Iterator[None]:
        if ready := self._started():
            yield from self._soak(ready)
        if not any(group.ending for group in ready):
            self._client.close_sessions()

    def _is_back(self, drops: int) -> bool:
        """A board that went down under load is what a soak is for. A lost link tells nothing."""
        ending = None
        try:
            if drops == _MOST_DROPS:
                raise LinkLostError(f"the link dropped {drops} times with no run in between.")
            had_gone_down, incident = self._client.reconnect()
            if had_gone_down:
                ending = Outcome(Ending.CRASH, f"under load, {incident}", Reason.BOARD_DOWN)
        except NpuvetError as error:
            self.losses = {self.groups[0].board: str(error)}
            said = "the board was lost under load: it, or the link, may have failed"
            ending = Outcome(Ending.CUT_OFF, said)
        for group in self.groups:
            group.stats.retire()
            group.ending = group.ending or ending
            group.incidents += [] if ending else [incident]
        return not any(group.ending for group in self.groups)

    def _started(self) -> list[WorkerGroup]:
        """The groups that are to run."""
        for group in self.groups:
            count = len(group.workload.units)
            if 1 < count <= self._stress.workers and not (
                group.incidents or group.workload.stepping
            ):
                group.warnings.append(
                    f"With {count} inputs no worker has its own, so another worker's answer may "
                    f"pass for its own. Give {self._stress.inputs}."
                )
            group.start(self._stress.cycles(count), alone=True)
            if self._is_broken:
                return []
        return [
            group
            for group in self.groups
            if not group.ending and not group.first.falls_short(group.rules.criteria.no_fallback)
        ]

    def _soak(self, groups: Sequence[WorkerGroup]) -> Iterator[None]:
        quotas = {worker: runs for group in groups for worker, runs in self._quotas(group)}
        past = max((x.seconds for group in groups for x in group.stats.timeline.points), default=0)
        self._client.go(
            quotas, self._stress.seconds, sum(group.rules.kept for group in groups), past
        )
        running, started = list(groups), time.monotonic()
        while running:
            polls: list[Poll] = []
            wait = self._wait(time.monotonic() - started)
            try:
                polls.extend(self._client.poll(wait / self._boards))
            finally:  # what came before a loss still counts
                for group in running:
                    points = group.stats.timeline.points
                    if interval := group.absorb(polls, points[-1].seconds if points else 0):
                        group.stats.keep(interval)
            running = [group for group in running if group.stats.is_running]
            is_enough = self._stress.fail_fast and any(group.stats.bad_runs for group in groups)
            if running and (is_enough or self._is_broken or self._must_halt):
                self.stopped = "at the first mismatch." if is_enough else None
                self._client.halt()
            yield

    def _wait(self, elapsed: float) -> float:
        """A poll holds the workers up, so there are no more than trends need. None waits longer
        than the run has lasted, so that an early crash loses little."""
        shortest_run = elapsed if self._stress.runs else self._stress.seconds
        return max(min(shortest_run / _POLLS, elapsed, _LONGEST_WAIT), _SHORTEST_WAIT)

    def _quotas(self, group: WorkerGroup) -> Iterator[tuple[int, float]]:
        stats, wanted, count = group.stats, self._stress.runs, self._stress.workers
        left = (wanted or 0) - sum(tally.runs for tally in stats.tallies()[:-count])
        newest = zip(stats.workers[-count:], stats.first_runs[-count:], strict=True)
        for place, (worker, first) in enumerate(newest):
            yield worker, max((left + place) // count - first, 1) if wanted else math.inf

    def _track(self, group: WorkerGroup) -> Track:
        track = track_of(group, Soak.command)
        processes = 1 if track.is_threaded else self._stress.workers
        found = [x for x in trends(track.timeline, processes) if x.is_leak or not group.ending]
        warnings = (*track.result.warnings, *self._doubts(group, track))
        track = replace(track, trends=found, result=replace(track.result, warnings=warnings))
        leaks = [trend.message for trend in found if trend.is_leak and self._stress.fail_on_leak]
        return failed(track, Reason.LEAK, "\n".join(leaks)) if leaks else track

    def _doubts(self, group: WorkerGroup, track: Track) -> Iterator[str]:
        longest = track.latency.max_ms / 1000 if track.latency else 0
        for place, worker in enumerate(() if group.ending else group.stats.workers):
            state = group.stats.states.get(worker)
            if state and state.busy > max(1, _SUSPECT * longest):
                yield f"Worker {place} had been {state.stage} for {state.busy:.0f} s: it may hang."
        slight = track.kinds.get(Kind.FLIPPED, 0) + track.kinds.get(Kind.WRONG, 0)
        if slight > track.compared_runs / 10 and not self._stress.nondeterministic:
            yield "If this runtime is not deterministic by design, add --nondeterministic."


class MultiBoardSoak:
    """Soaks several boards at once. What ends one board's soak leaves the others running."""

    def __init__(self, soaks: Sequence[BoardSoak], fail_fast: bool) -> None:
        self._soaks, self._fail_fast = soaks, fail_fast
        self.groups: Sequence[WorkerGroup] = [group for soak in soaks for group in soak.groups]
        self.stopped: str | None = None
        self.losses: Mapping[str, str] = {}

    def steps(self) -> Iterator[None]:
        running, end = [soak.steps() for soak in self._soaks], object()
        while running:
            running = [steps for steps in running if next(steps, end) is not end]
            self.losses = {k: v for each in self._soaks for k, v in each.losses.items()}
            self.stopped = self.stopped or next(filter(None, self._reasons()), None)
            if self._fail_fast and running and any(group.stats.bad_runs for group in self.groups):
                self.stopped = "at the first mismatch."
                for soak in self._soaks:
                    soak.halt()
            yield

    def tracks(self) -> list[Track]:
        tracks = [track for soak in self._soaks for track in soak.tracks()]
        passes = {x.model: x.result.board for x in tracks if x.result.verdict is Verdict.PASS}
        named = []
        for track in tracks:
            result = track.result
            other = passes.get(track.model, "") if result.verdict in FAILURES else ""
            result = replace(result, case=f"{result.case}@{result.board}", passes_on=other)
            named.append(replace(track, result=result))
        return named

    def _reasons(self) -> Iterator[str | None]:
        for soak in self._soaks:
            yield soak.stopped and f"on {soak.groups[0].board}, {soak.stopped}"

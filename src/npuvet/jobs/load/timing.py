"""Times the targets of a bench in short rounds, by turns, so that each meets the same noise."""

from __future__ import annotations

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npuvet import arguments
from npuvet.errors import NpuvetError
from npuvet.jobs.load.measures import Measurer
from npuvet.jobs.load.stats import Interval
from npuvet.jobs.load.stress import require_workers, rotated
from npuvet.jobs.load.tracks import track_of
from npuvet.jobs.load.worker_group import WorkerGroup
from npuvet.judge.latency import FEWEST_ROUNDS, Histogram, median_interval
from npuvet.judge.load import Bench, Timing, Track
from npuvet.judge.op_times import OpProfile
from npuvet.judge.ruling import unfinished
from npuvet.link.device import LinkLostError
from npuvet.link.load_client import Poll, WorkersLostError
from npuvet.outcome import Ending

_ROUNDS, _THROUGHPUT_ROUNDS = 20, 5
_RELOADS = 3
_LONGEST_ROUND = 2  # seconds; a long bench has more of them
_THROUGHPUT_SHARE = 1 / 3  # of the duration, for each number of workers


@arguments.options
@dataclass(frozen=True, kw_only=True)
class Schedule:
    duration: float = 3
    """Seconds for each target's latency."""
    warmup: float = 0.5
    workers: Sequence[int] = (1, 2)
    """The numbers of workers at which throughput is measured. One always is."""
    processes: bool = False

    def __post_init__(self) -> None:
        for count in self.workers:
            require_workers(count)
        if not 0 < self.duration < math.inf or not 0 <= self.warmup < math.inf:
            raise NpuvetError("a duration must be above 0, and a warm-up from 0 up.")


class Stopwatch:
    """One target's rounds."""

    def __init__(self, group: WorkerGroup) -> None:
        self.group, self._started = group, time.monotonic()
        self._warmup_runs = 0
        self._peak_mb: float | None = None
        self._medians: list[float] = []
        self._counters: dict[str, list[float]] = defaultdict(list)
        self._together: dict[int, list[Interval]] = defaultdict(list)
        self._each: dict[int, Histogram] = defaultdict(Histogram)  # by the input's number
        self._measurer = Measurer(group.workload.parts)
        self.profile: OpProfile | None = None

    def grow(self, workers: int) -> bool:
        """Tells whether it has so many now."""
        group, count = self.group, len(self.group.workload.units)
        try:
            group.start([rotated(count, n) for n in range(len(group.stats.workers), workers)])
        except WorkersLostError as lost:
            group.lose(lost)
        except NpuvetError as error:
            if not group.stats.workers or isinstance(error, LinkLostError):
                raise
            group.warnings.append(f"It was not timed with {workers} workers: {error}")
            return False
        return not group.ending

    def warm_up(self, seconds: float) -> None:
        interval = self._round(seconds) if seconds else None
        if interval and len(self.group.stats.workers) == 1:
            self._warmup_runs += interval.point.runs

    def time(self, seconds: float) -> None:
        stats, interval = self.group.stats, self._round(seconds)
        for number, place, count in interval.each if interval and len(stats.workers) == 1 else ():
            self._each[number].add([(place, count)])
        if interval and len(stats.workers) == 1:
            self._measurer.add(interval, stats.states[stats.workers[0]].conditions)
        if not interval or interval.point.p50_ms is None:
            return
        if len(stats.workers) > 1:
            self._together[len(stats.workers)].append(interval)
            return
        point = replace(interval.point, seconds=time.monotonic() - self._started)
        stats.keep(replace(interval, point=point))
        self._medians.append(interval.point.p50_ms)
        for name, value in stats.states[stats.workers[0]].counters.items():
            self._counters[name].append(value)

    @property
    def lacks_parts(self) -> bool:
        """Whether a shape, or a step of the first sequence, is still to be timed. A slow prefill
        can also have taken up so many rounds that too few are left for a median."""
        workload = self.group.workload
        numbers = workload.units[0] if workload.calls else (x[0] for x in workload.parts.values())
        is_timed = all(n in self._each for n in numbers) and len(self._medians) >= FEWEST_ROUNDS
        return not is_timed and not self.group.ending

    def finish(self, seconds: float) -> None:
        """Closes its sessions. The model is then loaded a few more times, within these seconds."""
        group, loads = self.group, self._measurer.loads_ms
        loads += [1000 * first for first in group.first.seconds[:1]]
        try:
            if not group.ending:
                group.client.close_sessions()
            workload = group.workload
            for _ in range(_RELOADS * (not group.ending and _RELOADS * loads[0] < 1000 * seconds)):
                _, outcome = group.client.start_worker(
                    workload.connection, workload.content, [], anew=False
                )
                if outcome.ending is not Ending.DONE:
                    group.warnings.append(f"It did not load again: {unfinished(outcome).diagnosis}")
                    break
                loads += [1000 * x for x in outcome.seconds[:1]]
                group.client.close_sessions()
        except WorkersLostError as lost:
            group.lose(lost)

    def track(self) -> Track:
        track, interval = track_of(self.group, Bench.command), median_interval(self._medians)
        if interval and track.latency:  # quick rounds have more runs, which can move it outside
            interval = (
                min(interval[0], track.latency.p50_ms),
                max(interval[1], track.latency.p50_ms),
            )
        load, first_run, *_ = [*(1000 * x for x in self.group.first.seconds), None, None]
        rates = {"1": track.runs_per_second} if track.latency else {}
        for count, intervals in self._together.items():
            points = [interval.point for interval in intervals]
            rates[str(count)] = sum(x.runs for x in points) / sum(x.duration for x in points)
        timing = Timing(
            load_ms=load,
            first_run_ms=first_run,
            warmup_runs=self._warmup_runs,
            interval_ms=interval,
            throughput=rates,
            peak_memory_mb=self._peak_mb,
            counters={name: statistics.median(each) for name, each in self._counters.items()},
            measures=self._measurer.measures(self._peak_mb),
            conditions=self._measurer.conditions(),
            profile=self.profile,
        )
        return replace(track, timing=self._with_steps(timing))

    def _with_steps(self, timing: Timing) -> Timing:
        """Each step counts once, however often it was timed."""
        calls = next(iter(self.group.workload.sequences), ())
        if not calls or not all(number in self._each for number in range(len(calls))):
            return timing
        each = [(call, self._each[number]) for number, call in enumerate(calls)]
        medians = [(call, found.p50_ms) for call, times in each if (found := times.latency())]
        means = [times.mean_ms for call, times in each if call.step]
        return replace(
            timing,
            first_step_ms=sum(ms for call, ms in medians if not call.step),
            steps_per_second=1000 / statistics.fmean(means),
            step_ms=[(call.start, ms) for call, ms in medians if call.step],
        )

    def _round(self, seconds: float) -> Interval | None:
        """Nothing else happens in the agent meanwhile, unless a run is wrong or overlong."""
        group, stats, whole = self.group, self.group.stats, None
        try:
            if not group.ending:
                group.client.go(dict.fromkeys(stats.workers, math.inf), seconds, group.rules.kept)
            while not group.ending and (whole is None or stats.is_running):
                polls: list[Poll] = []
                try:
                    polls.extend(group.client.poll(seconds + 1))
                finally:
                    interval = group.absorb(polls, whole.point.seconds if whole else 0)
                assert interval is not None
                whole = interval.after(whole) if whole else interval
                if len(stats.workers) == 1:
                    self._peak_mb = polls[0].vitals.peak_mb
        except WorkersLostError as lost:
            group.lose(lost)
        return None if group.ending else whole


def timed(stopwatches: Sequence[Stopwatch], schedule: Schedule) -> Iterator[None]:
    """Pauses after each round."""
    for workers in sorted({1, *schedule.workers}):
        stopwatches = [stopwatch for stopwatch in stopwatches if stopwatch.grow(workers)]
        share = 1 if workers == 1 else _THROUGHPUT_SHARE
        seconds, fewest = schedule.duration * share, FEWEST_ROUNDS if workers == 1 else 1
        rounds = max(_ROUNDS if workers == 1 else _THROUGHPUT_ROUNDS, int(seconds / _LONGEST_ROUND))
        for stopwatch in stopwatches:
            stopwatch.warm_up(schedule.warmup * share)
            yield
        # A round has at least one run, so a slow model gets fewer rounds.
        deadline = time.monotonic() + 1.25 * seconds * len(stopwatches)
        for number in range(rounds):
            if number >= fewest and time.monotonic() > deadline:
                break
            for place in rotated(len(stopwatches), number):
                stopwatches[place].time(seconds / rounds)
                yield
        for stopwatch in stopwatches:
            while stopwatch.lacks_parts:
                stopwatch.time(seconds / rounds)
                yield

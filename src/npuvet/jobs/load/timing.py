"""Times the targets of a bench in short rounds, by turns, so that each meets the same noise."""

from __future__ import annotations

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npuvet.errors import NpuvetError
from npuvet.jobs.load.stats import Stretch
from npuvet.jobs.load.stress import require_workers, rotated
from npuvet.jobs.load.tracks import track_of
from npuvet.jobs.load.worker_group import Team
from npuvet.judge.latency import FEWEST_ROUNDS, median_interval
from npuvet.judge.load import Bench, Timing, Track
from npuvet.link.device import LinkLostError
from npuvet.link.load_client import Pulse, WorkersLostError

_ROUNDS, _THROUGHPUT_ROUNDS = 20, 5
_LONGEST_ROUND = 2  # seconds; a long bench has more of them
_THROUGHPUT_SHARE = 1 / 3  # of the duration, for each number of workers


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

    def __init__(self, team: Team) -> None:
        self.team, self._started = team, time.monotonic()
        self._warmup_runs = 0
        self._peak_mb: float | None = None
        self._medians: list[float] = []
        self._counters: dict[str, list[float]] = defaultdict(list)
        self._together: dict[int, list[Stretch]] = defaultdict(list)

    def grow(self, workers: int) -> bool:
        """Tells whether it has so many now."""
        team, count = self.team, len(self.team.workload.inputs)
        try:
            team.hire([rotated(count, n) for n in range(len(team.ledger.workers), workers)])
        except WorkersLostError as lost:
            team.lose(lost)
        except NpuvetError as error:
            if not team.ledger.workers or isinstance(error, LinkLostError):
                raise
            team.warnings.append(f"It was not timed with {workers} workers: {error}")
            return False
        return not team.ending

    def warm_up(self, seconds: float) -> None:
        stretch = self._round(seconds) if seconds else None
        if stretch and len(self.team.ledger.workers) == 1:
            self._warmup_runs += stretch.point.runs

    def time(self, seconds: float) -> None:
        ledger, stretch = self.team.ledger, self._round(seconds)
        if not stretch or stretch.point.p50_ms is None:
            return
        if len(ledger.workers) > 1:
            self._together[len(ledger.workers)].append(stretch)
            return
        point = replace(stretch.point, seconds=time.monotonic() - self._started)
        ledger.keep(replace(stretch, point=point))
        self._medians.append(stretch.point.p50_ms)
        for name, value in ledger.states[ledger.workers[0]].counters.items():
            self._counters[name].append(value)

    def finish(self) -> None:
        try:
            if not self.team.ending:
                self.team.crew.dismiss()
        except WorkersLostError as lost:
            self.team.lose(lost)

    def track(self) -> Track:
        track, interval = track_of(self.team, Bench.command), median_interval(self._medians)
        if interval and track.latency:  # quick rounds have more runs, which can move it outside
            interval = (
                min(interval[0], track.latency.p50_ms),
                max(interval[1], track.latency.p50_ms),
            )
        load, first_run, *_ = [*(1000 * x for x in self.team.first.seconds), None, None]
        rates = {"1": track.runs_per_second} if track.latency else {}
        for count, stretches in self._together.items():
            points = [stretch.point for stretch in stretches]
            rates[str(count)] = sum(x.runs for x in points) / sum(x.duration for x in points)
        timing = Timing(
            load_ms=load,
            first_run_ms=first_run,
            warmup_runs=self._warmup_runs,
            interval_ms=interval,
            throughput=rates,
            peak_memory_mb=self._peak_mb,
            counters={name: statistics.median(each) for name, each in self._counters.items()},
        )
        return replace(track, timing=timing)

    def _round(self, seconds: float) -> Stretch | None:
        """Nothing else happens in the agent meanwhile, unless a run is wrong or overlong."""
        team, ledger, whole = self.team, self.team.ledger, None
        try:
            if not team.ending:
                team.crew.go(dict.fromkeys(ledger.workers, math.inf), seconds, team.rules.kept)
            while not team.ending and (whole is None or ledger.is_running):
                pulses: list[Pulse] = []
                try:
                    pulses.extend(team.crew.poll(seconds + 1))
                finally:
                    stretch = team.absorb(pulses, whole.point.seconds if whole else 0)
                assert stretch is not None
                whole = stretch.after(whole) if whole else stretch
                if len(ledger.workers) == 1:
                    self._peak_mb = pulses[0].vitals.peak_mb
        except WorkersLostError as lost:
            team.lose(lost)
        return None if team.ending else whole


def timed(watches: Sequence[Stopwatch], schedule: Schedule) -> Iterator[None]:
    """Pauses after each round."""
    for workers in sorted({1, *schedule.workers}):
        watches = [watch for watch in watches if watch.grow(workers)]
        share = 1 if workers == 1 else _THROUGHPUT_SHARE
        seconds, fewest = schedule.duration * share, FEWEST_ROUNDS if workers == 1 else 1
        rounds = max(_ROUNDS if workers == 1 else _THROUGHPUT_ROUNDS, int(seconds / _LONGEST_ROUND))
        for watch in watches:
            watch.warm_up(schedule.warmup * share)
            yield
        # A round has at least one run, so a slow model gets fewer rounds.
        deadline = time.monotonic() + 1.25 * seconds * len(watches)
        for number in range(rounds):
            if number >= fewest and time.monotonic() > deadline:
                break
            for place in rotated(len(watches), number):
                watches[place].time(seconds / rounds)
                yield

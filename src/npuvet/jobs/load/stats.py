"""Adds up what one workload's workers report, in memory that does not grow with the time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec

from npuvet.judge.latency import Histogram
from npuvet.judge.load import BadRun, Kind, Tally
from npuvet.judge.timeline import Point, Timeline
from npuvet.link.load_client import Poll
from npuvet.link.replies import State
from npuvet.tensor import Array

# Saves a mismatch with what the run gave and should have given, and tells the file's name.
Saver = Callable[[BadRun, Sequence[Array], Sequence[Array]], str | None]

_MOST_BAD_RUNS = 1000


@dataclass(frozen=True)
class Interval:
    point: Point
    bins: Sequence[tuple[int, int]]
    each: Sequence[tuple[int, int, int]] = ()
    """Of a model that is fed its own state, the bins by the number of each input."""

    def after(self, earlier: Interval) -> Interval:
        bins, each = [*earlier.bins, *self.bins], [*earlier.each, *self.each]
        return Interval(self.point.after(earlier.point), bins, each)


class LoadStats:
    """In a report, a worker goes by its place in `workers`, and not by the client's number."""

    def __init__(self, saver: Saver | None, kept: int, steps: Sequence[int]) -> None:
        """`steps` has that of each input, if the model is fed its own state."""
        self._saver, self._kept, self._steps = saver, kept, steps
        self.workers: list[int] = []
        self.first_runs: list[int] = []
        self.states: dict[int, State] = {}
        self.bad_runs: list[BadRun] = []
        self.histogram, self.timeline = Histogram(), Timeline()
        self._wrong_firsts = Counter[tuple[int, Kind]]()
        self._before = 0, 0

    def add_worker(self, worker: int, first_runs: int) -> None:
        self.workers.append(worker)
        self.first_runs.append(first_runs)

    def retire(self) -> None:
        """Its workers so far are gone, and what they did still counts."""
        for state in self.states.values():
            state.is_running, state.busy = False, 0

    def count_first(self, place: int, kind: Kind) -> None:
        """A first output that the reference finds wrong."""
        self._wrong_firsts[place, kind] += 1

    def record(self, bad_run: BadRun, actual: Sequence[Array], expected: Sequence[Array]) -> None:
        bad_run = replace(bad_run, step=self._steps[bad_run.input]) if self._steps else bad_run
        if actual and self._saver and self._kept:
            bad_run = replace(bad_run, saved=self._saver(bad_run, actual, expected))
            self._kept = self._kept - 1
        if len(self.bad_runs) < _MOST_BAD_RUNS:
            self.bad_runs.append(bad_run)

    def absorb(
        self, polls: Sequence[Poll], answers: Sequence[Sequence[Array]], start: float
    ) -> Interval | None:
        """Takes in a poll. Its times count only if the caller goes on to `keep` them."""
        polls = [x for x in polls if any(state.number in self.workers for state in x.workers)]
        if not polls:
            return None
        states = [state for x in polls for state in x.workers if state.number in self.workers]
        self.states.update((state.number, state) for state in states)
        for found, outputs in (each for poll in polls for each in poll.mismatches):
            if found.worker in self.workers:
                bad_run = msgspec.convert(found, BadRun, from_attributes=True)
                bad_run = replace(bad_run, worker=self.workers.index(bad_run.worker))
                self.record(bad_run, outputs, answers[bad_run.input])

        bins = [each for state in states for each in state.bins]
        by_input = [each for state in states for each in state.each]
        if self._steps:  # a prefill's time is no latency of a step
            bins = [(place, count) for number, place, count in by_input if self._steps[number]]
        latency, end = Histogram(bins).latency(), max(poll.seconds for poll in polls)
        before, self._before = self._before, (self.later_runs, self._later_mismatches)
        point = Point(
            seconds=end,
            duration=end - start,
            runs=self._before[0] - before[0],
            mismatches=self._before[1] - before[1],
            p50_ms=latency.p50_ms if latency else None,
            p99_ms=latency.p99_ms if latency else None,
            memory_mb=sum(poll.vitals.memory_mb for poll in polls),
            mapped_mb=sum(poll.vitals.mapped_mb for poll in polls),
            open_files=sum(poll.vitals.open_files for poll in polls),
            temperature=max(filter(None, (x.vitals.temperature for x in polls)), default=None),
        )
        return Interval(point, bins, by_input)

    def keep(self, interval: Interval) -> None:
        self.timeline.add(interval.point)
        self.histogram.add(interval.bins)

    @property
    def is_running(self) -> bool:
        return any(state.is_running for state in self.states.values())

    @property
    def later_runs(self) -> int:
        """Those after the first outputs."""
        return sum(tally.runs for tally in self.tallies()) - sum(self.first_runs)

    @property
    def _later_mismatches(self) -> int:
        return sum(sum(state.kinds.values()) for state in self.states.values())

    def kinds(self, *places: int) -> Counter[Kind]:
        """Of the mismatches of these workers, or of all."""
        counted = Counter[Kind]()
        for place in places or range(len(self.workers)):
            counted.update({k: n for (at, k), n in self._wrong_firsts.items() if at == place})
            if state := self.states.get(self.workers[place]):
                counted.update({Kind(kind): count for kind, count in state.kinds.items()})
        return counted

    def tallies(self) -> list[Tally]:
        return [
            Tally(
                runs=self.states[worker].runs if worker in self.states else self.first_runs[place],
                mismatches=self.kinds(place).total(),
            )
            for place, worker in enumerate(self.workers)
        ]

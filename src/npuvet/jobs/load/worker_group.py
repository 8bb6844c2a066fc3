"""One workload's workers: it starts them, sets their golden outputs, and learns what stops them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from npuvet.device import batches
from npuvet.errors import NpuvetError
from npuvet.jobs.load.first_run import FirstRunCheck
from npuvet.jobs.load.stats import Interval, LoadStats
from npuvet.jobs.load.workload import Workload
from npuvet.judge.expectations import Criteria
from npuvet.judge.load import BadRun, Kind
from npuvet.judge.ruling import unfinished
from npuvet.judge.verdict import Verdict
from npuvet.link.device import Environment
from npuvet.link.load_client import LoadClient, Poll, WorkersLostError
from npuvet.outcome import Ending, Outcome, Reason
from npuvet.tensor import Array


@dataclass(frozen=True, kw_only=True)
class Rules:
    criteria: Criteria
    nondeterministic: bool = False
    compares: bool = True
    reload: int = 0
    is_timed: bool = False
    kept: int = 0
    """How many mismatches go to the `saver`."""
    saver: Callable[[Workload, BadRun, Sequence[Array], Sequence[Array]], str | None] | None = None


class WorkerGroup:
    def __init__(
        self, workload: Workload, client: LoadClient, started: Environment, rules: Rules
    ) -> None:
        self.workload, self.client, self.environment, self.rules = workload, client, started, rules
        saver = functools.partial(rules.saver, workload) if rules.saver else None
        self.stats = LoadStats(saver, rules.kept, [call.step for call in workload.calls])
        self.first = Outcome()
        """Of its first worker."""
        self.first_run: FirstRunCheck | None = None
        self.ending: Outcome | None = None
        """What has stopped it."""
        self.blamed: int | None = None
        """The worker that this befell, if that is worth telling."""
        self.warnings: list[str] = []
        self.log = ""
        self.board = workload.connection.site.board
        self.incidents: list[str] = []
        self._firsts: dict[int, tuple[int, int, Sequence[Array]]] = {}  # worker, run and outputs

    @property
    def is_wrong_from_the_start(self) -> bool:
        return self.first_run is not None and self.first_run.ruling.verdict is Verdict.FAIL

    def start(self, cycles: Sequence[Sequence[int]], *, alone: bool = False) -> None:
        """A worker for each cycle of the workload's units. The first cycles must cover them all.

        They are `alone` if no earlier worker is still there.
        """
        before, units = len(self.stats.workers), self.workload.units
        cycles = [[number for unit in cycle for number in units[unit]] for cycle in cycles]
        for cycle in cycles:
            if not self.ending:
                self._start_one([number for number in cycle if number not in self._firsts])
        if self.ending:
            return
        first_run, started = self.first_run or self._check_first_runs(), self.stats.workers[before:]
        if self.rules.compares:
            is_loose = self.rules.nondeterministic and not self.is_wrong_from_the_start
            leeways = first_run.leeways() if is_loose else ()
            self.client.set_golden(started, first_run.answers, first_run.slots, leeways)
        users = Counter(number for cycle in cycles for number in cycle)
        for worker, cycle in zip(started, cycles, strict=True):
            inputs = {number: self.workload.inputs[number] for number in cycle}
            own = [number for number in cycle if users[number] == 1 and (alone or not before)]
            is_timed = self.rules.is_timed
            each = bool(self.workload.calls or (is_timed and self.workload.parts))
            self.client.assign(
                worker, inputs, own, self.rules.reload, times_each=each, is_timed=is_timed
            )

    def absorb(self, polls: Sequence[Poll], start: float) -> Interval | None:
        if self.first_run is None:
            return None
        interval = self.stats.absorb(polls, self.first_run.answers, start)
        for state in self.stats.states.values():
            if state.error:
                said = " ".join(state.error.split())
                self._stop(Outcome(Ending.ERROR, f"{state.stage}: {said}"), [state.number])
        if self.stats.bad_runs and not self.log:
            self.log = self.client.take_log(self.stats.workers[self.stats.bad_runs[0].worker])
        return interval

    def lose(self, lost: WorkersLostError) -> None:
        if workers := [worker for worker in lost.workers if worker in self.stats.workers]:
            outcome = Outcome(lost.ending, str(lost))
            if lost.ending is Ending.REFUSED:  # it has run the model, so this is no mere refusal
                outcome = Outcome(Ending.CRASH, unfinished(outcome).diagnosis)
            if lost.ending is not Ending.TIMEOUT or len(workers) > 1:  # since the last poll
                runs = sum(x.runs for x in self.stats.tallies())
                outcome.message += f", after at least {runs:,} runs"
            if len(lost.workers) > len(workers):
                outcome.message += ". Other models ran in the same process"
                outcome.message += ": --processes tells them apart"
            self.log = lost.log or self.log
            self._stop(outcome, workers)

    def _stop(self, outcome: Outcome, workers: Sequence[int]) -> None:
        if not self.ending:
            self.ending = outcome
            self.blamed = self.stats.workers.index(workers[0]) if len(workers) == 1 else None
        self.log = self.log or self.client.take_log(workers[0])

    def _start_one(self, new: Sequence[int]) -> None:
        """It gives the first outputs of these inputs."""
        workload, place = self.workload, len(self.stats.workers)
        samples = batches.parted([workload.inputs[number] for number in new], workload.batch)
        worker, outcome = self.client.start_worker(
            workload.connection, workload.content, samples, anew=workload.is_stateful
        )
        first = self.first = self.first if place else outcome
        said = ""
        if outcome.ending is Ending.DONE and outcome.fallen_back != first.fallen_back:
            said = f"{outcome.fallback or 'nothing fell back'}, unlike for worker 0"
        elif outcome.ending is Ending.REFUSED and place:  # it has taken the model before
            said = unfinished(outcome).diagnosis
        if said:
            outcome = Outcome(Ending.ERROR, said, Reason.INCONSISTENT, log=outcome.log)
        if outcome.ending is not Ending.DONE:
            self.ending, self.log, self.blamed = outcome, outcome.log, place or None
            return
        if outcome.batch != workload.batch:
            raise NpuvetError(
                f"the device's cores have batches of {workload.batch} and {outcome.batch}, and so "
                "cannot be compared. Use one worker, or keep the runtime to cores of one kind."
            )
        runs = batches.joined(outcome.runs, workload.batch)
        for run, (number, outputs) in enumerate(zip(new, runs, strict=True), 1):
            self._firsts[number] = place, run, outputs
        self.stats.add_worker(worker, len(new))

    def _check_first_runs(self) -> FirstRunCheck:
        answers = [self._firsts[number][2] for number in range(len(self.workload.inputs))]
        first_run = self.first_run = FirstRunCheck(
            self.workload, answers, self.rules.criteria.tolerance
        )
        self.warnings += first_run.warnings()
        if self.first.unchecked:  # which is about one run, and a load is about all the others
            self.warnings.append(f"{self.first.unchecked}.")
            self.first.unchecked = ""
        if self.is_wrong_from_the_start:
            for wrong in first_run.wrong():
                place, run, actual = self._firsts[wrong.bad_run.input]
                self.stats.count_first(place, wrong.bad_run.kind)
                bad_run = replace(wrong.bad_run, worker=place, run=run)
                self.stats.record(bad_run, actual, wrong.expected)
            if not self.stats.bad_runs:
                self.stats.count_first(0, Kind.FIRST)
            self.log = self.first.log
        return first_run

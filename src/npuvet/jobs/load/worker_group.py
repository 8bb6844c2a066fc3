"""One workload's workers: it hires them, sets their standard, and learns what stops them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from npuvet.device import batches
from npuvet.errors import NpuvetError
from npuvet.jobs.load.first_run import Opening
from npuvet.jobs.load.stats import Ledger, Stretch
from npuvet.jobs.load.workload import Workload
from npuvet.judge.criteria import Criteria
from npuvet.judge.load import Kind, Slip
from npuvet.judge.verdict import Verdict
from npuvet.link.device import Ending, Environment, Outcome
from npuvet.link.load_client import Crew, Pulse, WorkersLostError
from npuvet.runner.config import broken, left_to_the_cpu
from npuvet.tensor import Array


@dataclass(frozen=True, kw_only=True)
class Rules:
    criteria: Criteria
    nondeterministic: bool = False
    compares: bool = True
    reload: int = 0
    kept: int = 0
    """How many mismatches go to the `keeper`."""
    keeper: Callable[[Workload, Slip, Sequence[Array], Sequence[Array]], str | None] | None = None


class Team:
    def __init__(self, workload: Workload, crew: Crew, started: Environment, rules: Rules) -> None:
        self.workload, self.crew, self.environment, self.rules = workload, crew, started, rules
        keeper = functools.partial(rules.keeper, workload) if rules.keeper else None
        self.ledger = Ledger(keeper, rules.kept)
        self.first = Outcome()
        """Of its first worker."""
        self.opening: Opening | None = None
        self.ending: tuple[Verdict, str] | None = None
        """What has stopped it, and the reason."""
        self.warnings: list[str] = []
        self.log = ""
        self.board = workload.connection.site.board
        self.incidents: list[str] = []
        self._firsts: dict[int, tuple[int, int, Sequence[Array]]] = {}  # worker, run and outputs

    @property
    def is_wrong_from_the_start(self) -> bool:
        return self.opening is not None and self.opening.ruling.verdict is Verdict.FAIL

    @property
    def is_fallback(self) -> bool:
        """Whether the device runs too little of it for a pass."""
        first = self.first
        return not first.on_device or bool(first.fallen_back and self.rules.criteria.no_fallback)

    def hire(self, cycles: Sequence[Sequence[int]], *, alone: bool = False) -> None:
        """A worker for each cycle of inputs, which the first cycles must cover between them.

        They are `alone` if no earlier worker is still there.
        """
        before = len(self.ledger.workers)
        for cycle in cycles:
            if not self.ending:
                self._hire_one([number for number in cycle if number not in self._firsts])
        if self.ending:
            return
        opening, hired = self.opening or self._open(), self.ledger.workers[before:]
        if self.rules.compares:
            is_loose = self.rules.nondeterministic and not self.is_wrong_from_the_start
            leeways = opening.leeways() if is_loose else ()
            self.crew.teach(hired, opening.answers, opening.slots, leeways)
        users = Counter(number for cycle in cycles for number in cycle)
        for worker, cycle in zip(hired, cycles, strict=True):
            inputs = {number: self.workload.inputs[number] for number in cycle}
            own = [number for number in cycle if users[number] == 1 and (alone or not before)]
            self.crew.assign(worker, inputs, own, self.rules.reload)

    def absorb(self, pulses: Sequence[Pulse], start: float) -> Stretch | None:
        if self.opening is None:
            return None
        stretch = self.ledger.absorb(pulses, self.opening.answers, start)
        for state in self.ledger.states.values():
            if state.error:
                said = " ".join(state.error.split())
                reason = f"the device reported an error {state.stage}: {said}"
                self._stop(Verdict.FAIL, reason, [state.number])
        if self.ledger.slips and not self.log:
            self.log = self.crew.take_log(self.ledger.workers[self.ledger.slips[0].worker])
        return stretch

    def lose(self, lost: WorkersLostError) -> None:
        if workers := [worker for worker in lost.workers if worker in self.ledger.workers]:
            ending = broken(Outcome(lost.ending, str(lost)))
            assert ending is not None
            verdict, reason = ending
            if lost.ending is not Ending.TIMEOUT or len(workers) > 1:  # since the last poll
                reason += f", after at least {sum(x.runs for x in self.ledger.tallies()):,} runs"
            if len(lost.workers) > len(workers):
                reason += ". Other models ran in the same process: --processes tells them apart"
            self.log = lost.log or self.log
            # It has run the model, so an abort is no mere refusal.
            self._stop(
                Verdict.CRASH if verdict is Verdict.UNSUPPORTED else verdict, reason, workers
            )

    def _stop(self, verdict: Verdict, reason: str, workers: Sequence[int]) -> None:
        who = f"worker {self.ledger.workers.index(workers[0])}: " * (len(workers) == 1)
        self.ending = self.ending or (verdict, who + reason)
        self.log = self.log or self.crew.take_log(workers[0])

    def _hire_one(self, new: Sequence[int]) -> None:
        """It gives the first outputs of these inputs."""
        workload, place = self.workload, len(self.ledger.workers)
        samples = batches.parted([workload.inputs[number] for number in new], workload.batch)
        worker, outcome = self.crew.hire(
            workload.connection, workload.content, samples, anew=workload.is_stateful
        )
        first = self.first = self.first if place else outcome
        ending = broken(outcome)
        if not ending and outcome.fallen_back != first.fallen_back:
            ending = (
                Verdict.FAIL,
                f"{left_to_the_cpu(outcome) or 'nothing fell back'}, unlike for worker 0",
            )
        if ending:
            verdict, reason = ending
            if place:  # it has taken the model before
                verdict = Verdict.FAIL if verdict is Verdict.UNSUPPORTED else verdict
            self.ending, self.log = (
                (verdict, f"worker {place}: " * bool(place) + reason),
                outcome.log,
            )
            return
        if outcome.batch != workload.batch:
            raise NpuvetError(
                f"the device's cores have batches of {workload.batch} and {outcome.batch}, and so "
                "cannot be compared. Use one worker, or keep the runtime to cores of one kind."
            )
        runs = batches.joined(outcome.runs, workload.batch)
        for run, (number, outputs) in enumerate(zip(new, runs, strict=True), 1):
            self._firsts[number] = place, run, outputs
        self.ledger.enrol(worker, len(new))

    def _open(self) -> Opening:
        answers = [self._firsts[number][2] for number in range(len(self.workload.inputs))]
        opening = self.opening = Opening(self.workload, answers, self.rules.criteria.tolerance)
        self.warnings += opening.warnings()
        if self.is_wrong_from_the_start:
            for wrong in opening.wrong():
                place, run, actual = self._firsts[wrong.slip.input]
                self.ledger.count_first(place, wrong.slip.kind)
                self.ledger.record(
                    replace(wrong.slip, worker=place, run=run), actual, wrong.expected
                )
            if not self.ledger.slips:
                self.ledger.count_first(0, Kind.FIRST)
            self.log = self.first.log
        return opening

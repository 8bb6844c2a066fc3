"""Tries a real model on a device: one of its ops, or any number of them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from npuvet.formats.content import Content
from npuvet.formats.network import Edge
from npuvet.jobs.check.explaining import explanation
from npuvet.judge import compare
from npuvet.judge.check import NO_REFERENCE, op_id, op_names, whole_names
from npuvet.judge.comparators import Absent, Bounded
from npuvet.judge.readings import Drawn, Reading, Readings
from npuvet.judge.ruling import Comparator, Ruling, decide
from npuvet.judge.verdict import FAILURES, Mismatch, Result, Verdict
from npuvet.link.device import Device
from npuvet.link.execution import execute
from npuvet.outcome import Ending, Outcome, Reason
from npuvet.reference.answer import Answer, cut_out
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import Sample
from npuvet.runner.diagnoser import explained
from npuvet.runner.runner import Runner
from npuvet.runner.trial import Trial

EXTREME = (
    "it is right on the model's own activations, and wrong on operands made to reach its limits"
)
HYBRID = (
    "its weights are integers. If the device is meant to quantize the float operand too, as a "
    "hybrid kernel does, allow that with --hybrid"
)

_UNJUDGED = (Reason.NO_REFERENCE, Reason.DISPUTED, Reason.OUT_OF_RANGE, Reason.CANNOT_FAIL)


def settled_afresh(runner: Runner, trial: Trial) -> Result:
    """A device that goes wrong after so many models would fail whichever came next."""
    result = runner.settle(trial)
    if result.verdict in (Verdict.FAIL, Verdict.CRASH):
        runner.close()
        if runner.attempt(trial).verdict is Verdict.PASS:
            note = "and pass in a fresh process: the cause is what ran before"
            diagnosis = f"{result.verdict}, {note}\n{result.diagnosis}"
            return replace(result, verdict=Verdict.FLAKE, diagnosis=diagnosis)
    return result


class OpTrial:
    """One op as a model of its own, fed the reference's activations and then extreme operands."""

    def __init__(
        self,
        prepared: PreparedModel,
        answer: Answer,
        extreme: Answer | None,
        runner: Runner,
        first: int,
    ) -> None:
        """`first` is the number of inputs in earlier batches."""
        self._prepared, self._first, self._config = prepared, first, runner.config
        self._runtime = runner.target.cpu_runtime
        self.name, self.outcome = op_id(prepared.name, answer.step), Outcome()
        values = answer.plain()
        more = extreme.plain() if extreme else dict.fromkeys(values, ())
        self._values = {edge: [*each, *more[edge]] for edge, each in values.items()}
        step = answer.step
        self.part, self.inputs = cut_out(prepared.plan, [step], step.outputs, self._values)
        # An op that reads no input is run once.
        self._own = min(len(self.inputs), max(map(len, values.values()), default=1))
        self.answer, self._extreme = _first(answer, self._own), extreme and _first(extreme, None)
        self._mismatch: Mismatch | None = None
        self.takes_the_lead = answer.is_agreed
        """Whether the device reads the op as the reference for the rest of the model does."""

    def attempt(self, device: Device) -> Result:
        started, answer, own = time.monotonic(), self.answer, self._own
        plan, step = self._prepared.plan, answer.step
        self.outcome = outcome = self._execute(device, self.inputs)
        if (
            outcome.ending is Ending.REFUSED
            and step.operation.has_body
            and plan.network.format.has_open_sizes
        ):
            # A branch may not fit the shapes that the other one is there for.
            self.part, _ = cut_out(plan, [step], step.outputs, self._values, has_sizes=False)
            self.outcome = outcome = self._execute(device, self.inputs)
        is_broken = outcome.ending not in (Ending.DONE, Ending.REFUSED)
        if self._extreme and is_broken:
            outcome = self._execute(device, self.inputs[:own])
        comparator, runs = self._comparator(answer, self._first), outcome.runs[:own]
        ruling = decide(replace(outcome, runs=runs), comparator, no_fallback=True)
        strain, notes = None, []
        if isinstance(comparator, Readings):
            self.takes_the_lead |= comparator.taken == 0
            if runs and ruling.reason is not Reason.WRONG_FORM:
                taken = answer.rival if comparator.taken and answer.rival else answer
                is_formed = taken.expected and not compare.wrong_form(runs, taken.expected)
                strain = compare.strain(runs, taken.expected, taken.exact) if is_formed else None
        if self._extreme and ruling.verdict not in (*FAILURES, Verdict.UNSUPPORTED):
            beyond = replace(self.outcome, runs=self.outcome.runs[own:])
            other = decide(
                beyond, self._comparator(self._extreme, self._first + own), no_fallback=True
            )
            if other.verdict in FAILURES:
                ruling, notes = other, [EXTREME]
            elif other.verdict is Verdict.PASS and ruling.reason is Reason.CANNOT_FAIL:
                ruling = other
        self._mismatch, reference = ruling.mismatch, answer.reference
        if ruling.reason in _UNJUDGED:
            reference = NO_REFERENCE
        diagnosis = "\n".join([ruling.diagnosis, *notes, *self._notes(ruling)]).strip()
        names = op_names(self._prepared.name, answer.step)
        result = replace(ruling, diagnosis=diagnosis).result(self.outcome, started, **names)
        is_shown = (
            ruling.verdict is Verdict.PASS or ruling.mismatch or ruling.reason is Reason.DISPUTED
        )
        return replace(result, strain=strain if is_shown else None, reference=reference)

    def _execute(self, device: Device, inputs: Sequence[Sample]) -> Outcome:
        stateful = self._prepared.network.is_stateful
        return execute(device, self.part.content, inputs, stateful=stateful)

    def _notes(self, ruling: Ruling) -> list[str]:
        answer, notes = self.answer, []
        operation = answer.step.operation
        if operation.dispute:
            notes.append(f"the format's sources disagree on {operation.dispute}")
        if answer.rival:
            notes.append(f"{answer.rival.reference} and {answer.reference} disagree on it")
        if ruling.mismatch and answer.reference:
            notes.append(
                f"npuvet has no exact reference for it: the values are {answer.reference}'s"
            )
        is_allowed = self._config.hybrid or operation.is_hybrid
        if ruling.mismatch and not is_allowed and self._prepared.plan.may_be_hybrid(answer.step):
            notes.append(HYBRID)
        return notes

    def _comparator(self, answer: Answer, earlier_runs: int) -> Comparator:
        operation = answer.step.operation
        if answer.step.is_random and answer.exact:
            drawn = Drawn(like=answer.exact, is_one_draw=not operation.has_body)
            doubt = "it draws random numbers in its branches or its loop" * operation.has_body
            return Readings([Reading(drawn, doubt or self._doubt(answer))])
        if answer.unjudged:
            return Absent(why=answer.unjudged, doubts_inputs=True, rejects_inputs=answer.is_invalid)
        readings = [
            Reading(
                Bounded(
                    expected=each.expected,
                    exact=each.exact.__getitem__,
                    tolerance=self._config.tolerance,
                    precision=self._config.arithmetic.precision,
                    earlier_runs=earlier_runs,
                    may_be_constant=True,
                    source=f"{each.reference} has" if each.reference else "exact",
                ),
                self._doubt(each),
            )
            for each in filter(None, (answer, answer.rival))
        ]
        return Readings(readings, dispute=operation.dispute)

    def _doubt(self, answer: Answer) -> str:
        if answer.vouches_for(self._runtime):
            return ""
        return f"only {self._runtime} itself gives these values, and it cannot vouch for itself"

    @property
    def every(self) -> Answer:
        """For all of its inputs, the extreme ones too."""
        answer, extreme = self.answer, self._extreme
        if not extreme or not answer.expected:
            return answer
        exact, expected = [*answer.exact, *extreme.exact], [*answer.expected, *extreme.expected]
        return replace(answer, exact=exact, expected=expected)

    def explained(self, result: Result, suspects: Sequence[str] | None) -> Result:
        """With what the wrong values of the last attempt tell, if it gave any."""
        if not self._mismatch or result.verdict is not Verdict.FAIL:
            return result
        mismatch = replace(self._mismatch, run=self._mismatch.run - self._first)
        count = self._own if mismatch.run <= self._own else None
        answer, runs = _first(self.every, count), self.outcome.runs[:count]
        if len(runs) != len(answer.expected):
            return result
        operands = {edge: self._values[edge] for edge in answer.step.inputs}
        plan = self._prepared.plan
        found = explanation(plan, answer, operands, runs, mismatch, self._config, suspects)
        return explained(result, found) if found else result


def _first(answer: Answer, count: int | None) -> Answer:
    """For so many inputs, and without the noisy runs, which take much memory."""
    return replace(
        answer,
        operands={},
        results={},
        plains=(),
        exact=answer.exact[:count],
        expected=answer.expected[:count],
        rival=answer.rival and _first(answer.rival, count),
    )


AnyComparator = TypeVar("AnyComparator", bound=Comparator)


@dataclass(kw_only=True)
class WholeTrial(Generic[AnyComparator]):
    """A model of which only the outputs are judged."""

    name: str
    content: Content
    outputs: Sequence[Edge]
    samples: Sequence[Sample]
    stateful: bool
    comparator: AnyComparator
    no_fallback: bool = False
    regardless: bool = False
    """Whether it is run even if all of it falls back."""
    outcome: Outcome = field(default_factory=Outcome)
    first_outcome: Outcome | None = field(default=None, init=False)
    """That of its first attempt, if another process has made that."""

    def attempt(self, device: Device) -> Result:
        started, known, self.first_outcome = time.monotonic(), self.first_outcome, None
        self.outcome = known or execute(
            device,
            self.content,
            self.samples,
            stateful=self.stateful,
            output_bytes=self.comparator.output_bytes or sum(x.bytes for x in self.outputs),
            regardless=self.regardless,
        )
        ruling = decide(self.outcome, self.comparator, no_fallback=self.no_fallback)
        return ruling.result(self.outcome, started, **whole_names(self.name, self.outputs[0].type))

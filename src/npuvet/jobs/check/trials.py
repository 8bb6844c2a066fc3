"""Tries a real model on a device: one of its ops, or any number of them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from npuvet.formats.network import Edge
from npuvet.jobs.check.explaining import explanation
from npuvet.judge import compare
from npuvet.judge.check import NO_REFERENCE, op_id, op_names, whole_names
from npuvet.judge.comparators import Absent, Bounded
from npuvet.judge.ruling import Comparator, decide
from npuvet.judge.verdict import Mismatch, Result, Verdict
from npuvet.link.device import Device
from npuvet.link.execution import execute
from npuvet.outcome import Outcome, Reason
from npuvet.reference.answer import Answer, alone, defined
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import Sample
from npuvet.runner.diagnoser import explained
from npuvet.runner.runner import Runner


class OpTrial:
    """One op as a model of its own, fed the reference's activations."""

    def __init__(self, prepared: PreparedModel, answer: Answer, runner: Runner, first: int) -> None:
        """`first` is the number of inputs in earlier batches."""
        self._prepared, self._first = prepared, first
        self._config = runner.config
        provider = dict(runner.target.options).get("provider", "cpu").lower()
        self._is_its_own_reference = answer.reference.startswith(
            runner.target.name
        ) and provider.startswith("cpu")
        self.name, self.outcome = op_id(prepared.name, answer.step), Outcome()
        self._mismatch: Mismatch | None = None
        plain = self._operands = {edge: runs[0] for edge, runs in answer.operands.items()}
        self.part, self.inputs = alone(prepared.plan, answer.step, plain, answer.results)
        # An op that reads no input is run once.
        count = len(self.inputs)
        self.answer = replace(
            answer,
            operands={},
            results={},
            exact=answer.exact[:count],
            expected=answer.expected[:count],
        )

    def attempt(self, device: Device) -> Result:
        started, answer = time.monotonic(), self.answer
        stateful = self._prepared.network.is_stateful and bool(answer.reference)
        self.outcome = outcome = execute(device, self.part.content, self.inputs, stateful=stateful)
        runs = outcome.runs if answer.unjudged else defined(outcome.runs, answer)
        ruling = decide(replace(outcome, runs=runs), self._comparator(), no_fallback=True)
        self._mismatch, reference, strain, notes = ruling.mismatch, answer.reference, None, []
        if ruling.mismatch or ruling.verdict is Verdict.PASS or ruling.reason is Reason.DISPUTED:
            strain = compare.strain(runs, answer.expected, answer.exact)
        if answer.disputed_by:
            notes.append(f"{answer.disputed_by} and {reference} disagree on it")
        if ruling.mismatch and reference:
            notes.append(f"npuvet has no exact reference for it: the values are {reference}'s")
        if ruling.reason is Reason.DISPUTED or (answer.unjudged and not reference):
            reference = NO_REFERENCE
        ruling = replace(ruling, diagnosis="\n".join([ruling.diagnosis, *notes]).strip())
        names = op_names(self._prepared.name, answer.step)
        return ruling.result(outcome, started, **names, strain=strain, reference=reference)

    def _comparator(self) -> Comparator:
        answer = self.answer
        if answer.unjudged:
            return Absent(why=answer.unjudged, doubts_inputs=True)
        return Bounded(
            expected=answer.expected,
            exact=answer.exact.__getitem__,
            tolerance=self._config.tolerance,
            precision=self._config.arithmetic.precision,
            earlier_runs=self._first,
            may_be_constant=True,
            is_own_reference=bool(answer.disputed_by) and self._is_its_own_reference,
        )

    def explained(self, result: Result, suspects: Sequence[str] | None) -> Result:
        """With what the wrong values of the last attempt tell, if it gave any."""
        if not self._mismatch or result.verdict is not Verdict.FAIL:
            return result
        mismatch = replace(self._mismatch, run=self._mismatch.run - self._first)
        answer, runs = self.answer, defined(self.outcome.runs, self.answer)
        found = explanation(
            self._prepared.plan, answer, self._operands, runs, mismatch, self._config, suspects
        )
        return explained(result, found)


AnyComparator = TypeVar("AnyComparator", bound=Comparator)


@dataclass(kw_only=True)
class WholeTrial(Generic[AnyComparator]):
    """A model of which only the outputs are judged."""

    name: str
    content: bytes
    outputs: Sequence[Edge]
    samples: Sequence[Sample]
    stateful: bool
    comparator: AnyComparator
    no_fallback: bool = False
    outcome: Outcome = field(default_factory=Outcome)

    def attempt(self, device: Device) -> Result:
        started = time.monotonic()
        size = self.comparator.output_bytes or sum(edge.bytes for edge in self.outputs)
        self.outcome = execute(
            device, self.content, self.samples, stateful=self.stateful, output_bytes=size
        )
        ruling = decide(self.outcome, self.comparator, no_fallback=self.no_fallback)
        return ruling.result(self.outcome, started, **whole_names(self.name, self.outputs[0].type))

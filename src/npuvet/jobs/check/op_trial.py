"""Tries one op as a model of its own, fed the reference's activations."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from npuvet.formats.steps import Step
from npuvet.jobs.check.explaining import explanation
from npuvet.judge import compare
from npuvet.judge.check import NO_REFERENCE
from npuvet.judge.ids import op_id
from npuvet.judge.verdict import Mismatch, Result, Verdict
from npuvet.link.device import Device, Ending, Outcome
from npuvet.link.execution import execute
from npuvet.reference.answer import Answer, alone, defined
from npuvet.reference.preparation import PreparedModel
from npuvet.runner.config import broken, judged
from npuvet.runner.diagnoser import explained
from npuvet.runner.rig import Rig


def op_result(prepared: PreparedModel, step: Step, verdict: Verdict, diagnosis: str = "") -> Result:
    return Result(
        case=op_id(prepared.name, step),
        verdict=verdict,
        op=step.operation.kind,
        dtype=next((edge.type for edge in (*step.inputs, *step.outputs) if edge.type), "unknown"),
        op_index=step.operation.index,
        diagnosis=diagnosis,
    )


class OpTrial:
    def __init__(self, prepared: PreparedModel, answer: Answer, rig: Rig, first: int) -> None:
        """`first` is the number of inputs in earlier batches."""
        self._prepared, self._first = prepared, first
        self._config = rig.config
        provider = dict(rig.target.options).get("provider", "cpu").lower()
        self._is_its_own_reference = answer.reference.startswith(
            rig.target.name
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
        reference, mismatch, strain = answer.reference, None, None
        if not answer.unjudged:
            runs = defined(outcome.runs, answer)
            verdict, diagnosis, mismatch = judged(
                replace(outcome, runs=runs),
                answer.expected,
                answer.exact.__getitem__,
                self._config,
                self._first,
            )
            if mismatch or verdict is Verdict.PASS:
                strain = compare.strain(runs, answer.expected, answer.exact)
        else:
            verdict, diagnosis = unjudged(outcome, answer.unjudged)
            reference = reference or NO_REFERENCE
        if answer.disputed_by:
            dispute = f"{answer.disputed_by} and {reference} disagree on it"
            if verdict is Verdict.PASS and self._is_its_own_reference:
                verdict, reference = Verdict.SKIP, NO_REFERENCE  # it cannot vouch for itself
            diagnosis = f"{diagnosis}\n{dispute}".strip()
        if mismatch and reference:
            diagnosis += f"\nnpuvet has no exact reference for it: the values are {reference}'s"
        self._mismatch = mismatch
        return replace(
            op_result(self._prepared, answer.step, verdict, diagnosis),
            seconds=round(time.monotonic() - started, 4),
            mismatch=mismatch,
            strain=strain,
            reference=reference,
            log="" if verdict is Verdict.PASS else outcome.log,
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


def unjudged(outcome: Outcome, reason: str) -> tuple[Verdict, str]:
    """With no reference, an error may be the input's fault. A crash or a hang is the device's."""
    if outcome.ending is not Ending.ERROR and (ending := broken(outcome)):
        return ending
    if outcome.ending is Ending.DONE and not outcome.on_device:
        return Verdict.UNSUPPORTED, "it fell back to the CPU"
    return Verdict.SKIP, reason

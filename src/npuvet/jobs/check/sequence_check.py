"""Checks the steps of a model that runs on its own state, and picks the inputs for its ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.formats.steps import Part
from npuvet.jobs.check import selection
from npuvet.jobs.check.model_check import ModelCheck
from npuvet.jobs.check.one_step import OneStep
from npuvet.jobs.check.sequence_trial import SequenceTrial
from npuvet.jobs.check.subject import Scope, Subject
from npuvet.judge.check import is_failure, op_id, whole_names
from npuvet.judge.steps import Stepping
from npuvet.judge.verdict import Result, Verdict, skipped
from npuvet.link.execution import execute
from npuvet.outcome import Reason
from npuvet.reference.answer import NoReferenceError
from npuvet.reference.preparation import prepared_for
from npuvet.reference.reference_pass import Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.sequence.feed import Feed
from npuvet.reference.sequence.layout import DECODE
from npuvet.reference.sequence.trajectory import (
    SEQUENCES,
    InvalidStepError,
    Trajectory,
    Visit,
    judged_network,
)
from npuvet.runner.runner import Runner
from npuvet.store.culprit import Culprit, Keep

_SMALL_BYTES = 1 << 24  # of weights. The ops of a larger model get fewer inputs.
_FEWEST_INPUTS = 2


class SequenceCheck:
    def __init__(self, name: str, feed: Feed, runner: Runner, runtimes: ReferenceRuntimes) -> None:
        self._name, self._feed, self._runner, self._runtimes = name, feed, runner, runtimes
        options, runtime = runner.config.reference_options(), runner.target.cpu_runtime
        self._trajectory = Trajectory(feed, options, runtimes, runtime)
        self._trial = SequenceTrial(
            name, self._trajectory, no_fallback=runner.expectations.no_fallback
        )
        self.has_wrong_step = False
        """That step is then the model's culprit."""

    def result(self, keep: Keep | None) -> Result:
        """Of its steps."""
        result = self._result()
        wrong = self._trial.wrong if is_failure(result) else None
        self.has_wrong_step = bool(wrong)
        return self._explained(result, wrong, keep) if wrong else result

    def samples(self) -> Sequence[Sample]:
        """For the decode's ops, once the steps have their result."""
        visits = [x for x in self._trial.visits if x.turn.call.phase == DECODE]
        samples = [visit.inputs for visit in visits] or self._first_inputs()
        is_large = judged_network(self._feed.layout, DECODE).parameter_bytes > _SMALL_BYTES
        return [samples[0], samples[-1]] if is_large and len(samples) > _FEWEST_INPUTS else samples

    def _result(self) -> Result:
        names = whole_names(self._trial.name)
        try:
            result = self._runner.expectations.skipped(names) or self._runner.settle(self._trial)
        except InvalidStepError as error:
            raise NpuvetError(f"{self._name}: {error}") from None
        except NoReferenceError as error:
            result = skipped(names, Reason.NO_REFERENCE, f"the steps have no reference: {error}")
        stepping = result.stepping or self._feed.stepping
        warnings = tuple(_doubts(stepping)) if result.verdict is Verdict.PASS else ()
        return replace(result, stepping=stepping, warnings=warnings)

    def _first_inputs(self) -> list[Sample]:
        """For a device that has not got as far as a decode. The cache holds only zeros."""
        samples, layout = list[Sample](), self._feed.layout
        for sequence in map(self._feed.sequence, range(SEQUENCES)):
            call = next(x for x in sequence.calls if x.phase == DECODE)
            fed = self._feed.arrays(call, sequence.number, [*sequence.tokens, 0])
            pairs = zip(layout.decode.inputs.items(), layout.shapes(call), strict=True)
            samples.append(
                [
                    fed[x]
                    if x in fed
                    else np.zeros(shape, edge.dtype.numpy if edge.dtype else None)
                    for (x, edge), shape in pairs
                ]
            )
        return samples

    def _explained(self, result: Result, wrong: Visit, keep: Keep | None) -> Result:
        assert result.stepping is not None
        layout, turn, notes = self._feed.layout, wrong.turn, []
        content = self._trial.carried.models[self._feed.wiring.phases[turn.call.phase].model]
        expected, is_alone = list[Sample](), False
        if not self._trial.has_drifted and not self._feed.wiring.has_variables:
            self._runner.close()
            outcome = execute(self._runner.device, content, [wrong.inputs], stateful=False)
            ruling, outputs = OneStep(self._trajectory).again(wrong, next(iter(outcome.runs), ()))
            expected, is_alone = [outputs], ruling.verdict is Verdict.FAIL
            if not is_alone:
                before = "the first sequence" if turn.sequence else "earlier steps"
                notes.append(
                    "the same inputs give right outputs in a fresh process, so the device has kept "
                    f"something from {before}"
                )
        elif turn.sequence:
            notes.append("the first sequence was right, so its state may not have been reset")
        if is_alone and turn.call.phase != DECODE and (found := self._wrong_op(wrong)):
            named = f" ({found.name})" * bool(found.name)
            notes.append(f"in the prefill, op {found.op_index} {found.op}{named} is wrong:")
            notes.append(found.diagnosis)
        result = replace(
            result,
            diagnosis="\n".join([result.diagnosis, *notes]),
            stepping=replace(result.stepping, is_wrong_alone=is_alone),
        )
        if not keep:
            return result
        model = layout.phases[turn.call.phase].model
        runs = {
            "inputs": [wrong.inputs],
            "expected": expected,
            "actual": [wrong.outputs] * bool(wrong.outputs),
        }
        return keep(
            result, Culprit.of(Part(content, model.inputs), model.format, model.outputs, runs)
        )

    def _wrong_op(self, wrong: Visit) -> Result | None:
        """A prefill has ops of its own, which are judged one by one only now."""
        network = judged_network(self._feed.layout, wrong.turn.call.phase)
        prepared = prepared_for(f"{self._name}:prefill", network, [wrong.inputs])
        ids = [op_id(prepared.name, step) for step in selection.picked(prepared.plan.steps, ())]
        subject = Subject(prepared, Scope(ids=ids, is_partial=True), self._runner, self._runtimes)
        return next(filter(is_failure, ModelCheck(subject, {}).results()), None)


def _doubts(stepping: Stepping) -> Iterator[str]:
    if stepping.has_variables:
        yield (
            "Its state is in the runtime's variables, where npuvet cannot read it. So each step is "
            "judged only by its drift from the reference."
        )
    if blind := sum((each.limit or 0) >= 1 for each in stepping.errors):
        yield (
            f"At {blind:,} of {len(stepping.errors):,} steps, rounding alone could move its "
            "outputs by their own size. Only its state and ops are judged sharply there."
        )

"""Judges the device on a few of a sweep's inputs, and holds the sweep's figures to the gates."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npuvet.errors import DeviceLostError
from npuvet.jobs.accuracy.sweep import Sweep
from npuvet.jobs.check.model_check import ModelCheck
from npuvet.jobs.check.subject import Scope, Subject
from npuvet.judge.agreement import Closeness
from npuvet.judge.check import ACCURACY, WHOLE, is_wrong, op_id, whole_names
from npuvet.judge.compare import Outputs
from npuvet.judge.losses import SMALL_COST_DB, Likeness, Losses
from npuvet.judge.ruling import Comparator, Ruling, decide
from npuvet.judge.scoring import Gates
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.link.device import LinkLostError
from npuvet.reference.accuracy.layers import compare
from npuvet.reference.accuracy.model import Model
from npuvet.reference.accuracy.study import Study
from npuvet.reference.answer import Answer
from npuvet.reference.preparation import prepared_for
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.runner import Runner
from npuvet.store.culprit import keeper

_ONCE = "among all the inputs it was wrong on one, and right when that was run again"
_OVERFLOWS = (
    "Op {} passes the range of its type. Exact arithmetic clips it, and a device may give infinity."
)
_STRANGERS = "No layer with weights is alike in both models. Is the reference this model's source?"
_SWAPPED = "The reference has narrower weights than the model. Have the two changed places?"
_ALIKE_DB = 3


class Blame:
    def __init__(
        self,
        name: str,
        study: Study,
        sweep: Sweep,
        runner: Runner,
        runtimes: ReferenceRuntimes,
        gates: Gates,
    ) -> None:
        self._name, self._study, self._sweep = name, study, sweep
        self._runner, self._runtimes, self._gates = runner, runtimes, gates
        self._errors: dict[int, Closeness] = defaultdict(Closeness)  # by the op's index

    def results(self, out: Path | None, notes: Sequence[str]) -> Iterator[Result]:
        """Those of a check, and then one with all the figures."""
        kept, runner, wrong = self._sweep.kept, self._runner, list[Result]()
        losses = self._sweep.losses()
        prepared = prepared_for(self._name, self._study.quantized.network, [x.sample for x in kept])
        scope = Scope(
            ids=[
                *(op_id(self._name, step) for step in prepared.plan.steps),
                f"{self._name}/{WHOLE}",
            ],
            has_shapes=self._sweep.has_shapes,
            is_brief=losses.device_cost_db < SMALL_COST_DB,
            on_op=self._measure,
        )
        subject = Subject(prepared, scope, runner, self._runtimes)
        check = ModelCheck(subject, {}, keeper(out, self._name))
        try:
            for result in check.results():
                wrong += [result] * is_wrong(result)
                yield result
        except (DeviceLostError, LinkLostError):  # the quantization's figures stand all the same
            yield self._last(losses, wrong, None, notes)
            raise
        yield self._last(losses, wrong, check.whole.trial.comparator, notes)

    def _last(
        self,
        losses: Losses,
        wrong: Sequence[Result],
        whole: Comparator | None,
        notes: Sequence[str],
    ) -> Result:
        started, losses = time.monotonic(), self._with_device(losses, wrong)
        runner, kept = self._runner, self._sweep.kept
        outcome = self._sweep.outcome
        outcome = replace(outcome, runs=[x.outputs for x in kept] if outcome.runs else [])
        swept = _Swept(None if wrong else whole, self._gates, losses.overall)
        ruling = decide(outcome, swept, no_fallback=False)
        if ruling.verdict in FAILURES and not outcome.runs:
            said = f"{ruling.diagnosis}, of those on the inputs {self._sweep.last_batch}"
            ruling = replace(ruling, diagnosis=said)
        result = ruling.result(
            outcome,
            started,
            losses=losses,
            warnings=(*notes, *self._warnings(losses)),
            board=runner.device.connection.site.board,
            **whole_names(
                f"{self._name}/{ACCURACY}", self._study.quantized.network.outputs[0].type
            ),
        )
        return runner.expectations.settle(result)

    def _measure(self, answer: Answer, runs: Outputs) -> None:
        for place, edge in enumerate(answer.step.outputs if answer.results else ()):
            pairs = zip(runs, answer.results[edge][0], strict=False)
            for outputs, wanted in (each for each in pairs if len(each[0]) > place):
                sums = self._errors[answer.step.operation.index]
                if outputs[place].shape == wanted.shape:
                    compare(sums, [edge.real(outputs[place])], [edge.real(wanted)])

    def _with_device(self, losses: Losses, wrong: Sequence[Result]) -> Losses:
        layers, blamed = [], {result.op_index for result in wrong}
        for layer, loss in zip(self._study.layers, losses.layers, strict=True):
            indices = [step.operation.index for step in layer.steps]
            found = (self._errors[index].snr_db for index in indices if index in self._errors)
            is_blamed = not blamed.isdisjoint(indices)
            layers.append(replace(loss, device_db=min(found, default=None), is_wrong=is_blamed))
        return replace(losses, layers=layers)

    def _warnings(self, losses: Losses) -> Iterator[str]:
        for loss in [x for x in losses.layers if x.clipped and x.range_used is None][:1]:
            yield _OVERFLOWS.format(loss.index)
        own, source = self._study.quantized, self._study.source
        pairs = zip(self._study.layers, losses.layers, strict=True)
        snrs = [loss.own_db for layer, loss in pairs if own.has_weights(layer.named)]
        if any(map(own.has_weights, own.plan.steps)) and max(snrs, default=0) < _ALIKE_DB:
            yield _STRANGERS
        if _narrowest(source) < _narrowest(own):
            yield _SWAPPED


def _narrowest(model: Model) -> int:
    """The fewest bits in which it holds weights."""
    weights = (edge for step in model.plan.steps for edge in model.plan.weights(step))
    return min((edge.dtype.bits for edge in weights if edge.dtype), default=32)


@dataclass
class _Swept(Comparator):
    """What the device gave in the sweep is held to the whole's spread, and then to the gates."""

    whole: Comparator | None
    """None if the device is known to be wrong, or was lost."""
    gates: Gates
    likeness: Likeness | None

    def rule(self, runs: Outputs) -> Ruling:
        assert self.likeness is not None
        if self.whole and (ruling := self.whole.rule(runs)).verdict is Verdict.FAIL:
            return replace(ruling, diagnosis=f"{_ONCE}\n{ruling.diagnosis}")
        return self.gates.ruling(self.likeness)

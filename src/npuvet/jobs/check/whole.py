"""Judges a model as a whole, and joins that verdict with what its windows and cuts have shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from npuvet.formats.content import Content
from npuvet.formats.steps import Step
from npuvet.jobs.check.context import CutSearch
from npuvet.jobs.check.trials import EXTREME, HYBRID, Finding, WholeTrial, settled_afresh
from npuvet.judge.check import ONE_INPUT, WHOLE, is_failure, whole_names
from npuvet.judge.comparators import Pooled
from npuvet.judge.readings import Drawn
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import FAILURES, Result, Verdict, skipped
from npuvet.outcome import Reason
from npuvet.reference.answer import NOISY_RUNS
from npuvet.reference.draws import Draws
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import Sample, batches, blank_spread
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.vectors import whole_spreads
from npuvet.runner.runner import Runner
from npuvet.store import culprit
from npuvet.suites import stimuli

_INSIDE = "its outputs are within the spread, but a tensor on the way to them is not"
_SHOWN = "this shows only with the window's inner tensors as outputs too"
_LISTED, _NAMED = 12, 3


class WholeCheck:
    def __init__(
        self,
        prepared: PreparedModel,
        content: Content,
        draws: Draws | None,
        runner: Runner,
        runtimes: ReferenceRuntimes,
    ) -> None:
        self._prepared, self._draws, self._runner = prepared, draws, runner
        self._runtimes, self._cuts = runtimes, CutSearch(prepared.plan, runner, runtimes)
        network, options = prepared.network, runner.config.reference_options()
        self.trial = WholeTrial(
            name=f"{prepared.name}/{WHOLE}",
            content=content,
            samples=prepared.samples,
            stateful=network.is_stateful,
            outputs=network.outputs,
            comparator=Pooled(
                spreads=[blank_spread(prepared.plan, x, options) for x in network.outputs],
                tolerance=runner.config.tolerance,
            ),
            no_fallback=runner.expectations.no_fallback,
        )
        """The pass of the reference that serves the ops also fills its spreads."""
        self.own_word = ""
        """Why agreeing with the reference earns no pass, if it does not."""

    def left_out(self, finding: Finding | None, folder: Path | None) -> Result:
        """Where only some ops were picked, so that just their windows count."""
        said = "only the ops that --ops picks were run"
        result = skipped(whole_names(self.trial.name), Reason.LISTED, said)
        return self._settled(result, finding, folder) if finding else result

    def result(
        self, finding: Finding | None, folder: Path | None, *, has_culprit: bool, scouts: bool
    ) -> Result:
        """`finding` is that of the windows. A culprit is saved in `folder`, if there is one.

        With `scouts`, a few cuts are tried even if the outputs are right.
        """
        runner, trial = self._runner, self.trial
        self._drop_unsteady_inputs()
        is_explained = has_culprit or (finding and not finding.is_flake)
        if not is_explained:
            trial.comparator.sharpened = self._sharpened
        result = runner.settle(trial) if is_explained else settled_afresh(runner, trial)
        if not is_failure(result) and (untouched := self._untouched()):
            return untouched
        if not is_explained and is_failure(result):
            finding = self._cuts.first_wrong(self._worst_batch())
            if finding is None:
                note = "no op is wrong alone, and the fault vanishes when the model is cut"
                return replace(result, diagnosis=f"{result.diagnosis}\n{note}")
        elif scouts and not is_explained and result.agreements and not trial.comparator.dispute:
            few = trial.samples[: 1 if len(trial.samples) < 8 else 2]
            if hidden := self._cuts.grossly_wrong(few):
                finding = self._cuts.first_wrong(self._worst_batch()) or hidden
        if self.own_word and result.verdict is Verdict.PASS and not finding:
            result = skipped(
                whole_names(trial.name, result.dtype), Reason.NO_REFERENCE, self.own_word
            )
        return self._settled(result, finding, folder) if finding else result

    def _sharpened(self, louder: bool) -> Sequence[Spread]:
        options = self._runner.config.reference_options().sharper(louder=louder)
        prepared = replace(self._prepared, samples=self.trial.samples)
        return whole_spreads(prepared, self._runtimes, options)[0]

    def _drop_unsteady_inputs(self) -> None:
        """A draw has the reference's shape, and a sound device may come to another."""
        trial, pooled = self.trial, self.trial.comparator
        unsteady = {number for each in pooled.spreads for number in each.unsteady}
        if not self._draws or not unsteady or pooled.doubt:
            return
        if kept := [n for n in range(len(trial.samples)) if n not in unsteady]:
            trial.samples = [trial.samples[number] for number in kept]
            pooled.spreads = [each.of_inputs(kept) for each in pooled.spreads]
        else:
            pooled.doubt = "rounding alone changes its shapes, on every input"

    def _untouched(self) -> Result | None:
        """A failure or a refusal of the model with its random ops in place."""
        if not self._draws:
            return None
        original = self._draws.original
        trial = WholeTrial(
            name=self.trial.name,
            content=original.network.content,
            samples=original.samples,
            stateful=self.trial.stateful,
            outputs=original.network.outputs,
            comparator=Drawn(like=self._draws.outputs),
        )
        first = self._runner.attempt(trial)
        if first.verdict not in FAILURES and first.reason is not Reason.REFUSED:
            return None
        result = self._runner.settle(trial)
        return replace(result, diagnosis=f"with its random ops in place, {result.diagnosis}")

    def _settled(self, whole: Result, finding: Finding, folder: Path | None) -> Result:
        """A wrong part is a failure of the whole, even if the model's outputs do not show it."""
        part, expectations = finding.result, self._runner.expectations
        if whole.verdict is Verdict.FLAKE and finding.is_flake:
            return whole
        if not is_failure(whole):
            said = (
                _INSIDE
                if whole.verdict is Verdict.PASS and part.reason is Reason.WRONG_VALUES
                else ""
            )
            wrong = replace(
                whole, verdict=part.verdict, reason=part.reason, diagnosis=said, log=part.log
            )
            second = replace(wrong, verdict=Verdict.PASS) if finding.is_flake else wrong
            whole = expectations.settle(replace(wrong, unexpected=False), second)
        whole = replace(whole, diagnosis=f"{whole.diagnosis}\n{self._note(finding)}".strip())
        if finding.is_flake:
            return whole
        indices = tuple(step.operation.index for step in finding.steps)
        whole = replace(whole, op_index=finding.culprit.operation.index, window=indices)
        if folder:
            trial = finding.trial
            expected = list(zip(*(each.plain for each in trial.comparator.spreads), strict=True))
            runs = {"inputs": trial.samples, "expected": expected, "actual": trial.outcome.runs}
            model = finding.part, self._prepared.network.format
            whole = culprit.save(folder, whole, model, trial.outputs, runs)
        return whole

    def _note(self, finding: Finding) -> str:
        steps, said = finding.steps, finding.result.diagnosis
        last = _named(finding.culprit)
        if len(steps) == 1:
            where = (
                "on the CPU, to which it falls back"
                if not finding.trial.outcome.on_device
                else "by more than rounding is likely to explain"
            )
            return f"op {last} is wrong alone, {where}: {said}"
        if finding.is_flake:
            return f"op {last} was wrong once, in the window {_listed(steps)}: {said}"
        notes = [EXTREME] * finding.is_extreme + [_SHOWN] * finding.shows_all
        plan = self._prepared.plan
        if not self._runner.config.hybrid and finding.result.reason is Reason.WRONG_VALUES:
            notes += [HYBRID] * any(
                plan.may_be_hybrid(x) and not x.operation.is_hybrid for x in steps
            )
        is_last = finding.culprit is steps[-1] or not finding.shows_all
        when = "after the ops before it" if is_last else "among other ops"
        opening = f"op {last} is the first that is wrong, and only {when}"
        return "\n".join([opening, f"the shortest wrong window: {_listed(steps)}", said, *notes])

    def _worst_batch(self) -> Sequence[Sample]:
        whole = self.trial
        errors = np.zeros(len(whole.samples))
        for number, outputs in enumerate(whole.outcome.runs):
            pairs = zip(whole.comparator.spreads, outputs, strict=False)
            errors[number] = sum(each.share(number, output) for each, output in pairs)
        worst = whole.samples[int(errors.argmax())]
        every = batches(self._prepared.plan, whole.samples, NOISY_RUNS, most=32)
        return next(batch for batch in every if any(sample is worst for sample in batch))

    def warnings(self, result: Result, far_off: Finding | None) -> tuple[str, ...]:
        spreads = self.trial.comparator.spreads
        empty = {each.edge.name for each in spreads if not any(x.size for x in each.plain)}
        blind = [x.output for x in result.agreements if x.blind and x.output not in empty]
        if len(blind) > _NAMED:
            blind = [f"{blind[0]} and {len(blind) - 1:,} more outputs"]
        warnings = [
            f"Rounding alone could turn {name} to zeros, so its agreement says nothing."
            for name in blind
            if result.verdict is not Verdict.SKIP
        ]
        if far_off:
            warnings.append(
                f"Together, ops {_listed(far_off.steps)} are more than 10% off what they give one "
                "by one. That is allowed, since an inner tensor may round otherwise, or not at all."
            )
        count, pooled = len(self.trial.samples), self.trial.comparator
        if count == 1:
            warnings.append(ONE_INPUT)
        if pooled.doubt or result.reason is Reason.LISTED or not pooled.spreads[0].plain:
            return tuple(warnings)
        if unsteady := {number for each in pooled.spreads for number in each.unsteady}:
            warnings.append(
                f"On {len(unsteady):,} of {count:,} inputs rounding alone can change a shape, so "
                "what follows from that shape is not judged in the whole."
            )
        plains = [map(each.edge.real, each.plain) for each in pooled.spreads]
        answers = list(zip(*plains, strict=True))
        if any(np.isnan(output).any() for outputs in answers for output in outputs):
            warnings.append("The reference's outputs hold NaN, which is not judged.")
        elif count > 1 and _is_one_answer(answers):
            warnings.append(
                f"All {count:,} inputs drive the model to a constant answer, which tests the whole "
                "of it little. Give it varied, real inputs with --input."
            )
        return tuple(warnings)


def _is_one_answer(answers: Sequence[Sample]) -> bool:
    is_finite = all(np.isfinite(output).all() for outputs in answers for output in outputs)
    return is_finite and len(stimuli.unlike(answers, enough=2)) < 2


def _listed(steps: Sequence[Step]) -> str:
    if len(steps) <= _LISTED:
        return ", ".join(map(_named, steps))
    return f"{len(steps):,} ops from {_named(steps[0])} to {_named(steps[-1])}"


def _named(step: Step) -> str:
    return f"{step.operation.index} ({step.operation.kind})"

"""Judges a model as a whole, and joins that verdict with what its windows and cuts have shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.jobs.check.cuts import CutSearch
from npuvet.jobs.check.findings import Finding, WrongPart
from npuvet.jobs.check.stretch import Survey
from npuvet.jobs.check.subject import Subject
from npuvet.jobs.check.trials import WholeTrial, settled_afresh
from npuvet.judge.check import ONE_INPUT, is_failure, whole_names
from npuvet.judge.comparators import Pooled
from npuvet.judge.readings import Drawn
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import FAILURES, Result, Verdict, skipped
from npuvet.link.matching import content_for
from npuvet.outcome import Outcome, Reason
from npuvet.reference.answer import NOISY_RUNS
from npuvet.reference.reference_pass import Sample, batches
from npuvet.reference.vectors import whole_spreads
from npuvet.reference.whole_reference import WholeReference
from npuvet.store.culprit import Keep
from npuvet.suites import stimuli

_INSIDE = "its outputs are within the spread, but a tensor on the way to them is not"
_NAMED = 3


@dataclass(frozen=True)
class FirstLook:
    """The first run of a whole model. It can go from one process to another."""

    outcome: Outcome
    incidents: Sequence[str]
    has_right_cuts: bool


class WholeCheck:
    def __init__(self, subject: Subject, reference: WholeReference) -> None:
        self._subject, self._reference, self._runner = subject, reference, subject.runner
        prepared = self._prepared = subject.prepared
        self._draws, self._cuts = (
            subject.draws,
            CutSearch(prepared.plan, self._runner, subject.runtimes),
        )
        network, samples, target = prepared.network, prepared.samples, self._runner.target
        self.trial = WholeTrial(
            name=subject.name,
            content=content_for(target, network, samples, is_asked=subject.scope.has_shapes),
            samples=samples,
            stateful=network.is_stateful,
            outputs=network.outputs,
            comparator=Pooled(
                spreads=reference.spreads,
                tolerance=self._runner.config.tolerance,
                doubt=reference.doubt,
                rejects_inputs=reference.rejects_inputs,
            ),
            no_fallback=self._runner.expectations.no_fallback,
        )

    def left_out(self, wrong: WrongPart | None, keep: Keep | None) -> Result:
        """Where only some ops were picked, so that just their windows count."""
        said = "only the ops that --ops picks were run"
        result = skipped(whole_names(self.trial.name), Reason.LISTED, said)
        return self._settled(result, wrong, keep) if wrong else result

    def first_look(self) -> FirstLook:
        """What can be tried before the ops and windows have their results."""
        self._drop_unsteady_inputs()
        result = self._runner.attempt(self.trial)
        has_right_cuts = result.verdict is Verdict.PASS and not self._hidden()
        return FirstLook(self.trial.outcome, result.incidents, has_right_cuts)

    def result(
        self, survey: Survey, keep: Keep | None, look: FirstLook | None, *, has_culprit: bool
    ) -> Result:
        runner, trial, wrong, finding = self._runner, self.trial, survey.wrong, None
        self._drop_unsteady_inputs()
        is_explained = has_culprit or (wrong and not wrong.is_flake)
        if not is_explained:
            trial.comparator.sharpened = self._sharpened
        if look:
            trial.first_outcome = look.outcome
            runner.device.incidents += look.incidents
        result = runner.settle(trial) if is_explained else settled_afresh(runner, trial)
        if not is_failure(result) and (untouched := self._untouched()):
            return untouched
        if not is_explained and is_failure(result):
            finding = self._cuts.first_wrong(self._worst_batch())
            if finding is None:
                note = "no op is wrong alone, and the fault vanishes when the model is cut"
                return replace(result, diagnosis=f"{result.diagnosis}\n{note}")
        elif not (is_explained or survey.dispute or (look and look.has_right_cuts)):
            hidden = self._hidden() if result.agreements else None
            finding = hidden and (self._cuts.first_wrong(self._worst_batch()) or hidden)
        wrong = self._subject.told(finding, is_kept=bool(keep)) if finding else wrong
        if survey.own_word and result.verdict is Verdict.PASS and not wrong:
            names = whole_names(trial.name, result.dtype)
            result = skipped(names, Reason.NO_REFERENCE, survey.own_word)
        return self._settled(result, wrong, keep) if wrong else result

    def _hidden(self) -> Finding | None:
        """A wrong cut of a model whose outputs are right."""
        samples, cuts = self._prepared.samples, self._reference.cuts
        if self._subject.scope.is_brief:
            return None
        count = max((len(x.plain) for spreads in cuts.values() for x in spreads), default=0)
        steady = [n for n in range(count) if any(samples[n] is x for x in self.trial.samples)]
        few = self.trial.samples[: 1 if len(self.trial.samples) < 8 else 2]
        if len(steady) < len(few):  # the reference has kept the cuts of too few steady inputs
            return self._cuts.grossly_wrong(few, dict(self._cuts.spreads(few, cuts)))
        cuts = {n: [x.of_inputs(steady[: len(few)]) for x in each] for n, each in cuts.items()}
        return self._cuts.grossly_wrong(few, cuts)

    def _sharpened(self, louder: bool) -> Sequence[Spread]:
        options = self._runner.config.reference_options().sharper(louder=louder)
        prepared = replace(self._prepared, samples=self.trial.samples)
        return whole_spreads(prepared, self._subject.runtimes, options)[0]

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

    def _settled(self, whole: Result, finding: WrongPart, keep: Keep | None) -> Result:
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
        # A window may be all of the model, and then says the same.
        said = "" if whole.diagnosis in finding.note else whole.diagnosis
        whole = replace(whole, diagnosis=f"{said}\n{finding.note}".strip())
        if finding.is_flake:
            return whole
        whole = replace(whole, op_index=finding.op_index, window=finding.window)
        return keep(whole, finding.culprit) if keep and finding.culprit else whole

    def _worst_batch(self) -> Sequence[Sample]:
        whole = self.trial
        errors = np.zeros(len(whole.samples))
        for number, outputs in enumerate(whole.outcome.runs):
            pairs = zip(whole.comparator.spreads, outputs, strict=False)
            errors[number] = sum(each.share(number, output) for each, output in pairs)
        worst = whole.samples[int(errors.argmax())]
        every = batches(self._prepared.plan, whole.samples, NOISY_RUNS, most=32)
        return next(batch for batch in every if any(sample is worst for sample in batch))

    def warnings(self, result: Result, far_off: str) -> tuple[str, ...]:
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
                f"Together, ops {far_off} are more than 10% off what they give one "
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

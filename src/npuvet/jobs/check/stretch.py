"""Checks a stretch of a model's steps: each op alone, and the windows that end in it."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npuvet.formats import kinds
from npuvet.formats.steps import Step
from npuvet.formats.windows import Window
from npuvet.jobs.check import findings
from npuvet.jobs.check.findings import WrongPart
from npuvet.jobs.check.subject import Subject
from npuvet.jobs.check.trials import OpTrial, settled_afresh
from npuvet.jobs.check.windows import WindowSearch
from npuvet.judge.check import NO_REFERENCE, is_failure, op_id, op_names
from npuvet.judge.verdict import UNTESTED, Result, Verdict, skipped
from npuvet.ops import noise
from npuvet.outcome import Reason
from npuvet.reference.answer import Answer
from npuvet.reference.coverage import Coverage, Covered
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import ReferencePass
from npuvet.reference.whole_reference import WholeReference
from npuvet.store.culprit import Culprit, Keep


@dataclass
class Survey:
    """What ops and windows tell of the whole. It can go from one process to another."""

    covered: Covered = field(default_factory=Covered)
    wrong: WrongPart | None = None
    """The first window that is wrong, or failing that one that was wrong only once."""
    far_off: str = ""
    """The ops of the first that is not wrong, and yet far from what they give one by one."""
    own_word: str = ""
    """Why agreeing with the reference earns no pass, if it does not."""
    dispute: str = ""

    def with_windows_of(self, other: Survey) -> Survey:
        covered = self.covered.with_windows_of(other.covered)
        return replace(self, covered=covered, wrong=other.wrong, far_off=other.far_off)

    def extend(self, later: Survey) -> None:
        if self.wrong and not self.wrong.is_flake:  # one process would try no further window
            later = later.with_windows_of(Survey())
        self.covered.update(later.covered)
        if not self.wrong or (later.wrong and not later.wrong.is_flake):
            self.wrong = later.wrong
        self.far_off, self.own_word = self.far_off or later.far_off, self.own_word or later.own_word
        self.dispute = later.dispute or self.dispute


class StretchCheck:
    def __init__(
        self,
        subject: Subject,
        steps: Sequence[Step],
        earlier: Mapping[str, Result],
        keep: Keep | None,
    ) -> None:
        self._subject, self._runner, self._scope = subject, subject.runner, subject.scope
        self._steps, self._keep, self._final = dict.fromkeys(steps), keep, dict(earlier)
        self._suspects: Sequence[str] | None = None
        self.survey, plan = Survey(), subject.prepared.plan
        self._coverage = Coverage(plan, self.survey.covered)
        windows: Mapping[Step, Sequence[Window]] = {}
        if not (subject.listed or self._scope.is_brief or subject.name in earlier):
            windows = {x: each for x, each in subject.windows.items() if x in self._steps}
        self._in_windows = {step for each in windows.values() for x in each for step in x}
        how = subject.options, self._runner, subject.runtimes, self._coverage, subject.extremes
        self._windows = WindowSearch(plan, windows, *how)

    def results(self, whole: WholeReference | None = None) -> Iterator[Result]:
        """Those that are not among the earlier ones, each as soon as it is final.

        If the stretch is all of the model, one pass of the reference can serve the `whole` too.
        """
        subject, steps, first = self._subject, self._steps, 0
        prepared, draws = subject.prepared, subject.draws
        if draws and all(step in steps for step in prepared.plan.steps[:1]):
            for answer in draws.answers:
                yield from self._op(draws.uncut, answer, None, 0, is_last=True)
        bounded = subject.wanted & {*steps, *self._in_windows}
        for forward in subject.passes(None if whole else bounded):
            is_last = first + forward.count == len(prepared.samples)
            for answer in forward:
                if answer.step in steps:
                    source = None if first else forward
                    is_sound = yield from self._op(prepared, answer, source, first, is_last=is_last)
                else:
                    is_sound = not first and self._seems_sound(answer)
                if whole:
                    whole.follow(forward, answer)
                if not first:
                    self._windows.follow(forward, answer, is_sound=is_sound)
                if not whole and answer.step is next(reversed(steps)):
                    break
            if whole:
                whole.gather(forward)
            first += forward.count
        if found := self._windows.finding:
            self.survey.wrong = subject.told(found, is_kept=bool(self._keep))
        if found := self._windows.far_off:
            self.survey.far_off = findings.listed(found.steps)

    @property
    def _has_culprit(self) -> bool:
        return any(map(is_failure, self._final.values()))

    def _seems_sound(self, answer: Answer) -> bool:
        """Of an op before the stretch, whose result may not be known yet."""
        prepared, step = self._subject.prepared, answer.step
        result = self._final.get(op_id(prepared.name, step))
        if step not in self._in_windows or step not in self._subject.wanted:
            return answer.is_agreed
        if result := result or self._not_tried(prepared, answer):
            return answer.is_agreed and _is_sound(result)
        if answer.is_agreed:
            return True
        trial = OpTrial(prepared, answer, None, self._runner, 0)
        return _is_sound(self._runner.attempt(trial)) and trial.takes_the_lead

    def _extreme(self, forward: ReferencePass, answer: Answer) -> Answer | None:
        """The answer on operands that reach the op's limits, if the references are sure of it."""
        step, extremes = answer.step, self._subject.extremes
        is_clear = answer.expected and answer.is_agreed and not answer.unjudged
        if not is_clear or not (operands := extremes.operands([step], answer.plain())):
            return None
        found = forward.bounded(step, operands)
        if not found.expected or found.unjudged or found.rival:
            return None
        shapes = [[x.shape for x in each.exact[0]] for each in (answer, found)]
        is_alike = all(shapes[0] == [x.shape for x in run] for run in found.exact)
        return found if is_alike or step.family in kinds.BRANCHES else None

    def _op(
        self,
        prepared: PreparedModel,
        answer: Answer,
        forward: ReferencePass | None,
        first: int,
        *,
        is_last: bool,
    ) -> Generator[Result, None, bool]:
        """Gives the op's result if that is final now. Returns whether a window may hold it.

        With the pass, the op gets extreme operands too.
        """
        step, survey = answer.step, self.survey
        case, trial, more = op_id(prepared.name, step), None, None
        if case not in self._subject.ids:
            self._coverage.add(answer, is_judged=False)
            return answer.is_agreed
        if not (result := self._final.get(case) or self._not_tried(prepared, answer)):
            more = self._extreme(forward, answer) if forward and not self._scope.is_brief else None
            trial = OpTrial(prepared, answer, more, self._runner, first)
            result = self._tried(trial)
            if self._scope.on_op:
                self._scope.on_op(answer, trial.outcome.runs)
        is_judged = result.verdict not in UNTESTED
        self._coverage.add(answer, is_judged=is_judged)
        if more and is_judged:
            self._coverage.add_operands(more)
        takes_the_lead = trial.takes_the_lead if trial else answer.is_agreed
        if not answer.vouches_for(runtime := self._runner.target.cpu_runtime):
            own = f"only {runtime} itself gives the values of op {step.operation.index}"
            survey.own_word = survey.own_word or own
        if not takes_the_lead:
            named = f"op {step.operation.index} ({step.operation.kind})"
            survey.dispute = f"the references disagree on {named}"
        if case not in self._final and (is_last or result.verdict is not Verdict.PASS):
            if trial and self._keep and is_failure(result) and not self._has_culprit:
                result = self._keep(result, self._culprit(result, trial, first))
            self._final[case] = result
            yield result
        return takes_the_lead and _is_sound(result)

    def _not_tried(self, prepared: PreparedModel, answer: Answer) -> Result | None:
        step = answer.step
        names = op_names(prepared.name, step)
        if listed := self._runner.expectations.skipped(names):
            return listed
        if len(answer.operands) < len(step.inputs) or not step.outputs:
            said = f"it cannot be run alone, since {answer.unjudged or 'it has no output'}"
            result = skipped(names, Reason.NO_REFERENCE, said)
            return replace(result, reference=NO_REFERENCE if step.outputs else "")
        return None

    def _tried(self, trial: OpTrial) -> Result:
        result = (
            self._runner.settle(trial) if self._has_culprit else settled_afresh(self._runner, trial)
        )
        # Once one op has been searched, the others are tried only for what it showed.
        result = trial.explained(result, self._suspects)
        if result.explanation and self._suspects is None:
            self._suspects = result.explanation.fits
        return result

    def _culprit(self, result: Result, trial: OpTrial, first: int) -> Culprit:
        answer = trial.every
        expected = [
            [
                noise.stored(x, b.tensor.dtype.numpy) if x.dtype == np.float64 else x
                for x, b in zip(*run, strict=True)
            ]
            for run in zip(answer.exact, answer.expected, strict=False)
        ]
        return Culprit.of(
            trial.part,
            self._subject.prepared.network.format,
            answer.step.outputs,
            {"inputs": trial.inputs, "expected": expected, "actual": trial.outcome.runs},
            worst=result.mismatch.run - 1 - first if result.mismatch else 0,
        )


def _is_sound(result: Result) -> bool:
    return not is_failure(result) and result.reason is not Reason.LISTED

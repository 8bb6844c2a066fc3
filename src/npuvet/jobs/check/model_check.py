"""Checks one model: each op alone, short windows of its ops, and the whole of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from npuvet.jobs.check.stretch import StretchCheck, Survey
from npuvet.jobs.check.subject import Subject
from npuvet.jobs.check.whole import FirstLook, WholeCheck
from npuvet.judge.check import ACCURACY, EXPECT, is_failure, whole_names
from npuvet.judge.verdict import UNTESTED, Result, skipped
from npuvet.outcome import Reason
from npuvet.reference.coverage import Coverage
from npuvet.reference.inputs import loading
from npuvet.reference.whole_reference import WholeReference
from npuvet.store.culprit import Keep


class ModelCheck:
    """It gives the results that are not among the `earlier` ones, each as soon as it is final."""

    def __init__(
        self, subject: Subject, earlier: Mapping[str, Result], keep: Keep | None = None
    ) -> None:
        self._subject, self._final, self._keep = subject, dict(earlier), keep
        self.reference = WholeReference(subject.prepared, subject.options)

    @cached_property
    def whole(self) -> WholeCheck:
        """Once the reference is complete."""
        return WholeCheck(self._subject, self.reference)

    def results(self) -> Iterator[Result]:
        subject, reference = self._subject, self.reference
        if is_needed := subject.scope.needs_whole:
            reference.restore()
        stretch = StretchCheck(subject, subject.prepared.plan.steps, self._final, self._keep)
        for result in stretch.results(
            reference if is_needed and not reference.is_complete else None
        ):
            self._final[result.case] = result
            yield result
        yield from self.conclusion(stretch.survey)

    def complete_reference(self) -> None:
        """By passes of its own, where other processes have the ops."""
        if self._subject.scope.needs_whole and not self.reference.is_complete:
            self.reference.restore()
            for forward in () if self.reference.is_complete else self._subject.passes():
                for answer in forward:
                    self.reference.follow(forward, answer)
                self.reference.gather(forward)

    def first_look(self) -> FirstLook | None:
        subject = self._subject
        is_wanted = not (subject.scope.is_partial or subject.listed or subject.name in self._final)
        return self.whole.first_look() if is_wanted else None

    def conclusion(self, survey: Survey, look: FirstLook | None = None) -> Iterator[Result]:
        """The results of the whole, once all ops have theirs."""
        subject, scope, whole = self._subject, self._subject.scope, self.whole
        whole.trial.comparator.dispute = survey.dispute
        if subject.name not in self._final:
            has_culprit = any(map(is_failure, self._final.values()))
            keep = None if has_culprit else self._keep
            if scope.is_partial:
                result = subject.listed or whole.left_out(survey.wrong, keep)
            else:
                result = subject.listed or whole.result(survey, keep, look, has_culprit=has_culprit)
            coverage = Coverage(subject.prepared.plan, survey.covered)
            reach = coverage.reach(() if result.verdict in UNTESTED else result.agreements)
            warnings = whole.warnings(result, survey.far_off) + (scope.note,) * bool(scope.note)
            yield replace(result, warnings=warnings, reach=reach)
        if scope.expect and f"{subject.prepared.name}/{EXPECT}" not in self._final:
            yield self._against_saved()
        if scope.gated and f"{subject.prepared.name}/{ACCURACY}" not in self._final:
            yield scope.gated.result(whole.trial, subject.runner, is_drawn=bool(subject.draws))

    def _against_saved(self) -> Result:
        subject, whole, pooled = self._subject, self.whole.trial, self.whole.trial.comparator
        name = f"{subject.prepared.name}/{EXPECT}"
        if subject.draws:
            said = "it draws random numbers, so no saved outputs can be the right ones"
            return skipped(whole_names(name), Reason.NO_REFERENCE, said)
        like = [each.plain for each in pooled.spreads]
        if pooled.doubt:
            runs = subject.on_device(whole.content, whole.samples)
            like = list(map(list, zip(*runs, strict=True)))
        saved = loading.saved_outputs(subject.scope.expect, whole.outputs, like) if like else ()
        pooled = replace(pooled, saved=saved, rejects_inputs=pooled.rejects_inputs and not saved)
        return subject.runner.settle(replace(whole, name=name, comparator=pooled))

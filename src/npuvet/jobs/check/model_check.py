"""Checks one model: each op alone, short windows of its ops, and the whole of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from npuvet.files import StrPath
from npuvet.formats import kinds
from npuvet.formats.content import Content
from npuvet.jobs.check.gated import Gated
from npuvet.jobs.check.trials import OpTrial, settled_afresh
from npuvet.jobs.check.whole import WholeCheck
from npuvet.jobs.check.windows import WindowSearch
from npuvet.judge.check import (
    ACCURACY,
    EXPECT,
    NO_REFERENCE,
    is_failure,
    op_id,
    op_names,
    whole_names,
)
from npuvet.judge.compare import Outputs
from npuvet.judge.verdict import UNTESTED, Result, Verdict, skipped
from npuvet.link.execution import execute
from npuvet.link.matching import content_for
from npuvet.ops import noise
from npuvet.outcome import Reason
from npuvet.reference.answer import NOISY_RUNS, Answer
from npuvet.reference.coverage import Coverage
from npuvet.reference.draws import without_draws
from npuvet.reference.extremes import Extremes
from npuvet.reference.inputs import loading
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import ReferencePass, Sample, batches
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.runner import Runner
from npuvet.store import culprit
from npuvet.store.folder import culprit_folder
from npuvet.tensor import Array


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What is asked of one model."""

    ids: Collection[str]
    """Of the results that are wanted."""
    is_partial: bool = False
    """Whether the user picked some of its ops, so that the whole is not run."""
    expect: Sequence[StrPath] = ()
    seed: int = 0
    has_shapes: bool = False
    """Whether the user gave sizes to its free axes."""
    note: str = ""
    """For the report, on which of its ops are wanted."""
    is_brief: bool = False
    """Whether each op alone on its own activations, and the whole, are enough."""
    on_op: Callable[[Answer, Outputs], None] | None = None
    """Gets what the device gives for each op alone."""
    gated: Gated | None = None


class ModelCheck:
    def __init__(
        self,
        prepared: PreparedModel,
        runner: Runner,
        runtimes: ReferenceRuntimes,
        earlier: Mapping[str, Result],
        scope: Scope,
        out: Path | None,
    ) -> None:
        self._prepared, self._draws = without_draws(prepared, runtimes)
        self._runner, self._runtimes, self._scope = runner, runtimes, scope
        self._folder = out and culprit_folder(out, prepared.name)
        self._final, self._ids = dict(earlier), set(scope.ids)
        self._suspects: Sequence[str] | None = None
        network, samples = self._prepared.network, self._prepared.samples
        content = content_for(runner.target, network, samples, is_asked=scope.has_shapes)
        self.whole = WholeCheck(self._prepared, content, self._draws, runner, runtimes)
        plan = self._prepared.plan
        self._coverage = Coverage(plan)
        constants = ReferencePass(plan, [], runner.config.reference_options(0), runtimes)
        self._extremes = Extremes(plan, constants.constant, scope.seed)
        steps = {step for step in plan.steps if op_id(prepared.name, step) in self._ids}
        self._listed = runner.expectations.skipped(whole_names(self.whole.trial.name))
        is_wanted = not (self._listed or scope.is_brief or self.whole.trial.name in earlier)
        self._windows = WindowSearch(
            plan, steps if is_wanted else (), runner, runtimes, self._coverage, self._extremes
        )

    def results(self) -> Iterator[Result]:
        """Those that are not among the earlier ones, each as soon as it is final."""
        for answer in self._draws.answers if self._draws else ():
            assert self._draws is not None
            yield from self._op(self._draws.uncut, answer, None, 0, is_last=True)
        yield from self._ops_and_windows()
        name = self.whole.trial.name
        if name not in self._final:
            folder, finding = None if self._has_culprit else self._folder, self._windows.finding
            if self._scope.is_partial:
                result = self._listed or self.whole.left_out(finding, folder)
            else:
                result = self._listed or self.whole.result(
                    finding, folder, has_culprit=self._has_culprit, scouts=not self._scope.is_brief
                )
            reach = self._coverage.reach(() if result.verdict in UNTESTED else result.agreements)
            warnings = self.whole.warnings(result, self._windows.far_off)
            warnings += (self._scope.note,) * bool(self._scope.note)
            yield replace(result, warnings=warnings, reach=reach)
        if self._scope.expect and f"{self._prepared.name}/{EXPECT}" not in self._final:
            yield self._against_saved()
        if self._scope.gated and f"{self._prepared.name}/{ACCURACY}" not in self._final:
            yield self._scope.gated.result(
                self.whole.trial, self._runner, is_drawn=bool(self._draws)
            )

    @property
    def _has_culprit(self) -> bool:
        return any(map(is_failure, self._final.values()))

    def _ops_and_windows(self) -> Iterator[Result]:
        """One pass of the reference serves them, and fills the spreads of the whole."""
        prepared, pooled, first = self._prepared, self.whole.trial.comparator, 0
        is_partial = self._scope.is_partial and not (self._scope.expect or self._scope.gated)
        options = self._runner.config.reference_options(0 if is_partial else NOISY_RUNS)
        for batch in batches(prepared.plan, prepared.samples, options.noisy_runs):
            forward = ReferencePass(prepared.plan, batch, options, self._runtimes, self._on_device)
            is_last = first + len(batch) == len(prepared.samples)
            for answer in forward:
                if is_partial and op_id(prepared.name, answer.step) in self._ids and answer.results:
                    answer = forward.bounded(answer.step, answer.plain())
                extreme = functools.partial(self._extreme, forward, answer)
                is_sound = yield from self._op(
                    prepared, answer, None if first else extreme, first, is_last=is_last
                )
                pooled.rejects_inputs |= answer.is_invalid
                if not first:
                    self._windows.follow(forward, answer, is_sound=is_sound)
            if not is_partial:
                doubt = forward.gather(pooled.spreads)
                pooled.doubt = pooled.doubt or doubt
            first += len(batch)

    def _on_device(self, content: Content, runs: Sequence[Sample]) -> Sequence[Sequence[Array]]:
        stateful = self._prepared.network.is_stateful
        return execute(self._runner.device, content, runs, stateful=stateful, regardless=True).runs

    def _extreme(self, forward: ReferencePass, answer: Answer) -> Answer | None:
        """The answer on operands that reach the op's limits, if the references are sure of it."""
        step = answer.step
        is_clear = answer.expected and not (
            answer.unjudged or answer.rival or step.operation.dispute
        )
        if not is_clear or not (operands := self._extremes.operands([step], answer.plain())):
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
        extreme: Callable[[], Answer | None] | None,
        first: int,
        *,
        is_last: bool,
    ) -> Generator[Result, None, bool]:
        """Gives the op's result if that is final now. Returns whether a window may hold it."""
        step = answer.step
        case, trial, more = op_id(prepared.name, step), None, None
        if case not in self._ids:
            self._coverage.add(answer, is_judged=False)
            return not (answer.rival or step.operation.dispute)
        if not (result := self._final.get(case) or self._not_tried(prepared, answer)):
            more = extreme() if extreme and not self._scope.is_brief else None
            trial = OpTrial(prepared, answer, more, self._runner, first)
            result = self._tried(trial)
            if self._scope.on_op:
                self._scope.on_op(answer, trial.outcome.runs)
        is_judged = result.verdict not in UNTESTED
        self._coverage.add(answer, is_judged=is_judged)
        if more and is_judged:
            self._coverage.add_operands(more)
        takes_the_lead = (
            trial.takes_the_lead if trial else not (answer.rival or step.operation.dispute)
        )
        if not answer.vouches_for(runtime := self._runner.target.cpu_runtime):
            own = f"only {runtime} itself gives the values of op {step.operation.index}"
            self.whole.own_word = self.whole.own_word or own
        if not takes_the_lead:
            named = f"op {step.operation.index} ({step.operation.kind})"
            self.whole.trial.comparator.dispute = f"the references disagree on {named}"
        if case not in self._final and (is_last or result.verdict is not Verdict.PASS):
            if trial and is_failure(result) and not self._has_culprit:
                result = self._save_op(result, trial, first)
            self._final[case] = result
            yield result
        return takes_the_lead and not is_failure(result) and result.reason is not Reason.LISTED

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

    def _against_saved(self) -> Result:
        whole, pooled = self.whole.trial, self.whole.trial.comparator
        name = f"{self._prepared.name}/{EXPECT}"
        if self._draws:
            said = "it draws random numbers, so no saved outputs can be the right ones"
            return skipped(whole_names(name), Reason.NO_REFERENCE, said)
        like = [each.plain for each in pooled.spreads]
        if pooled.doubt:
            runs = self._on_device(whole.content, whole.samples)
            like = list(map(list, zip(*runs, strict=True)))
        saved = loading.saved_outputs(self._scope.expect, whole.outputs, like) if like else ()
        pooled = replace(pooled, saved=saved, rejects_inputs=pooled.rejects_inputs and not saved)
        return self._runner.settle(replace(whole, name=name, comparator=pooled))

    def _save_op(self, result: Result, trial: OpTrial, first: int) -> Result:
        if self._folder:
            answer = trial.every
            expected = [
                [
                    noise.stored(x, b.tensor.dtype.numpy) if x.dtype == np.float64 else x
                    for x, b in zip(*run, strict=True)
                ]
                for run in zip(answer.exact, answer.expected, strict=False)
            ]
            result = culprit.save(
                self._folder,
                result,
                (trial.part, self._prepared.network.format),
                answer.step.outputs,
                {"inputs": trial.inputs, "expected": expected, "actual": trial.outcome.runs},
                worst=result.mismatch.run - 1 - first if result.mismatch else 0,
            )
        return result

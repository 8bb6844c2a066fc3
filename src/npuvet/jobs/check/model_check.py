"""Checks one model: each op alone, the whole of it, and its ops in context."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from npuvet.files import StrPath
from npuvet.jobs.check.context import CutSearch, Finding
from npuvet.jobs.check.trials import OpTrial, WholeTrial
from npuvet.judge.check import (
    EXPECT,
    NO_REFERENCE,
    ONE_INPUT,
    WHOLE,
    is_failure,
    op_id,
    op_names,
    whole_names,
)
from npuvet.judge.comparators import Pooled
from npuvet.judge.spread import Spread, is_in_doubt
from npuvet.judge.verdict import Result, Verdict, skipped
from npuvet.link.execution import execute
from npuvet.ops import noise
from npuvet.outcome import Reason
from npuvet.reference.answer import MORE_NOISY_RUNS, NOISY_RUNS, Answer
from npuvet.reference.inputs import loading
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import ReferencePass, Sample, batches
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.runner import Runner
from npuvet.store import culprit
from npuvet.store.folder import culprit_folder
from npuvet.suites import stimuli
from npuvet.tensor import Array


class ModelCheck:
    def __init__(
        self,
        prepared: PreparedModel,
        runner: Runner,
        runtimes: ReferenceRuntimes,
        earlier: Mapping[str, Result],
        expect: Sequence[StrPath],
        out: Path | None,
    ) -> None:
        self._prepared, self._runner, self._expect = prepared, runner, expect
        self._runtimes, self._cuts = runtimes, CutSearch(prepared.plan, runner, runtimes)
        self._folder = out and culprit_folder(out, prepared.name)
        self._final = dict(earlier)
        self._suspects: Sequence[str] | None = None
        self.whole = self._whole_trial()

    def results(self) -> Iterator[Result]:
        """Those that are not among the earlier ones, each as soon as it is final."""
        for answer, first, is_last in self._answers(NOISY_RUNS):
            if op_id(self._prepared.name, answer.step) not in self._final:
                result, op_trial = self._op(answer, first)
                if is_last or result.verdict is not Verdict.PASS:
                    if op_trial and is_failure(result) and not self._has_culprit:
                        result = self._save_op(result, op_trial, first)
                    self._final[result.case] = result
                    yield result
        if self.whole.name not in self._final:
            result = self._whole()
            yield replace(result, warnings=self._warnings(result))
        if self._expect and f"{self._prepared.name}/{EXPECT}" not in self._final:
            yield self._against_saved()

    @property
    def _has_culprit(self) -> bool:
        return any(map(is_failure, self._final.values()))

    def _whole_trial(self) -> WholeTrial[Pooled]:
        prepared, network = self._prepared, self._prepared.network
        spreads = [Spread(edge, prepared.plan.step_size(edge)) for edge in network.outputs]
        return WholeTrial(
            name=f"{prepared.name}/{WHOLE}",
            content=network.content,
            samples=prepared.samples,
            stateful=network.is_stateful,
            outputs=network.outputs,
            comparator=Pooled(spreads=spreads, tolerance=self._runner.config.tolerance),
            no_fallback=self._runner.expectations.no_fallback,
        )

    def _answers(self, noisy_runs: int) -> Iterator[tuple[Answer, int, bool]]:
        """Each step's answer on each batch, with the batch's start and whether it is the last.

        The outputs go into the spreads of the whole.
        """
        plan, samples, pooled = self._prepared.plan, self.whole.samples, self.whole.comparator
        options, first = self._runner.config.reference_options(noisy_runs), 0
        for batch in batches(plan, samples, noisy_runs):
            forward = ReferencePass(plan, batch, options, self._runtimes, self._on_the_device)
            for answer in forward:
                yield answer, first, first + len(batch) == len(samples)
            doubt = forward.gather(pooled.spreads)
            pooled.doubt = pooled.doubt or doubt
            first += len(batch)

    def _on_the_device(self, content: bytes, runs: Sequence[Sample]) -> Sequence[Sequence[Array]]:
        stateful = self._prepared.network.is_stateful
        return execute(self._runner.device, content, runs, stateful=stateful, regardless=True).runs

    def _op(self, answer: Answer, first: int) -> tuple[Result, OpTrial | None]:
        prepared, step = self._prepared, answer.step
        names = op_names(prepared.name, step)
        if listed := self._runner.expectations.skipped(names):
            return listed, None
        if len(answer.operands) < len(step.inputs) or not step.outputs:
            said = f"it cannot be run alone, since {answer.unjudged or 'it has no output'}"
            result = skipped(names, Reason.NO_REFERENCE, said)
            return replace(result, reference=NO_REFERENCE if step.outputs else ""), None
        trial = OpTrial(prepared, answer, self._runner, first)
        result = self._runner.settle(trial)
        if result.verdict in (Verdict.FAIL, Verdict.CRASH) and not self._has_culprit:
            # A device that goes wrong after so many models would fail whichever op came next.
            self._runner.close()
            if self._runner.attempt(trial).verdict is Verdict.PASS:
                note = "and pass in a fresh process: the cause is what ran before"
                diagnosis = f"{result.verdict}, {note}\n{result.diagnosis}"
                result = replace(result, verdict=Verdict.FLAKE, diagnosis=diagnosis)
        # Once one op has been searched, the others are tried only for what it showed.
        result = trial.explained(result, self._suspects)
        if result.explanation and self._suspects is None:
            self._suspects = result.explanation.fits
        return result, trial

    def _whole(self) -> Result:
        runner, trial = self._runner, self.whole
        if listed := runner.expectations.skipped(whole_names(trial.name)):
            return listed
        result = runner.settle(trial)
        if self._has_culprit:
            return result
        if any(map(is_in_doubt, result.agreements)):
            trial = self.whole = self._whole_trial()
            for _ in self._answers(MORE_NOISY_RUNS):
                pass
            result = runner.settle(trial)
        if is_failure(result):
            return self._in_context(result, trial)
        few = trial.samples[: 1 if len(trial.samples) < 8 else 2]
        if result.agreements and (hidden := self._cuts.grossly_wrong(few)):
            trial = replace(trial, comparator=replace(trial.comparator, is_wrong_inside=True))
            return self._in_context(runner.settle(trial), trial, hidden)
        return result

    def _in_context(
        self, result: Result, whole: WholeTrial[Pooled], known: Finding | None = None
    ) -> Result:
        finding = self._cuts.first_wrong(self._worst_batch(whole)) or known
        if finding is None:
            note = "no op is wrong alone, and the fault vanishes when the model is cut"
            return replace(result, diagnosis=f"{result.diagnosis}\n{note}")
        operation, trial = finding.step.operation, finding.trial
        note = (
            f"op {operation.index} ({operation.kind}) is the first that is wrong, and only after "
            f"the ops before it. Cut there, {finding.result.diagnosis}"
        )
        result = replace(result, op_index=operation.index, diagnosis=f"{result.diagnosis}\n{note}")
        if self._folder:
            expected = list(zip(*(each.plain for each in trial.comparator.spreads), strict=True))
            runs = {"inputs": trial.samples, "expected": expected, "actual": trial.outcome.runs}
            model = finding.part, self._prepared.network.format
            result = culprit.save(self._folder, result, model, trial.outputs, runs)
        return result

    def _worst_batch(self, whole: WholeTrial[Pooled]) -> Sequence[Sample]:
        errors = np.zeros(len(whole.samples))
        for number, outputs in enumerate(whole.outcome.runs):
            pairs = zip(whole.comparator.spreads, outputs, strict=False)
            errors[number] = sum(each.share(number, output) for each, output in pairs)
        worst = whole.samples[int(errors.argmax())]
        every = batches(self._prepared.plan, whole.samples, NOISY_RUNS, most=32)
        return next(batch for batch in every if any(sample is worst for sample in batch))

    def _against_saved(self) -> Result:
        whole, pooled = self.whole, self.whole.comparator
        like = [each.plain for each in pooled.spreads]
        if pooled.doubt:
            runs = self._on_the_device(whole.content, whole.samples)
            like = list(map(list, zip(*runs, strict=True)))
        saved = loading.saved_outputs(self._expect, whole.outputs, like) if like else ()
        name, pooled = f"{self._prepared.name}/{EXPECT}", replace(pooled, saved=saved)
        return self._runner.settle(replace(whole, name=name, comparator=pooled))

    def _warnings(self, result: Result) -> tuple[str, ...]:
        warnings = [
            f"Rounding alone could turn {each.output} to zeros, so its agreement says nothing."
            for each in result.agreements
            if each.blind and result.verdict is not Verdict.SKIP
        ]
        count, pooled = len(self.whole.samples), self.whole.comparator
        if count == 1:
            warnings.append(ONE_INPUT)
        if pooled.doubt:
            return tuple(warnings)
        answers = [[x.edge.real(x.plain[n]) for x in pooled.spreads] for n in range(count)]
        if not all(np.isfinite(output).all() for outputs in answers for output in outputs):
            warnings.append("The reference's outputs hold NaN or infinity, which are not judged.")
        elif count > 1 and len(stimuli.unlike(answers, enough=2)) < 2:
            warnings.append(
                f"All {count:,} inputs drive the model to a constant answer, which tests the whole "
                "of it little. Give it varied, real inputs with --input."
            )
        return tuple(warnings)

    def _save_op(self, result: Result, trial: OpTrial, first: int) -> Result:
        if self._folder:
            answer = trial.answer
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

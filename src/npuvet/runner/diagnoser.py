"""Adds to each case's result what its outputs tell, at a small share of a run's time."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from npuvet.judge import rounding
from npuvet.judge.diagnosis import explain
from npuvet.judge.verdict import Explanation, Result, Verdict
from npuvet.ops.space import Data
from npuvet.runner.trial import CaseTrial

_SEARCHED = 12  # failures of each op and type on which every fault is tried, and then one in four
_SURE = 3  # times that only one fault has fitted, before it is tried ahead of the others
_LARGEST_SEARCH, _LARGEST = 1 << 16, 1 << 23  # values of a case
_SAMPLED = 12  # passes of each op, type and kind of data whose rounding is examined


class Diagnoser:
    def __init__(self) -> None:
        self._named = Counter[str]()
        self._seen = Counter[tuple[object, ...]]()

    def annotated(self, trial: CaseTrial, result: Result) -> Result:
        if trial.case.spec is None:  # a graph or a pack, whose smallest form will tell more
            return result
        if result.verdict is Verdict.PASS:
            return self._with_rounding(trial, result)
        if result.verdict is not Verdict.FAIL or not result.mismatch or not trial.mismatch:
            return result
        return (
            explained(result, self._explanation(trial)) if trial.built.size < _LARGEST else result
        )

    def _explanation(self, trial: CaseTrial) -> Explanation:
        evidence = trial.evidence()
        suspects = [name for name, count in self._named.items() if count >= _SURE]
        found = explain.explain(evidence, suspects)
        if found.fits:
            return found
        key = (trial.case.op, trial.case.recipe.dtype, trial.built.size > _LARGEST_SEARCH)
        self._seen[key] += 1
        count = self._seen[key]
        if count <= 2 if key[-1] else count <= _SEARCHED or count % 4 == 0:
            found = explain.explain(evidence)
            self._named.update(found.fits if found.forms else ())
        return found

    def _with_rounding(self, trial: CaseTrial, result: Result) -> Result:
        built, recipe = trial.built, trial.case.recipe
        # Ties need scales that are powers of two, and are common only on small data.
        key = (trial.case.op, recipe.dtype, "rounding", recipe.scales, recipe.data is Data.SMALL)
        if self._seen[key] >= _SAMPLED or built.size > _LARGEST_SEARCH:
            return result
        if not rounding.can_tell(built.graph):
            return result
        self._seen[key] += 1
        found = rounding.schemes(built.graph, built.runs[0], trial.outcome.runs[0][0])
        return replace(result, rounding=found)


def explained(result: Result, explanation: Explanation) -> Result:
    diagnosis = f"{result.diagnosis}\n{explain.describe(explanation)}"
    return replace(result, explanation=explanation, diagnosis=diagnosis)

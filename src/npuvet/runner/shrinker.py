"""Makes a failing case smaller for as long as it fails the same way."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from npuvet.errors import SpecError
from npuvet.judge.diagnosis import explain
from npuvet.judge.grouping import symptom
from npuvet.judge.verdict import FAILURES, Explanation, Result
from npuvet.runner.diagnoser import explained
from npuvet.runner.runner import Runner
from npuvet.runner.trial import CaseTrial, trial_of
from npuvet.suites import smaller
from npuvet.suites.case import Case, OpCase
from npuvet.suites.graphs import smaller as smaller_graphs
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.pack import PackCase
from npuvet.suites.resembling import resembling

_REDRAWS = 2  # of each candidate, once none fails on its own data
_MILD = ("one_step", "precision", "factor")
_TELLING = ("unwritten", "stale", "constant", "wrapped")


@dataclass(frozen=True)
class Failure:
    trial: CaseTrial
    plain: Result
    explanation: Explanation | None = None

    @property
    def result(self) -> Result:
        return explained(self.plain, self.explanation) if self.explanation else self.plain

    def fully_explained(self) -> Failure:
        """With every known fault tried on it, as `ops` would."""
        is_due = self.explanation.is_partial if self.explanation else self.plain.mismatch
        # With free axes its runs cannot be set side by side, and a pack has no one op to blame.
        if not is_due or self.trial.built.graph.free or isinstance(self.trial.case, PackCase):
            return self
        return replace(self, explanation=explain.explain(self.trial.evidence()))


class Shrinker:
    def __init__(self, runner: Runner, seconds: float) -> None:
        self._runner = runner
        self._deadline = time.monotonic() + seconds
        self._tried: set[str] = set()
        self.is_finished = True

    @property
    def tries(self) -> int:
        return len(self._tried)

    def failure(self, case: Case, like: Result | None = None) -> Failure | None:
        """The case's, if it fails, and does so in the way of any result that it must be `like`."""
        self._tried.add(case.id)
        trial = trial_of(case, self._runner.config)
        result = self._runner.attempt(trial)
        if not like:
            trial.require_sound_spec()
        if result.verdict not in FAILURES:
            return None
        if like and (result.verdict, symptom(result)) != (like.verdict, symptom(like)):
            return None
        if not result.mismatch or case.spec is None:
            return Failure(trial, result)
        wanted = like and like.explanation
        found = explain.explain(trial.evidence(), wanted.fits or None if wanted else None)
        return None if wanted and not _is_alike(found, wanted) else Failure(trial, result, found)

    def first(self, cases: Iterable[Case], like: Result | None) -> Failure | None:
        for case in cases:
            if time.monotonic() > self._deadline:
                self.is_finished = False
                return None
            # A spec need not make sense for sizes that it does not sweep.
            with contextlib.suppress(SpecError):
                is_new = case.id not in self._tried and not self._runner.config.exclusion(case)
                if is_new and (found := self.failure(case, like)):
                    return found
        return None

    def shrunk(self, start: Failure) -> Failure:
        """The smallest that was found in time, which is `start` if there is none."""
        return collections.deque(self.ever_smaller(start), maxlen=1).pop()

    def ever_smaller(self, start: Failure) -> Iterator[Failure]:
        like, best = start.result, self._spelled_out(start)
        yield best
        while isinstance(graph := best.trial.case, GraphCase):
            if (found := self.first(smaller_graphs.candidates(graph), like)) is None:
                break
            yield (best := found)
        while isinstance(pack := best.trial.case, PackCase) and len(pack.members) > 2:
            fewer = (PackCase([x for x in pack.members if x is not y]) for y in pack.members)
            if (found := self.first(fewer, like)) is None:
                break
            yield (best := found)
        while isinstance(case := best.trial.case, OpCase):
            # Each id has data of its own, on which a fault may happen not to show.
            redrawn = (
                smaller.redrawn(each, seed)
                for seed in range(1, _REDRAWS + 1)
                for each in smaller.candidates(case)
                if smaller.size(each)[:3] < smaller.size(case)[:3]
            )
            found = self.first(smaller.candidates(case), like) or self.first(redrawn, like)
            if found is None:
                break
            yield (best := found)

    def _spelled_out(self, start: Failure) -> Failure:
        """A Mesa test's id has no words to change, and a block's fault may be that of one op."""
        case, graph = start.trial.case, start.trial.built.graph
        if case.spec is None or (isinstance(case, OpCase) and not case.is_block):
            return start
        like = start.result
        parts = (
            each
            for node in graph.nodes
            for each in list(resembling(node, [x.data is not None for x in node.inputs]))[:2]
        )
        return self.first(parts, like) or start


def _is_alike(found: Explanation, wanted: Explanation) -> bool:
    if wanted.fits:
        return bool(found.fits)
    if wanted.pattern in _TELLING:
        return found.pattern == wanted.pattern
    if found.forms and wanted.pattern not in _MILD and not wanted.is_partial:
        return False  # it has a known fault, which the first case has not
    # A small case has too few values to show most patterns, but does show how grave it is.
    return wanted.pattern not in _MILD or found.pattern in _MILD or wanted.pattern == "factor"

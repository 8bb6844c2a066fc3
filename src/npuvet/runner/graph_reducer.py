"""Shrinks the graphs that fail while fuzzing, and spends little on a fault that it knows."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from npuvet.judge.fuzz import outline_of
from npuvet.judge.grouping import symptom
from npuvet.judge.verdict import Result, Verdict
from npuvet.runner.config import RunConfig
from npuvet.suites.graphs import smaller
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.generator import Drawn
from npuvet.suites.graphs.outline import PLAINEST, Outline
from npuvet.suites.graphs.support import Pattern, Support

Try = Callable[[Sequence[GraphCase]], Sequence[Result]]
Manner = tuple[object, ...]  # how a graph fails

# Limits are counts and not times, so that a run can be repeated graph for graph.
_TRIES, _GUESSES, _AT_ONCE = 400, 6, 2
_LARGEST_PATTERN = 6  # ops


@dataclass
class _Known:
    case: str
    pattern: Pattern


class GraphReducer:
    def __init__(self, run: Try, config: RunConfig, support: Support) -> None:
        """It tells `support` what to stay away from."""
        self._run, self._config, self._support = run, config, support
        self._known: dict[Manner, list[_Known]] = {}
        # Each signature that shrinking has passed through, and where it led.
        self._leads: dict[tuple[Manner, object], _Known] = {}
        self._tried: set[str] = set()
        self.deadline = math.inf

    @property
    def count(self) -> int:
        """Of the smallest graphs so far."""
        return sum(map(len, self._known.values()))

    def smallest(self, drawn: Drawn, result: Result) -> str:
        """The id of a graph that fails, or is refused, as this one is. `result` may tell it."""
        manner, self._tried, passed = _manner(result), {drawn.case.id}, []
        is_refused = result.verdict is Verdict.UNSUPPORTED
        if result.smallest and outline_of(result.smallest):
            best = GraphCase.parse(result.smallest)
        else:
            start = self._first(self._guesses(drawn, manner), manner) or drawn.case
            for best in self._ever_smaller(start, manner):
                passed.append(key := (manner, Outline.of(best).signature))
                if key in self._leads or (is_refused and len(best.graph.ops) == 1):
                    break
            else:
                # Some op of it may yet be refused alone.
                if is_refused and not self._may_try():
                    return ""
        outline = Outline.of(best)
        if is_refused and len(outline.vertices) == 1:
            self._support.add_refused(outline)
            return best.id
        known = self._leads.get((manner, outline.signature)) or self._add(best, outline, manner)
        self._leads.update(dict.fromkeys(passed, known))
        known.pattern.failed += 1
        return known.case

    def _ever_smaller(self, best: GraphCase, manner: Manner) -> Iterator[GraphCase]:
        """A kind of change that has helped is tried first, and those before it last."""
        at = 0
        while True:
            yield best
            passes = list(enumerate(smaller.passes(best)))
            found = ((n, self._first(each, manner)) for n, each in (*passes[at:], *passes[:at]))
            if not (first := next(((n, case) for n, case in found if case), None)):
                return
            at, best = first

    def _may_try(self) -> bool:
        return len(self._tried) < _TRIES and time.monotonic() < self.deadline

    def _add(self, case: GraphCase, outline: Outline, manner: Manner) -> _Known:
        known = self._leads[manner, outline.signature] = _Known(case.id, Pattern(outline))
        if len(outline.vertices) <= _LARGEST_PATTERN:
            self._known.setdefault(manner, []).append(known)
            self._support.add_pattern(known.pattern)
        return known

    def _guesses(self, drawn: Drawn, manner: Manner) -> Iterator[GraphCase]:
        """The parts of a graph that look like a known failure, or that may be refused alone."""
        vertices = drawn.outline.vertices
        places: Iterable[Iterable[str]] = ()
        if manner[0] is Verdict.UNSUPPORTED:
            places = ([label] for label in vertices if self._support.is_new(label, drawn.outline))
        known = sorted(self._known.get(manner, ()), key=lambda each: -each.pattern.failed)
        outlines = [each.pattern.outline for each in known]
        alike = (
            found.values()
            for loosely in (False, True)
            for outline in outlines
            if not loosely or _says_more_than_any_op(outline)
            for found in itertools.islice(outline.places_in(drawn.outline, loosely=loosely), 2)
        )
        for labels in itertools.islice(itertools.chain(places, alike), _GUESSES):
            yield smaller.only(drawn.case, list(labels))

    def _first(self, cases: Iterable[GraphCase], manner: Manner) -> GraphCase | None:
        fresh = (x for x in cases if x.id not in self._tried and not self._config.exclusion(x))
        while self._may_try():
            if not (batch := list({x.id: x for x in itertools.islice(fresh, _AT_ONCE)}.values())):
                break
            for case, result in zip(batch, self._run(batch), strict=True):
                self._tried.add(case.id)
                if _manner(result) == manner:
                    return case
        return None


def _manner(result: Result) -> Manner:
    """The same whatever a baseline expects."""
    verdict = result.observed or result.verdict
    return verdict, "" if verdict is Verdict.UNSUPPORTED else symptom(result)


def _says_more_than_any_op(outline: Outline) -> bool:
    first, *others = outline.vertices.values()
    return bool(others or outline.traits or first.traits or first.op not in PLAINEST)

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
_TRIES, _GUESSES, _AT_ONCE = 400, 8, 2
_LARGEST_PATTERN = 6  # ops
_SURE, _RECHECKED = 2, 8  # confirmations before a likeness is trusted, and then one in so many


@dataclass(eq=False)
class _Known:
    case: str
    pattern: Pattern
    guessed: int = 0
    """How often a part that looked like it has failed."""
    confirmed: int = 0
    refuted: int = 0
    """How often such a part has then shrunk to it, or to another."""

    @property
    def is_trusted(self) -> bool:
        is_sure = self.confirmed >= _SURE + 2 * self.refuted
        return is_sure and self.guessed % _RECHECKED != 0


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
        manner, self._tried = _manner(result), {drawn.case.id}
        if result.smallest and outline_of(result.smallest):
            return self._ended(GraphCase.parse(result.smallest), manner)
        guesses = self._guesses(drawn, manner)
        start = self._first(guesses, manner) or drawn.case
        if like := guesses.get(start):
            like.guessed += 1
            if like.is_trusted:
                like.pattern.failed += 1
                return like.case
        found = self._shrunk(start, manner, self._absent(drawn, manner))
        if like:
            like.confirmed += found == like.case
            like.refuted += found != like.case
        return found

    def _shrunk(self, start: GraphCase, manner: Manner, absent: Sequence[Outline]) -> str:
        is_refused, passed = manner[0] is Verdict.UNSUPPORTED, []
        for best in self._ever_smaller(start, manner, absent):
            passed.append(key := (manner, Outline.of(best).signature))
            if key in self._leads or (is_refused and len(best.graph.ops) == 1):
                break
        else:
            if is_refused and not self._may_try():  # some op of it may yet be refused alone
                return ""
        return self._ended(best, manner, passed)

    def _ended(
        self, best: GraphCase, manner: Manner, passed: Iterable[tuple[Manner, object]] = ()
    ) -> str:
        outline = Outline.of(best)
        if manner[0] is Verdict.UNSUPPORTED and len(outline.vertices) == 1:
            self._support.add_refused(outline)
            return best.id
        if not (known := self._leads.get((manner, outline.signature))):
            known = self._leads[manner, outline.signature] = _Known(best.id, Pattern(outline))
            if len(outline.vertices) <= _LARGEST_PATTERN:
                self._known.setdefault(manner, []).append(known)
                self._support.add_pattern(known.pattern)
        self._leads.update(dict.fromkeys(passed, known))
        known.pattern.failed += 1
        return known.case

    def _guesses(self, drawn: Drawn, manner: Manner) -> dict[GraphCase, _Known | None]:
        """The parts of a graph that may be refused alone, or that look like a known failure."""
        outline, parts = drawn.outline, dict[frozenset[str], _Known | None]()
        if manner[0] is Verdict.UNSUPPORTED:
            new = (label for label in outline.vertices if self._support.is_new(label, outline))
            parts = {frozenset([label]): None for label in new}
        known = sorted(self._known.get(manner, ()), key=lambda each: -each.pattern.failed)
        for loosely, each in itertools.product((False, True), known):
            own = each.pattern.outline
            if len(parts) < _GUESSES and (not loosely or _says_more_than_any_op(own)):
                for found in itertools.islice(own.places_in(outline, loosely=loosely), 2):
                    parts.setdefault(frozenset(found.values()), each)
        first = itertools.islice(parts.items(), _GUESSES)
        return {smaller.only(drawn.case, labels): each for labels, each in first}

    def _absent(self, drawn: Drawn, manner: Manner) -> list[Outline]:
        """The known failures that it cannot be. One that shrinking brought in would hide it."""
        known = (each.pattern.outline for each in self._known.get(manner, ()))
        return [x for x in known if not any(x.places_in(drawn.outline, loosely=True))]

    def _ever_smaller(
        self, best: GraphCase, manner: Manner, absent: Sequence[Outline]
    ) -> Iterator[GraphCase]:
        """A kind of change that has helped is tried first, and those before it last."""

        def is_faithful(case: GraphCase) -> bool:
            outline = None if case.id in self._tried or case.impossible else Outline.of(case)
            return outline is not None and not any(
                any(x.places_in(outline, loosely=True)) for x in absent
            )

        at = 0
        while True:
            yield best
            passes = [(n, filter(is_faithful, x)) for n, x in enumerate(smaller.passes(best))]
            found = ((n, self._first(each, manner)) for n, each in (*passes[at:], *passes[:at]))
            if not (first := next(((n, case) for n, case in found if case), None)):
                return
            at, best = first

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

    def _may_try(self) -> bool:
        return len(self._tried) < _TRIES and time.monotonic() < self.deadline


def _manner(result: Result) -> Manner:
    """The same whatever a baseline expects."""
    verdict = result.observed or result.verdict
    return verdict, "" if verdict is Verdict.UNSUPPORTED else symptom(result)


def _says_more_than_any_op(outline: Outline) -> bool:
    first, *others = outline.vertices.values()
    return bool(others or outline.traits or first.traits or first.op not in PLAINEST)

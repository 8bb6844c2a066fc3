"""Sorts a run's unexpected results into a few groups, each of which looks like one fault."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npuvet.judge.conditions import Condition, Table
from npuvet.judge.run import Group
from npuvet.judge.verdict import FAILURES, Explanation, Result, Verdict
from npuvet.ops.spec import MOST_PRODUCTS
from npuvet.outcome import Reason
from npuvet.suites.catalog import find_case
from npuvet.suites.features import features
from npuvet.tensor import Array

_NOTHING = Explanation(is_partial=True)
_GENERAL = ("", "far", "one_step", "saturated", "wrapped")  # patterns that many faults give
_FEWEST = 3  # cases, for a group that only a condition holds together
_CLEAN = 0.8  # the share of a condition's cases that fail, at which it is taken for the trigger
_MOST_SPLITS = 3  # of one op's cases
_MOST = 0.6  # of a group, which a fault must reproduce to be named for it
_MANY = 0.3  # of a group, of which a pattern must be true to be called typical


@dataclass(frozen=True)
class Facts:
    features: Mapping[str, int | str]
    size: int
    is_block: bool


@functools.lru_cache(maxsize=1 << 14)
def _facts(case_id: str) -> Facts:
    case = find_case(case_id)
    if case.spec is None:  # a graph or a pack
        size = MOST_PRODUCTS + len(case.id)  # any single op is a plainer example
        return Facts({"op": case.op, "type": case.recipe.dtype.value}, size, True)
    return Facts(features(case.op, case.spec, case.recipe), case.spec.work, case.is_block)


def symptom(result: Result) -> str:
    """What a result that has no wrong values says, without its numbers."""
    is_wrong = result.mismatch or result.reason is Reason.WRONG_VALUES
    return "" if is_wrong else _blurred(result.diagnosis.partition("\n")[0])


def _blurred(text: str) -> str:
    return re.sub(r"[-+]?[0-9][0-9a-fx.,+-]*", "N", text)


def groups(results: Sequence[Result]) -> list[Group]:
    """The largest first."""
    ops = {result.op for result in results if result.unexpected}
    passes = (r for r in results if r.verdict is Verdict.PASS and r.op in ops)
    rows = [*(result for result in results if result.unexpected), *passes]
    if not rows:
        return []
    sorter = _Sorter(rows, [_facts(result.case) for result in rows])
    return sorted(map(sorter.described, sorter.sorted()), key=lambda group: -len(group.cases))


@dataclass
class _Pile:
    cases: Array
    key: str = ""  # the fault or the pattern that it was gathered by


class _Sorter:
    def __init__(self, rows: Sequence[Result], facts: Sequence[Facts]) -> None:
        self._rows, self._facts, self._table = rows, facts, Table([f.features for f in facts])
        self._found = [result.explanation or _NOTHING for result in rows]
        self._passes = self._mask(lambda n: not rows[n].unexpected)
        self._ops = np.array([result.op for result in rows])
        self._conditions: dict[bytes, Condition] = {}
        self._blocks = self._mask(lambda n: facts[n].is_block)

    def sorted(self) -> list[_Pile]:
        kinds = [(r.verdict, symptom(r) if r.verdict in FAILURES else "") for r in self._rows]
        piles = []
        for kind in dict.fromkeys(
            k for k, r in zip(kinds, self._rows, strict=True) if r.unexpected
        ):
            cases = np.array([each == kind for each in kinds]) & ~self._passes
            piles += self._wrong_values(cases) if kind == (Verdict.FAIL, "") else [_Pile(cases)]
        return piles

    def _wrong_values(self, cases: Array) -> list[_Pile]:
        """First by the faults that reproduce them, then by their patterns, then by conditions."""
        found = self._found
        # Several cases together are evidence enough, where each is too small to be.
        alone = Counter(each.fits[0] for each in found if each.forms)
        named = {each.fault for each in found} | {name for name, n in alone.items() if n >= _FEWEST}
        piles = self._gathered(cases, lambda n: [name for name in found[n].fits if name in named])
        left = cases & ~_union(piles, cases)
        # One that no fault explains may have two, or be too large for them all to be tried.
        unsure = self._mask(lambda n: found[n].is_partial or bool(found[n].fits))
        matches = [self._condition(pile.cases).holds for pile in piles]
        # Those go with the rarer of their faults, which would otherwise have few cases to show.
        for pile, holds in list(zip(piles, matches, strict=True))[::-1]:
            joining = left & holds & (np.sum(matches, axis=0) > 1)
            pile.cases, left = pile.cases | joining, left & ~joining

        later = left & (self._blocks | (unsure & _union([_Pile(x) for x in matches], cases)))
        left &= ~later
        patterns = self._gathered(
            left, lambda n: [found[n].pattern] * (found[n].pattern not in _GENERAL)
        )
        piles += patterns
        piles += self._separated(left & ~_union(patterns, cases))
        piles = self._merged(piles)
        return self._joined(piles, later)

    def _gathered(self, cases: Array, keys: Callable[[int], Sequence[str]]) -> list[_Pile]:
        """Each time by the key that most of the remaining cases have."""
        left, piles = {n: keys(n) for n in _places(cases)}, []
        while counts := Counter(key for each in left.values() for key in each):
            key = max(sorted(counts), key=counts.__getitem__)
            having = [n for n, each in left.items() if key in each]
            piles.append(_Pile(np.isin(np.arange(len(cases)), having), key))
            left = {n: each for n, each in left.items() if key not in each}
        return piles

    def _separated(self, cases: Array) -> list[_Pile]:
        """By op, unless one sharp condition holds them all. Piles may be merged again later."""
        if cases.any() and self._covered(cases) * _CLEAN <= cases.sum():
            return [_Pile(cases)]
        kinds = np.where(self._blocks, "", self._ops)
        return [x for op in np.unique(kinds[cases]) for x in self._halved(cases & (kinds == op))]

    def _halved(self, cases: Array) -> list[_Pile]:
        """Cut in two for as long as that makes the conditions much sharper."""
        piles, done = [cases], list[Array]()
        while piles:
            pile = piles.pop()
            covered = self._covered(pile)
            halves = [
                x for x in self._table.splits(pile) if _FEWEST <= x.sum() <= pile.sum() - _FEWEST
            ]
            if (
                covered * _CLEAN <= pile.sum()
                or not halves
                or len(piles) + len(done) > _MOST_SPLITS
            ):
                done.append(pile)
                continue
            half = min(halves, key=lambda x: self._covered(x) + self._covered(pile & ~x))
            passing = self._covered(half) + self._covered(pile & ~half) - pile.sum()
            if passing < (covered - pile.sum()) / 3 and covered - pile.sum() > pile.sum() / 2:
                piles += [half, pile & ~half]
            else:
                done.append(pile)
        return list(map(_Pile, done))

    def _merged(self, piles: Sequence[_Pile]) -> list[_Pile]:
        """A pile that lies within a larger one's trigger is that fault, seen on simpler cases."""
        kept: list[_Pile] = []
        for pile in sorted(piles, key=lambda pile: -pile.cases.sum()):
            host = next((other for other in kept if self._belongs(pile, other)), None)
            if host:
                host.cases = host.cases | pile.cases
            else:
                kept.append(pile)
        return kept

    def _belongs(self, pile: _Pile, host: _Pile) -> bool:
        is_fault = [self._share(x.cases, x.key) >= _MOST for x in (pile, host)]
        if is_fault[1] and pile.cases.sum() >= 2 * _FEWEST and not is_fault[0]:
            # Unexplained cases that a condition of their own sets apart have a second fault.
            own = self._table.covering(pile.cases, host.cases | self._passes).holds
            if (own & (host.cases | self._passes)).sum() < pile.cases.sum() / 4:
                return False
        both = pile.cases | host.cases
        before = self._covered(host.cases) + self._covered(pile.cases)
        if all(is_fault) and pile.cases.sum() >= _FEWEST:
            holds = self._condition(host.cases).holds
            return bool(
                host.cases.sum() >= _CLEAN * self._covered(host.cases) and holds[pile.cases].all()
            )
        # Joining may blur the conditions a little. Another op's pile must not lose its own.
        is_foreign = not np.isin(self._ops[pile.cases], self._ops[host.cases]).any()
        room = (1 - _CLEAN) * (self._covered(pile.cases) if is_foreign else before)
        return bool(self._covered(both) <= before + room + (0 if all(is_fault) else _FEWEST))

    def _joined(self, piles: list[_Pile], cases: Array) -> list[_Pile]:
        """Each joins the largest pile whose condition it meets. A block meets any of its type."""
        triggers = [self._condition(pile.cases).holds for pile in piles]
        types = np.array([result.dtype for result in self._rows])
        for pile, holds in [*zip(piles, triggers, strict=True), *((x, None) for x in piles)]:
            if holds is None:
                holds = np.isin(types, types[pile.cases]) & self._blocks
            pile.cases, cases = pile.cases | (cases & holds), cases & ~holds
        return [*piles, *self._merged(self._separated(cases))]

    def _share(self, cases: Array, fault: str) -> float:
        """Of the cases on which it was tried, those that a fault reproduces."""
        tried = [self._found[n] for n in _places(cases & ~self._blocks)]
        tried = tried or [self._found[n] for n in _places(cases)]
        tried = [each for each in tried if each.fits or not each.is_partial]
        return sum(fault in each.fits for each in tried) / max(len(tried), 1)

    def _condition(self, cases: Array) -> Condition:
        key = np.packbits(cases).tobytes()
        if key not in self._conditions:
            self._conditions[key] = self._table.covering(cases, self._passes)
        return self._conditions[key]

    def _covered(self, cases: Array) -> int:
        """They, and the passes that their condition cannot tell from them."""
        return int(cases.sum() + (self._condition(cases).holds & self._passes).sum())

    def _mask(self, test: Callable[[int], bool]) -> Array:
        return np.array(list(map(test, range(len(self._rows)))), bool)

    def described(self, pile: _Pile) -> Group:
        places = sorted(_places(pile.cases), key=lambda n: self._facts[n].size)
        first, count = self._rows[places[0]], len(places)
        is_named = any(self._found[n].forms and self._found[n].fits == (pile.key,) for n in places)
        is_named &= self._share(pile.cases, pile.key) >= _MOST
        if is_named:
            typical, title = self._cause(places, pile.key)
            reproduced = sum(pile.key in self._found[n].fits for n in places)
            title += f" (reproduced in {reproduced:,} of {count:,})" * (reproduced < count)
        elif first.mismatch:
            typical, title = self._pattern(places)
        else:
            typical, title = places[0], first.diagnosis.partition("\n")[0]
        places.remove(typical)
        return Group(
            verdict=first.verdict,
            title=title,
            fault=pile.key if is_named else "",
            condition=self._separation(pile.cases, first.verdict),
            cases=[self._rows[n].case for n in [typical, *places]],
        )

    def _cause(self, places: Sequence[int], fault: str) -> tuple[int, str]:
        """The form of the fault that gives most of them, and the smallest case that shows it."""
        found = ((n, self._found[n]) for n in places)
        forms = {n: each.forms for n, each in found if each.forms and each.fits == (fault,)}
        ((best, _),) = Counter(words for each in forms.values() for words in each).most_common(1)
        having = [n for n, each in forms.items() if best in each]
        return min(having, key=lambda n: self._found[n].cause != best), best

    def _pattern(self, places: Sequence[int]) -> tuple[int, str]:
        """Where and how many of them are wrong, in the words of the smallest that is both."""
        parts: list[str] = []
        for part in ("how", "where"):
            said = {n: _blurred(getattr(self._found[n], part)) for n in places}
            best, times = Counter(said.values()).most_common(1)[0]
            if best and times >= _MANY * len(places):
                places = [n for n in places if said[n] == best]
                parts.insert(0, part)
        words = ", and ".join(getattr(self._found[places[0]], part) for part in parts)
        return places[0], f"wrong values are typically {words}" if words else "wrong values"

    def _separation(self, cases: Array, verdict: Verdict) -> str:
        singles = cases & ~self._blocks
        core = singles if singles.any() else cases
        condition, count = self._condition(core), int(core.sum())
        verb = verdict.value if verdict in FAILURES else f"are {verdict.value}"
        words = f"{', '.join(condition.words)}: {count:,} of {self._covered(core):,} {verb}"
        if blocks := int((cases & ~core).sum()):
            return f"{words}, and {blocks:,} in blocks of several ops"
        return words + ", no other does" * bool((~self._passes == cases).all() and count > 1)


def _places(cases: Array) -> list[int]:
    return [int(place) for place in np.flatnonzero(cases)]


def _union(piles: Sequence[_Pile], like: Array) -> Array:
    return np.asarray(np.any([np.zeros_like(like), *(pile.cases for pile in piles)], axis=0))

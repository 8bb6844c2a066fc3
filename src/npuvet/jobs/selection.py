"""Which cases a run takes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from npuvet.errors import NpuvetError
from npuvet.suites.case import Case
from npuvet.suites.catalog import find_case, suite_cases

DEFAULT_SUITE = "quick"


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Cases by id, or else those of a suite, narrowed by a pattern and to a shard."""

    ids: Sequence[str] = ()
    suite: str | None = None
    """`quick`, which is the default, `full` or `teflon`."""
    pattern: str | None = None
    """A regular expression that is searched for in each id."""
    shard: tuple[int, int] = (1, 1)
    """Part K of N, counted from 1."""
    seed: int = 0
    """Each seed draws other cases to the suite's plan."""

    def __post_init__(self) -> None:
        if isinstance(self.ids, str):
            raise NpuvetError("ids takes a list of ids, not one string.")
        if self.ids and (self.suite or self.seed):
            raise NpuvetError("give case ids, or a suite and its seed, but not both.")
        if not 1 <= self.shard[0] <= self.shard[1]:
            raise NpuvetError("a shard is K/N, with K from 1 to N.")
        if not 0 <= self.seed <= 10**8:
            raise NpuvetError("a seed is a whole number from 0 to 100000000.")


class Cases:
    """The cases of a selection. Raises NpuvetError if there are none."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.suite = None if selection.ids else (selection.suite or DEFAULT_SUITE).lower()
        try:
            self._pattern = re.compile(selection.pattern or "", re.IGNORECASE)
        except re.error as error:
            raise NpuvetError(
                f"{selection.pattern!r} is not a regular expression: {error.msg}."
            ) from None
        if self.suite:
            self._all = suite_cases(self.suite, selection.seed)
        else:
            self._all = list({case.id: case for case in map(find_case, selection.ids)}.values())
        self.chosen = self._narrowed(self._all)
        if not self.chosen:
            if any(self._pattern.search(case.id) for case in self._all):
                raise NpuvetError("this shard is empty. Use fewer shards.")
            raise NpuvetError(
                f"no case matches {selection.pattern!r}. `npuvet ops --list` prints the ids."
            )

    def endless(self) -> Iterator[Case]:
        """The chosen cases, and after them those of each later seed."""
        if self.suite is None:
            raise NpuvetError("a time budget draws from a suite, and so takes no case ids.")
        suite, seeds = self.suite, itertools.count(self._selection.seed + 1)
        later = (self._narrowed(suite_cases(suite, seed)) for seed in seeds)
        return itertools.chain(self.chosen, itertools.chain.from_iterable(later))

    def canonical(self, name: str) -> str | None:
        """The id that a name stands for, or None if it is no case of the suite."""
        if name in self._ids:
            return name
        try:
            case = find_case(name)
        except NpuvetError:
            return None
        other_seed = case.recipe.seed != self._selection.seed
        return case.id if case.id in self._ids or self.suite is None or other_seed else None

    @cached_property
    def _ids(self) -> set[str]:
        return {case.id for case in self._all}

    def _narrowed(self, cases: Sequence[Case]) -> list[Case]:
        part, parts = self._selection.shard
        return [case for case in cases if self._pattern.search(case.id)][part - 1 :: parts]


def list_cases(selection: Selection | None = None) -> list[str]:
    """The ids of the selected cases, in the order in which they start."""
    return [case.id for case in Cases(selection or Selection()).chosen]

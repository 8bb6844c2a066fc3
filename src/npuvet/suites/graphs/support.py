"""Learns which ops a target takes, in which types and forms, and which it is known to get wrong."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from npuvet.suites.graphs.outline import (
    ON_CONSTANTS,
    PLAINEST,
    READ_OUTPUT,
    SEVERAL_OUTPUTS,
    Outline,
    Vertex,
)
from npuvet.tensor import DType

Key = tuple[str, str, str]  # an op, a type and a trait. No op stands for any, as does no type.

_PROBES = 3  # of an op in a type, each in another form, before it counts as refused
_OFTEN = 0.2  # the share of the graphs with a known pattern that fail, at which it is avoided
_STILL_DRAWN = 0.1  # of those patterns at first, since each may have other faults too


@dataclass
class Pattern:
    """The smallest graph of a failure, or of a refusal that no single op explains."""

    outline: Outline
    met: int = 0
    failed: int = 0

    @property
    def is_frequent(self) -> bool:
        return self.failed >= _OFTEN * self.met

    @property
    def chance(self) -> float:
        return _STILL_DRAWN / (1 + self.failed / 4)


class Support:
    """An op enters graphs once the target has taken it alone. Its forms are then tried as they
    come, and one that has only been refused gets rarer each time."""

    def __init__(self, wanted: Iterable[tuple[str, DType]]) -> None:
        """They are tried in this order."""
        self.untried = deque((op, dtype, 0) for op, dtype in wanted)
        self.ops: dict[DType, list[str]] = defaultdict(list)
        self._taken, self._blamed = set[Key](), Counter[Key]()
        self._patterns: dict[str, list[Pattern]] = defaultdict(list)  # by their last op

    def takes(self, op: str, dtype: DType) -> bool:
        return (op, dtype.value, "") in self._taken

    def try_again(self, op: str, dtype: DType, tries: int) -> None:
        if tries + 1 < _PROBES and not self.takes(op, dtype):
            self.untried.append((op, dtype, tries + 1))

    def add_taken(self, outline: Outline) -> None:
        for vertex in outline.vertices.values():
            if not self.takes(vertex.op, dtype := DType(vertex.dtype)):
                self.ops[dtype].append(vertex.op)
            self._taken.update([(vertex.op, vertex.dtype, ""), *_keys(vertex, outline)])

    def add_refused(self, outline: Outline) -> None:
        """Of an op that was refused alone."""
        (vertex,) = outline.vertices.values()
        self._blamed.update(set(_keys(vertex, outline)) - self._taken)

    def add_pattern(self, pattern: Pattern) -> None:
        *_, last = pattern.outline.vertices.values()
        self._patterns[last.op].append(pattern)

    def count_patterns(self, outline: Outline) -> None:
        ops = {x.op for x in outline.vertices.values()}
        for pattern in (x for op in ops for x in self._patterns.get(op, ())):
            pattern.met += any(pattern.outline.places_in(outline))

    def is_new(self, label: str, outline: Outline) -> bool:
        return not self._taken.issuperset(_keys(outline.vertices[label], outline))

    def chance(self, label: str, outline: Outline) -> float:
        """With which a graph should keep the op that it has just been given."""
        vertex = outline.vertices[label]
        for pattern in self._patterns.get(vertex.op, ()):
            is_avoided = pattern.is_frequent and not pattern.outline.traits
            if is_avoided and any(pattern.outline.places_in(outline, last=label)):
                return pattern.chance
        folded = self.chance_of(ON_CONSTANTS) if vertex.is_constant else 1
        return min(folded, self.chance_in(vertex, outline))

    def chance_in(self, vertex: Vertex, outline: Outline) -> float:
        """The same, as far as refusals tell."""
        return self._chance(_keys(vertex, outline)) if self._blamed else 1

    def chance_of(self, trait: str) -> float:
        """The same for a trait of a whole graph."""
        for pattern in (x for op in PLAINEST for x in self._patterns.get(op, ())):
            outline = pattern.outline
            is_any = all(x.op in PLAINEST for x in outline.vertices.values())
            if is_any and outline.traits - {SEVERAL_OUTPUTS} == {trait} and pattern.is_frequent:
                return pattern.chance
        return self._chance([("", "", trait)])

    def _chance(self, keys: Iterable[Key]) -> float:
        # A trait that all ops share is blamed more often by mere chance.
        blamed = self._blamed.keys() & keys
        times = (self._blamed[x] * (4 if x[0] else 1) for x in blamed - self._taken)
        return 0.5 ** max(times, default=0)


def _keys(vertex: Vertex, outline: Outline) -> list[Key]:
    traits = vertex.traits | vertex.sizes | outline.traits
    places = ((vertex.op, vertex.dtype), ("", vertex.dtype), ("", ""))
    keys = [(op, dtype, trait) for op, dtype in places for trait in traits]
    # A target may take each of two attributes, and not both.
    pairs = itertools.combinations(sorted(vertex.traits - {READ_OUTPUT}), 2)
    return keys + [(vertex.op, vertex.dtype, " and ".join(pair)) for pair in pairs]

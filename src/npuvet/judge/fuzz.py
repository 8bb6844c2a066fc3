"""A run of random graphs, and its failures in groups by their smallest graphs."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from npuvet.judge.grouping import symptom
from npuvet.judge.run import Group, Run
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.outline import Outline

_NAMED = 6  # ops in a title


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """What the graphs that were judged had in them."""

    ops: int = 0
    pairs: int = 0
    """Of ops, the second of which read the first. There are at most `ops` squared."""
    triples: int = 0
    with_free_axes: int = 0
    """Graphs that ran at several shapes."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Fuzz(Run):
    command: ClassVar[str] = "fuzz"

    coverage: Coverage = field(default_factory=Coverage)

    @property
    def refused_together(self) -> list[str]:
        """The smallest graphs that the target refused, though it took each of their ops alone."""
        refused = (x.smallest for x in self.results if x.verdict is Verdict.UNSUPPORTED)
        return [
            x
            for x in dict.fromkeys(refused)
            if (found := outline_of(x)) and len(found.vertices) > 1
        ]


@functools.lru_cache(maxsize=1 << 12)
def outline_of(case: str) -> Outline | None:
    """None for what is no graph's id, as one from a later release may not be."""
    try:
        return Outline.of(GraphCase.parse(case))
    except ValueError:
        return None


def groups(results: Sequence[Result]) -> list[Group]:
    """The largest first. Those that were not shrunk go by what they said."""
    found: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in (x for x in results if x.unexpected):
        outline = outline_of(result.smallest)
        said = symptom(result) if result.verdict in FAILURES and not outline else ""
        found[result.verdict, result.reason, said, outline and outline.signature].append(result)
    return sorted(map(_described, found.values()), key=lambda group: -len(group.cases))


def _described(results: Sequence[Result]) -> Group:
    results = sorted(results, key=lambda result: len(result.case))
    first, outline = results[0], outline_of(results[0].smallest)
    is_wrong = first.verdict is Verdict.FAIL and not symptom(first)
    title = "wrong values" if is_wrong else first.diagnosis.partition("\n")[0]
    return Group(
        verdict=first.verdict,
        title=title,
        condition=_condition(outline) if outline else "not shrunk",
        cases=[result.case for result in results],
        shrunk=first.smallest if outline else None,
    )


def _condition(outline: Outline) -> str:
    vertices = list(outline.vertices.values())
    ops = [x.op + f" ({', '.join(sorted(x.traits))})" * bool(x.traits) for x in vertices[:_NAMED]]
    more = f" and {len(vertices) - _NAMED} more ops" * (len(vertices) > _NAMED)
    types = " and ".join(dict.fromkeys(x.dtype for x in vertices))
    return f"{', '.join(ops)}{more} in {types}" + "".join(
        f", with {x}" for x in sorted(outline.traits)
    )

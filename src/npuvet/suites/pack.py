"""Independent cases in one model, which a slow compiler then builds at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from npuvet.formats.model import member_prefix
from npuvet.graph import Graph, Node
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.case import Case
from npuvet.suites.recipe import Recipe

PACK = "packed"  # since `pack` is an op
MOST_PACKED = 256

_BETWEEN = "//"


class PackCase:
    """Its id is `packed/dtype/` with the first case's type, and then each id, with `//` between."""

    op = PACK
    spec = None
    is_block = True
    traits = ()

    def __init__(self, members: Sequence[Case], built: Sequence[BuiltCase] = ()) -> None:
        self.members, self._given = members, built

    @classmethod
    def parse(cls, text: str, find: Callable[[str], Case]) -> PackCase:
        """Raises ValueError with the reason."""
        ids = text.rstrip("/").split("/", 2)[-1].split(_BETWEEN)
        if not 2 <= len(ids) <= MOST_PACKED:
            raise ValueError(
                f"a pack has from 2 to {MOST_PACKED} ids, with {_BETWEEN} between them"
            )
        members = list(map(find, ids))
        if not all(map(can_be_packed, members)):
            raise ValueError("a pack cannot hold a graph")
        return cls(members)

    @cached_property
    def id(self) -> str:
        return f"{PACK}/{self.recipe.dtype.value}/" + _BETWEEN.join(x.id for x in self.members)

    @property
    def recipe(self) -> Recipe:
        return self.members[0].recipe

    @property
    def impossible(self) -> str | None:
        return next(filter(None, (member.impossible for member in self.members)), None)

    @cached_property
    def parts(self) -> Sequence[BuiltCase]:
        return self._given or [member.build() for member in self.members]

    def build(self) -> BuiltCase:
        """A member that has fewer runs than another repeats its own."""
        graphs = [_renamed(x.graph, member_prefix(number)) for number, x in enumerate(self.parts)]
        inputs, outputs, nodes = (
            tuple(item for graph in graphs for item in getattr(graph, field))
            for field in ("inputs", "outputs", "nodes")
        )
        runs = tuple(
            tuple(array for part in self.parts for array in part.runs[run % len(part.runs)])
            for run in range(max(len(part.runs) for part in self.parts))
        )
        return BuiltCase(Graph(inputs, outputs, nodes), runs)


def can_be_packed(case: Case) -> bool:
    """A graph is there to test what a compiler does with just its own ops."""
    return case.spec is not None


def _renamed(graph: Graph, prefix: str) -> Graph:
    new = {tensor: replace(tensor, name=prefix + tensor.name) for tensor in graph.tensors}
    inputs, outputs = (tuple(new[x] for x in side) for side in (graph.inputs, graph.outputs))
    nodes = tuple(
        Node(node.op, tuple(new[x] for x in node.inputs), tuple(new[x] for x in node.outputs))
        for node in graph.nodes
    )
    return Graph(inputs, outputs, nodes)

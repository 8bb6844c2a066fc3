"""A case whose id spells out a whole graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from npuvet.suites.built_case import BuiltCase
from npuvet.suites.graphs.assembly import Assembly
from npuvet.suites.graphs.spec import GRAPH, GraphSpec
from npuvet.suites.recipe import Recipe


class GraphCase:
    op = GRAPH
    spec = None
    is_block = True

    def __init__(self, graph: GraphSpec, built: BuiltCase | None = None) -> None:
        """Whoever has drawn a graph has `built` it too, just as its id would."""
        self.graph, self._given = graph, built

    @classmethod
    def parse(cls, text: str, built: BuiltCase | None = None) -> GraphCase:
        """Raises ValueError with the reason."""
        return cls(GraphSpec.parse(text), built)

    @property
    def id(self) -> str:
        return self.graph.id

    @property
    def recipe(self) -> Recipe:
        return self.graph.recipe

    @property
    def impossible(self) -> str | None:
        return self._built if isinstance(self._built, str) else None

    @property
    def traits(self) -> Sequence[str]:
        ops = dict.fromkeys(x.op for x in self.graph.ops)
        return [*ops, *["free axes"] * bool(self.graph.free)]

    @cached_property
    def assembly(self) -> Assembly:
        """Raises ValueError if it is impossible."""
        return Assembly.of(self.graph)

    def build(self) -> BuiltCase:
        assert not isinstance(self._built, str), self._built
        return self._built

    @cached_property
    def _built(self) -> BuiltCase | str:
        try:
            return self._given or self.assembly.finish(self.graph)
        except ValueError as error:
            return str(error)

    def __reduce__(self) -> tuple[Any, ...]:
        built = vars(self).get("_built", self._given)
        return GraphCase.parse, (self.id, None if isinstance(built, str) else built)

"""A model, the inputs to run it on, and its right answers."""

from dataclasses import dataclass

from npuvet.bounds import Bounds
from npuvet.graph import Graph
from npuvet.ops import reference
from npuvet.precision import Arithmetic
from npuvet.tensor import Array


@dataclass(frozen=True)
class Problem:
    graph: Graph
    runs: tuple[tuple[Array, ...], ...]  # for each run, an array for each input

    def bounds(self, run: int, arithmetic: Arithmetic) -> list[Bounds]:
        return reference.bounds(self.graph, self.runs[run], arithmetic)

    def exact(self, run: int) -> list[Array]:
        return reference.exact(self.graph, self.runs[run])

"""A model, the inputs to run it on, and its right answers."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Graph
from npuvet.ops import reference
from npuvet.precision import Arithmetic
from npuvet.suites.draw import Draw
from npuvet.tensor import Array

_BATCH_VALUES = 1 << 19  # past which a batch would only take more memory


@dataclass(frozen=True)
class BuiltCase:
    graph: Graph
    runs: tuple[tuple[Array, ...], ...]  # for each run, an array for each input
    is_deep: bool = field(default=False, kw_only=True)
    """Whether bounds may grow too wide if they are carried through its ops."""

    @cached_property
    def size(self) -> int:
        """How many values its tensors hold, over all runs."""
        return len(self.runs) * sum(math.prod(tensor.shape) for tensor in self.graph.tensors)

    def graph_of(self, run: int) -> Graph:
        """With the sizes that its free axes have on this run."""
        graph = self.graph
        return graph.resized([x.shape for x in self.runs[run]]) if graph.free else graph

    def bounds(self, run: int, arithmetic: Arithmetic) -> list[Bounds]:
        return reference.bounds(self.graph_of(run), self.runs[run], arithmetic)

    def every_bounds(self, arithmetic: Arithmetic) -> list[list[Bounds]]:
        """The bounds for each run."""
        count = len(self.runs)
        if arithmetic.via_float or not self._runs_make_a_batch():
            return [self.bounds(run, arithmetic) for run in range(count)]
        batch = np.concatenate([x for (x,) in self.runs])
        (whole,) = reference.bounds(self.graph, [batch], arithmetic)
        lows, highs = (end.reshape(count, *whole.tensor.shape) for end in (whole.low, whole.high))
        return [[Bounds(whole.tensor, lows[run], highs[run])] for run in range(count)]

    def exact(self, run: int) -> list[Array]:
        return reference.exact(self.graph_of(run), self.runs[run])

    def with_runs(self, count: int, seed: int) -> "BuiltCase":
        """More runs have the same values in another order, which the scales still fit."""
        runs = list(self.runs[:count])
        for number in range(len(runs), count):
            draw = Draw(f"{seed} {number}")
            runs.append(tuple(_shuffled(x, draw) for x in self.runs[number % len(self.runs)]))
        return BuiltCase(self.graph, tuple(runs), is_deep=self.is_deep)

    def _runs_make_a_batch(self) -> bool:
        node, *others = self.graph.nodes
        return (
            node.op.batches
            and not others
            and not self.graph.free
            and self.graph.inputs == node.inputs[:1]
            and node.outputs[0].dtype.is_quantized
            and self.size <= _BATCH_VALUES
        )


def _shuffled(values: Array, draw: Draw) -> Array:
    order = np.argsort(draw.fractions((values.size,)), kind="stable")
    return values.ravel()[order].reshape(values.shape)

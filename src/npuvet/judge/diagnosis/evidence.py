"""A device's wrong outputs, with all that is needed to compute them again in other ways."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Graph, Node, Op
from npuvet.judge import compare
from npuvet.ops import reference
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS, integer_bounds
from npuvet.precision import Arithmetic, OutOfRangeError
from npuvet.tensor import Array, Tensor

# A faulty op may be one that cannot be computed: its window does not fit, say.
NOT_COMPUTABLE = (OutOfRangeError, ValueError, IndexError, ArithmeticError)


@dataclass(frozen=True)
class Sighting:
    """One run's values of the worst output, in the graph's layout."""

    number: int
    """Of the run, from 0."""
    actual: Array
    expected: Bounds
    exact: Array
    wrong: Array
    graph: Graph | None
    inputs: Sequence[Array]


@dataclass(frozen=True)
class Evidence:
    sightings: Sequence[Sighting]
    """A few runs, the worst first."""
    history: Sequence[Array]
    """The output in every run."""
    wrong_runs: Sequence[int]
    output: int
    arithmetic: Arithmetic
    tolerance: float

    @property
    def tensor(self) -> Tensor:
        return self.sightings[0].expected.tensor

    def where_wrong(self, values: Callable[[Sighting], Array]) -> Array:
        """These values at each wrong place of each run, as float64."""
        return np.concatenate([np.asarray(values(s), np.float64)[s.wrong] for s in self.sightings])

    def admits(self, sighting: Sighting, bounds: Bounds) -> bool:
        """Whether these bounds hold every value that the device gave, infinities included."""
        actual = sighting.actual
        if bounds.low.shape != actual.shape:
            return False
        # Where a fault has no defined result, as after a division by 0, anything would fit.
        if 2 * np.count_nonzero(bounds.is_open & sighting.wrong) > sighting.wrong.sum():
            return False
        inside = (bounds.low <= actual) & (actual <= bounds.high)
        if self.tolerance:
            inside = inside | (compare.excess(actual, bounds) <= self.tolerance)
        return bool(inside.all())


class Replay:
    """One op with one run's operands, for a fault to change and compute again."""

    def __init__(self, evidence: Evidence, sighting: Sighting) -> None:
        assert sighting.graph is not None
        self.graph, self.inputs, self._evidence = sighting.graph, sighting.inputs, evidence
        self.right, node = sighting.expected, sighting.graph.nodes[-1]
        given = dict(zip(self.graph.inputs, sighting.inputs, strict=True))
        self.op, self.outputs, self.output = node.op, node.outputs, sighting.expected.tensor
        self.operands = [x.holding(given[x]) if x in given else x for x in node.inputs]
        self.is_constant = [x not in given for x in node.inputs]

    @property
    def activation(self) -> Activation:
        return self.op.activation if isinstance(self.op, FusedOp) else Activation.NONE

    def redo(
        self,
        op: Op | None = None,
        operands: Sequence[Tensor] | None = None,
        output: Tensor | None = None,
    ) -> Bounds:
        """What a sound device gives for another op, other operands or another output."""
        outputs = self.outputs if output is None else (output,)
        node = Node(op or self.op, tuple(operands or self.operands), outputs)
        return self.of_graph(Graph((), outputs, (node,)), ())

    def attempted(self, ops: Iterable[tuple[str, Op]]) -> Iterator[tuple[str, Bounds]]:
        """What each of these ops gives, if it can be computed for the same operands."""
        for words, op in ops:
            with contextlib.suppress(*NOT_COMPUTABLE):
                yield words, self.redo(op)

    def of_graph(self, graph: Graph, inputs: Sequence[Array] | None = None) -> Bounds:
        inputs = self.inputs if inputs is None else inputs
        return reference.bounds(graph, inputs, self._evidence.arithmetic)[self._evidence.output]

    def given(self, number: int, values: Array) -> Bounds:
        """With other stored values for one operand."""
        return self.redo(operands=self.replaced(number, self.operands[number].holding(values)))

    def replaced(self, number: int, operand: Tensor) -> list[Tensor]:
        return [operand if place == number else x for place, x in enumerate(self.operands)]

    def moved(self, move: Callable[[Array], Array], bounds: Bounds | None = None) -> Bounds:
        """With the results, or these, in other places."""
        bounds = bounds or self.right
        return Bounds(self.output, move(bounds.low), move(bounds.high))

    @cached_property
    def plain_op(self) -> Op:
        op = self.op
        return replace(op, activation=Activation.NONE) if isinstance(op, FusedOp) else op

    @cached_property
    def steps(self) -> Array:
        """The exact result before the activation, counted from the zero point."""
        return np.asarray(self.plain_op.exact(self.operands)[0] / self.output.quantization.scale)

    def rounded(self, steps: Array) -> Bounds:
        """Other results for a quantized op, which are then soundly rounded and clamped."""
        return integer_bounds(
            self.output, steps, steps, TWO_ROUNDINGS, self.activation, MULTIPLIER_ERROR
        )

    @cached_property
    def sums(self) -> Array:
        """A quantized dot product's accumulators, with the bias."""
        assert isinstance(self.op, DotProduct)
        return np.asarray(self.op.accumulate(*self.operands[:2]) + self.bias)

    @property
    def bias(self) -> Array:
        has_bias = len(self.operands) == 3
        return np.asarray(self.operands[2].values if has_bias else np.zeros(1), np.float64)

    @cached_property
    def multipliers(self) -> Array:
        x, weights = (each.quantization for each in self.operands[:2])
        return np.asarray(np.multiply(weights.scales, x.scale) / self.output.quantization.scale)

"""Imports a step of a real model as npuvet's own op, where there is one that is just the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npuvet.formats.network import Edge
from npuvet.graph import Graph, Node, Op
from npuvet.ops.activation import Activation
from npuvet.ops.conversion import Quantize
from npuvet.ops.movement import Reshape
from npuvet.tensor import UNQUANTIZED, Array, Quantization, Shape, Tensor

Values = Callable[[Edge], Array]


class UnimportableError(Exception):
    """npuvet has no exact reference for the step: for its op, or for these types or options."""


@dataclass(frozen=True)
class ImportedStep:
    """A graph whose operands are all constants, laid out as its ops want them."""

    graph: Graph
    restore: Callable[[Array], Array]
    """Lays an output of the graph out as the step's."""


@dataclass(frozen=True)
class Call:
    op: Op
    operands: Sequence[Tensor]
    restore: Callable[[Array], Array] = np.asarray

    def fusing(self, activation: Activation) -> Call:
        op: Any = self.op
        return replace(self, op=replace(op, activation=activation))


@dataclass(frozen=True)
class FileOp:
    """An op as a model file has it: what a row imports."""

    edges: Sequence[Edge | None]
    values: Values
    options: Any  # in the format's own form
    outputs: Sequence[Edge] = ()
    as_read: Sequence[Edge | None] = ()  # where `edges` has the integers that the op gets as reals

    def has(self, number: int) -> bool:
        return number < len(self.edges) and self.edges[number] is not None

    def edge(self, number: int) -> Edge:
        require(self.has(number))
        edge = self.edges[number]
        assert edge is not None
        return edge

    def array(self, number: int) -> Array:
        """An operand that only steers the op, such as a limit, in the form that the op gets it."""
        edge = self.edge(number)
        return self.values((self.as_read[number] if self.as_read else None) or edge)

    def numbers(self, number: int) -> tuple[int, ...]:
        return tuple(self.array(number).ravel().tolist())

    def tensor(self, number: int) -> Tensor:
        data = self.values(edge := self.edge(number))
        require(data.size > 0 and len(set(edge.zero_points)) <= 1)
        x = edge.holding(data)
        return edge.holding(data.astype(x.dtype.computed_as.numpy, copy=False))

    def tensors(self, count: int | None = None) -> list[Tensor]:
        """The first `count` operands that are given, or all."""
        return [self.tensor(n) for n in range(count or len(self.edges)) if self.has(n)]


# What an op that only moves values does to those of its first operand, in NumPy.
Move = Callable[[Any, FileOp], Any]


def require(condition: object) -> None:
    if not condition:
        raise UnimportableError


def moved(x: Tensor, result: Array) -> Call:
    """An op whose result NumPy has already picked from the stored values of `x`."""
    require(result.size)
    return Call(Reshape(shape=result.shape), [x.holding(np.asarray(result))])


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    if len(x.quantization.scales) > 1:
        axis = list(order).index(x.quantization.axis)
        x = replace(x, quantization=replace(x.quantization, axis=axis))
    return x.holding(x.values.transpose(order))


def as_step(call: Call, results: Sequence[Edge], *, requantizes: bool) -> ImportedStep:
    """With `requantizes`, an op that only moves values may change their quantization."""
    op, operands, nodes = call.op, list(call.operands), []
    shapes = op.shapes([x.shape for x in operands])
    require(len(shapes) == len(results) and all(min(shape, default=1) > 0 for shape in shapes))
    outputs = tuple(_output(*each, call) for each in zip(results, shapes, strict=True))
    require(op.takes(operands, outputs))
    for number, x in enumerate(operands):
        if op.shares_quantization and not x.is_like(outputs[0]):
            require(requantizes)
            operands[number] = replace(outputs[0], shape=x.shape)
            nodes.append(Node(Quantize(dtype=outputs[0].dtype), (x,), (operands[number],)))
    nodes.append(Node(op, tuple(operands), outputs))
    return ImportedStep(Graph((), outputs, tuple(nodes)), call.restore)


def _output(edge: Edge, shape: Shape, call: Call) -> Tensor:
    if call.op.gives_indices:
        return Tensor(edge.name, shape, call.op.output_type(call.operands))
    if edge.dtype is None:
        raise UnimportableError
    scaled = Quantization(edge.scales, edge.zero_points[0]) if edge.scales else UNQUANTIZED
    return Tensor(edge.name, shape, edge.dtype.computed_as, scaled)

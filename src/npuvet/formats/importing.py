"""Imports a step of a real model as npuvet's own op, where there is one that is just the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from npuvet.formats.network import MOST_TENSOR_VALUES, Edge
from npuvet.graph import Graph, Node, Op
from npuvet.ops.activation import Activation
from npuvet.ops.conversion import Quantize
from npuvet.ops.filling import Range
from npuvet.ops.movement import Reshape
from npuvet.tensor import Array, Quantization, Tensor, known_type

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
    then: Op | None = None  # an activation that the op itself cannot have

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
    # Of the edges whose scales are not known until their operands are, or that are not to count.
    scales: Mapping[Edge, Quantization] = field(default_factory=dict)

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
        x = (edge := self.edge(number)).holding(self.values(edge))
        return replace(x, quantization=self.scales[edge]) if edge in self.scales else x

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
    return Call(Reshape(shape=np.shape(result)), [x.holding(np.asarray(result))])


def made(result: Any) -> Call:
    """An op whose result follows from sizes, places or its attributes, with no rounding."""
    values = np.asarray(result)
    return moved(Tensor("", values.shape, known_type(values.dtype)), values)


def counted(source: FileOp) -> Call:
    """A range, from its start, its limit and its step."""
    start, limit, step = (source.array(n).item() for n in range(3))
    count = -((start - limit) // step) if isinstance(step, int) else (limit - start) / step
    # In floats, a limit that is all but on a step gives a count that hangs on rounding.
    require(count == round(count) or abs(count - round(count)) > 1e-6 * abs(count))
    require(count <= MOST_TENSOR_VALUES)
    scalars = [x.holding(x.values.reshape(())) for x in source.tensors()]
    return Call(Range(count=max(math.ceil(count), 0)), scalars)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    own = x.quantization
    if own.block:
        scales, zeros = (table.transpose(order) for table in own.tables(x.shape))
        x = replace(
            x, quantization=Quantization.of(scales, zeros, list(order).index(own.axis), own.block)
        )
    elif len(own.scales) > 1:
        x = replace(x, quantization=replace(own, axis=list(order).index(own.axis)))
    return x.holding(x.values.transpose(order))


def as_step(call: Call, source: FileOp, *, requantizes: bool) -> ImportedStep:
    """With `requantizes`, an op that only moves values may change their quantization."""
    op, operands, nodes = call.op, list(call.operands), []
    shapes = op.shapes([x.shape for x in operands])
    require(len(shapes) == len(source.outputs) and all(min(x, default=0) >= 0 for x in shapes))
    types = op.output_types(operands, len(shapes))
    outputs = tuple(
        Tensor(edge.name, shape, edge.dtype or dtype, source.scales.get(edge, edge.quantization))
        for edge, shape, dtype in zip(source.outputs, shapes, types, strict=True)
    )
    require(op.takes(operands, outputs))
    for number, x in enumerate(operands):
        if op.shares_quantization and number not in op.index_operands and not x.is_like(outputs[0]):
            require(requantizes and x.is_scaled)
            operands[number] = replace(outputs[0], shape=x.shape)
            nodes.append(Node(Quantize(dtype=outputs[0].dtype), (x,), (operands[number],)))
    if call.then:
        nodes.append(Node(op, tuple(operands), (inner := replace(outputs[0], name=""),)))
        op, operands = call.then, [inner]
    nodes.append(Node(op, tuple(operands), outputs))
    return ImportedStep(Graph((), outputs, tuple(nodes)), call.restore)

"""Builds a graph node by node, and keeps the values of every tensor on every run."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuvet.graph import Graph, Node
from npuvet.ops.spec import MOST_ACTIVATIONS, OpSpec, require, require_at_most
from npuvet.suites import words
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.graphs import free_axes
from npuvet.suites.graphs.node_builder import Given, NodeBuilder, require_defined
from npuvet.suites.graphs.spec import (
    CONSTANT,
    DRAWN,
    FREE_AXES,
    OPS,
    GraphSpec,
    NodeSpec,
    SourceWords,
    is_number,
)
from npuvet.suites.recipe import Recipe, Scales
from npuvet.tensor import Array, DType, Shape, Tensor

_MOST_VALUES = 4 * MOST_ACTIVATIONS  # in all tensors of all runs
_MOST_POWER = 12

_recipe = functools.lru_cache(maxsize=64)(Recipe)


@dataclass(frozen=True)
class Piece:
    """What one node adds to a graph."""

    node: NodeSpec
    spec: OpSpec | None
    dtype: DType
    results: Sequence[Tensor]
    """Each has the name by which the id knows it."""
    nodes: Sequence[Node]
    inputs: Sequence[Tensor]
    values: Mapping[Tensor, Sequence[Array]]
    is_constant: bool
    """Whether it follows from constants alone."""


class Assembly:
    def __init__(self, recipe: Recipe, free: Sequence[Shape] = ()) -> None:
        self.recipe, self.free = recipe, dict(zip(FREE_AXES, free, strict=False))
        self.pieces: dict[str, Piece] = {}
        self.tensors: dict[str, Tensor] = {}
        self.values: dict[Tensor, Sequence[Array]] = {}
        self.constants: set[Tensor] = set()
        self._runs, self._size = len(free[0]) if free else 2, 0

    @classmethod
    def of(cls, spec: GraphSpec) -> Assembly:
        """Raises ValueError if its nodes do not fit together."""
        assembly = cls(spec.recipe, spec.free)
        for node in spec.nodes:
            assembly.add(assembly.piece(node))
        return assembly

    def piece(self, node: NodeSpec) -> Piece:
        """It changes nothing. Raises ValueError if the node does not fit."""
        try:
            with np.errstate(all="ignore"):
                return self._of_op(node) if node.is_op else self._of_source(node)
        except ValueError as error:
            raise ValueError(f"in {node.label}, {error}") from None
        except (IndexError, AssertionError):  # as an op says that shapes make no sense to it
            raise ValueError(f"in {node.label}, the operands do not fit {node.op}") from None

    def add(self, piece: Piece) -> None:
        self._size += sum(x.size for runs in piece.values.values() for x in runs)
        require_at_most(self._size, _MOST_VALUES, "values")
        self.pieces[piece.node.label] = piece
        self.tensors.update((x.name, x) for x in piece.results)
        self.values.update(piece.values)
        self.constants.update(piece.results if piece.is_constant else ())

    def finish(self, spec: GraphSpec) -> BuiltCase:
        """Of those nodes. Raises ValueError if it lacks those outputs, or has no input."""
        pieces = [self.pieces[node.label] for node in spec.nodes]
        inputs = tuple(x for piece in pieces for x in piece.inputs)
        require(inputs, "it needs an input")
        free = {x: self.free_axes(x) for x in self.values} if self.free else {}
        graph = Graph(
            inputs,
            tuple(map(self._tensor, spec.outputs)),
            tuple(node for piece in pieces for node in piece.nodes),
            self.recipe.spelling,
            {x: axes for x, axes in free.items() if axes},
        )
        runs = zip(*(self.values[x] for x in inputs), strict=True)
        return BuiltCase(graph, tuple(runs), is_deep=True)

    def free_axes(self, tensor: Tensor) -> dict[int, str]:
        """One that is as long as none of the inputs' has no name."""
        if not self.free:
            return {}
        names = {sizes: name for name, sizes in self.free.items()}
        axes = enumerate(zip(*(x.shape for x in self.values[tensor]), strict=True))
        return {axis: names.get(sizes, "") for axis, sizes in axes if len(set(sizes)) > 1}

    def _tensor(self, name: str) -> Tensor:
        require(name in self.tensors, f"there is no result {name}")
        return self.tensors[name]

    def _recipe(self, dtype: DType, *, is_plain: bool, per_channel: bool = False) -> Recipe:
        scales = Scales.NONE if is_plain else self.recipe.scales
        scales = scales if dtype.is_quantized else Scales.FREE
        runs, seed = self._runs, self.recipe.seed
        return _recipe(dtype=dtype, per_channel=per_channel, scales=scales, runs=runs, seed=seed)

    def _of_source(self, node: NodeSpec) -> Piece:
        own = SourceWords(**node.words)
        dtype, is_constant = own.type or self.recipe.dtype, node.op == CONSTANT
        require(own.power <= _MOST_POWER, f"a power is at most {_MOST_POWER}")
        require(dtype.bits != 4 and len(node.shape) <= 6, "it has 4 bits, or more than 6 axes")
        shapes = [
            tuple(self.free[x][run] if isinstance(x, str) else x for x in node.shape)
            for run in range(self._runs)
        ]
        largest = tuple(map(max, zip(*shapes, strict=True)))
        require_at_most(math.prod(largest), MOST_ACTIVATIONS, "values in a tensor")
        builder = NodeBuilder(node.label, self._recipe(dtype, is_plain=own.plain), is_op=False)
        if own.value:
            x = builder.filled(largest, float(own.value), dtype)
        else:
            x = builder.operand(
                largest, reach=2**own.power, positive=own.positive, constant=is_constant
            )
        runs = [
            np.array(values[tuple(map(slice, shape))], order="C")
            for values, shape in zip(builder.values(x), shapes, strict=True)
        ]
        x = dataclasses.replace(x, shape=shapes[0])
        return Piece(node, None, dtype, [x], (), [x] * (not is_constant), {x: runs}, is_constant)

    def _of_op(self, node: NodeSpec) -> Piece:
        kind, own = OPS[node.op], node.words
        read = {name: self._tensor(name) for name in node.read}
        # A flag tells the type only if nothing else does.
        first = min(read.values(), key=lambda x: x.dtype is DType.BOOL, default=None)
        dtype = own.get("type") or (first.dtype if first else self.recipe.dtype)
        require(dtype in kind.types, f"{node.op} is not for {dtype.value}")
        is_plain = first.is_whole if first and first.dtype is dtype else own.get("plain", False)
        spec = self._spec(node, 0)
        recipe = self._recipe(dtype, is_plain=is_plain, per_channel=own.get("per_channel", False))
        if not kind.quantizes:
            dataclasses.replace(recipe, scales=Scales.FREE).require_fit(spec)
            recipe = self._recipe(dtype, is_plain=True)
        else:
            recipe.require_fit(spec)

        free = [axes for axes in map(self.free_axes, read.values()) if axes]
        if free:
            specs = [self._spec(node, run) for run in range(self._runs)]
            free_axes.require_room(specs, list(read.values()), free)
        # Scales are fitted to the largest run, where the runs differ in size.
        largest = max(
            range(self._runs), key=lambda run: sum(self.values[x][run].size for x in read.values())
        )
        given = {
            name: Given(x, runs, [runs[largest]] * self._runs if free else runs)
            for name, x in read.items()
            for runs in [self.values[x]]
        }
        operands = [
            None if x == DRAWN else float(x) if is_number(x) else given[x] for x in node.operands
        ]
        builder = NodeBuilder(node.label, recipe, operands, self._shared(node))
        results = spec.build(builder)

        nodes, old = builder.nodes, set(read.values())
        new = (x for each in nodes for x in (*each.inputs, *each.outputs) if x.data is None)
        values = {x: builder.values(x) for x in (*builder.inputs, *new) if x not in old}
        for each in nodes if free else ():
            values.update(self._computed(each, ChainMap(values, self.values)))
        for x in results:
            shapes = {run.shape for run in values[x]}
            require(x.shape in shapes and all(map(math.prod, shapes)), "its result has no values")
        is_constant = not builder.inputs and old <= self.constants
        return Piece(node, spec, dtype, results, nodes, builder.inputs, values, is_constant)

    def _spec(self, node: NodeSpec, run: int) -> OpSpec:
        kind = OPS[node.op]
        shapes = [
            None if x == DRAWN else () if is_number(x) else self.values[self.tensors[x]][run].shape
            for x in node.operands
        ]
        fields = words.field_defaults(kind)
        own = {key: x for key, x in node.words.items() if key in fields}
        spec: OpSpec = words.made(kind, {**kind.sizes_from(shapes, own), **own})
        return spec

    def _shared(self, node: NodeSpec) -> Tensor | None:
        if not (label := node.words.get("shares")):
            return None
        other = self.pieces[label]
        require(other.node.op == node.op and OPS[node.op].weighted, f"{label} has no such weights")
        return other.nodes[-1].inputs[1]

    def _computed(self, node: Node, values: Mapping[Tensor, Any]) -> dict[Tensor, Sequence[Array]]:
        runs = [
            node.op.exact(
                [x if x.data is not None else x.holding(values[x][run]) for x in node.inputs]
            )
            for run in range(self._runs)
        ]
        reals = dict(zip(node.outputs, zip(*runs, strict=True), strict=True))
        for x, each in reals.items():
            require_defined(x, np.concatenate(each, axis=None))
        return {x: [x.nearest(np.asarray(real)) for real in each] for x, each in reals.items()}

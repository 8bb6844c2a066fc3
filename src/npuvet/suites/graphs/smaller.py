"""What makes one graph smaller than another, and the graphs that are a step smaller.

A node keeps its label through all of this, and so its data.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npuvet.ops.fields import Role, named
from npuvet.suites import words
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.outline import PLAINEST
from npuvet.suites.graphs.spec import (
    CONSTANT,
    DRAWN,
    INPUT,
    OPS,
    GraphSpec,
    NodeSpec,
    label_of,
    labels,
)
from npuvet.suites.recipe import Recipe
from npuvet.tensor import DType

_PLAINEST_TYPES = (DType.FLOAT32, DType.INT8, DType.INT32)


def size(graph: GraphSpec) -> tuple[int, ...]:
    """The one meaning of "smaller" for graphs, as a sort key.

    Ops come first, and then all else that could be the cause: an unusual op, type or structure,
    each word, and a scalar among inputs that are not. Only then do sizes count.
    """
    ops, read = graph.ops, [x for node in graph.nodes for x in node.read]
    types = [graph.recipe.dtype, *(x.words["type"] for x in graph.nodes if x.words.get("type"))]
    numbers = [
        abs(number)
        for node in graph.nodes
        for value in (node.shape, *node.told.values())
        for number in (value if isinstance(value, tuple) else (value,))
        if type(number) is int
    ]
    return (
        len(ops),
        sum(1 + (*PLAINEST, node.op).index(node.op) for node in ops),
        sum(node.label not in {*map(label_of, (*read, *graph.outputs))} for node in ops),
        len(graph.free) + len(graph.outputs) + len(read) - len(set(read)),
        sum(
            node.op == CONSTANT or node.label not in {*map(label_of, read)}
            for node in graph.nodes
            if not node.is_op
        ),
        sum(len(node.operands) - len(node.read) for node in ops),
        sum((*_PLAINEST_TYPES, dtype).index(dtype) for dtype in types),
        sum(len(node.told) for node in graph.nodes) + len(list(words.spell(graph.recipe))),
        len({bool(node.shape) for node in graph.nodes if node.op == INPUT}),
        sum(math.prod(x for x in node.shape if isinstance(x, int)) for node in graph.nodes),
        sum(numbers),
    )


def candidates(case: GraphCase) -> Iterator[GraphCase]:
    """The boldest first."""
    return itertools.chain(*passes(case))


def passes(case: GraphCase) -> list[Iterator[GraphCase]]:
    """The same, by the kind of change. Every graph has as many of those."""
    edit, limit = _Edit(case), size(case.graph)
    every = (
        *(edit.parts(), edit.bypasses(), edit.plainer_ops()),
        *(edit.plainer_structures(), edit.plainer_words(), edit.smaller_sizes()),
    )
    return [(GraphCase(x) for x in each if x.outputs and size(x) < limit) for each in every]


def only(case: GraphCase, kept: Collection[str]) -> GraphCase:
    """With just the ops of these labels."""
    return GraphCase(_Edit(case).only(kept))


class _Edit:
    """Each change may give a graph that is impossible, or no smaller."""

    def __init__(self, case: GraphCase) -> None:
        self._graph, self._assembly = case.graph, case.assembly
        used = {*map(label_of, self._graph.read)}
        self._unused = {x.label for x in self._graph.nodes if x.op == INPUT and x.label not in used}

    def parts(self) -> Iterator[GraphSpec]:
        """What leads to each output, then halves, quarters and so on, with and without each."""
        graph, every = self._graph, [node.label for node in self._graph.ops]
        found = (
            self._with(graph.nodes, [x], is_pruned=True)
            for x in graph.outputs
            if len(graph.outputs) > 1
        )
        yield from sorted(found, key=lambda each: len(each.ops))
        length = len(every)
        while length > 1:
            length = (length + 1) // 2
            chunks = [every[at : at + length] for at in range(0, len(every), length)]
            yield from (self.only(chunk) for chunk in chunks if len(chunks) <= 4)
            yield from (self.only(set(every) - set(chunk)) for chunk in chunks[::-1])

    def only(self, kept: Collection[str]) -> GraphSpec:
        """The results of the others become inputs, and what only those read becomes an output."""
        graph, fresh = self._graph, labels(self._graph.by_label)
        ops = [node for node in graph.ops if node.label in kept]
        read = {x for node in ops for x in node.read}
        nodes, names = [], {}
        for node in graph.nodes:
            if node.is_op and node.label not in kept:
                results = (x.name for x in self._assembly.pieces[node.label].results)
                for name in filter(read.__contains__, results):
                    names[name] = name if name == node.label else next(fresh)
                    nodes.append(self._source(names[name], name))
            else:
                shares = node.words.get("shares")
                nodes.append(node.reading(names).but(shares=shares if shares in kept else None))
        made = [x.name for node in ops for x in self._assembly.pieces[node.label].results]
        ends = [x for x in made if x in graph.read and x not in read]
        outputs = [*(x for x in graph.outputs if x in made), *ends]
        return self._with(nodes, outputs or made[-1:])

    def bypasses(self) -> Iterator[GraphSpec]:
        """Each op's readers read one of its operands in its place."""
        graph = self._graph
        for node in graph.ops[::-1]:
            for operand in dict.fromkeys(node.read):
                names = {x.name: operand for x in self._assembly.pieces[node.label].results}
                nodes = [
                    x.reading(names)
                    for x in graph.nodes
                    if x is not node and x.words.get("shares") != node.label
                ]
                if len(nodes) == len(graph.nodes) - 1:
                    yield self._with(nodes, [names.get(x, x) for x in graph.outputs])

    def plainer_ops(self) -> Iterator[GraphSpec]:
        graph, (one, two, on_images) = self._graph, PLAINEST
        shared = {node.words.get("shares") for node in graph.ops}
        for node in (x for x in graph.ops if x.label not in shared):
            results = [x.name for x in self._assembly.pieces[node.label].results]
            names = dict.fromkeys(results, node.label)
            others = [NodeSpec(node.label, one, (x,)) for x in dict.fromkeys(node.read)]
            others += [NodeSpec(node.label, two, node.operands[:2])] * (len(node.operands) > 1)
            # In ONNX, any op on images brings transposes with it.
            others += [
                NodeSpec(node.label, on_images, (x,), {"kernel": (1, 1)}) for x in node.read[:1]
            ]
            for other in others:
                nodes = [other if x is node else x.reading(names) for x in graph.nodes]
                yield self._with(nodes, [names.get(x, x) for x in graph.outputs])
            # Where only its result counts, that may as well come from an input of its own.
            label = next(labels(graph.by_label))
            for result in results[:2]:
                own = [self._source(label, result), NodeSpec(node.label, one, (label,))]
                nodes = [y for x in graph.nodes for y in (own if x is node else [x.reading(names)])]
                yield self._with(nodes, [names.get(x, x) for x in graph.outputs])

    def plainer_structures(self) -> Iterator[GraphSpec]:
        graph = self._graph
        for run in range(len(graph.free[0]) if graph.free else 0):
            sizes: dict[int | str, int] = {name: x[run] for name, x in self._assembly.free.items()}
            nodes = [replace(x, shape=tuple(sizes.get(n, n) for n in x.shape)) for x in graph.nodes]
            yield self._with(nodes, graph.outputs)
        used = {*map(label_of, (*graph.read, *graph.outputs))}
        for node in (x for x in graph.ops if x.label not in used):
            yield self._with(graph.nodes, [*graph.outputs, node.label])
        for output in graph.outputs:
            yield self._with(graph.nodes, [x for x in graph.outputs if x != output])
        inputs = [node for node in graph.nodes if node.op == INPUT]
        ones = (1,) * max((len(node.shape) for node in inputs), default=0)
        yield self._changed({x.label: replace(x, shape=ones) for x in inputs if not x.shape})
        for label in self._unused:
            yield self._with([x for x in graph.nodes if x.label != label], graph.outputs)
        for at, node in enumerate(graph.nodes):
            before, after = graph.nodes[:at], graph.nodes[at + 1 :]
            if node.op == CONSTANT:
                yield self._with(
                    [*before, replace(node.but(value=None), op=INPUT), *after],
                    graph.outputs,
                )
            # An operand gets an input of its own.
            for place, operand in enumerate(node.operands):
                label = next(labels(graph.by_label))
                operands = (*node.operands[:place], label, *node.operands[place + 1 :])
                if operand != DRAWN:
                    own = (
                        self._source(label, operand)
                        if operand in node.read
                        else self._scalar(label, node)
                    )
                    nodes = [*before, own, replace(node, operands=operands), *after]
                    yield self._with(nodes, graph.outputs)

    def plainer_words(self) -> Iterator[GraphSpec]:
        graph = self._graph
        types = {graph.recipe.dtype, *(x.words["type"] for x in graph.nodes if x.words.get("type"))}
        for old, new in itertools.product(sorted(types, key=str), _PLAINEST_TYPES):
            dtype = new if graph.recipe.dtype is old else graph.recipe.dtype
            nodes = [x.but(type=new) if x.words.get("type") is old else x for x in graph.nodes]
            nodes = [x if new.is_quantized else x.but(per_channel=None, plain=None) for x in nodes]
            recipe = Recipe(dtype=dtype, opset=graph.recipe.opset, seed=graph.recipe.seed)
            yield replace(graph, recipe=recipe, nodes=tuple(nodes))
        for dtype in sorted(types, key=str):  # which an input that was cut from a result may have
            recipe = Recipe(dtype=dtype, opset=graph.recipe.opset, seed=graph.recipe.seed)
            nodes = [x.but(type=None) if x.words.get("type") is dtype else x for x in graph.nodes]
            yield replace(graph, recipe=recipe, nodes=tuple(nodes))
        yield replace(graph, recipe=replace(graph.recipe, opset=0))
        yield replace(graph, recipe=replace(graph.recipe, seed=0))
        for node in graph.nodes:
            usual = [
                key
                for key in node.told
                if not node.is_op
                or key not in words.field_defaults(OPS[node.op])
                or words.has_default(OPS[node.op], key)
            ]
            for keys in (usual, *([key] for key in usual)):
                yield self._changed({node.label: node.but(**dict.fromkeys(keys))})

    def smaller_sizes(self) -> Iterator[GraphSpec]:
        """All sizes that are alike go down together, since operands may have to agree."""
        graph = self._graph
        slots = [
            (node, key, place, number)
            for node in graph.nodes
            for key, value in (("", node.shape), *node.told.items())
            if not node.is_op or key not in named(OPS[node.op], Role.AXIS)
            for place, number in enumerate(value if isinstance(value, tuple) else (value,))
            if type(number) is int and number > 0 and key not in ("order", "power")
        ]
        shapes = [
            x for x in slots if not x[1] or x[1] in named(OPS[x[0].op], Role.OPERAND, Role.CHANNELS)
        ]
        for most in (1, 2, 4):
            yield from self._with_numbers([(x, min(x[3], most)) for x in shapes])
        for back in range(1, 7):
            yield self._changed({x.label: _without_axis(x, back) for x in graph.nodes})
        for number in sorted({x[3] for x in slots}, reverse=True):
            for lower in _lower(number):
                for some in (shapes, slots):
                    yield from self._with_numbers([(x, lower) for x in some if x[3] == number])
        for slot in slots:
            for lower in _lower(slot[3]):
                yield from self._with_numbers([(slot, lower)])

    def _with_numbers(
        self, changes: Iterable[tuple[tuple[NodeSpec, str, int, int], int]]
    ) -> Iterator[GraphSpec]:
        """As it is, and with each reshape left to find one of its sizes."""
        nodes: dict[str, NodeSpec] = {}
        for (first, key, place, _), number in changes:
            node = nodes.get(first.label, first)
            value: Any = node.words[key] if key else node.shape
            value = (
                (*value[:place], number, *value[place + 1 :])
                if isinstance(value, tuple)
                else number
            )
            nodes[node.label] = node.but(**{key: value}) if key else replace(node, shape=value)
        yield self._changed(nodes)
        reshapes = [nodes.get(x.label, x) for x in self._graph.ops if x.op == "reshape"]
        for at in (0, -1) if reshapes else ():
            opened = {}
            for node in (x for x in reshapes if -1 not in x.words["shape"] and x.words["shape"]):
                sizes = list(node.words["shape"])
                sizes[at] = -1
                opened[node.label] = node.but(shape=tuple(sizes))
            yield self._changed(nodes | opened)

    def _changed(self, nodes: Mapping[str, NodeSpec]) -> GraphSpec:
        graph = self._graph
        return replace(graph, nodes=tuple(nodes.get(x.label, x) for x in graph.nodes))

    def _with(
        self, nodes: Sequence[NodeSpec], outputs: Sequence[str], *, is_pruned: bool = False
    ) -> GraphSpec:
        """Without the inputs and constants that are no longer read, or even such ops."""
        results = {node.label for node in nodes if node.is_op}
        outputs = tuple(dict.fromkeys(x for x in outputs if label_of(x) in results))
        needed, kept = {*map(label_of, outputs), *self._unused}, []
        for node in nodes[::-1]:
            if node.label in needed or (node.is_op and not is_pruned):
                needed |= node.needs
                kept.append(node)
        is_free = any(isinstance(x, str) for node in kept for x in node.shape)
        return GraphSpec(
            self._graph.recipe, tuple(kept[::-1]), outputs, self._graph.free if is_free else ()
        )

    def _source(self, label: str, name: str) -> NodeSpec:
        """An input or a constant that is like this tensor."""
        assembly = self._assembly
        x = assembly.tensors[name]
        values = x.real(assembly.values[x][0]) if x.quantization.is_per_tensor else np.ones(1)
        largest, free = float(np.abs(values).max()), assembly.free_axes(x)
        is_usual = largest == 0 or 1 < largest <= 8
        own = {
            "type": None if x.dtype is self._graph.recipe.dtype else x.dtype,
            "plain": x.is_whole and x.dtype.is_quantized,
            "positive": bool(values.min() > 0) and x.dtype is not DType.BOOL,
            "power": 2 if is_usual else min(max(math.frexp(largest)[1], 0), 12),
        }
        shape = tuple(free.get(axis) or size for axis, size in enumerate(x.shape))
        kind = CONSTANT if x in assembly.constants else INPUT
        return NodeSpec(label, kind, (), {}, shape).but(**own)

    def _scalar(self, label: str, node: NodeSpec) -> NodeSpec:
        dtype = self._assembly.pieces[node.label].dtype
        return NodeSpec(label, INPUT).but(type=None if dtype is self._graph.recipe.dtype else dtype)


def _lower(number: int) -> list[int]:
    return sorted(x for x in {1, 2, number // 2, number - 1} if 0 < x < number)


def _without_axis(node: NodeSpec, back: int) -> NodeSpec:
    """In its own shape, and in those of the operands that it draws."""

    def cut(shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*shape[:-back], *shape[len(shape) - back + 1 :]) if len(shape) >= back else shape

    if not node.is_op:
        return replace(node, shape=cut(node.shape))
    keys = (key for key in named(OPS[node.op], Role.OPERAND) if key in node.words)
    return node.but(**{key: cut(node.words[key]) for key in keys})

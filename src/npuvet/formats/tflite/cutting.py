"""Makes a TFLite model of some of another's operators, or of one of its subgraphs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.content import Content
from npuvet.formats.network import Cut, Edge
from npuvet.formats.tflite import subgraphs
from npuvet.formats.tflite.buffers import with_buffers
from npuvet.formats.tflite.subgraphs import listed
from npuvet.formats.tflite.traits import SEEDED
from npuvet.tensor import Array

_TENSORS = ("inputs", "outputs", "intermediates")
_BLOCK_TENSORS = ("scales", "zeroPoints")


def cut_out(model: Any, subgraph: int, numbers: Mapping[Edge, int], cut: Cut) -> Content:
    """`numbers` are the places of the edges in that subgraph."""
    graph = model.subgraphs[subgraph]
    operators = [operation.native for operation in cut.operations]
    inputs, outputs = ([numbers[edge] for edge in edges] for edges in (cut.inputs, cut.outputs))
    used = [*inputs, *(n for op in operators for x in _TENSORS for n in listed(getattr(op, x)))]
    used += [n for each in used if each >= 0 for n in block_tensors(graph.tensors[each]).values()]
    places = {
        number: place for place, number in enumerate(dict.fromkeys(n for n in used if n >= 0))
    }

    part = _Part(
        model, subgraphs.reached(model, operators), None if cut.seed is None else cut.seed_at
    )
    tensors = [part.tensor(graph.tensors[number]) for number in places]
    for tensor in filter(block_tensors, tensors):
        table = tensor.quantization = copy.copy(tensor.quantization)
        table.details = copy.copy(table.details)
        for field, number in block_tensors(tensor).items():
            setattr(table.details, field, places.get(number, -1))
    for edge, form in cut.forms.items():
        if form.shape is not None and None not in form.shape and numbers[edge] in places:
            tensor = tensors[places[numbers[edge]]]
            tensor.shape, tensor.shapeSignature = list(form.shape), None
    for edge, values in cut.fixed.items():
        tensor = tensors[places[numbers[edge]]]
        tensor.shape, tensor.shapeSignature = list(values.shape), None
        tensor.buffer = part.buffer(values)

    first = schema.SubGraphT()
    first.tensors = tensors
    first.inputs, first.outputs = ([places[n] for n in each] for each in (inputs, outputs))
    first.operators = [part.operator(op.native, subgraph, op.index) for op in cut.operations]
    for operator in first.operators:
        for field in _TENSORS:
            setattr(operator, field, [places.get(n, -1) for n in listed(getattr(operator, field))])
    return part.pack(first, [])


def as_first(model: Any, subgraph: int) -> Content:
    """A model whose first subgraph is this one, since that is the one which every target runs."""
    part = _Part(model, subgraphs.reached(model, model.subgraphs[subgraph].operators or ()))
    own = [copy.copy(x) for x in model.signatureDefs or () if x.subgraphIndex == subgraph]
    for signature in own:
        signature.subgraphIndex = 0
    return part.pack(part.subgraph(subgraph), own)


def block_tensors(tensor: Any) -> dict[str, int]:
    """Of a tensor that is quantized in blocks, the tensors that hold its scales and zero points."""
    details = tensor.quantization and tensor.quantization.details
    return {field: getattr(details, field) for field in _BLOCK_TENSORS if hasattr(details, field)}


class _Part:
    """Copies tables, and gathers just the buffers and operator codes that they use."""

    def __init__(
        self, model: Any, nested: list[int], seed_at: Callable[..., int] | None = None
    ) -> None:
        self._model, self._seed_at = model, seed_at
        self._nested = {number: place for place, number in enumerate(nested, start=1)}
        self._buffers: list[Array] = []
        self._places: dict[int, int] = {}
        self._codes: dict[int, int] = {}

    def buffer(self, values: Array) -> int:
        self._buffers.append(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        return len(self._buffers)

    def tensor(self, original: Any) -> Any:
        tensor, data = copy.copy(original), self._model.buffers[original.buffer].data
        if data is None or not len(data):
            tensor.buffer = 0
            return tensor
        if original.buffer not in self._places:
            self._places[original.buffer] = self.buffer(data)
        tensor.buffer = self._places[original.buffer]
        return tensor

    def operator(self, original: Any, *place: int) -> Any:
        operator = subgraphs.renumbered(original, self._nested)
        if self._seed_at and subgraphs.kind(self._model, original) in SEEDED:
            operator.builtinOptionsType = schema.BuiltinOptions.RandomOptions
            operator.builtinOptions = schema.RandomOptionsT()
            operator.builtinOptions.seed = self._seed_at(*place)
            operator.builtinOptions.seed2 = self._seed_at(*place, "second")
        operator.opcodeIndex = self._codes.setdefault(original.opcodeIndex, len(self._codes))
        return operator

    def subgraph(self, number: int) -> Any:
        original = self._model.subgraphs[number]
        graph = copy.copy(original)
        graph.tensors = [self.tensor(tensor) for tensor in original.tensors or ()]
        operators = enumerate(original.operators or ())
        graph.operators = [self.operator(operator, number, index) for index, operator in operators]
        return graph

    def pack(self, first: Any, signatures: list[Any]) -> Content:
        model = schema.ModelT()
        model.version, model.description = self._model.version, "npuvet"
        model.subgraphs = [first, *map(self.subgraph, self._nested)]
        model.signatureDefs = signatures or None
        model.operatorCodes = [self._model.operatorCodes[number] for number in self._codes]
        return with_buffers(model, self._buffers)

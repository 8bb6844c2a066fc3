"""Makes a TFLite model of some of another's operators."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.network import Cut, Edge
from npuvet.formats.tflite import subgraphs
from npuvet.formats.tflite.buffers import AlignedBuffer
from npuvet.formats.tflite.traits import SEEDED
from npuvet.tensor import Array


def cut_out(model: Any, numbers: Mapping[Edge, int], cut: Cut) -> bytes:
    """`numbers` are the places of the edges in the model's first subgraph."""
    graph, *nested = model.subgraphs
    operators = [operation.native for operation in cut.operations]
    inputs, outputs = ([numbers[edge] for edge in edges] for edges in (cut.inputs, cut.outputs))
    used = [*inputs, *(n for op in operators for field in _TENSORS for n in _tensors(op, field))]
    places = {
        number: place for place, number in enumerate(dict.fromkeys(n for n in used if n >= 0))
    }

    part = _Part(model, cut)
    tensors = [part.tensor(graph.tensors[number]) for number in places]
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
    first.operators = [part.operator(op.native, 0, op.index) for op in cut.operations]
    for operator in first.operators:
        for field in _TENSORS:
            setattr(operator, field, [places.get(n, -1) for n in _tensors(operator, field)])
    kept = nested if any(map(subgraphs.called, operators)) else []
    return part.pack([first, *(part.subgraph(n) for n in range(1, 1 + len(kept)))])


_TENSORS = ("inputs", "outputs", "intermediates")


def _tensors(operator: Any, field: str) -> list[int]:
    numbers = getattr(operator, field)
    return [] if numbers is None else [int(number) for number in numbers]


class _Part:
    """Copies tables, and gathers just the buffers and operator codes that they use."""

    def __init__(self, model: Any, cut: Cut) -> None:
        self._model, self._cut = model, cut
        self._buffers: list[AlignedBuffer] = []
        self._places: dict[int, int] = {}
        self._codes: dict[int, int] = {}

    def buffer(self, values: Array) -> int:
        self._buffers.append(AlignedBuffer(np.ascontiguousarray(values)))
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
        operator = copy.copy(original)
        if self._cut.seed is not None and subgraphs.kind(self._model, original) in SEEDED:
            operator.builtinOptionsType = schema.BuiltinOptions.RandomOptions
            operator.builtinOptions = schema.RandomOptionsT()
            operator.builtinOptions.seed = self._cut.seed_at(*place)
            operator.builtinOptions.seed2 = self._cut.seed_at(*place, "second")
        operator.opcodeIndex = self._codes.setdefault(original.opcodeIndex, len(self._codes))
        return operator

    def subgraph(self, number: int) -> Any:
        original = self._model.subgraphs[number]
        graph = copy.copy(original)
        graph.tensors = [self.tensor(tensor) for tensor in original.tensors or ()]
        operators = enumerate(original.operators or ())
        graph.operators = [self.operator(operator, number, index) for index, operator in operators]
        return graph

    def pack(self, graphs: list[Any]) -> bytes:
        model = schema.ModelT()
        model.version, model.description = self._model.version, "npuvet"
        model.operatorCodes = [self._model.operatorCodes[number] for number in self._codes]
        model.subgraphs, model.buffers = graphs, [schema.BufferT(), *self._buffers]
        builder = flatbuffers.Builder(4096 + sum(each.data.nbytes for each in self._buffers))
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(memoryview(builder.Bytes)[builder.Head() :])

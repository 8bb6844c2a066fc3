"""Writes a Graph as a TFLite model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.model import Model
from npuvet.formats.tflite.operators import operator_for
from npuvet.graph import Graph
from npuvet.tensor import Array, Quantization, Tensor


def write(graph: Graph) -> Model:
    operators = [operator_for(node) for node in graph.nodes]
    used = (x for operator in operators for x in operator.inputs if x is not None)
    index = {x: at for at, x in enumerate(dict.fromkeys((*graph.tensors, *used)))}
    codes = list(dict.fromkeys((operator.name, operator.version) for operator in operators))

    model = schema.ModelT()
    model.version = 3
    model.description = "npuvet"
    model.buffers = [schema.BufferT()]
    model.operatorCodes = [_operator_code(*code) for code in codes]
    subgraph = schema.SubGraphT()
    model.subgraphs = [subgraph]
    subgraph.tensors = [_tensor(tensor, model.buffers) for tensor in index]
    subgraph.inputs = [index[tensor] for tensor in graph.inputs]
    subgraph.outputs = [index[tensor] for tensor in graph.outputs]
    subgraph.operators = []
    for node, operator in zip(graph.nodes, operators, strict=True):
        table = schema.OperatorT()
        table.opcodeIndex = codes.index((operator.name, operator.version))
        table.inputs = [-1 if x is None else index[x] for x in operator.inputs]
        table.outputs = [index[output] for output in node.outputs]
        if operator.options:
            table.builtinOptions = operator.options
            kind = type(operator.options).__name__.removesuffix("T")
            table.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        subgraph.operators.append(table)

    # Room for everything from the start, since the builder grows by doubling and copying.
    builder = flatbuffers.Builder(4096 + sum(_room(tensor) for tensor in index))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return Model(bytes(memoryview(builder.Bytes)[builder.Head() :]))


def _operator_code(name: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, name)
    table = schema.OperatorCodeT()
    table.builtinCode = code
    table.deprecatedBuiltinCode = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    table.version = version
    return table


def _tensor(tensor: Tensor, buffers: list[Any]) -> Any:
    table = schema.TensorT()
    table.name = tensor.name
    table.shape = list(tensor.shape)
    table.hasRank = True
    table.type = getattr(schema.TensorType, tensor.dtype.name)
    if tensor.is_scaled:
        table.quantization = _quantization(tensor.quantization)
    if tensor.data is not None:
        table.buffer = len(buffers)
        buffers.append(_AlignedBuffer(tensor.data))
    return table


def _quantization(quantization: Quantization) -> Any:
    table = schema.QuantizationParametersT()
    table.scale = np.array(quantization.scales, np.float32)
    table.zeroPoint = np.full(len(quantization.scales), quantization.zero_point, np.int64)
    table.quantizedDimension = quantization.axis
    return table


def _room(tensor: Tensor) -> int:
    return 12 * len(tensor.quantization.scales) + (0 if tensor.data is None else tensor.data.nbytes)


@dataclass(frozen=True)
class _AlignedBuffer:
    """The schema aligns a buffer's data to 16 bytes, and its Python classes forget to."""

    data: Array

    def Pack(self, builder: Any) -> int:
        builder.Prep(16, self.data.nbytes)
        table = schema.BufferT()
        table.data = self.data.reshape(-1).view(np.uint8)
        return int(table.Pack(builder))

"""Writes a Graph as a TFLite model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.graph import Graph, Node
from npuvet.ops.activation import Activation
from npuvet.ops.add import Add
from npuvet.ops.convolution import Conv2D, Convolution, DepthwiseConv2D
from npuvet.ops.fully_connected import FullyConnected
from npuvet.tensor import UNQUANTIZED, Array, DType, Quantization, Tensor

_ACTIVATIONS = {
    Activation.NONE: schema.ActivationFunctionType.NONE,
    Activation.RELU: schema.ActivationFunctionType.RELU,
    Activation.RELU6: schema.ActivationFunctionType.RELU6,
    Activation.RELU1: schema.ActivationFunctionType.RELU_N1_TO_1,
}


@dataclass(frozen=True)
class _Operator:
    """A node as TFLite has it. Delegates go by `version`, so it is the converter's choice."""

    code: int
    version: int
    options: Any
    inputs: Sequence[Tensor | None]


def _conv2d(op: Conv2D, inputs: Sequence[Tensor]) -> _Operator:
    version = 3 if inputs[0].dtype is DType.INT8 else 1
    options = _window_options(schema.Conv2DOptionsT(), op)
    return _Operator(schema.BuiltinOperator.CONV_2D, version, options, _with_bias(op, inputs))


def _depthwise_conv2d(op: DepthwiseConv2D, inputs: Sequence[Tensor]) -> _Operator:
    x, weights = inputs[:2]
    version = 3 if x.dtype is DType.INT8 else 1 if op.dilation == (1, 1) else 2
    options = _window_options(schema.DepthwiseConv2DOptionsT(), op)
    options.depthMultiplier = weights.shape[3] // x.shape[3]
    code = schema.BuiltinOperator.DEPTHWISE_CONV_2D
    return _Operator(code, version, options, _with_bias(op, inputs))


def _fully_connected(op: FullyConnected, inputs: Sequence[Tensor]) -> _Operator:
    version = 5 if op.keep_dims else 4 if inputs[0].dtype is DType.INT8 else 1
    options = schema.FullyConnectedOptionsT()
    options.fusedActivationFunction = _ACTIVATIONS[op.activation]
    options.keepNumDims = op.keep_dims
    code = schema.BuiltinOperator.FULLY_CONNECTED
    return _Operator(code, version, options, [*inputs, None][:3])


def _add(op: Add, inputs: Sequence[Tensor]) -> _Operator:
    options = schema.AddOptionsT()
    options.fusedActivationFunction = _ACTIVATIONS[op.activation]
    version = 2 if inputs[0].dtype is DType.INT8 else 1
    return _Operator(schema.BuiltinOperator.ADD, version, options, inputs)


_OPERATORS: dict[type, Callable[[Any, Sequence[Tensor]], _Operator]] = {
    Conv2D: _conv2d,
    DepthwiseConv2D: _depthwise_conv2d,
    FullyConnected: _fully_connected,
    Add: _add,
}


def _window_options(options: Any, op: Convolution) -> Any:
    options.padding = getattr(schema.Padding, op.padding.name)
    options.strideH, options.strideW = op.stride
    options.dilationHFactor, options.dilationWFactor = op.dilation
    options.fusedActivationFunction = _ACTIVATIONS[op.activation]
    return options


def _with_bias(op: Convolution, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """LiteRT's convolutions need a bias tensor, so "no bias" is zeros, as from the converter."""
    if len(inputs) == 3:
        return inputs
    x, weights = inputs
    zeros = np.zeros(weights.shape[op.channel_axis])
    return [x, weights, op.bias(f"{weights.name}_bias", x, weights, zeros)]


def write(graph: Graph) -> bytes:
    operators = [_operator(node) for node in graph.nodes]
    used = (x for operator in operators for x in operator.inputs if x is not None)
    index = {x: at for at, x in enumerate(dict.fromkeys((*graph.tensors, *used)))}
    codes = list(dict.fromkeys((operator.code, operator.version) for operator in operators))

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
        table.opcodeIndex = codes.index((operator.code, operator.version))
        table.inputs = [-1 if x is None else index[x] for x in operator.inputs]
        table.outputs = [index[output] for output in node.outputs]
        table.builtinOptions = operator.options
        kind = type(operator.options).__name__.removesuffix("T")
        table.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        subgraph.operators.append(table)

    # Room for everything from the start, since the builder grows by doubling and copying.
    builder = flatbuffers.Builder(4096 + sum(_room(tensor) for tensor in index))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def _operator(node: Node) -> _Operator:
    return _OPERATORS[type(node.op)](node.op, node.inputs)


def _operator_code(code: int, version: int) -> Any:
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
    if tensor.quantization is not UNQUANTIZED:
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

"""Each op as TFLite has it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.model import InexpressibleError
from npuvet.graph import Node
from npuvet.ops import binary, curves, indexing, movement, reduction, unary
from npuvet.ops.activation import Activation
from npuvet.ops.add import Add, Sub
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.ops.convolution import Conv2D, DepthwiseConv2D
from npuvet.ops.convolution_kinds import TransposedConv2D
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.pooling import AveragePool, MaxPool
from npuvet.ops.resize import Coordinates, Nearest, ResizeBilinear, ResizeNearest
from npuvet.ops.softmax import Softmax
from npuvet.tensor import DType, Tensor

# Each operator's version in uint8, int8, int16 and float32, since delegates go by it. 0 where the
# operator does not have the type. They follow the converter's op_version.cc, except that CONV_2D,
# DEPTHWISE_CONV_2D and FULLY_CONNECTED in int16 get the version that it keeps for int16 weights:
# it gives int8 weights none of their own unless the options name the bias's type.
_VERSIONS = {
    "ADD": (1, 2, 3, 1),
    "ARG_MAX": (1, 2, 0, 1),
    "AVERAGE_POOL_2D": (1, 2, 3, 1),
    "BATCH_MATMUL": (0, 2, 3, 1),
    "CONCATENATION": (1, 2, 3, 1),
    "CONV_2D": (1, 3, 4, 1),
    "DEPTH_TO_SPACE": (1, 2, 0, 1),
    "DEPTHWISE_CONV_2D": (1, 3, 5, 1),
    "DEQUANTIZE": (1, 2, 3, 0),
    "FULLY_CONNECTED": (1, 4, 7, 1),
    "GATHER": (1, 2, 4, 1),
    "GELU": (2, 2, 1, 1),
    "HARD_SWISH": (1, 1, 0, 1),
    "LEAKY_RELU": (1, 1, 2, 1),
    "LOGISTIC": (1, 2, 3, 1),
    "MAX_POOL_2D": (1, 2, 3, 1),
    "MAXIMUM": (1, 2, 4, 1),
    "MEAN": (1, 2, 3, 1),
    "MINIMUM": (1, 2, 4, 1),
    "MUL": (1, 2, 4, 1),
    "PAD": (1, 2, 3, 1),
    "PRELU": (1, 1, 1, 1),
    "QUANTIZE": (1, 1, 1, 1),
    "REDUCE_MAX": (1, 2, 3, 1),
    "RELU": (2, 2, 3, 1),
    "RELU6": (1, 2, 3, 1),
    "RESHAPE": (1, 1, 1, 1),
    "RESIZE_BILINEAR": (1, 2, 4, 1),
    "RESIZE_NEAREST_NEIGHBOR": (1, 2, 4, 1),
    "RSQRT": (0, 2, 3, 1),
    "SLICE": (1, 2, 4, 1),
    "SOFTMAX": (1, 2, 3, 1),
    "SPACE_TO_DEPTH": (1, 2, 0, 1),
    "SPLIT": (1, 2, 4, 1),
    "SPLIT_V": (1, 2, 1, 1),
    "SQUARED_DIFFERENCE": (0, 2, 0, 1),
    "STRIDED_SLICE": (1, 2, 1, 1),
    "SUB": (1, 2, 5, 1),
    "SUM": (1, 2, 1, 1),
    "TANH": (1, 2, 3, 1),
    "TRANSPOSE": (1, 2, 5, 1),
    "TRANSPOSE_CONV": (1, 2, 2, 1),
}
_COLUMNS = {DType.UINT8: 0, DType.INT8: 1, DType.INT16: 2, DType.FLOAT32: 3, DType.INT32: 3}
_ACTIVATIONS = {
    Activation.NONE: schema.ActivationFunctionType.NONE,
    Activation.RELU: schema.ActivationFunctionType.RELU,
    Activation.RELU6: schema.ActivationFunctionType.RELU6,
    Activation.RELU1: schema.ActivationFunctionType.RELU_N1_TO_1,
}


@dataclass(frozen=True)
class Operator:
    name: str
    version: int
    options: Any
    inputs: Sequence[Tensor | None]


def operator_for(node: Node) -> Operator:
    return _ROWS[type(node.op)](node.op, node)


def _operator(
    name: str,
    node: Node,
    options: str = "",
    fields: Mapping[str, Any] | None = None,
    *,
    inputs: Sequence[Tensor | None] = (),
    since: int = 1,
) -> Operator:
    """`since` is the version that its attributes need."""
    dtype = node.inputs[0].dtype
    version = _VERSIONS[name][_COLUMNS[dtype]]
    _require(version > 0, f"{dtype.value} {name}")
    table = getattr(schema, f"{options}OptionsT")() if options else None
    for field, value in (fields or {}).items():
        setattr(table, field, value)
    return Operator(name, max(version, since), table, inputs or node.inputs)


def _require(possible: bool, what: str) -> None:
    if not possible:
        raise InexpressibleError(f"TFLite has no {what}")


def _numbers(node: Node, name: str, values: Any) -> Tensor:
    data = np.array(values, np.int32)
    return Tensor(f"{node.outputs[0].name}_{name}", data.shape, DType.INT32, data=data)


def _fused(op: Any) -> dict[str, Any]:
    return {"fusedActivationFunction": _ACTIVATIONS[op.activation]}


def _window(op: Any) -> dict[str, Any]:
    _require(not any(op.pads), "explicit pads")
    padding = getattr(schema.Padding, op.padding.name)
    return {"padding": padding, "strideH": op.stride[0], "strideW": op.stride[1], **_fused(op)}


def _convolution(op: Conv2D | DepthwiseConv2D, node: Node) -> Operator:
    x, weights, *bias = node.inputs
    fields = {**_window(op), "dilationHFactor": op.dilation[0], "dilationWFactor": op.dilation[1]}
    # LiteRT's convolutions need a bias tensor, so "no bias" is zeros, as from the converter.
    zeros = np.zeros(weights.shape[op.channel_axis])
    inputs = [x, weights, *(bias or [op.bias(f"{weights.name}_bias", x, weights, zeros)])]
    if isinstance(op, Conv2D):
        since = 6 if weights.shape[3] < x.shape[3] else 1
        return _operator("CONV_2D", node, "Conv2D", fields, inputs=inputs, since=since)
    fields["depthMultiplier"] = weights.shape[3] // x.shape[3]
    since = 1 if op.dilation == (1, 1) else 2
    return _operator(
        "DEPTHWISE_CONV_2D", node, "DepthwiseConv2D", fields, inputs=inputs, since=since
    )


def _transposed_convolution(op: TransposedConv2D, node: Node) -> Operator:
    x, weights, *bias = node.inputs
    inputs = [_numbers(node, "shape", node.outputs[0].shape), weights, x, *bias]
    since = 4 if op.activation is not Activation.NONE else 3 if bias else 1
    return _operator(
        "TRANSPOSE_CONV", node, "TransposeConv", _window(op), inputs=inputs, since=since
    )


def _fully_connected(op: FullyConnected, node: Node) -> Operator:
    fields, inputs = {**_fused(op), "keepNumDims": op.keep_dims}, [*node.inputs, None][:3]
    since = 5 if op.keep_dims else 1
    return _operator("FULLY_CONNECTED", node, "FullyConnected", fields, inputs=inputs, since=since)


def _add(op: Add, node: Node) -> Operator:
    name = "Sub" if isinstance(op, Sub) else "Add"
    since = 3 if isinstance(op, Sub) and _broadcasts_five_axes(node) else 1
    # The other way, int16 needs scales that are powers of two.
    return _operator(name.upper(), node, name, {**_fused(op), "potScaleInt16": False}, since=since)


def _mul(op: binary.Mul, node: Node) -> Operator:
    a, b, output = (x.quantization.scale for x in (*node.inputs, *node.outputs))
    since = 3 if node.outputs[0].is_scaled and a * b >= output else 1
    return _operator("MUL", node, "Mul", _fused(op), since=since)


def _extreme(op: binary.Maximum | binary.Minimum, node: Node) -> Operator:
    name = "MINIMUM" if isinstance(op, binary.Minimum) else "MAXIMUM"
    return _operator(name, node, "MaximumMinimum", since=3 if _broadcasts_five_axes(node) else 1)


def _broadcasts_five_axes(node: Node) -> bool:
    a, b = node.inputs
    return a.shape != b.shape and len(node.outputs[0].shape) > 4


def _pool(op: AveragePool | MaxPool, node: Node) -> Operator:
    _require(not op.ceil, "ceil mode")
    _require(isinstance(op, MaxPool) or not op.count_pads, "average that counts the padding")
    fields = {**_window(op), "filterHeight": op.kernel[0], "filterWidth": op.kernel[1]}
    name = "MAX_POOL_2D" if isinstance(op, MaxPool) else "AVERAGE_POOL_2D"
    return _operator(name, node, "Pool2D", fields)


def _softmax(op: Softmax, node: Node) -> Operator:
    _require(op.axis in (-1, len(node.inputs[0].shape) - 1), "softmax but over the last axis")
    return _operator("SOFTMAX", node, "Softmax", {"beta": op.beta})


def _resize(op: ResizeBilinear | ResizeNearest, node: Node) -> Operator:
    _require(op.coordinates is not Coordinates.PYTORCH_HALF_PIXEL, "pytorch_half_pixel coordinates")
    half_pixel = op.coordinates is Coordinates.HALF_PIXEL
    corners = op.coordinates is Coordinates.ALIGN_CORNERS
    fields = {"alignCorners": corners, "halfPixelCenters": half_pixel}
    name, options, since = "RESIZE_BILINEAR", "ResizeBilinear", 3 if half_pixel else 1
    if isinstance(op, ResizeNearest):
        _require(op.nearest is Nearest.USUAL, f"nearest mode {op.nearest.value}")
        name, options, since = (
            "RESIZE_NEAREST_NEIGHBOR",
            "ResizeNearestNeighbor",
            3 if corners else since,
        )
    inputs = [*node.inputs, _numbers(node, "size", op.size)]
    return _operator(name, node, options, fields, inputs=inputs, since=since)


def _split(op: movement.Split, node: Node) -> Operator:
    (x,), axis, fields = node.inputs, _numbers(node, "axis", op.axis), {"numSplits": len(op.parts)}
    if len(set(op.parts)) == 1:
        return _operator(
            "SPLIT", node, "Split", fields, inputs=[axis, x], since=3 * (x.dtype is DType.INT32)
        )
    return _operator(
        "SPLIT_V", node, "SplitV", fields, inputs=[x, _numbers(node, "parts", op.parts), axis]
    )


def _depth_to_space(op: indexing.DepthToSpace, node: Node) -> Operator:
    _require(not op.channels_first, "depth to space with the channels first")
    return _operator("DEPTH_TO_SPACE", node, "DepthToSpace", {"blockSize": op.block})


def _transpose(op: movement.Transpose, node: Node) -> Operator:
    inputs, axes = [*node.inputs, _numbers(node, "order", op.order)], len(op.order)
    since = 8 if axes > 6 else {5: 4, 6: 6}.get(axes, 1)
    return _operator("TRANSPOSE", node, "Transpose", inputs=inputs, since=since)


def _quantize(op: Quantize, node: Node) -> Operator:
    since = 2 if node.outputs[0].dtype is DType.INT16 else 1
    return _operator("QUANTIZE", node, "Quantize", since=since)


Row = Callable[[Any, Node], Operator]


def _row(
    name: str,
    options: str = "",
    fields: Callable[[Any], Mapping[str, Any]] = lambda op: {},
    operands: Callable[[Any], Mapping[str, Any]] = lambda op: {},
    *,
    five_axes: int = 1,
) -> Row:
    """An operator whose attributes go into its options' `fields`, or into int32 `operands`.

    With more than four axes it needs the version `five_axes`.
    """

    def row(op: Any, node: Node) -> Operator:
        inputs = [*node.inputs, *(_numbers(node, *each) for each in operands(op).items())]
        since = five_axes if any(len(x.shape) > 4 for x in node.inputs) else 1
        return _operator(name, node, options, fields(op), inputs=inputs, since=since)

    return row


def _reducer(name: str) -> Row:
    return _row(
        name, "Reducer", lambda op: {"keepDims": op.keep_dims}, lambda op: {"axes": op.axes}
    )


_ROWS: dict[type, Row] = {
    Conv2D: _convolution,
    DepthwiseConv2D: _convolution,
    TransposedConv2D: _transposed_convolution,
    FullyConnected: _fully_connected,
    BatchMatMul: _row(
        "BATCH_MATMUL", "BatchMatMul", lambda op: {"adjX": op.transpose_a, "adjY": op.transpose_b}
    ),
    Add: _add,
    Sub: _add,
    binary.Mul: _mul,
    binary.Maximum: _extreme,
    binary.Minimum: _extreme,
    binary.SquaredDifference: _row("SQUARED_DIFFERENCE", "SquaredDifference"),
    binary.PRelu: _row("PRELU"),
    AveragePool: _pool,
    MaxPool: _pool,
    reduction.Mean: _reducer("MEAN"),
    reduction.Sum: _reducer("SUM"),
    reduction.ReduceMax: _reducer("REDUCE_MAX"),
    reduction.ArgMax: _row(
        "ARG_MAX",
        "ArgMax",
        lambda op: {"outputType": schema.TensorType.INT32},
        lambda op: {"axis": op.axes[0]},
    ),
    Softmax: _softmax,
    unary.Clamp: lambda op, node: _operator(op.activation.name, node),
    unary.LeakyRelu: _row("LEAKY_RELU", "LeakyRelu", lambda op: {"alpha": op.alpha}),
    curves.Logistic: _row("LOGISTIC"),
    curves.Tanh: _row("TANH"),
    curves.HardSwish: _row("HARD_SWISH", "HardSwish"),
    curves.Gelu: _row("GELU", "Gelu", lambda op: {"approximate": op.approximate}),
    curves.Rsqrt: _row("RSQRT"),
    ResizeBilinear: _resize,
    ResizeNearest: _resize,
    movement.Concatenation: _row("CONCATENATION", "Concatenation", lambda op: {"axis": op.axis}),
    movement.Split: _split,
    movement.Pad: _row(
        "PAD",
        "Pad",
        operands=lambda op: {"pads": list(zip(op.before, op.after, strict=True))},
        five_axes=4,
    ),
    movement.Reshape: _row("RESHAPE", operands=lambda op: {"shape": op.shape}),
    movement.Transpose: _transpose,
    indexing.Slice: _row(
        "SLICE",
        "Slice",
        operands=lambda op: {"begin": op.begin, "size": np.subtract(op.end, op.begin)},
        five_axes=5,
    ),
    indexing.StridedSlice: _row(
        "STRIDED_SLICE",
        "StridedSlice",
        lambda op: {"shrinkAxisMask": sum(1 << axis for axis in set(op.drop))},
        lambda op: {"begin": op.begin, "end": op.end, "stride": op.stride},
        five_axes=4,
    ),
    indexing.Gather: _row("GATHER", "Gather", lambda op: {"axis": op.axis}),
    indexing.DepthToSpace: _depth_to_space,
    indexing.SpaceToDepth: _row(
        "SPACE_TO_DEPTH", "SpaceToDepth", lambda op: {"blockSize": op.block}
    ),
    Quantize: _quantize,
    Dequantize: _row("DEQUANTIZE", "Dequantize"),
}

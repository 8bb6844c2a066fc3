"""Each op as ONNX has it. A row returns the name of the op's real result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from npuvet.formats.onnx.draft import Draft
from npuvet.graph import Node
from npuvet.ops import binary, curves, indexing, movement, reduction, unary
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.add import Add, Sub
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.ops.convolution import Conv2D, Convolution, DepthwiseConv2D
from npuvet.ops.convolution_kinds import TransposedConv2D
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.pooling import AveragePool, MaxPool, Pool
from npuvet.ops.resize import Coordinates, Nearest, Resize, ResizeBilinear, ResizeNearest
from npuvet.ops.softmax import Softmax
from npuvet.ops.window import Slide

IMAGE_OPS = (
    Convolution,
    TransposedConv2D,
    Pool,
    Resize,
    indexing.DepthToSpace,
    indexing.SpaceToDepth,
)

Row = Callable[[Draft, Any, Node], str]


def write_node(draft: Draft, node: Node) -> None:
    op = node.op
    if isinstance(op, movement.Split):
        parts = [f"{output.name}_real" for output in node.outputs]
        x, sizes = draft.read(node.inputs[0]), draft.constant(op.parts)
        draft.node("Split", x, sizes, outputs=parts, axis=draft.axis(op.axis))
    else:
        result = _ROWS[type(op)](draft, op, node)
        parts = [_activated(draft, op.activation, result) if isinstance(op, FusedOp) else result]
    for real, output in zip(parts, node.outputs, strict=True):
        draft.store(real, output)


def _activated(draft: Draft, activation: Activation, x: str) -> str:
    if activation is Activation.NONE:
        return x
    if activation is Activation.RELU:
        return draft.node("Relu", x)
    return draft.node(
        "Clip", x, *(draft.constant(limit, np.float32) for limit in activation.limits)
    )


def _pads(down: Slide, across: Slide) -> list[int]:
    return [down.pads[0], across.pads[0], down.pads[1], across.pads[1]]


def _convolution(draft: Draft, op: Convolution, node: Node) -> str:
    x, weights, *bias = node.inputs
    data = weights.values.transpose((3, 0, 1, 2) if op.channel_axis else (0, 3, 1, 2))
    return draft.node(
        "Conv",
        draft.read(x),
        draft.read(weights, data),
        *map(draft.read, bias),
        kernel_shape=weights.shape[1:3],
        strides=op.stride,
        dilations=op.dilation,
        pads=_pads(*op.slides(x.shape, weights.shape)),
        group=x.shape[3] // data.shape[1],
    )


def _transposed_convolution(draft: Draft, op: TransposedConv2D, node: Node) -> str:
    x, weights, *bias = node.inputs
    spans = [op.span(x.shape, weights.shape, axis) for axis in (1, 2)]
    spare = [covered - before - size for covered, before, size in spans]
    return draft.node(
        "ConvTranspose",
        draft.read(x),
        draft.read(weights, weights.values.transpose(3, 0, 1, 2), axis=1),
        *map(draft.read, bias),
        kernel_shape=weights.shape[1:3],
        strides=op.stride,
        pads=[*(before for _, before, _ in spans), *(max(each, 0) for each in spare)],
        output_padding=[max(-each, 0) for each in spare],
    )


def _fully_connected(draft: Draft, op: FullyConnected, node: Node) -> str:
    """Gemm takes only matrices. An input of more axes is reshaped, under its own quantization."""
    (x, weights, *bias), (output,) = node.inputs, node.outputs
    rows = draft.read(x)
    if x.shape != (rows_shape := (int(np.prod(x.shape)) // weights.shape[1], weights.shape[1])):
        rows = draft.requantized(draft.node("Reshape", rows, draft.constant(rows_shape)), x)
    result = draft.node("Gemm", rows, draft.read(weights), *map(draft.read, bias), transB=1)
    if len(output.shape) == 2:
        return result
    result = draft.requantized(_activated(draft, op.activation, result), output)
    return draft.node("Reshape", result, draft.constant(output.shape))


def _batch_matmul(draft: Draft, op: BatchMatMul, node: Node) -> str:
    operands = []
    for x, transposed in zip(node.inputs, (op.transpose_a, op.transpose_b), strict=True):
        if transposed and x.data is None:
            *stack, rows, columns = range(len(x.shape))
            turned = draft.node("Transpose", draft.read(x), perm=[*stack, columns, rows])
            operands.append(draft.requantized(turned, x))
        else:
            operands.append(draft.read(x, x.values.swapaxes(-1, -2) if transposed else None))
    return draft.node("MatMul", *operands)


def _squared_difference(draft: Draft, op: binary.SquaredDifference, node: Node) -> str:
    difference = draft.node("Sub", *map(draft.read, node.inputs))
    return draft.node("Mul", difference, difference)


def _pool(draft: Draft, op: Pool, node: Node) -> str:
    (x,) = node.inputs
    if op.ceil and any(map(_drops_a_window, op.slides(x.shape))):
        draft.require_opset(22)  # before it, ONNX's shape rule keeps that window
    average: dict[str, Any] = (
        {"count_include_pad": op.count_pads} if isinstance(op, AveragePool) else {}
    )
    return draft.node(
        "AveragePool" if average else "MaxPool",
        draft.read(x),
        kernel_shape=op.kernel,
        strides=op.stride,
        pads=_pads(*op.slides(x.shape)),
        ceil_mode=op.ceil,
        **average,
    )


def _drops_a_window(slide: Slide) -> bool:
    """Whether rounding up would add a window that starts past the input."""
    return (slide.positions - 1) * slide.stride + slide.extent < slide.size + sum(slide.pads)


def _softmax(draft: Draft, op: Softmax, node: Node) -> str:
    x = draft.read(node.inputs[0])
    if op.beta != 1:
        x = draft.node("Mul", x, draft.constant(op.beta, np.float32))
    return draft.node("Softmax", x, axis=draft.axis(op.axis))


def _arg_max(draft: Draft, op: reduction.ArgMax, node: Node) -> str:
    places = draft.node("ArgMax", draft.read(node.inputs[0]), axis=op.axes[0], keepdims=0)
    return draft.node("Cast", places, to=TensorProto.INT32)


def _gelu(draft: Draft, op: curves.Gelu, node: Node) -> str:
    draft.require_opset(20)
    form = "tanh" if op.approximate else "none"
    return draft.node("Gelu", draft.read(node.inputs[0]), approximate=form)


def _resize(draft: Draft, op: Resize, node: Node) -> str:
    mode: dict[str, Any] = {
        "mode": "linear",
        "coordinate_transformation_mode": op.coordinates.value,
    }
    if isinstance(op, ResizeNearest):
        usual = "floor" if op.coordinates is Coordinates.ASYMMETRIC else "round_prefer_ceil"
        mode.update(
            mode="nearest", nearest_mode=usual if op.nearest is Nearest.USUAL else op.nearest.value
        )
    sizes = draft.constant(draft.per_axis(node.outputs[0].shape))
    return draft.node("Resize", draft.read(node.inputs[0]), "", "", sizes, **mode)


def _slice(draft: Draft, op: indexing.StridedSlice, node: Node) -> str:
    (x,) = node.inputs
    numbers = map(draft.constant, (op.begin, op.end, range(len(x.shape)), op.stride))
    result = draft.node("Slice", draft.read(x), *numbers)
    if not op.drop:
        return result
    return draft.node("Squeeze", draft.requantized(result, x), draft.constant(sorted(set(op.drop))))


def _row(
    kind: str,
    attributes: Callable[[Draft, Any], dict[str, Any]] = lambda draft, op: {},
    operand: Callable[[Draft, Any], Any] | None = None,
) -> Row:
    """One node, whose attributes may also include one int64 `operand`."""

    def row(draft: Draft, op: Any, node: Node) -> str:
        inputs = list(map(draft.read, node.inputs))
        if operand:
            inputs.append(draft.constant(operand(draft, op)))
        return draft.node(kind, *inputs, **attributes(draft, op))

    return row


def _reducer(kind: str) -> Row:
    return _row(
        kind,
        lambda _, op: {"keepdims": op.keep_dims},
        lambda draft, op: list(map(draft.axis, op.axes)),
    )


def _on_axis(draft: Draft, op: Any) -> dict[str, Any]:
    return {"axis": draft.axis(op.axis)}


def _itself(draft: Draft, op: Any, node: Node) -> str:
    return draft.read(node.inputs[0])


_ROWS: dict[type, Row] = {
    Conv2D: _convolution,
    DepthwiseConv2D: _convolution,
    TransposedConv2D: _transposed_convolution,
    FullyConnected: _fully_connected,
    BatchMatMul: _batch_matmul,
    Add: _row("Add"),
    Sub: _row("Sub"),
    binary.Mul: _row("Mul"),
    binary.Maximum: _row("Max"),
    binary.Minimum: _row("Min"),
    binary.SquaredDifference: _squared_difference,
    binary.PRelu: _row("PRelu"),
    AveragePool: _pool,
    MaxPool: _pool,
    reduction.Mean: _reducer("ReduceMean"),
    reduction.Sum: _reducer("ReduceSum"),
    reduction.ReduceMax: _reducer("ReduceMax"),
    reduction.ArgMax: _arg_max,
    Softmax: _softmax,
    unary.Clamp: _itself,
    unary.LeakyRelu: _row("LeakyRelu", lambda _, op: {"alpha": op.alpha}),
    curves.Logistic: _row("Sigmoid"),
    curves.Tanh: _row("Tanh"),
    curves.HardSwish: _row("HardSwish"),
    curves.Gelu: _gelu,
    curves.Rsqrt: lambda draft, op, node: draft.node("Reciprocal", _row("Sqrt")(draft, op, node)),
    ResizeBilinear: _resize,
    ResizeNearest: _resize,
    movement.Concatenation: _row("Concat", _on_axis),
    movement.Pad: _row(
        "Pad", operand=lambda draft, op: draft.per_axis(op.before) + draft.per_axis(op.after)
    ),
    movement.Reshape: _row("Reshape", operand=lambda _, op: op.shape),
    movement.Transpose: _row("Transpose", lambda _, op: {"perm": op.order}),
    indexing.Slice: _slice,
    indexing.StridedSlice: _slice,
    indexing.Gather: _row("Gather", _on_axis),
    indexing.DepthToSpace: _row(
        "DepthToSpace",
        lambda _, op: {"blocksize": op.block, "mode": "CRD" if op.channels_first else "DCR"},
    ),
    indexing.SpaceToDepth: _row("SpaceToDepth", lambda _, op: {"blocksize": op.block}),
    Quantize: _itself,
    Dequantize: _itself,
}

"""What each TFLite operator means, in npuvet's ops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.importing import (
    Call,
    ImportedStep,
    Operands,
    Values,
    meaning_of,
    moved,
    require,
)
from npuvet.formats.network import Network
from npuvet.formats.steps import Step
from npuvet.graph import Op
from npuvet.ops import binary, curves, indexing, movement, reduction, unary
from npuvet.ops.activation import Activation
from npuvet.ops.add import Add, Sub
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.ops.convolution import Conv2D, DepthwiseConv2D
from npuvet.ops.convolution_kinds import TransposedConv2D
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.pooling import AveragePool, MaxPool
from npuvet.ops.resize import Coordinates, ResizeBilinear, ResizeNearest
from npuvet.ops.softmax import Softmax
from npuvet.ops.window import Padding
from npuvet.tensor import DType

_FUSED = schema.ActivationFunctionType
_ACTIVATIONS = {
    _FUSED.NONE: Activation.NONE,
    _FUSED.RELU: Activation.RELU,
    _FUSED.RELU6: Activation.RELU6,
    _FUSED.RELU_N1_TO_1: Activation.RELU1,
}

# From an operator's options, its operands and the type of its first output.
Row = Callable[[Any, Operands, Any], Call]


def meaning(network: Network, step: Step, values: Values) -> ImportedStep:
    """Raises UnimportableError."""
    operation = step.operation
    require(operation.kind in _ROWS and len(step.operations) == 1 and operation.outputs)
    options = operation.native.builtinOptions
    operands = Operands(operation.inputs, values)
    call = _ROWS[operation.kind](options, operands, operation.outputs[0].dtype)
    if fused := getattr(options, "fusedActivationFunction", 0):
        require(fused in _ACTIVATIONS)
        call = replace(call, op=replace(call.op, activation=_ACTIVATIONS[fused]))  # type: ignore[type-var]
    return meaning_of(call, operation.outputs, requantizes=operation.kind == "CONCATENATION")


def _window(options: Any) -> dict[str, Any]:
    require(options)
    padding = Padding.SAME if options.padding == schema.Padding.SAME else Padding.VALID
    return {"padding": padding, "stride": (options.strideH, options.strideW)}


def _convolution(kind: type[Conv2D | DepthwiseConv2D]) -> Row:
    def row(options: Any, operands: Operands, dtype: Any) -> Call:
        window = _window(options)
        dilation = options.dilationHFactor, options.dilationWFactor
        return Call(kind(**window, dilation=dilation), operands.tensors())

    return row


def _transposed_convolution(options: Any, operands: Operands, dtype: Any) -> Call:
    op = TransposedConv2D(**_window(options))
    tensors = [operands.tensor(number) for number in (2, 1, 3) if operands.has(number)]
    require(op.shapes([x.shape for x in tensors])[0] == operands.numbers(0))
    return Call(op, tensors)


def _fully_connected(options: Any, operands: Operands, dtype: Any) -> Call:
    require(not options or not options.weightsFormat)
    return Call(FullyConnected(keep_dims=bool(options and options.keepNumDims)), operands.tensors())


def _batch_matmul(options: Any, operands: Operands, dtype: Any) -> Call:
    turned = {"transpose_a": options.adjX, "transpose_b": options.adjY} if options else {}
    return Call(BatchMatMul(**turned), operands.tensors())


def _pool(kind: type[AveragePool | MaxPool]) -> Row:
    def row(options: Any, operands: Operands, dtype: Any) -> Call:
        window = _window(options)
        op = kind(**window, kernel=(options.filterHeight, options.filterWidth))
        return Call(op, operands.tensors(1))

    return row


def _reduction(kind: type[reduction.Reduction]) -> Row:
    def row(options: Any, operands: Operands, dtype: Any) -> Call:
        x = operands.tensor(0)
        axes = tuple({axis % len(x.shape) for axis in operands.numbers(1)})
        return Call(kind(axes=axes, keep_dims=getattr(options, "keepDims", False)), [x])

    return row


def _resize(kind: type[ResizeBilinear | ResizeNearest]) -> Row:
    def row(options: Any, operands: Operands, dtype: Any) -> Call:
        corners, centres = (getattr(options, f, 0) for f in ("alignCorners", "halfPixelCenters"))
        require(not (corners and centres))
        coordinates = Coordinates.HALF_PIXEL if centres else Coordinates.ASYMMETRIC
        height, width = operands.numbers(1)
        op = kind(
            size=(height, width), coordinates=Coordinates.ALIGN_CORNERS if corners else coordinates
        )
        return Call(op, operands.tensors(1))

    return row


def _split(options: Any, operands: Operands, dtype: Any) -> Call:
    x, (axis,) = operands.tensor(1), operands.numbers(0)
    parts = (x.shape[axis] // options.numSplits,) * options.numSplits
    return Call(movement.Split(axis=axis, parts=parts), [x])


def _split_by_sizes(options: Any, operands: Operands, dtype: Any) -> Call:
    x, sizes, (axis,) = operands.tensor(0), operands.numbers(1), operands.numbers(2)
    rest = x.shape[axis] - sum(size for size in sizes if size > 0)
    return Call(movement.Split(axis=axis, parts=tuple(rest if s < 0 else s for s in sizes)), [x])


def _pad(options: Any, operands: Operands, dtype: Any) -> Call:
    pads = operands.numbers(1)
    return Call(movement.Pad(before=pads[::2], after=pads[1::2]), operands.tensors(1))


def _pack(options: Any, operands: Operands, dtype: Any) -> Call:
    parts = [x.holding(np.expand_dims(x.values, options.axis)) for x in operands.tensors()]
    return Call(movement.Concatenation(axis=options.axis), parts)


def _reshaped(x: Any, options: Any, operands: Operands) -> Any:
    has_shape = operands.has(1) and operands.array(1).ndim == 1
    return x.reshape(operands.numbers(1) if has_shape else options.newShape)


def _sliced(x: Any, options: Any, operands: Operands) -> Any:
    ranges = zip(operands.numbers(1), operands.numbers(2), strict=True)
    return x[tuple(slice(at, None if size < 0 else at + size) for at, size in ranges)]


def _strided(x: Any, options: Any, operands: Operands) -> Any:
    require(not (options.ellipsisMask or options.newAxisMask or options.offset))
    index: list[Any] = []
    for axis, numbers in enumerate(zip(*map(operands.numbers, (1, 2, 3)), strict=True)):
        begin, end, stride = numbers
        begin = None if options.beginMask >> axis & 1 else begin
        end = None if options.endMask >> axis & 1 else end
        drops = options.shrinkAxisMask >> axis & 1
        index.append(begin or 0 if drops else slice(begin, end, stride))
    return x[tuple(index)]


def _gathered(x: Any, options: Any, operands: Operands) -> Any:
    require(not options.batchDims)
    return x.take(operands.array(1), options.axis)


def _squeezed(x: Any, options: Any, operands: Operands) -> Any:
    axes = getattr(options, "squeezeDims", None)
    return x.squeeze(None if axes is None or not len(axes) else tuple(axes))


def _mirrored(x: Any, options: Any, operands: Operands) -> Any:
    is_reflection = options.mode == schema.MirrorPadMode.REFLECT
    return np.pad(x, operands.array(1), "reflect" if is_reflection else "symmetric")


def _moving(move: Callable[[Any, Any, Operands], Any]) -> Row:
    def row(options: Any, operands: Operands, dtype: Any) -> Call:
        x = operands.tensor(0)
        return moved(x, move(x.values, options, operands))

    return row


def _plain(op: Callable[[Any], Op]) -> Row:
    return lambda options, operands, dtype: Call(op(options), operands.tensors())


def _dequantize(options: Any, operands: Operands, dtype: Any) -> Call:
    x = operands.tensor(0)
    return moved(x, x.values) if x.dtype is DType.FLOAT32 else Call(Dequantize(), [x])


_ROWS: dict[str, Row] = {
    "CONV_2D": _convolution(Conv2D),
    "DEPTHWISE_CONV_2D": _convolution(DepthwiseConv2D),
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "ADD": _plain(lambda options: Add()),
    "SUB": _plain(lambda options: Sub()),
    "MUL": _plain(lambda options: binary.Mul()),
    "MAXIMUM": _plain(lambda options: binary.Maximum()),
    "MINIMUM": _plain(lambda options: binary.Minimum()),
    "SQUARED_DIFFERENCE": _plain(lambda options: binary.SquaredDifference()),
    "PRELU": _plain(lambda options: binary.PRelu()),
    "AVERAGE_POOL_2D": _pool(AveragePool),
    "MAX_POOL_2D": _pool(MaxPool),
    "MEAN": _reduction(reduction.Mean),
    "SUM": _reduction(reduction.Sum),
    "REDUCE_MAX": _reduction(reduction.ReduceMax),
    "ARG_MAX": _reduction(reduction.ArgMax),
    "SOFTMAX": _plain(lambda options: Softmax(beta=options.beta)),
    "RELU": _plain(lambda options: unary.Clamp(activation=Activation.RELU)),
    "RELU6": _plain(lambda options: unary.Clamp(activation=Activation.RELU6)),
    "RELU_N1_TO_1": _plain(lambda options: unary.Clamp(activation=Activation.RELU1)),
    "LEAKY_RELU": _plain(lambda options: unary.LeakyRelu(alpha=options.alpha)),
    "LOGISTIC": _plain(lambda options: curves.Logistic()),
    "TANH": _plain(lambda options: curves.Tanh()),
    "HARD_SWISH": _plain(lambda options: curves.HardSwish()),
    "GELU": _plain(lambda options: curves.Gelu(approximate=bool(options and options.approximate))),
    "RSQRT": _plain(lambda options: curves.Rsqrt()),
    "RESIZE_BILINEAR": _resize(ResizeBilinear),
    "RESIZE_NEAREST_NEIGHBOR": _resize(ResizeNearest),
    "CONCATENATION": _plain(lambda options: movement.Concatenation(axis=options.axis)),
    "PACK": _pack,
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "PAD": _pad,
    "DEPTH_TO_SPACE": _plain(lambda options: indexing.DepthToSpace(block=options.blockSize)),
    "SPACE_TO_DEPTH": _plain(lambda options: indexing.SpaceToDepth(block=options.blockSize)),
    "RESHAPE": _moving(_reshaped),
    "SQUEEZE": _moving(_squeezed),
    "EXPAND_DIMS": _moving(lambda x, options, operands: np.expand_dims(x, operands.numbers(1))),
    "TRANSPOSE": _moving(lambda x, options, operands: x.transpose(operands.numbers(1))),
    "TILE": _moving(lambda x, options, operands: np.tile(x, operands.numbers(1))),
    "SLICE": _moving(_sliced),
    "STRIDED_SLICE": _moving(_strided),
    "GATHER": _moving(_gathered),
    "MIRROR_PAD": _moving(_mirrored),
    "QUANTIZE": lambda options, operands, dtype: Call(Quantize(dtype=dtype), operands.tensors()),
    "DEQUANTIZE": _dequantize,
}

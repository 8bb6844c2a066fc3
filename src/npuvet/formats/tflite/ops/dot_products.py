"""Convolutions and products of matrices in TFLite."""

from dataclasses import replace
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, require, transposed
from npuvet.formats.tflite.ops.row import (
    Export,
    Row,
    export_window,
    import_window,
    numbers,
    require_expressible,
)
from npuvet.graph import Node
from npuvet.ops.activation import Activation
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.convolution import Conv, Convolution, DepthwiseConv
from npuvet.ops.convolution_kinds import TransposedConv
from npuvet.ops.fully_connected import FullyConnected
from npuvet.tensor import DType

_DILATIONS = ("dilationDFactor", "dilationHFactor", "dilationWFactor")


def _for_weights(node: Node, hybrid: int, four_bits: int) -> int:
    """The version that its weights need, given those for a hybrid kernel and for 4 bits."""
    x, weights = node.inputs[:2]
    own = weights.quantization
    if weights.dtype is x.dtype is DType.UINT8:
        require_expressible(len(own.scales) == 1, "uint8 weights with a scale for each channel")
    elif weights.is_scaled:
        is_signed = (
            weights.dtype in (DType.INT8, DType.INT4)[: 1 + bool(four_bits)]
            and x.dtype is not DType.UINT8
        )
        require_expressible(is_signed, f"{weights.dtype.value} weights for {x.dtype.value}")
        require_expressible(
            not own.zero_point and not own.zero_points, "signed weights with zero points"
        )
    if own.block:
        is_usual = weights.dtype is DType.INT4 and not weights.shape[1] % own.block
        require_expressible(is_usual, "blocks but whole ones of int4")
    return (
        four_bits
        if weights.dtype is DType.INT4
        else hybrid
        if x.dtype.is_float and weights.is_scaled
        else 1
    )


def _with_hybrid(call: Call) -> Call:
    """The kernels go by the types alone."""
    op: Any = call.op
    x, weights = call.operands[:2]
    if not (x.dtype.is_float and weights.is_scaled):
        return call
    require(weights.dtype is not DType.UINT8)  # which old converters wrote for int8
    return replace(call, op=replace(op, hybrid=True))


class _Convolution(Row):
    def exports(self, node: Node) -> bool:
        return len(node.inputs[0].shape) < 5

    def exported(self, op: Convolution, node: Node) -> Export:
        x, weights, *bias = node.inputs
        fields = export_window(op) | dict(zip(_DILATIONS[1:], op.dilation, strict=True))
        # LiteRT's convolutions need a bias tensor, so "no bias" is zeros, as from the converter.
        zeros = np.zeros(weights.shape[op.channel_axis])
        inputs = [x, weights, *(bias or [op.bias(f"{weights.name}_bias", x, weights, zeros)])]
        if isinstance(op, Conv):
            since = _for_weights(node, 5 if len(weights.quantization.scales) > 1 else 2, 7)
            return Export(fields, inputs, max(since, 6 if weights.shape[3] < x.shape[3] else 1))
        fields["depthMultiplier"] = weights.shape[3] // x.shape[3]
        return Export(
            fields, inputs, max(_for_weights(node, 6, 7), 1 if op.dilation == (1, 1) else 2)
        )

    def imported(self, source: FileOp) -> Call:
        window, dilation = (
            import_window(source.options),
            tuple(getattr(source.options, x) for x in _DILATIONS[1:]),
        )
        return _with_hybrid(self.call(source, **window, dilation=dilation))


class _Volume(Row):
    """Its weights have the taps first, and then the channels and the filters, or if it is
    transposed the filters and the channels."""

    def exported(self, op: Any, node: Node) -> Export:
        (x, weights, *bias), is_transposed = node.inputs, self.kind is TransposedConv
        _require_plain(op, node)
        fields = export_window(op) | dict(zip(_DILATIONS, op.dilation, strict=True))
        turned = transposed(weights, (1, 2, 3, 0, 4) if is_transposed else (1, 2, 3, 4, 0))
        first = (
            [numbers(node, "shape", node.outputs[0].shape), turned, x]
            if is_transposed
            else [x, turned]
        )
        return Export(fields, [*first, *bias])

    def imported(self, source: FileOp) -> Call:
        own = {
            **import_window(source.options),
            "dilation": tuple(getattr(source.options, x) for x in _DILATIONS),
        }
        if self.kind is Conv:
            x, weights, *bias = source.tensors()
            return Call(Conv(**own), [x, transposed(weights, (4, 0, 1, 2, 3)), *bias])
        _, weights, x, *bias = source.tensors()
        op, weights = (
            TransposedConv(**own, output_padding=(0, 0, 0)),
            transposed(weights, (3, 0, 1, 2, 4)),
        )
        require(op.shapes([x.shape, weights.shape])[0] == source.numbers(0))
        return Call(op, [x, weights, *bias])


def _require_plain(op: Any, node: Node) -> None:
    require_expressible(node.inputs[0].shape[-1] == node.inputs[1].shape[-1], "groups")
    is_extended = any(getattr(op, "output_padding", ())) or getattr(op, "output_shape", False)
    require_expressible(not is_extended, "output_padding or output_shape")


class _Transposed(_Convolution):
    def exported(self, op: Any, node: Node) -> Export:
        (x, weights, *bias), fields = node.inputs, export_window(op)
        _require_plain(op, node)
        require_expressible(op.dilation == (1, 1), "dilation")
        inputs = [numbers(node, "shape", node.outputs[0].shape), weights, x, *bias]
        return Export(
            fields, inputs, 4 if op.activation is not Activation.NONE else 3 if bias else 1
        )

    def imported(self, source: FileOp) -> Call:
        op = TransposedConv(**import_window(source.options))
        tensors = [source.tensor(number) for number in (2, 1, 3) if source.has(number)]
        require(op.shapes([x.shape for x in tensors])[0] == source.numbers(0))
        return _with_hybrid(Call(op, tensors))


class _Dense(Row):
    def exported(self, op: FullyConnected, node: Node) -> Export:
        by_channel = len(node.inputs[1].quantization.scales) > 1
        since = max(
            5 if op.keep_dims else 1,
            _for_weights(node, 12 if by_channel else 9 if op.asymmetric else 3, 10),
        )
        fields = {"keepNumDims": op.keep_dims, "asymmetricQuantizeInputs": op.asymmetric}
        return Export(fields, [*node.inputs, None][:3], since)

    def imported(self, source: FileOp) -> Call:
        options = source.options
        require(
            not options
            or not (options.weightsFormat or getattr(options, "quantSpec", None) is not None)
        )
        return _with_hybrid(self.call(source, keep_dims=bool(options and options.keepNumDims)))


class _Stacks(Row):
    def exported(self, op: BatchMatMul, node: Node) -> Export:
        require_expressible(
            all(2 <= len(x.shape) <= 5 for x in node.inputs), "product of a vector, or of 6 axes"
        )
        return Export({"asymmetricQuantizeInputs": op.asymmetric}, since=4 if op.asymmetric else 1)

    def imported(self, source: FileOp) -> Call:
        return _with_hybrid(self.call(source))


_TRANSPOSES = {"adjX": "transpose_a", "adjY": "transpose_b"}

# In int16, CONV_2D, DEPTHWISE_CONV_2D and FULLY_CONNECTED get the version that the converter keeps
# for int16 weights: it gives int8 weights none unless the options name the bias's type.
ROWS = [
    _Convolution("CONV_2D", Conv, (1, 3, 4, 1), "Conv2D"),
    _Convolution("DEPTHWISE_CONV_2D", DepthwiseConv, (1, 3, 5, 1), "DepthwiseConv2D"),
    _Transposed("TRANSPOSE_CONV", TransposedConv, (1, 2, 2, 1), "TransposeConv"),
    _Volume("CONV_3D", Conv, (0, 0, 0, 1), "Conv3D"),
    _Volume("CONV_3D_TRANSPOSE", TransposedConv, (0, 0, 0, 1), "Conv3D"),
    _Dense("FULLY_CONNECTED", FullyConnected, (1, 4, 7, 1), "FullyConnected"),
    _Stacks("BATCH_MATMUL", BatchMatMul, (0, 2, 3, 1), "BatchMatMul", _TRANSPOSES),
]

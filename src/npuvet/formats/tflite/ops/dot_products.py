"""Convolutions and products of matrices in TFLite."""

import numpy as np

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.tflite.ops.row import Export, Row, export_window, import_window, numbers
from npuvet.graph import Node
from npuvet.ops.activation import Activation
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.convolution import Conv2D, Convolution, DepthwiseConv2D
from npuvet.ops.convolution_kinds import TransposedConv2D
from npuvet.ops.fully_connected import FullyConnected


class _Convolution(Row):
    def exported(self, op: Convolution, node: Node) -> Export:
        x, weights, *bias = node.inputs
        fields = export_window(op)
        fields["dilationHFactor"], fields["dilationWFactor"] = op.dilation
        # LiteRT's convolutions need a bias tensor, so "no bias" is zeros, as from the converter.
        zeros = np.zeros(weights.shape[op.channel_axis])
        inputs = [x, weights, *(bias or [op.bias(f"{weights.name}_bias", x, weights, zeros)])]
        if isinstance(op, Conv2D):
            return Export(fields, inputs, 6 if weights.shape[3] < x.shape[3] else 1)
        fields["depthMultiplier"] = weights.shape[3] // x.shape[3]
        return Export(fields, inputs, 1 if op.dilation == (1, 1) else 2)

    def imported(self, source: FileOp) -> Call:
        window, options = import_window(source.options), source.options
        return self.call(
            source, **window, dilation=(options.dilationHFactor, options.dilationWFactor)
        )


class _Transposed(Row):
    def exported(self, op: TransposedConv2D, node: Node) -> Export:
        x, weights, *bias = node.inputs
        inputs = [numbers(node, "shape", node.outputs[0].shape), weights, x, *bias]
        since = 4 if op.activation is not Activation.NONE else 3 if bias else 1
        return Export(export_window(op), inputs, since)

    def imported(self, source: FileOp) -> Call:
        op = TransposedConv2D(**import_window(source.options))
        tensors = [source.tensor(number) for number in (2, 1, 3) if source.has(number)]
        require(op.shapes([x.shape for x in tensors])[0] == source.numbers(0))
        return Call(op, tensors)


class _Dense(Row):
    def exported(self, op: FullyConnected, node: Node) -> Export:
        since = 5 if op.keep_dims else 1
        return Export({"keepNumDims": op.keep_dims}, [*node.inputs, None][:3], since)

    def imported(self, source: FileOp) -> Call:
        require(not source.options or not source.options.weightsFormat)
        return self.call(source, keep_dims=bool(source.options and source.options.keepNumDims))


_TRANSPOSES = {"adjX": "transpose_a", "adjY": "transpose_b"}

# In int16, CONV_2D, DEPTHWISE_CONV_2D and FULLY_CONNECTED get the version that the converter keeps
# for int16 weights: it gives int8 weights none unless the options name the bias's type.
ROWS = [
    _Convolution("CONV_2D", Conv2D, (1, 3, 4, 1), "Conv2D"),
    _Convolution("DEPTHWISE_CONV_2D", DepthwiseConv2D, (1, 3, 5, 1), "DepthwiseConv2D"),
    _Transposed("TRANSPOSE_CONV", TransposedConv2D, (1, 2, 2, 1), "TransposeConv"),
    _Dense("FULLY_CONNECTED", FullyConnected, (1, 4, 7, 1), "FullyConnected"),
    Row("BATCH_MATMUL", BatchMatMul, (0, 2, 3, 1), "BatchMatMul", _TRANSPOSES),
]

"""Convolutions and products of matrices in ONNX."""

import numpy as np

from npuvet.formats.importing import Call, FileOp, require, transposed
from npuvet.formats.onnx.ops.images import as_image, export_pads, image_call, import_window, pair
from npuvet.formats.onnx.ops.row import Draft, Row
from npuvet.graph import Node
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.convolution import Conv2D, Convolution, DepthwiseConv2D
from npuvet.ops.convolution_kinds import TransposedConv2D
from npuvet.ops.fully_connected import FullyConnected


class _Convolution(Row):
    images = True

    def exported(self, draft: Draft, op: Convolution, node: Node) -> str:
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
            pads=export_pads(*op.slides(x.shape, weights.shape)),
            group=x.shape[3] // data.shape[1],
        )

    def imported(self, source: FileOp) -> Call:
        (x, weights, *bias), given = source.tensors(), source.options
        window = import_window(given, x, weights.shape[2:])
        window["dilation"] = pair(given.get("dilations"))
        weights = as_image(weights)
        require(weights.shape[1] * given.get("group", 1) == x.shape[1])
        if weights.shape[1] == 1:
            weights = transposed(weights, (1, 2, 3, 0))
            return image_call(DepthwiseConv2D(**window), x, weights, *bias)
        return image_call(Conv2D(**window), x, transposed(weights, (0, 2, 3, 1)), *bias)


class _Transposed(Row):
    images = True

    def exported(self, draft: Draft, op: TransposedConv2D, node: Node) -> str:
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

    def imported(self, source: FileOp) -> Call:
        (x, weights, *bias), given = source.tensors(), source.options
        require(given.get("group", 1) == 1 and pair(given.get("dilations")) == (1, 1))
        require("output_shape" not in given and not given.get("auto_pad", "").startswith("SAME"))
        window = import_window(given, x, weights.shape[2:])
        (top, left, bottom, right), extra = window["pads"], pair(given.get("output_padding"), 0)
        require(all(more < stride for more, stride in zip(extra, window["stride"], strict=True)))
        window["pads"] = top, left, bottom - extra[0], right - extra[1]
        weights = transposed(as_image(weights), (1, 2, 3, 0))
        return image_call(TransposedConv2D(**window), x, weights, *bias)


class _Gemm(Row):
    def exported(self, draft: Draft, op: FullyConnected, node: Node) -> str:
        """Gemm takes only matrices. An input of more axes is reshaped, and stays quantized."""
        (x, weights, *bias), (output,) = node.inputs, node.outputs
        rows = draft.read(x)
        if x.shape != (rows_shape := (int(np.prod(x.shape)) // weights.shape[1], weights.shape[1])):
            rows = draft.requantized(draft.node("Reshape", rows, draft.constant(rows_shape)), x)
        result = draft.node("Gemm", rows, draft.read(weights), *map(draft.read, bias), transB=1)
        if len(output.shape) == 2:
            return result
        result = draft.requantized(draft.activated(result, op.activation), output)
        return draft.node("Reshape", result, draft.constant(output.shape))

    def imported(self, source: FileOp) -> Call:
        given = source.options
        require(given.get("alpha", 1) == given.get("beta", 1) == 1)
        x, weights, *bias = source.tensors()
        x = transposed(x, (1, 0)) if given.get("transA") else x
        weights = weights if given.get("transB") else transposed(weights, (1, 0))
        return Call(FullyConnected(), [x, weights, *bias])


class _MatMul(Row):
    def exported(self, draft: Draft, op: BatchMatMul, node: Node) -> str:
        operands = []
        for x, turns in zip(node.inputs, (op.transpose_a, op.transpose_b), strict=True):
            if turns and x.data is None:
                *stack, rows, columns = range(len(x.shape))
                turned = draft.node("Transpose", draft.read(x), perm=[*stack, columns, rows])
                operands.append(draft.requantized(turned, x))
            else:
                operands.append(draft.read(x, x.values.swapaxes(-1, -2) if turns else None))
        return draft.node("MatMul", *operands)

    def imported(self, source: FileOp) -> Call:
        a, b = source.tensors()
        if len(b.shape) == 2:
            return Call(FullyConnected(keep_dims=True), [a, transposed(b, (1, 0))])
        return Call(BatchMatMul(), [a, b])


ROWS = [
    _Convolution("Conv", Conv2D),
    _Convolution("Conv", DepthwiseConv2D),
    _Transposed("ConvTranspose", TransposedConv2D),
    _Gemm("Gemm", FullyConnected),
    _MatMul("MatMul", BatchMatMul),
]

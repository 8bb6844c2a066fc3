"""Convolutions in ONNX."""

from dataclasses import replace
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, require, transposed
from npuvet.formats.onnx.ops.elementwise import with_activation
from npuvet.formats.onnx.ops.images import (
    channels_first,
    channels_last,
    export_window,
    image_call,
    import_window,
)
from npuvet.formats.onnx.ops.row import MICROSOFT, Draft, Row, require_expressible
from npuvet.graph import Node
from npuvet.ops.convolution import Conv, Convolution, DepthwiseConv
from npuvet.ops.convolution_kinds import TransposedConv
from npuvet.ops.integer_products import ConvInteger
from npuvet.ops.window import AutoPad
from npuvet.tensor import Shape


def _attributes(op: Convolution, x: Shape, weights: Shape, depth: int) -> dict[str, Any]:
    return export_window(op, op.slides(x, weights)) | {
        "dilations": op.dilation,
        "group": x[-1] // depth,
    }


class _Convolution(Row):
    images = True

    def exported(self, draft: Draft, op: Convolution, node: Node) -> str:
        require_expressible(not op.hybrid, "hybrid convolution")
        x, weights, *bias = node.inputs
        data = (
            weights.values.transpose(3, 0, 1, 2)
            if op.channel_axis
            else channels_first(weights.values)
        )
        inputs = draft.read(x), draft.read(weights, data, 0), *map(draft.read, bias)
        return draft.node("Conv", *inputs, **_attributes(op, x.shape, weights.shape, data.shape[1]))

    def imported(self, source: FileOp) -> Call:
        require(not source.has(3))
        (x, weights, *bias), given = source.tensors(), source.options
        window = import_window(given, x)
        require(weights.shape[1] * given.get("group", 1) == x.shape[1])
        if weights.shape[1] > 1 or len(x.shape) > 4:
            return with_activation(
                image_call(Conv(**window), x, channels_last(weights), *bias), source
            )
        if len(x.shape) == 4:
            call = image_call(DepthwiseConv(**window), x, transposed(weights, (1, 2, 3, 0)), *bias)
            return with_activation(call, source)
        # A signal is an image whose width is 1.
        x, weights = (each.holding(each.values[..., None]) for each in (x, weights))
        before, after = window.pop("pads")
        op = DepthwiseConv(
            stride=(*window["stride"], 1),
            dilation=(*window["dilation"], 1),
            pads=(before, 0, after, 0),
            auto_pad=window["auto_pad"],
        )
        operands = [channels_last(x), transposed(weights, (1, 2, 3, 0)), *bias]
        return with_activation(Call(op, operands, lambda y: channels_first(y)[..., 0]), source)


class _Integer(Row):
    images = True

    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        x, weights, *zero_points = node.inputs
        zeros = (
            draft.stored(each, None if each.data is None else each.data.reshape(each.shape[:1]))
            for each in zero_points
        )
        attributes = _attributes(op.product, x.shape, weights.shape, weights.shape[-1])
        return draft.node(self.name, x.name, draft.stored(weights), *zeros, **attributes)

    def imported(self, source: FileOp) -> Call:
        x, weights = source.tensors(2)
        zeros = [
            source.array(n) if source.has(n) else np.zeros((), each.values.dtype)
            for n, each in enumerate((x, weights), 2)
        ]
        own = (
            x.holding(zeros[0].reshape(())),
            weights.holding(zeros[1].reshape(-1, *[1] * (len(x.shape) - 1))),
        )
        op = ConvInteger(product=Conv(**import_window(source.options, x)))
        return image_call(op, x, channels_last(weights), *own)


class _Transposed(Row):
    images = True

    def exported(self, draft: Draft, op: TransposedConv, node: Node) -> str:
        x, weights, *bias = node.inputs
        groups, kernel = x.shape[-1] // weights.shape[-1], weights.shape[1:-1]
        require_expressible(
            groups == 1 or len(weights.quantization.scales) == 1,
            "scale for each channel of a grouped ConvTranspose",
        )
        grouped = weights.values.reshape(groups, -1, *weights.shape[1:])
        data = channels_first(grouped).reshape(x.shape[-1], -1, *kernel)
        spans, extras = op.spans(x.shape, weights.shape), op.output_padding
        spare = [
            covered + extra - before - size
            for (covered, before, size), extra in zip(spans, extras, strict=True)
        ]
        own: dict[str, Any] = {
            "pads": [*(before for _, before, _ in spans), *(max(each, 0) for each in spare)]
        }
        if op.output_shape:
            own = {"output_shape": [size for _, _, size in spans]}
        elif op.auto_pad is not AutoPad.NOTSET:
            own = {"auto_pad": op.auto_pad.name}
        return draft.node(
            self.name,
            draft.read(x),
            draft.read(weights, data, axis=1),
            *map(draft.read, bias),
            kernel_shape=kernel,
            strides=op.stride,
            output_padding=[
                extra + max(-each, 0) for each, extra in zip(spare, extras, strict=True)
            ],
            dilations=op.dilation if max(op.dilation) > 1 else None,
            group=groups if groups > 1 else None,
            **own,
        )

    def imported(self, source: FileOp) -> Call:
        (x, weights, *bias), given = source.tensors(), source.options
        window, groups, count = import_window(given, x), given.get("group", 1), len(x.shape) - 2
        op = TransposedConv(**window, output_padding=given.get("output_padding") or (0,) * count)
        if groups == 1:
            weights = transposed(weights, (*range(1, count + 2), 0))
        else:
            require(len(weights.quantization.scales) == 1)
            grouped = np.moveaxis(weights.values.reshape(groups, -1, *weights.shape[1:]), 1, -1)
            weights = weights.holding(grouped.reshape(-1, *grouped.shape[2:]))
        if wanted := given.get("output_shape"):
            spans = op.spans(channels_last(x).shape, weights.shape)
            totals = [
                span[0] + more - size
                for span, more, size in zip(spans, op.output_padding, wanted[-count:], strict=True)
            ]
            before = [
                max(total + (op.auto_pad is not AutoPad.SAME_UPPER), 0) // 2 for total in totals
            ]
            op = replace(
                op, auto_pad=AutoPad.NOTSET, pads=(*before, *map(int.__sub__, totals, before))
            )
        return image_call(op, x, weights, *bias)


ROWS = [
    _Convolution("Conv", Conv),
    _Convolution("Conv", DepthwiseConv),
    _Convolution(MICROSOFT + "FusedConv"),
    _Integer("ConvInteger", ConvInteger),
    _Transposed("ConvTranspose", TransposedConv),
]

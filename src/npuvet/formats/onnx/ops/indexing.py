"""The ops of ONNX that move data by the places that an operand holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npuvet.formats.four_bits import unpacked
from npuvet.formats.importing import Call, FileOp, counted, require
from npuvet.formats.onnx.ops.row import (
    MICROSOFT,
    Draft,
    Row,
    named,
    require_expressible,
    require_only,
)
from npuvet.graph import Node
from npuvet.ops import filling, gathering, scattering
from npuvet.ops.regrouping import ReverseSequence
from npuvet.ops.scattering import Combination
from npuvet.tensor import Array, DType, Quantization, Tensor


class _Gather(Row):
    def exported(self, draft: Draft, op: gathering.Gather, node: Node) -> str | Sequence[str]:
        require_expressible(not op.batch_dims, "Gather with batch_dims")
        return super().exported(draft, op, node)


def _gather(x: Array, source: FileOp) -> Any:
    return x.take(source.array(1), source.options.get("axis", 0))


class _Scatter(Row):
    def exported(self, draft: Draft, op: scattering.Scatter, node: Node) -> str | Sequence[str]:
        draft.require_opset(18 if op.reduction in (Combination.MAX, Combination.MIN) else 1)
        reduction = None if op.reduction is Combination.NONE else op.reduction.value
        return self.written(draft, op, node, self.inputs(draft, op, node), reduction=reduction)


class _Cache(Row):
    def exported(
        self, draft: Draft, op: scattering.TensorScatter, node: Node
    ) -> str | Sequence[str]:
        mode = "circular" if op.circular else "linear"
        return self.written(draft, op, node, self.inputs(draft, op, node), mode=mode)

    def imported(self, source: FileOp) -> Call:
        x, update, *starts = source.tensors()
        zeros = Tensor("starts", x.shape[:1], DType.INT64, data=np.zeros(x.shape[:1], np.int64))
        op = self.op(source, circular=source.options.get("mode") == "circular")
        return Call(op, [x, update, *(starts or [zeros])])


class _OneHot(Row):
    def exported(self, draft: Draft, op: gathering.OneHot, node: Node) -> str:
        off, on, indices = node.inputs
        values = draft.argument([off.values, on.values], on.dtype.numpy)
        return draft.node(self.name, indices.name, draft.argument(op.depth), values, axis=op.axis)

    def imported(self, source: FileOp) -> Call:
        indices, depth, values = source.tensors()
        op = self.op(source, depth=int(depth.values.item()), wraps=source.options["opset"] >= 11)
        places = Tensor(
            indices.name, indices.shape, DType.INT64, data=indices.values.astype(np.int64)
        )
        return Call(op, [*(values.holding(values.values[n, ...]) for n in (0, 1)), places])


class _Range(Row):
    def imported(self, source: FileOp) -> Call:
        return counted(source)


class _Embedding(Row):
    def exported(self, draft: Draft, op: gathering.EmbeddingLookup, node: Node) -> str:
        table, places = node.inputs
        if table.dtype.bits > 4 or not table.quantization.block:
            return draft.node("Gather", draft.read(table), places.name)
        scales, zero_points = draft.quantization(table, table.dtype)
        given = (
            zero_points if table.quantization.zero_points or table.quantization.zero_point else ""
        )
        own: dict[str, Any] = {
            "block_size": table.quantization.block,
            "gather_axis": 0,
            "quantize_axis": 1,
        }
        return draft.node(self.name, draft.stored(table), places.name, scales, given, **own)

    def imported(self, source: FileOp) -> Call:
        require_only(source, "bits", "block_size", "gather_axis", "quantize_axis")
        (table, places, scales, *zero_points), given = source.tensors(), source.options
        require(
            len(table.shape) == 2
            and not given.get("gather_axis")
            and given.get("quantize_axis", 1) in (1, -1)
        )
        zeros, bits = zero_points[0].values if zero_points else np.zeros(1), given.get("bits", 4)
        if table.dtype is DType.UINT8:
            require(bits in (4, 8))
            zeros = zeros if zero_points else np.full(1, 1 << bits - 1)
            if bits == 4:
                values = unpacked(table.values, DType.UINT4, 2 * table.shape[1])
                table = Tensor(table.name, values.shape, DType.UINT4, data=values)
                zeros = unpacked(zeros, DType.UINT4, scales.shape[1]) if zero_points else zeros
        own = Quantization.of(scales.values, zeros, 1, given.get("block_size", 128))
        return Call(
            gathering.EmbeddingLookup(dtype=scales.dtype),
            [replace(table, quantization=own), places],
        )


def _compress(x: Array, source: FileOp) -> Array:
    return np.compress(source.array(1), x, source.options.get("axis"))


def _nonzero(source: FileOp) -> Array:
    require(source.array(0).ndim)
    return np.array(np.nonzero(source.array(0)), np.int64)


_AXIS, _FIRST = named("axis"), {"axis": 0}

ROWS = [
    _Gather("Gather", gathering.Gather, _AXIS, move=_gather),
    Row("GatherElements", gathering.GatherElements, _AXIS, _FIRST),
    Row("GatherND", gathering.GatherNd, named("batch_dims")),
    _Scatter("ScatterElements", scattering.ScatterElements, named("axis", "reduction"), _FIRST),
    _Scatter("Scatter", scattering.ScatterElements, _AXIS, _FIRST),
    _Scatter("ScatterND", scattering.ScatterNd, named("reduction")),
    _Cache("TensorScatter", scattering.TensorScatter, _AXIS),
    _OneHot("OneHot", gathering.OneHot, _AXIS),
    Row(
        "ReverseSequence",
        ReverseSequence,
        named("batch_axis", "time_axis"),
        {"batch_axis": 1, "time_axis": 0},
    ),
    _Range("Range", filling.Range),
    _Embedding(MICROSOFT + "GatherBlockQuantized", gathering.EmbeddingLookup),
    Row("Compress", move=_compress),
    Row("NonZero", make=_nonzero),
]

"""The ops of ONNX that combine or order values along axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, made, require
from npuvet.formats.onnx.ops.row import Draft, Row, import_axes, named
from npuvet.graph import Node
from npuvet.ops import ordering, reduction, scans
from npuvet.ops.losses import Loss
from npuvet.ops.softmax import LogSoftmax, Softmax
from npuvet.tensor import DType


class _Reduction(Row):
    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        (x,), since = node.inputs, 13 if self.name == "ReduceSum" else 18
        axes: Sequence[int] | None = list(map(draft.axis, op.axes))
        if not op.axes:
            draft.require_opset(since)
        elif len(op.axes) == len(x.shape) and draft.spelling.opset:
            axes = None
        own = {"keepdims": op.keep_dims, "noop_with_empty_axes": None if op.axes else 1}
        return draft.with_axes(self.name, draft.read(x), axes, since, **own)

    def imported(self, source: FileOp) -> Call:
        x, axes, given = source.tensor(0), import_axes(source), source.options
        axes = axes or (() if given.get("noop_with_empty_axes") else tuple(range(len(x.shape))))
        op = self.op(source, axes=axes, keep_dims=bool(given.get("keepdims", 1)))
        if not x.values.size and self.name in _OF_NOTHING:
            require(x.dtype.is_float)
            return made(np.full(op.shapes([x.shape])[0], _OF_NOTHING[self.name], x.values.dtype))
        return Call(op, [x])


_OF_NOTHING = {"ReduceMax": -math.inf, "ReduceMin": math.inf, "ReduceLogSumExp": -math.inf}


class _Arg(Row):
    def exported(self, draft: Draft, op: ordering.ArgMax, node: Node) -> str:
        last = op.select_last_index or None
        x = draft.read(node.inputs[0])
        places = draft.node(
            self.name, x, axis=op.axes[0], keepdims=op.keep_dims, select_last_index=last
        )
        return places if op.index_type is DType.INT64 else draft.cast(places, op.index_type)

    def imported(self, source: FileOp) -> Call:
        op = self.op(source, axes=(source.options.get("axis", 0),), index_type=DType.INT64)
        return Call(op, source.tensors())


class _TopK(Row):
    def exported(self, draft: Draft, op: ordering.TopK, node: Node) -> Sequence[str]:
        values, places = super().exported(draft, op, node)
        return values, places if op.index_type is DType.INT64 else draft.cast(places, op.index_type)

    def imported(self, source: FileOp) -> Call:
        (k,) = source.numbers(1) if source.has(1) else (source.options["k"],)
        return Call(self.op(source, k=k, index_type=DType.INT64), source.tensors(1))


class _Scan(Row):
    def exported(self, draft: Draft, op: scans.Scan, node: Node) -> str | Sequence[str]:
        x = draft.read(node.inputs[0])
        if not self.attributes:
            return draft.node(self.name, x, axis=op.axes[0])
        return self.written(draft, op, node, [x, draft.argument(op.axes[0])])

    def imported(self, source: FileOp) -> Call:
        axes = source.numbers(1) if source.has(1) else (source.options.get("axis", 0),)
        return Call(self.op(source, axes=axes), source.tensors(1))


class _Softmax(Row):
    """Before opset 13, it took its axis and all that follow as one."""

    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        x, axis = draft.read(node.inputs[0]), draft.axis(op.axis)
        draft.require_opset(1 if axis in (-1, len(node.inputs[0].shape) - 1) else 13)
        if getattr(op, "beta", 1) != 1:
            x = draft.node("Mul", x, draft.constant(op.beta, draft.floats.numpy))
        return draft.node(self.name, x, axis=axis)

    def imported(self, source: FileOp) -> Call:
        x, given = source.tensor(0), source.options
        if given["opset"] >= 13:
            return Call(self.op(source, axis=given.get("axis", -1)), [x])
        rows = x.values.reshape(math.prod(x.shape[: given.get("axis", 1)]), -1)
        return Call(self.op(source), [x.holding(rows)], lambda shares: shares.reshape(x.shape))


class _Loss(Row):
    def imported(self, source: FileOp) -> Call:
        given = source.options
        own = {
            "reduction": given.get("reduction", "mean"),
            "ignore_index": given.get("ignore_index"),
        }
        return Call(self.op(source, softmax="Softmax" in self.name, **own), source.tensors())


_ARG = {"keepdims": "keep_dims", **named("select_last_index")}, {"keepdims": 1}
_DIRECTED = named("exclusive", "reverse")

ROWS = [
    _Reduction("ReduceMean", reduction.Mean),
    _Reduction("ReduceSum", reduction.Sum),
    _Reduction("ReduceMax", reduction.ReduceMax),
    _Reduction("ReduceMin", reduction.ReduceMin),
    _Reduction("ReduceMax", reduction.ReduceAny),
    _Reduction("ReduceMin", reduction.ReduceAll),
    _Reduction("ReduceProd", reduction.Product),
    _Reduction("ReduceL1", reduction.ReduceL1),
    _Reduction("ReduceL2", reduction.ReduceL2),
    _Reduction("ReduceSumSquare", reduction.SumSquare),
    _Reduction("ReduceLogSum", reduction.LogSum),
    _Reduction("ReduceLogSumExp", reduction.LogSumExp),
    _Arg("ArgMax", ordering.ArgMax, *_ARG),
    _Arg("ArgMin", ordering.ArgMin, *_ARG),
    _TopK("TopK", ordering.TopK, named("axis", "largest"), operand=lambda _, op: [op.k]),
    _Scan("CumSum", scans.CumSum, _DIRECTED),
    _Scan("CumProd", scans.CumProd, _DIRECTED),
    _Scan("LogCumSumExp", scans.LogCumSumExp),
    _Softmax("Softmax", Softmax),
    _Softmax("LogSoftmax", LogSoftmax),
    _Softmax("Hardmax", ordering.Hardmax),
    _Loss("NegativeLogLikelihoodLoss", Loss),
    _Loss("SoftmaxCrossEntropyLoss", Loss),
]

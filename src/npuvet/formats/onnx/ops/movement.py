"""The ops of ONNX that only move data."""

import math
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.onnx import nodes
from npuvet.formats.onnx.ops.images import image_call
from npuvet.formats.onnx.ops.row import Draft, Row, import_axes
from npuvet.graph import Node
from npuvet.ops import indexing, movement
from npuvet.tensor import Array


class _Split(Row):
    def exported(self, draft: Draft, op: movement.Split, node: Node) -> list[str]:
        parts = [f"{output.name}_real" for output in node.outputs]
        x, sizes = draft.read(node.inputs[0]), draft.constant(op.parts)
        draft.node("Split", x, sizes, outputs=parts, axis=draft.axis(op.axis))
        return parts

    def imported(self, source: FileOp) -> Call:
        x, axis, count = source.tensor(0), source.options.get("axis", 0), len(source.outputs)
        parts = source.numbers(1) if source.has(1) else source.options.get("split")
        parts = parts or (-(-x.shape[axis] // count),) * count
        return Call(movement.Split(axis=axis, parts=parts), [x])


def _pads(draft: Draft, op: movement.Pad) -> list[int]:
    return draft.per_axis(op.before) + draft.per_axis(op.after)


def _pad(x: Array, source: FileOp) -> Array:
    given = source.options
    pads = source.numbers(1) if source.has(1) else given["pads"]
    require(not source.has(3) and min(pads) >= 0)
    widths, mode = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True)), given.get("mode")
    if mode not in (None, "constant"):
        require(all(max(pair) < size for pair, size in zip(widths, x.shape, strict=True)))
        return np.asarray(np.pad(x, widths, mode))
    value = source.array(2).item() if source.has(2) else given.get("value", 0)
    edge = source.edge(0)
    require(not (edge.is_scaled and value))
    return np.pad(x, widths, constant_values=edge.zero_points[0] if edge.is_scaled else value)


def _reshape(x: Array, source: FileOp) -> Array:
    require(not source.options.get("allowzero") or all(source.numbers(1)))
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(source.numbers(1))])


def _transpose(x: Array, source: FileOp) -> Array:
    return x.transpose(source.options.get("perm"))


class _Slice(Row):
    def exported(self, draft: Draft, op: indexing.StridedSlice, node: Node) -> str:
        (x,) = node.inputs
        numbers = map(draft.constant, (op.begin, op.end, range(len(x.shape)), op.stride))
        result = draft.node("Slice", draft.read(x), *numbers)
        if not op.drop:
            return result
        return draft.node(
            "Squeeze", draft.requantized(result, x), draft.constant(sorted(set(op.drop)))
        )


def _slice(x: Array, source: FileOp) -> Array:
    numbers = [source.numbers(n) if source.has(n) else None for n in range(1, 5)]
    return x[nodes.slices(source.options, x.ndim, numbers)]


def _gather(x: Array, source: FileOp) -> Any:
    return x.take(source.array(1), source.options.get("axis", 0))


class _DepthToSpace(Row):
    images = True

    def exported(self, draft: Draft, op: indexing.DepthToSpace, node: Node) -> str:
        x, mode = draft.read(node.inputs[0]), "CRD" if op.channels_first else "DCR"
        return draft.node("DepthToSpace", x, blocksize=op.block, mode=mode)

    def imported(self, source: FileOp) -> Call:
        op = self.op(source, channels_first=source.options.get("mode") == "CRD")
        return image_call(op, source.tensor(0))


class _SpaceToDepth(Row):
    images = True

    def imported(self, source: FileOp) -> Call:
        require(source.options.get("mode", "DCR") == "DCR")
        return image_call(self.op(source), source.tensor(0))


def _tile(x: Array, source: FileOp) -> Array:
    require(source.options["opset"] >= 6)  # before that, it took one count and an axis
    return np.tile(x, source.numbers(1))


def _flatten(x: Array, source: FileOp) -> Array:
    return x.reshape(math.prod(x.shape[: source.options.get("axis", 1)]), -1)


_AXIS, _BLOCK = {"axis": "axis"}, {"blocksize": "block"}

ROWS = [
    Row("Concat", movement.Concatenation, _AXIS),
    _Split("Split", movement.Split),
    Row("Pad", movement.Pad, operand=_pads, move=_pad),
    Row("Reshape", movement.Reshape, operand=lambda _, op: op.shape, move=_reshape),
    Row("Transpose", movement.Transpose, {"perm": "order"}, move=_transpose),
    _Slice("Slice", indexing.Slice, move=_slice),
    _Slice("Slice", indexing.StridedSlice, move=_slice),
    Row("Gather", indexing.Gather, _AXIS, move=_gather),
    _DepthToSpace("DepthToSpace", indexing.DepthToSpace, _BLOCK),
    _SpaceToDepth("SpaceToDepth", indexing.SpaceToDepth, _BLOCK),
    Row("Identity", move=lambda x, source: x),
    Row("Flatten", move=_flatten),
    Row("Squeeze", move=lambda x, source: x.squeeze(import_axes(source))),
    Row("Unsqueeze", move=lambda x, source: np.expand_dims(x, import_axes(source) or ())),
    Row("Tile", move=_tile),
    Row("Expand", move=lambda x, source: x * np.ones(source.numbers(1), x.dtype)),
]

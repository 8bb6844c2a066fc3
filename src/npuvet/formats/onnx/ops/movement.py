"""The ops of ONNX that only move data, by their attributes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.network import MOST_TENSOR_VALUES
from npuvet.formats.onnx import nodes, tensors
from npuvet.formats.onnx.ops.images import image_call
from npuvet.formats.onnx.ops.row import Draft, Row, import_axes, named, require_expressible
from npuvet.formats.onnx.types import BY_CODE
from npuvet.graph import Node
from npuvet.ops import depth_space, indexing, movement, regrouping
from npuvet.ops.filling import Fill
from npuvet.ops.indexing import Ends
from npuvet.ops.movement import PadMode, Target
from npuvet.tensor import Array

_END = 2**63 - 1  # as exporters write that of an axis


class _Split(Row):
    def exported(self, draft: Draft, op: movement.Split, node: Node) -> str | Sequence[str]:
        x = draft.read(node.inputs[0])
        if op.counted:
            draft.require_opset(1 if len(set(op.parts)) == 1 else 18)
            return self.written(
                draft, op, node, [x], num_outputs=len(op.parts) if draft.opset >= 18 else None
            )
        if draft.opset < 13:
            return self.written(draft, op, node, [x], split=op.parts)
        return self.written(draft, op, node, [x, draft.argument(op.parts)])

    def imported(self, source: FileOp) -> Call:
        x, axis, count = source.tensor(0), source.options.get("axis", 0), len(source.outputs)
        parts = source.numbers(1) if source.has(1) else source.options.get("split")
        parts = parts or (-(-x.shape[axis] // count),) * count
        return Call(movement.Split(axis=axis, parts=parts), [x])


class _Pad(Row):
    def exported(self, draft: Draft, op: movement.Pad, node: Node) -> str:
        require_expressible(op.mode is not PadMode.SYMMETRIC, "symmetric pad")
        draft.require_opset(19 if op.mode is PadMode.WRAP else 1)
        (x, *value), before, after = (
            map(draft.read, node.inputs),
            draft.per_axis(op.before),
            draft.per_axis(op.after),
        )
        axes = [
            n
            for n, pads in enumerate(zip(before, after, strict=True))
            if any(pads) or not op.lists_axes
        ]
        pads = draft.argument([side[axis] for side in (before, after) for axis in axes])
        listed = draft.argument([axis - len(before) for axis in axes]) if op.lists_axes else ""
        mode = None if op.mode is PadMode.CONSTANT else op.mode.value
        return draft.node(self.name, x, pads, *(value or [""]), listed, mode=mode)

    def imported(self, source: FileOp) -> Call:
        x, given = source.tensor(0), source.options
        listed = source.numbers(1) if source.has(1) else given["pads"]
        pads = np.zeros((2, len(x.shape)), np.int64)
        pads[:, list(source.numbers(3)) if source.has(3) else slice(None)] = np.reshape(
            listed, (2, -1)
        )
        op = movement.Pad(
            before=tuple(pads[0].tolist()),
            after=tuple(pads[1].tolist()),
            mode=PadMode(given.get("mode", "constant")),
        )
        if op.mode is not PadMode.CONSTANT:
            most = np.array(x.shape) - (op.mode is PadMode.REFLECT)
            require((pads >= 0).all() and (op.mode is PadMode.EDGE or (pads <= most).all()))
            return Call(op, [x])
        if source.has(2) and source.tensor(2).is_like(x):
            return Call(op, [x, source.tensor(2)])
        value = source.array(2).item() if source.has(2) else given.get("value", 0)
        require(not (x.is_scaled and value))
        return Call(op, [x, x.holding(np.array(value, x.values.dtype))] if value else [x])


class _Reshape(Row):
    def exported(self, draft: Draft, op: movement.Reshape, node: Node) -> str:
        require_expressible(
            op.target is not Target.OPTION, "shape among the attributes of a Reshape"
        )
        (x,), sizes = node.inputs, list(op.shape)
        if op.target is Target.COPIED:
            sizes = [
                0 if x.shape[axis : axis + 1] == (size,) else size
                for axis, size in enumerate(sizes)
            ]
        elif op.target is Target.INFERRED:
            sizes[-1] = -1
        return draft.node(
            self.name,
            draft.read(x),
            draft.argument(sizes),
            allowzero=1 if op.target is Target.ALLOWZERO else None,
        )


def _reshape(x: Array, source: FileOp) -> Array:
    copies = not source.options.get("allowzero")
    return x.reshape(
        [size or (x.shape[axis] if copies else 0) for axis, size in enumerate(source.numbers(1))]
    )


class _Transpose(Row):
    def exported(self, draft: Draft, op: movement.Transpose, node: Node) -> str:
        is_usual = draft.spelling.opset and op.order == tuple(range(len(op.order)))[::-1]
        return draft.node(
            self.name, draft.read(node.inputs[0]), perm=None if is_usual else op.order
        )


def _transpose(x: Array, source: FileOp) -> Array:
    return x.transpose(source.options.get("perm"))


class _Slice(Row):
    def exported(self, draft: Draft, op: indexing.StridedSlice, node: Node) -> str:
        require_expressible(op.ends is not Ends.OFFSET, "slice by offsets")
        (x,) = node.inputs
        cuts = list(zip(op.begin, op.end, range(len(x.shape)), op.stride, strict=True))
        if op.ends is Ends.OPEN:
            opened = [
                (
                    cut.start or (0 if cut.step > 0 else -1) * (cut.start is None),
                    (_END if cut.step > 0 else -_END) if cut.stop is None else cut.stop,
                    axis - len(x.shape),
                    cut.step,
                )
                for axis, cut in enumerate(op.open_cuts(x.shape))
            ]
            cuts = [cut for cut in opened if (*cut[:2], cut[3]) != (0, _END, 1)] or opened
        numbers = list(zip(*cuts, strict=True))
        is_short = op.ends is Ends.OPEN and set(op.stride) == {1}
        result = draft.node(self.name, draft.read(x), *map(draft.argument, numbers[: 4 - is_short]))
        if op.drop:
            result = draft.with_axes(
                "Squeeze", draft.requantized(result, x), sorted(set(op.drop)), 13
            )
        return (
            draft.with_axes("Unsqueeze", draft.requantized(result, x), [0], 13)
            if op.new_axis
            else result
        )


def _slice(x: Array, source: FileOp) -> Array:
    numbers = [source.numbers(n) if source.has(n) else None for n in range(1, 5)]
    return x[nodes.slices(source.options, x.ndim, numbers)]


class _Reverse(Row):
    def exported(self, draft: Draft, op: regrouping.Reverse, node: Node) -> str:
        ends = ([number] * len(op.axes) for number in (-1, -_END, -1))
        starts, stops, steps = map(draft.argument, ends)
        return draft.node(
            "Slice", draft.read(node.inputs[0]), starts, stops, draft.argument(op.axes), steps
        )


class _Blocks(Row):
    images = True

    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        usual = "DCR" if self.kind is depth_space.DepthToSpace else None
        x, mode = draft.read(node.inputs[0]), "CRD" if op.channels_first else usual
        return draft.node(self.name, x, blocksize=op.block, mode=mode)

    def imported(self, source: FileOp) -> Call:
        op = self.op(source, channels_first=source.options.get("mode") == "CRD")
        return image_call(op, source.tensor(0))


class _Batches(Row):
    """As converters from TensorFlow spell it."""

    def exported(self, draft: Draft, op: depth_space.SpaceToBatch, node: Node) -> str:
        (x,), (output,), rest = (
            node.inputs,
            node.outputs,
            [0] * (len(node.inputs[0].shape) - len(op.block) - 1),
        )
        result, pads = draft.read(x), [0, *op.before, *rest, 0, *op.after, *rest]

        def then(kind: str, *numbers: Sequence[int], **attributes: Any) -> str:
            return draft.node(
                kind, draft.requantized(result, x), *map(draft.constant, numbers), **attributes
            )

        if not isinstance(op, depth_space.BatchToSpace):
            split, order = op.layout(x.shape, output.shape)
            result = draft.node("Pad", result, draft.argument(pads))
            result = then("Reshape", split)
            result = then("Transpose", perm=order)
            return then("Reshape", output.shape)
        split, order = op.layout(whole := op.uncut(x.shape), x.shape)
        result = draft.node("Reshape", result, draft.argument([split[axis] for axis in order]))
        result = then("Transpose", perm=np.argsort(order).tolist())
        result = then("Reshape", whole)
        return then("Slice", pads[: len(whole)], np.subtract(whole, pads[len(whole) :]).tolist())


class _Axes(Row):
    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        return draft.with_axes(self.name, draft.read(node.inputs[0]), op.axes or None, 13)


class _Pack(Row):
    def exported(self, draft: Draft, op: regrouping.Pack, node: Node) -> str:
        parts = (draft.with_axes("Unsqueeze", draft.read(x), [op.axis], 13) for x in node.inputs)
        return draft.node(
            "Concat", *(draft.requantized(x, node.inputs[0]) for x in parts), axis=op.axis
        )


class _Unpack(Row):
    def exported(self, draft: Draft, op: regrouping.Unpack, node: Node) -> Sequence[str]:
        (x,), parts = node.inputs, [f"{output.name}_part" for output in node.outputs]
        count = len(parts) if draft.opset >= 18 else None
        draft.node("Split", draft.read(x), outputs=parts, axis=op.axis, num_outputs=count)
        return [
            draft.with_axes("Squeeze", draft.requantized(part, x), [op.axis], 13) for part in parts
        ]


class _Trilu(Row):
    def imported(self, source: FileOp) -> Call:
        return Call(
            self.op(source, k=source.numbers(1)[0] if source.has(1) else 0), source.tensors(1)
        )


def _tile(x: Array, source: FileOp) -> Array:
    require(source.options["opset"] >= 6)  # before that, it took one count and an axis
    return np.tile(x, source.numbers(1))


def _flatten(x: Array, source: FileOp) -> Array:
    axis = source.options.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _expand(x: Array, source: FileOp) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, source.numbers(1))).copy()


def _centre(x: Array, source: FileOp) -> Array:
    for axis, size in zip(
        source.options.get("axes") or range(x.ndim), source.numbers(1), strict=True
    ):
        x, start = np.moveaxis(x, axis, 0), abs(x.shape[axis] - size) // 2
        pads = [(start, size - len(x) - start), *[(0, 0)] * (x.ndim - 1)]
        x = np.moveaxis(x[start : start + size] if size <= len(x) else np.pad(x, pads), 0, axis)
    return x


def _shape(source: FileOp) -> Array:
    return np.array(
        source.array(0).shape[source.options.get("start") : source.options.get("end")], np.int64
    )


def _filled(source: FileOp) -> Array:
    held = [x.t for x in source.options["native"].attribute if x.name == "value"]
    require(not any(map(tensors.is_external, held)))
    value = tensors.to_array(held[0], Path()) if held else np.zeros(1, np.float32)
    require(value is not None and math.prod(source.numbers(0)) <= MOST_TENSOR_VALUES)
    assert value is not None
    return np.full(source.numbers(0), value.reshape(()))


def _eye(source: FileOp) -> Array:
    x, given = source.array(0), source.options
    dtype = BY_CODE[given["dtype"]].numpy if "dtype" in given else x.dtype
    rows, columns = x.shape
    return np.asarray(np.eye(rows, columns, given.get("k", 0), dtype))


_AXIS, _BLOCK = named("axis"), {"blocksize": "block"}

ROWS = [
    Row("Concat", movement.Concatenation, _AXIS),
    _Split("Split", movement.Split, _AXIS),
    _Pad("Pad", movement.Pad),
    _Reshape("Reshape", movement.Reshape, move=_reshape),
    _Transpose("Transpose", movement.Transpose, move=_transpose),
    _Slice("Slice", indexing.Slice, move=_slice),
    _Slice("Slice", indexing.StridedSlice),
    _Reverse("Slice", regrouping.Reverse),
    _Blocks("DepthToSpace", depth_space.DepthToSpace, _BLOCK),
    _Blocks("SpaceToDepth", depth_space.SpaceToDepth, _BLOCK),
    _Batches("Pad, Reshape, Transpose", depth_space.SpaceToBatch),
    _Batches("Reshape, Transpose, Slice", depth_space.BatchToSpace),
    _Pack("Unsqueeze, Concat", regrouping.Pack),
    _Unpack("Split, Squeeze", regrouping.Unpack),
    Row("Identity", regrouping.Identity, move=lambda x, source: x),
    Row("Flatten", regrouping.Flatten, _AXIS, move=_flatten),
    _Axes("Squeeze", regrouping.Squeeze, move=lambda x, source: x.squeeze(import_axes(source))),
    _Axes(
        "Unsqueeze",
        regrouping.Unsqueeze,
        move=lambda x, source: np.expand_dims(x, import_axes(source) or ()),
    ),
    Row("Tile", regrouping.Tile, operand=lambda _, op: op.repeats, move=_tile),
    Row("Expand", regrouping.Expand, operand=lambda _, op: op.shape, move=_expand),
    Row("Expand", Fill, operand=lambda _, op: op.shape),
    _Trilu("Trilu", regrouping.Trilu, named("upper"), operand=lambda _, op: op.k),
    Row("CenterCropPad", move=_centre),
    Row("Shape", make=_shape),
    Row("Size", make=lambda source: np.int64(source.array(0).size)),
    Row("ConstantOfShape", make=_filled),
    Row("EyeLike", make=_eye),
]

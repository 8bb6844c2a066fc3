"""The ops of TFLite that only move data, by their attributes."""

import itertools
import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.network import MOST_TENSOR_VALUES
from npuvet.formats.tflite.ops.row import (
    Export,
    Operator,
    Row,
    followed_by,
    numbers,
    require_expressible,
)
from npuvet.graph import Node
from npuvet.ops import depth_space, indexing, movement, regrouping
from npuvet.ops.filling import Fill
from npuvet.ops.indexing import Ends
from npuvet.ops.movement import PadMode, Target
from npuvet.tensor import DType


class _Concatenation(Row):
    requantizes = True


class _Split(Row):
    def exports(self, node: Node) -> bool:
        return len({x.shape for x in node.outputs}) == 1

    def exported(self, op: movement.Split, node: Node) -> Export:
        (x,), since = node.inputs, 3 if node.inputs[0].dtype is DType.INT32 else 1
        return Export({"numSplits": len(op.parts)}, [numbers(node, "axis", op.axis), x], since)

    def imported(self, source: FileOp) -> Call:
        x, (axis,), count = source.tensor(1), source.numbers(0), source.options.numSplits
        return Call(movement.Split(axis=axis, parts=(x.shape[axis] // count,) * count), [x])


class _Parts(Row):
    def exported(self, op: movement.Split, node: Node) -> Export:
        parts = (*op.parts[:-1], -1) if op.counted else op.parts
        return Export({"numSplits": len(parts)}, followed_by(node, parts=parts, axis=op.axis))

    def imported(self, source: FileOp) -> Call:
        sizes, (axis,) = source.numbers(1), source.numbers(2)
        rest = source.array(0).shape[axis] - sum(size for size in sizes if size > 0)
        return self.call(source, axis=axis, parts=tuple(rest if n < 0 else n for n in sizes))


class _Pad(Row):
    def exports(self, node: Node) -> bool:
        is_constant = getattr(node.op, "mode", None) is PadMode.CONSTANT
        return self.name == (
            ("PAD", "PADV2")[len(node.inputs) - 1] if is_constant else "MIRROR_PAD"
        )

    def exported(self, op: movement.Pad, node: Node) -> Export:
        require_expressible(min(op.before + op.after) >= 0, "pad below 0")
        x, *value = node.inputs
        inputs = [x, numbers(node, "pads", list(zip(op.before, op.after, strict=True))), *value]
        if op.mode is PadMode.CONSTANT:
            return Export(inputs=inputs, since=4 if len(op.before) > 4 else 1)
        require_expressible(
            hasattr(schema.MirrorPadMode, op.mode.name), f"pad of the mode {op.mode.value}"
        )
        return Export({"mode": getattr(schema.MirrorPadMode, op.mode.name)}, inputs)

    def imported(self, source: FileOp) -> Call:
        pads, mode = source.numbers(1), PadMode.CONSTANT
        if self.name == "MIRROR_PAD":
            is_reflection = source.options.mode == schema.MirrorPadMode.REFLECT
            mode = PadMode.REFLECT if is_reflection else PadMode.SYMMETRIC
        operands = [source.tensor(number) for number in (0, 2) if source.has(number)]
        return Call(movement.Pad(before=pads[::2], after=pads[1::2], mode=mode), operands)


class _Reshape(Row):
    def exported(self, op: movement.Reshape, node: Node) -> Export:
        require_expressible(op.target not in (Target.COPIED, Target.ALLOWZERO), "shape with a 0")
        shape = (*op.shape[:-1], -1) if op.target is Target.INFERRED else op.shape
        return Export(inputs=followed_by(node, shape=shape))

    def operator(self, node: Node) -> Operator:
        usual = super().operator(node)
        if getattr(node.op, "target", None) is not Target.OPTION:
            return usual
        options = schema.ReshapeOptionsT()
        options.newShape = list(node.outputs[0].shape)
        return usual._replace(options=options, inputs=node.inputs)


class _Transpose(Row):
    def exported(self, op: movement.Transpose, node: Node) -> Export:
        since = 8 if len(op.order) > 6 else {5: 4, 6: 6}.get(len(op.order), 1)
        return Export(inputs=followed_by(node, order=op.order), since=since)


def _transpose(x: Any, source: FileOp) -> Any:
    return x.transpose(source.numbers(1))


def _reshape(x: Any, source: FileOp) -> Any:
    has_shape = source.has(1) and source.array(1).ndim == 1
    return x.reshape(source.numbers(1) if has_shape else source.options.newShape)


class _Slice(Row):
    def exported(self, op: indexing.Slice, node: Node) -> Export:
        is_open = np.equal(op.end, node.inputs[0].shape) & (op.ends is Ends.OPEN)
        inputs = followed_by(
            node, begin=op.begin, size=np.where(is_open, -1, np.subtract(op.end, op.begin))
        )
        return Export(inputs=inputs, since=5 if len(op.begin) > 4 else 1)


def _slice(x: Any, source: FileOp) -> Any:
    ranges = zip(source.numbers(1), source.numbers(2), strict=True)
    return x[tuple(slice(at, None if size < 0 else at + size) for at, size in ranges)]


class _Strided(Row):
    def exported(self, op: indexing.StridedSlice, node: Node) -> Export:
        (x,), is_open = node.inputs, op.ends is Ends.OPEN
        cuts = op.open_cuts(x.shape) if is_open else list(map(slice, op.begin, op.end, op.stride))
        # Each entry is a start, an end, a stride and the masks that have it.
        entries = [
            (at, at + 1, 1, ["shrinkAxisMask"])
            if axis in op.drop
            else (
                cut.start or 0,
                cut.stop or 0,
                cut.step,
                ["beginMask"] * (cut.start is None) + ["endMask"] * (cut.stop is None),
            )
            for axis, (at, cut) in enumerate(zip(op.begin, cuts, strict=True))
        ]
        whole = len(
            list(itertools.takewhile((0, 0, 1, ["beginMask", "endMask"]).__eq__, entries[:-1]))
        )
        entries[:whole] = [(0, 0, 1, ["ellipsisMask"])] * bool(whole)
        entries[:0] = [(0, 0, 1, ["newAxisMask"])] * op.new_axis
        begin, end, stride, masks = zip(*entries, strict=True)
        fields = {
            name: sum((name in own) << n for n, own in enumerate(masks))
            for name in set().union(*masks)
        }
        is_offset = op.ends is Ends.OFFSET
        inputs = followed_by(
            node, begin=begin, end=np.subtract(end, begin) if is_offset else end, stride=stride
        )
        since = 8 if is_offset else 6 if whole or op.new_axis else 4 if len(op.begin) > 4 else 1
        return Export({**fields, "offset": is_offset}, inputs, since)


def _strided(x: Any, source: FileOp) -> Any:
    options, index = source.options, list[Any]()
    for at, (begin, end, stride) in enumerate(zip(*map(source.numbers, (1, 2, 3)), strict=True)):
        require(not options.offset or min(begin, begin + end) >= 0)
        start = None if options.beginMask >> at & 1 else begin
        stop = None if options.endMask >> at & 1 else end + begin * options.offset
        if (options.ellipsisMask | options.newAxisMask) >> at & 1:
            index.append(... if options.ellipsisMask >> at & 1 else None)
        else:
            index.append(
                start or 0 if options.shrinkAxisMask >> at & 1 else slice(start, stop, stride)
            )
    return x[tuple(index)]


class _Blocks(Row):
    def exported(self, op: Any, node: Node) -> Export:
        require_expressible(not op.channels_first, "blocks with the channels first")
        return Export()


class _Batches(Row):
    def exported(self, op: depth_space.SpaceToBatch, node: Node) -> Export:
        inputs = followed_by(node, block=op.block, pads=list(zip(op.before, op.after, strict=True)))
        return Export(inputs=inputs, since=3 if len(op.block) == 1 else 1)

    def imported(self, source: FileOp) -> Call:
        pads = source.numbers(2)
        call = self.call(source, block=source.numbers(1), before=pads[::2], after=pads[1::2])
        return Call(call.op, call.operands[:1])


class _Stack(Row):
    """An operator that stacks parts, or takes a stack apart."""

    def exported(self, op: Any, node: Node) -> Export:
        return Export(
            {"valuesCount": len(node.inputs)} if self.name == "PACK" else {"num": len(node.outputs)}
        )


class _Unsqueeze(Row):
    def exported(self, op: regrouping.Unsqueeze, node: Node) -> Export:
        require_expressible(len(op.axes) == 1, "EXPAND_DIMS of several axes")
        return Export()


class _Expand(Row):
    def exported(self, op: regrouping.Expand, node: Node) -> Export:
        shape = numbers(node, "shape", node.outputs[0].shape)
        return Export(inputs=[shape, *node.inputs] if self.kind is Fill else [*node.inputs, shape])

    def imported(self, source: FileOp) -> Call:
        values, sizes = (1, 0) if self.kind is Fill else (0, 1)
        require(math.prod(source.numbers(sizes)) <= MOST_TENSOR_VALUES)
        return Call(regrouping.Expand(shape=source.numbers(sizes)), [source.tensor(values)])


def _squeeze(x: Any, source: FileOp) -> Any:
    axes = getattr(source.options, "squeezeDims", None)
    return x.squeeze(None if axes is None or not len(axes) else tuple(axes))


def _sizes(source: FileOp, values: Any) -> Any:
    return np.array(values, source.outputs[0].type)


def _zeros(x: Any, source: FileOp) -> Any:
    require(not source.edge(0).is_scaled)
    return np.zeros_like(x)


_AXIS, _BLOCK = {"axis": "axis"}, {"blockSize": "block"}
_WHOLE, _ANY = "int32 int64", "int32 int64 bool float16 bfloat16"
_COPY = (1, 1, 1, 1)

ROWS = [
    _Concatenation(
        "CONCATENATION",
        movement.Concatenation,
        (1, 2, 3, 1),
        "Concatenation",
        _AXIS,
        also=f"{_WHOLE} bool float16 bfloat16",
    ),
    _Split("SPLIT", movement.Split, (1, 2, 4, 1), "Split", also="int32 int64"),
    _Parts(
        "SPLIT_V", movement.Split, (1, 2, 1, 1), "SplitV", operands=["parts", "axis"], also=_WHOLE
    ),
    _Pad("PAD", movement.Pad, (1, 2, 3, 1), "Pad", also=f"{_WHOLE} bool:5 float16 bfloat16"),
    _Pad("PADV2", movement.Pad, (1, 2, 3, 1), "PadV2", also=f"{_WHOLE} bool:5 float16 bfloat16"),
    _Pad(
        "MIRROR_PAD",
        movement.Pad,
        (1, 2, 3, 1),
        "MirrorPad",
        also=f"{_WHOLE} float16 bfloat16 bool",
    ),
    _Reshape("RESHAPE", movement.Reshape, _COPY, move=_reshape, also=_ANY),
    _Reshape("RESHAPE", regrouping.Flatten, _COPY, also=_ANY),
    _Transpose(
        "TRANSPOSE",
        movement.Transpose,
        (1, 2, 5, 1),
        "Transpose",
        move=_transpose,
        also=f"{_WHOLE} bool:3 bfloat16:8 float16",
    ),
    _Slice(
        "SLICE",
        indexing.Slice,
        (1, 2, 4, 1),
        "Slice",
        move=_slice,
        also=f"{_WHOLE} bool float16 bfloat16",
    ),
    _Strided(
        "STRIDED_SLICE",
        indexing.StridedSlice,
        (1, 2, 1, 1),
        "StridedSlice",
        move=_strided,
        also=f"{_WHOLE} bool:3 float16 bfloat16",
    ),
    _Blocks(
        "DEPTH_TO_SPACE",
        depth_space.DepthToSpace,
        (1, 2, 0, 1),
        "DepthToSpace",
        _BLOCK,
        also=_WHOLE,
    ),
    _Blocks(
        "SPACE_TO_DEPTH",
        depth_space.SpaceToDepth,
        (1, 2, 0, 1),
        "SpaceToDepth",
        _BLOCK,
        also=_WHOLE,
    ),
    _Batches(
        "SPACE_TO_BATCH_ND",
        depth_space.SpaceToBatch,
        (1, 2, 4, 1),
        "SpaceToBatchND",
        also=f"{_WHOLE} float16 bfloat16",
    ),
    _Batches(
        "BATCH_TO_SPACE_ND",
        depth_space.BatchToSpace,
        (1, 2, 4, 1),
        "BatchToSpaceND",
        also=f"{_WHOLE} float16 bfloat16",
    ),
    _Stack("PACK", regrouping.Pack, (1, 2, 3, 1), "Pack", _AXIS, also=_WHOLE),
    _Stack(
        "UNPACK",
        regrouping.Unpack,
        (2, 2, 4, 1),
        "Unpack",
        _AXIS,
        also="int32 bool:3 float16:5 bfloat16:5",
    ),
    Row(
        "SQUEEZE",
        regrouping.Squeeze,
        _COPY,
        "Squeeze",
        {"squeezeDims": "axes"},
        move=_squeeze,
        also=_ANY,
    ),
    _Unsqueeze(
        "EXPAND_DIMS",
        regrouping.Unsqueeze,
        _COPY,
        "ExpandDims",
        operands=["axes"],
        move=lambda x, source: np.expand_dims(x, source.numbers(1)),
        also=_ANY,
    ),
    Row(
        "TILE",
        regrouping.Tile,
        (1, 3, 0, 1),
        "Tile",
        operands=["repeats"],
        also=f"{_WHOLE} bool float16 bfloat16",
    ),
    Row(
        "REVERSE_V2",
        regrouping.Reverse,
        (1, 3, 1, 1),
        "ReverseV2",
        operands=["axes"],
        also=f"{_WHOLE} bool:2 float16 bfloat16",
    ),
    _Expand(
        "BROADCAST_TO",
        regrouping.Expand,
        (2, 3, 3, 2),
        "BroadcastTo",
        also="int32:2 int64:2 bool:2",
    ),
    _Expand("FILL", Fill, (0, 3, 3, 1), "Fill", also=f"{_WHOLE} float16:4"),
    Row("SHAPE", make=lambda source: _sizes(source, source.array(0).shape)),
    Row("RANK", make=lambda source: _sizes(source, source.array(0).ndim)),
    Row("ZEROS_LIKE", move=_zeros),
]

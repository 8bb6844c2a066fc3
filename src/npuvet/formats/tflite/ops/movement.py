"""The ops of TFLite that only move data."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.tflite.ops.row import Export, Row, followed_by, numbers, require_expressible
from npuvet.graph import Node
from npuvet.ops import indexing, movement
from npuvet.tensor import DType


class _Concatenation(Row):
    requantizes = True


class _Split(Row):
    def exports(self, op: movement.Split) -> bool:
        return len(set(op.parts)) == 1

    def exported(self, op: movement.Split, node: Node) -> Export:
        (x,), since = node.inputs, 3 if node.inputs[0].dtype is DType.INT32 else 1
        return Export({"numSplits": len(op.parts)}, [numbers(node, "axis", op.axis), x], since)

    def imported(self, source: FileOp) -> Call:
        x, (axis,), count = source.tensor(1), source.numbers(0), source.options.numSplits
        return Call(movement.Split(axis=axis, parts=(x.shape[axis] // count,) * count), [x])


class _Parts(Row):
    def exported(self, op: movement.Split, node: Node) -> Export:
        return Export({"numSplits": len(op.parts)})

    def imported(self, source: FileOp) -> Call:
        sizes, (axis,) = source.numbers(1), source.numbers(2)
        rest = source.array(0).shape[axis] - sum(size for size in sizes if size > 0)
        return self.call(source, axis=axis, parts=tuple(rest if n < 0 else n for n in sizes))


class _Pad(Row):
    def exported(self, op: movement.Pad, node: Node) -> Export:
        inputs = followed_by(node, pads=list(zip(op.before, op.after, strict=True)))
        return Export(inputs=inputs, since=4 if len(op.before) > 4 else 1)

    def imported(self, source: FileOp) -> Call:
        pads = source.numbers(1)
        return Call(movement.Pad(before=pads[::2], after=pads[1::2]), source.tensors(1))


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
        inputs = followed_by(node, begin=op.begin, size=np.subtract(op.end, op.begin))
        return Export(inputs=inputs, since=5 if len(op.begin) > 4 else 1)


def _slice(x: Any, source: FileOp) -> Any:
    ranges = zip(source.numbers(1), source.numbers(2), strict=True)
    return x[tuple(slice(at, None if size < 0 else at + size) for at, size in ranges)]


class _Strided(Row):
    def exported(self, op: indexing.StridedSlice, node: Node) -> Export:
        fields = {"shrinkAxisMask": sum(1 << axis for axis in set(op.drop))}
        inputs = followed_by(node, begin=op.begin, end=op.end, stride=op.stride)
        return Export(fields, inputs, 4 if len(op.begin) > 4 else 1)


def _strided(x: Any, source: FileOp) -> Any:
    options, index = source.options, list[Any]()
    require(not (options.ellipsisMask or options.newAxisMask or options.offset))
    for axis, (begin, end, stride) in enumerate(zip(*map(source.numbers, (1, 2, 3)), strict=True)):
        begin = None if options.beginMask >> axis & 1 else begin
        end = None if options.endMask >> axis & 1 else end
        drops = options.shrinkAxisMask >> axis & 1
        index.append(begin or 0 if drops else slice(begin, end, stride))
    return x[tuple(index)]


def _gather(x: Any, source: FileOp) -> Any:
    require(not source.options.batchDims)
    return x.take(source.array(1), source.options.axis)


class _DepthToSpace(Row):
    def exported(self, op: indexing.DepthToSpace, node: Node) -> Export:
        require_expressible(not op.channels_first, "depth to space with the channels first")
        return Export()


class _Pack(Row):
    def imported(self, source: FileOp) -> Call:
        axis = source.options.axis
        parts = [x.holding(np.expand_dims(x.values, axis)) for x in source.tensors()]
        return Call(movement.Concatenation(axis=axis), parts)


def _squeeze(x: Any, source: FileOp) -> Any:
    axes = getattr(source.options, "squeezeDims", None)
    return x.squeeze(None if axes is None or not len(axes) else tuple(axes))


def _mirror_pad(x: Any, source: FileOp) -> Any:
    is_reflection = source.options.mode == schema.MirrorPadMode.REFLECT
    return np.pad(x, source.array(1), "reflect" if is_reflection else "symmetric")


_AXIS, _BLOCK = {"axis": "axis"}, {"blockSize": "block"}

ROWS = [
    _Concatenation("CONCATENATION", movement.Concatenation, (1, 2, 3, 1), "Concatenation", _AXIS),
    _Split("SPLIT", movement.Split, (1, 2, 4, 1), "Split"),
    _Parts("SPLIT_V", movement.Split, (1, 2, 1, 1), "SplitV", operands=["parts", "axis"]),
    _Pad("PAD", movement.Pad, (1, 2, 3, 1), "Pad"),
    Row("RESHAPE", movement.Reshape, (1, 1, 1, 1), operands=["shape"], move=_reshape),
    _Transpose("TRANSPOSE", movement.Transpose, (1, 2, 5, 1), "Transpose", move=_transpose),
    _Slice("SLICE", indexing.Slice, (1, 2, 4, 1), "Slice", move=_slice),
    _Strided("STRIDED_SLICE", indexing.StridedSlice, (1, 2, 1, 1), "StridedSlice", move=_strided),
    Row("GATHER", indexing.Gather, (1, 2, 4, 1), "Gather", _AXIS, move=_gather),
    _DepthToSpace("DEPTH_TO_SPACE", indexing.DepthToSpace, (1, 2, 0, 1), "DepthToSpace", _BLOCK),
    Row("SPACE_TO_DEPTH", indexing.SpaceToDepth, (1, 2, 0, 1), "SpaceToDepth", _BLOCK),
    _Pack("PACK"),
    Row("SQUEEZE", move=_squeeze),
    Row("MIRROR_PAD", move=_mirror_pad),
    Row("EXPAND_DIMS", move=lambda x, source: np.expand_dims(x, source.numbers(1))),
    Row("TILE", move=lambda x, source: np.tile(x, source.numbers(1))),
]

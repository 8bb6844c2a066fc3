"""The ops of ONNX that combine values along axes: pools, reductions, softmax and resizing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.onnx.nodes import POOLS_SETTLED
from npuvet.formats.onnx.ops.images import export_pads, image_call, import_window, pair
from npuvet.formats.onnx.ops.row import Draft, Row, import_axes
from npuvet.formats.onnx.types import TYPES
from npuvet.graph import Node
from npuvet.ops import reduction
from npuvet.ops.pooling import AveragePool, MaxPool, Pool
from npuvet.ops.resize import Coordinates, Nearest, Resize, ResizeBilinear, ResizeNearest
from npuvet.ops.softmax import Softmax
from npuvet.ops.window import Slide


class _Pool(Row):
    images = True

    def exported(self, draft: Draft, op: Pool, node: Node) -> str:
        (x,), slides = node.inputs, op.slides(node.inputs[0].shape)
        if op.ceil and any(map(_drops_a_window, slides)):
            draft.require_opset(POOLS_SETTLED)
        own = {key: getattr(op, name) for key, name in self.attributes.items()}
        own.update(kernel_shape=op.kernel, strides=op.stride, pads=export_pads(*slides))
        return draft.node(self.name, draft.read(x), **own)

    def imported(self, source: FileOp) -> Call:
        x, kernel = source.tensor(0), source.options["kernel_shape"]
        window = import_window(source.options, x, kernel)
        window["dilation"] = pair(source.options.get("dilations"))
        return image_call(self.op(source, kernel=pair(kernel), **window), x)


def _drops_a_window(slide: Slide) -> bool:
    """Whether rounding up would add a window that starts past the input."""
    return (slide.positions - 1) * slide.stride + slide.extent < slide.size + sum(slide.pads)


class _Reduction(Row):
    def imported(self, source: FileOp) -> Call:
        x, axes = source.tensor(0), import_axes(source)
        require(axes or not source.options.get("noop_with_empty_axes"))
        return Call(self.op(source, axes=axes or tuple(range(len(x.shape)))), [x])


class _Global(Row):
    def imported(self, source: FileOp) -> Call:
        x = source.tensor(0)
        return Call(self.op(source, axes=tuple(range(2, len(x.shape))), keep_dims=True), [x])


class _ArgMax(Row):
    def exported(self, draft: Draft, op: reduction.ArgMax, node: Node) -> str:
        places = draft.node("ArgMax", draft.read(node.inputs[0]), axis=op.axes[0], keepdims=0)
        return draft.node("Cast", places, to=TYPES[node.outputs[0].dtype].code)

    def imported(self, source: FileOp) -> Call:
        given = source.options
        require(not given.get("select_last_index"))
        axis = given.get("axis", 0)
        kept = (axis,) if given.get("keepdims", 1) else ()
        op = reduction.ArgMax(axes=(axis,))
        return Call(op, source.tensors(), lambda places: np.expand_dims(places, kept))


class _Softmax(Row):
    def exported(self, draft: Draft, op: Softmax, node: Node) -> str:
        x = draft.read(node.inputs[0])
        if op.beta != 1:
            x = draft.node("Mul", x, draft.constant(op.beta, np.float32))
        return draft.node("Softmax", x, axis=draft.axis(op.axis))

    def imported(self, source: FileOp) -> Call:
        x, given = source.tensor(0), source.options
        if given["opset"] >= 13:
            return Call(Softmax(axis=given.get("axis", -1)), [x])
        rows = x.values.reshape(math.prod(x.shape[: given.get("axis", 1)]), -1)
        return Call(Softmax(), [x.holding(rows)], lambda shares: shares.reshape(x.shape))


class _Resize(Row):
    images = True

    def exported(self, draft: Draft, op: Resize, node: Node) -> str:
        own = dict[str, Any](mode="linear", coordinate_transformation_mode=op.coordinates.value)
        if isinstance(op, ResizeNearest):
            is_usual = op.nearest is Nearest.USUAL
            rounding = _usual_rounding(op.coordinates) if is_usual else op.nearest.value
            own.update(mode="nearest", nearest_mode=rounding)
        sizes = draft.constant(draft.per_axis(node.outputs[0].shape))
        return draft.node("Resize", draft.read(node.inputs[0]), "", "", sizes, **own)

    def imported(self, source: FileOp) -> Call:
        x, given = source.tensor(0), source.options
        require(given["opset"] >= 11 and len(x.shape) == 4)
        require(not (given.get("antialias") or "axes" in given))
        require(given.get("keep_aspect_ratio_policy", "stretch") == "stretch")
        sizes: Sequence[float] = source.numbers(3) if source.has(3) else ()
        if not sizes:
            sizes = [size * scale for size, scale in zip(x.shape, source.numbers(2), strict=True)]
        # With a scale that gives no whole size, the places are not those of the sizes.
        require(all(size == int(size) for size in sizes) and tuple(sizes[:2]) == x.shape[:2])
        size = int(sizes[2]), int(sizes[3])
        named = given.get("coordinate_transformation_mode", "half_pixel")
        require(named in (each.value for each in Coordinates))
        coordinates, mode = Coordinates(named), given.get("mode", "nearest")
        if mode == "linear":
            return image_call(ResizeBilinear(size=size, coordinates=coordinates), x)
        usual = _usual_rounding(coordinates)
        rounding = given.get("nearest_mode", "round_prefer_floor")
        require(mode == "nearest" and rounding in (usual, "round_prefer_floor", "ceil"))
        nearest = Nearest.USUAL if rounding == usual else Nearest(rounding)
        return image_call(ResizeNearest(size=size, coordinates=coordinates, nearest=nearest), x)


def _usual_rounding(coordinates: Coordinates) -> str:
    return "floor" if coordinates is Coordinates.ASYMMETRIC else "round_prefer_ceil"


def _reduction(name: str, kind: type[reduction.Reduction]) -> Row:
    keep = {"keepdims": "keep_dims"}, {"keepdims": 1}
    return _Reduction(name, kind, *keep, operand=lambda draft, op: list(map(draft.axis, op.axes)))


_CEIL, _OFF = {"ceil_mode": "ceil"}, {"ceil_mode": 0, "count_include_pad": 0}

ROWS = [
    _Pool("MaxPool", MaxPool, _CEIL, _OFF),
    _Pool("AveragePool", AveragePool, {**_CEIL, "count_include_pad": "count_pads"}, _OFF),
    _reduction("ReduceMean", reduction.Mean),
    _reduction("ReduceSum", reduction.Sum),
    _reduction("ReduceMax", reduction.ReduceMax),
    _Global("GlobalAveragePool", reduction.Mean),
    _Global("GlobalMaxPool", reduction.ReduceMax),
    _ArgMax("ArgMax", reduction.ArgMax),
    _Softmax("Softmax", Softmax),
    _Resize("Resize", ResizeBilinear),
    _Resize("Resize", ResizeNearest),
]

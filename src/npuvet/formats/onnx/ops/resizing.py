"""Resizing and grid sampling in ONNX."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.onnx.ops.images import image_call
from npuvet.formats.onnx.ops.row import Draft, Row, named
from npuvet.graph import Node, Op
from npuvet.ops.grid_sampling import GridSample
from npuvet.ops.resize import Coordinates, Nearest, Resize, ResizeBilinear, ResizeNearest
from npuvet.ops.sampling import Mode, NearestMode, Policy, ResizeAxes, Transformation
from npuvet.tensor import Shape


def _unused(draft: Draft) -> str:
    """Before opset 13, an input that is not wanted is an empty one."""
    return "" if draft.opset >= 13 else draft.constant([], np.float32)


class _Image(Row):
    images = True

    def exported(self, draft: Draft, op: Resize, node: Node) -> str:
        own = dict[str, Any](mode="linear", coordinate_transformation_mode=op.coordinates.value)
        if isinstance(op, ResizeNearest):
            is_usual = op.nearest is Nearest.USUAL
            rounding = _usual_rounding(op.coordinates) if is_usual else op.nearest.value
            own.update(mode="nearest", nearest_mode=rounding)
        sizes = draft.argument(draft.per_axis(node.outputs[0].shape))
        return draft.node(
            "Resize", draft.read(node.inputs[0]), _unused(draft), _unused(draft), sizes, **own
        )


def _usual_rounding(coordinates: Coordinates) -> str:
    return "floor" if coordinates is Coordinates.ASYMMETRIC else "round_prefer_ceil"


class _Resize(Row):
    def exported(self, draft: Draft, op: ResizeAxes, node: Node) -> str | Sequence[str]:
        (x,), count = node.inputs, len(op.axes)
        draft.require_opset(
            19 if op.coordinate_transformation_mode is Transformation.HALF_PIXEL_SYMMETRIC else 1
        )

        def argument(values: Sequence[float], others: Sequence[float], dtype: Any) -> str:
            return draft.argument([*others[: 2 * (not op.lists_axes)], *values], dtype)

        roi = [
            *[0, 0][: 2 * (not op.lists_axes)],
            *op.roi[:count],
            *[1, 1][: 2 * (not op.lists_axes)],
            *op.roi[count:],
        ]
        inputs = [
            draft.read(x),
            draft.argument(roi, np.float32) if op.roi else _unused(draft),
            argument(op.scales, (1, 1), np.float32) if op.scales else _unused(draft),
            argument(op.sizes, x.shape, np.int64) if op.sizes else "",
        ]
        later = {
            "antialias": op.antialias or None,
            "keep_aspect_ratio_policy": None
            if op.keep_aspect_ratio_policy is Policy.STRETCH
            else op.keep_aspect_ratio_policy.value,
        }
        return self.written(
            draft, op, node, inputs, axes=op.axes if op.lists_axes else None, **later
        )

    def imported(self, source: FileOp) -> Call:
        x, given = source.tensor(0), source.options
        axes = given.get("axes") or tuple(range(len(x.shape)))
        if self.name == "Upsample" or given["opset"] < 11:
            scales = source.numbers(1) if source.has(1) else given["scales"]
            require(min(scales) >= 1)  # no text says how those versions shrink
            own = {
                "coordinate_transformation_mode": Transformation.ASYMMETRIC,
                "nearest_mode": NearestMode.FLOOR,
            }
            op: Any = self.op(source, axes=axes, scales=scales, **own)
        else:
            roi, scales, sizes = (source.numbers(n) if source.has(n) else () for n in (1, 2, 3))
            is_cropped = given.get("coordinate_transformation_mode") == "tf_crop_and_resize"
            require(sizes or not is_cropped)  # ONNX's text and its evaluator give other sizes
            op = self.op(
                source, axes=axes, sizes=sizes, scales=() if sizes else scales, roi=roi * is_cropped
            )
        plain = None if x.is_whole else _of_an_image(op, x.shape)
        return image_call(plain, x) if plain else Call(op, [x])


def _of_an_image(op: ResizeAxes, x: Shape) -> Op | None:
    """The op that TFLite has too, if it is that."""
    (output,), named = op.shapes([x]), op.coordinate_transformation_mode.value
    is_whole = all(
        math.isclose(n, scale * x[axis], rel_tol=1e-12)
        for axis, (n, scale) in zip(op.axes, op.changes(x), strict=True)
    )
    if (
        len(x) != 4
        or output[:2] != x[:2]
        or op.antialias
        or not is_whole
        or named not in (each.value for each in Coordinates)
    ):
        return None
    size, coordinates = (output[2], output[3]), Coordinates(named)
    if op.mode is not Mode.NEAREST:
        return (
            ResizeBilinear(size=size, coordinates=coordinates) if op.mode is Mode.LINEAR else None
        )
    known = {each.value: each for each in Nearest} | {_usual_rounding(coordinates): Nearest.USUAL}
    nearest = known.get(op.nearest_mode.value)
    return nearest and ResizeNearest(size=size, coordinates=coordinates, nearest=nearest)


class _Grid(Row):
    """Before opset 20 it took only images, and its modes had other names."""

    def exported(self, draft: Draft, op: GridSample, node: Node) -> str | Sequence[str]:
        draft.require_opset(16 if len(node.inputs[0].shape) == 4 else 20)
        prefix = "bi" * (draft.opset < 20 and op.mode is not Mode.NEAREST)
        return self.written(
            draft, op, node, self.inputs(draft, op, node), mode=prefix + op.mode.value
        )

    def imported(self, source: FileOp) -> Call:
        mode = Mode(source.options.get("mode", "linear").removeprefix("bi"))
        return Call(self.op(source, mode=mode), source.tensors())


_RESIZING = named(
    "mode",
    "coordinate_transformation_mode",
    "nearest_mode",
    "keep_aspect_ratio_policy",
    "antialias",
    "exclude_outside",
    "cubic_coeff_a",
    "extrapolation_value",
)

ROWS = [
    _Resize("Resize", ResizeAxes, _RESIZING),
    _Resize("Upsample", ResizeAxes, named("mode")),
    _Image("Resize", ResizeBilinear),
    _Image("Resize", ResizeNearest),
    _Grid("GridSample", GridSample, named("padding_mode", "align_corners")),
]

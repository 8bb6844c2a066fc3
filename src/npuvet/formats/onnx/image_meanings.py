"""What ONNX's operators on images mean. ONNX has the channels first, and npuvet's ops last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from npuvet.formats.importing import Call, Operands, require, transposed
from npuvet.graph import Op
from npuvet.ops import indexing
from npuvet.ops.convolution import Conv2D, DepthwiseConv2D
from npuvet.ops.convolution_kinds import TransposedConv2D
from npuvet.ops.pooling import AveragePool, MaxPool
from npuvet.ops.resize import Coordinates, Nearest, ResizeBilinear, ResizeNearest
from npuvet.ops.window import Padding, Slide
from npuvet.tensor import Array, Tensor

_CHANNELS_LAST = (0, 2, 3, 1)


def _flat_as_tall(x: Tensor) -> Tensor:
    """A signal, or its kernel, as an image whose width is 1."""
    require(len(x.shape) in (3, 4))
    return x.holding(x.values[..., None]) if len(x.shape) == 3 else x


def _call(op: Op, x: Tensor, *others: Tensor) -> Call:
    def restore(image: Array) -> Array:
        image = image.transpose(0, 3, 1, 2)
        return image[..., 0] if len(x.shape) == 3 else image

    return Call(op, [transposed(_flat_as_tall(x), _CHANNELS_LAST), *others], restore)


def _pair(numbers: Sequence[int] | None, filler: int = 1) -> tuple[int, int]:
    height, width = [*(numbers or ()), filler, filler][:2]
    return height, width


def _window(given: dict[str, Any], x: Tensor, kernel: Sequence[int]) -> dict[str, Any]:
    stride, dilation = _pair(given.get("strides")), _pair(given.get("dilations"))
    pads, mode = given.get("pads", ()), given.get("auto_pad", "NOTSET")
    before, after = _pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)
    if mode.startswith("SAME"):
        axes = zip(_pair(x.shape[2:]), _pair(kernel), stride, dilation, strict=True)
        early, late = zip(*(Slide(*axis, Padding.SAME).pads for axis in axes), strict=True)
        before, after = map(_pair, (early, late) if mode == "SAME_UPPER" else (late, early))
    return {"stride": stride, "pads": (*before, *after)}


def _convolution(given: dict[str, Any], operands: Operands) -> Call:
    x, weights, *bias = operands.tensors()
    window = _window(given, x, weights.shape[2:])
    window["dilation"] = _pair(given.get("dilations"))
    weights = _flat_as_tall(weights)
    require(weights.shape[1] * given.get("group", 1) == x.shape[1])
    if weights.shape[1] == 1:
        return _call(DepthwiseConv2D(**window), x, transposed(weights, (1, 2, 3, 0)), *bias)
    return _call(Conv2D(**window), x, transposed(weights, _CHANNELS_LAST), *bias)


def _transposed_convolution(given: dict[str, Any], operands: Operands) -> Call:
    x, weights, *bias = operands.tensors()
    require(given.get("group", 1) == 1 and _pair(given.get("dilations")) == (1, 1))
    require("output_shape" not in given and not given.get("auto_pad", "").startswith("SAME"))
    window, extra = _window(given, x, weights.shape[2:]), _pair(given.get("output_padding"), 0)
    top, left, bottom, right = window["pads"]
    require(all(more < stride for more, stride in zip(extra, window["stride"], strict=True)))
    op = TransposedConv2D(
        stride=window["stride"], pads=(top, left, bottom - extra[0], right - extra[1])
    )
    return _call(op, x, transposed(_flat_as_tall(weights), (1, 2, 3, 0)), *bias)


def _max_pool(given: dict[str, Any], operands: Operands) -> Call:
    return _pool(MaxPool, given, operands)


def _average_pool(given: dict[str, Any], operands: Operands) -> Call:
    call = _pool(AveragePool, given, operands)
    assert isinstance(call.op, AveragePool)
    return replace(call, op=replace(call.op, count_pads=bool(given.get("count_include_pad"))))


def _pool(kind: type[MaxPool | AveragePool], given: dict[str, Any], operands: Operands) -> Call:
    x, kernel = operands.tensor(0), given["kernel_shape"]
    require(_pair(given.get("dilations")) == (1, 1))
    window = _window(given, x, kernel)
    return _call(kind(kernel=_pair(kernel), ceil=bool(given.get("ceil_mode")), **window), x)


def _resize(given: dict[str, Any], operands: Operands) -> Call:
    x = operands.tensor(0)
    require(given["opset"] >= 11 and len(x.shape) == 4)
    require(not (given.get("antialias") or "axes" in given))
    require(given.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    sizes: Sequence[float] = operands.numbers(3) if operands.has(3) else ()
    if not sizes:  # with a scale that gives no whole size, the places are not those of the sizes
        sizes = [size * scale for size, scale in zip(x.shape, operands.numbers(2), strict=True)]
    require(all(size == int(size) for size in sizes) and tuple(sizes[:2]) == x.shape[:2])
    size = int(sizes[2]), int(sizes[3])
    named = given.get("coordinate_transformation_mode", "half_pixel")
    require(named in (each.value for each in Coordinates))
    coordinates, mode = Coordinates(named), given.get("mode", "nearest")
    if mode == "linear":
        return _call(ResizeBilinear(size=size, coordinates=coordinates), x)
    usual = "floor" if coordinates is Coordinates.ASYMMETRIC else "round_prefer_ceil"
    rounding = given.get("nearest_mode", "round_prefer_floor")
    require(mode == "nearest" and rounding in (usual, "round_prefer_floor", "ceil"))
    nearest = Nearest.USUAL if rounding == usual else Nearest(rounding)
    return _call(ResizeNearest(size=size, coordinates=coordinates, nearest=nearest), x)


def _depth_to_space(given: dict[str, Any], operands: Operands) -> Call:
    op = indexing.DepthToSpace(block=given["blocksize"], channels_first=given.get("mode") == "CRD")
    return _call(op, operands.tensor(0))


def _space_to_depth(given: dict[str, Any], operands: Operands) -> Call:
    require(given.get("mode", "DCR") == "DCR")
    return _call(indexing.SpaceToDepth(block=given["blocksize"]), operands.tensor(0))


ROWS: dict[str, Callable[[dict[str, Any], Operands], Call]] = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "Resize": _resize,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}

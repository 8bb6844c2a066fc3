"""The ops that only move values, which are the same in a compiled model and in its source."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from npuvet.formats.xmodel.evaluation import MOST_VALUES, Call
from npuvet.formats.xmodel.fixed_point import fix_point_of, fixed, unrounded
from npuvet.ops.depth_space import DepthToSpace, SpaceToDepth
from npuvet.ops.movement import Concatenation, Pad, Reshape, Transpose
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.resize import Coordinates, ResizeNearest
from npuvet.tensor import Array, Tensor

_MOST_BLOCK = 4096


def like_operands(call: Call, real: Array) -> Tensor:
    """Values taken from the op's inputs. They stay quantized if those all have one fix point."""
    first, *others = call.operands("input", 1)
    if first.is_scaled and all(x.quantization == first.quantization for x in others):
        return fixed(real, fix_point_of(call, first))
    return unrounded(real)


def _moved(call: Call, op: Passthrough, operands: Sequence[Tensor] = ()) -> Tensor:
    return like_operands(call, call.exact(op, operands or [call.operand()]))


def _reshape(call: Call) -> Tensor:
    if math.prod(call.operand().shape) != call.node.edge.size:
        raise call.malformed("changes the number of values")
    return _moved(call, Reshape(shape=call.node.shape))


def _concatenation(call: Call) -> Tensor:
    operands, rank = call.operands("input", 1), len(call.node.shape)
    axis = call.attributes.integer("axis", -rank, rank - 1)
    if any(len(x.shape) != rank for x in operands):
        raise call.malformed("joins tensors of different ranks")
    call.note("concatenation")
    return _moved(call, Concatenation(axis=axis), operands)


def _transpose(call: Call) -> Tensor:
    rank = len(call.node.shape)
    call.note("transposition")
    return _moved(call, Transpose(order=call.attributes.integers("order", rank, 0, rank - 1)))


def _pad(call: Call) -> Tensor:
    if call.attributes.text("mode") != "CONSTANT" or not call.attributes.is_zero("constant_values"):
        raise call.unknown("pads with something other than zero")
    pads = call.attributes.integers("paddings", 2 * len(call.operand().shape), 0, MOST_VALUES)
    call.note("padding")
    return _moved(call, Pad(before=pads[::2], after=pads[1::2]))


def _tile(call: Call) -> Tensor:
    block = call.attributes.integer("stride", 1, _MOST_BLOCK)
    kind = DepthToSpace if call.attributes.flag("reverse", False) else SpaceToDepth
    call.note("tiling")
    return _moved(call, kind(block=block), [call.operand("input", 4)])


def _pixel_shuffle(call: Call) -> Tensor:
    if not call.attributes.flag("upscale", False):
        raise call.unknown("unshuffles pixels, in an order that npuvet does not know")
    op = DepthToSpace(block=call.attributes.integer("scale", 1, _MOST_BLOCK), channels_first=True)
    call.note("pixel shuffling")
    return _moved(call, op, [call.operand("input", 4)])


def _upsample(call: Call) -> Tensor:
    """By a whole factor, every convention but aligned corners repeats each pixel."""
    x, shape = call.operand("input", 4), call.node.shape
    if (
        call.attributes.text("mode") != "NEAREST"
        or call.attributes.flag("align_corners", False)
        or len(shape) != 4
        or shape[1] % x.shape[1]
        or shape[2] % x.shape[2]
    ):
        raise call.unknown("resizes otherwise than by repeating pixels")
    call.note("upsampling")
    return _moved(
        call, ResizeNearest(size=(shape[1], shape[2]), coordinates=Coordinates.HALF_PIXEL)
    )


COMPILED: dict[str, Callable[[Call], Tensor]] = {
    **dict.fromkeys(("upload", "download", "reshape-fix"), _reshape),
    "concat-fix": _concatenation,
    "pad-fix": _pad,
    "tile-fix": _tile,
    "upsample-fix": _upsample,
}
UNCOMPILED: dict[str, Callable[[Call], Tensor]] = {
    **dict.fromkeys(("identity", "reshape", "flatten", "squeeze"), _reshape),
    "concat": _concatenation,
    "gstiling": _tile,
    "pad": _pad,
    "pixel-shuffle": _pixel_shuffle,
    "resize": _upsample,
    "transpose": _transpose,
}

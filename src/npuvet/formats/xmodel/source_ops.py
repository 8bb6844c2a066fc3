"""What a DPU makes of each op of an uncompiled model, in which `fix` ops do the rounding."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from npuvet.formats.xmodel import fixed_point, moves, windows
from npuvet.formats.xmodel.evaluation import Call, Meaning
from npuvet.formats.xmodel.fixed_point import fix_point_of, fixed, unrounded
from npuvet.formats.xmodel.nodes import CONSTANTS, MOST_SHIFT, Node
from npuvet.ops.activation import Activation
from npuvet.ops.fully_connected import FullyConnected
from npuvet.tensor import Array, Tensor

_GATE_FIX_POINT = 7  # of the hard sigmoid inside a hard swish


def _constant(call: Call) -> Tensor:
    edge, data = call.node.edge, call.attributes.data("data")
    if edge.dtype is None or len(data) != edge.bytes:
        raise call.malformed(f"has {len(data):,} bytes for {edge.describe()}")
    values = np.frombuffer(data, edge.dtype.numpy.newbyteorder("<")).reshape(call.node.shape)
    if not np.isfinite(values).all():
        raise call.malformed("holds values that are not finite")
    return Tensor("", values.shape, edge.dtype, data=values)


def declared_fix_point(node: Node) -> int:
    """Of a `fix` op."""
    return node.attributes.integer("fix_point", -MOST_SHIFT, MOST_SHIFT)


def _fix(call: Call) -> Tensor:
    attributes, x, fix_point = call.attributes, call.operand(), declared_fix_point(call.node)
    if attributes.integer("bit_width", 1, 64) != 8 or not attributes.flag("if_signed", True):
        raise call.unknown("quantizes to something other than int8")
    fixed_point.require_rounding(call, rounding := attributes.text("round_mode"))
    (producer,) = call.node.arguments["input"]
    if producer.kind == "relu6":
        fixed_point.require_room_for_relu6(call, fix_point)
    if rounding != "DPU_ROUND" and producer.kind not in CONSTANTS:
        raise call.unknown(f"rounds an activation by {rounding}, which is not a DPU's way")
    return fixed(x.real(), fix_point, rounding)


def _matrix_product(call: Call) -> Tensor:
    x, weights = call.operands("input", 2, 2)
    if len(weights.shape) != 2 or call.attributes.flag("transpose_a", False):
        raise call.unknown("is not a dense layer")
    if not call.attributes.flag("transpose_b", False):
        weights = weights.holding(weights.values.T)
    if x.shape[-1:] != weights.shape[1:]:
        raise call.malformed(f"has weights of {list(weights.shape)}, which do not fit")
    return unrounded(windows.weighted(call, FullyConnected(keep_dims=True), x, weights))


def _average_pool(call: Call) -> Tensor:
    window = windows.pool_window(call)
    keys = "count_include_pad", "count_include_invalid"
    if any(window.pads) and not all(call.attributes.flag(key, True) for key in keys):
        raise call.unknown("leaves padding out of its count, which a DPU cannot")
    return unrounded(windows.average_pool(call, window))


def _mean(call: Call) -> Tensor:
    """The compiler makes a mean over an image into a pool."""
    batch, height, width, channels = call.operand("input", 4).shape
    if {axis % 4 for axis in call.attributes.integers("axis", None, -4, 3)} != {1, 2}:
        raise call.unknown("takes a mean over other axes than height and width")
    edge = replace(call.node.edge, shape=(batch, 1, 1, channels))
    as_pool = replace(call, node=replace(call.node, edge=edge))
    mean = windows.average_pool(as_pool, windows.Window((height, width)))
    return unrounded(mean.reshape(call.node.shape))


def _gate(call: Call) -> Array:
    call.note(fixed_point.HARD_SIGMOID)
    fix_point_of(call, x := call.operand())
    return Activation.RELU6.apply(x.real() + 3) * fixed_point.SIXTH


def _hard_swish(call: Call) -> Tensor:
    call.note("hard swish, rounded three times")
    return unrounded(call.operand().real() * fixed(_gate(call), _GATE_FIX_POINT).real())


def _multiplication(call: Call) -> Tensor:
    """A quantizer follows a mean or a hard sigmoid with a factor that makes it the DPU's.

    Those ops are computed the DPU's way here, in one exact step, so the factor is left out.
    """
    operands = call.operands("input", 2, 2)
    pairs = list(zip(call.node.arguments["input"], operands, strict=True))
    for (producer, x), (constant, factor) in (pairs, pairs[::-1]):
        correction = None if x.is_scaled else _correction(producer)
        if correction and constant.kind == "const" and factor.values.size == 1:
            if not math.isclose(factor.values.item(), correction, rel_tol=2.0**-20):
                raise call.unknown(f"scales by {factor.values.item():g}, and not {correction:g}")
            return x
    return unrounded(fixed_point.product(call))


def _correction(node: Node) -> float | None:
    """The ratio of a DPU's result to the mathematical one, for an op that has been computed."""
    if node.kind == "hard-sigmoid":
        return 6 * fixed_point.SIXTH
    if node.kind not in ("avgpool2d", "reduction_mean"):
        return None
    _, height, width, _ = node.arguments["input"][0].shape
    if node.kind == "avgpool2d" and not node.attributes.flag("global", False):
        width, height = node.attributes.integers("kernel", 2, 1, windows.MOST_WINDOW)
    return height * width * fixed_point.reciprocal(height, width)


def _leaky_relu(call: Call) -> Tensor:
    slope = call.attributes.number("alpha")
    return unrounded(fixed_point.leaky_relu(call, call.operand().real(), slope))


def _addition(call: Call) -> Tensor:
    operands = call.operands("input", 1)
    for node, x in zip(call.node.arguments["input"], operands, strict=True):
        if node.kind in CONSTANTS:
            fix_point_of(call, x)
    return unrounded(fixed_point.total(call, operands))


def _foreign_input(call: Call) -> Tensor:
    raise call.unknown("is an input that the subgraph does not have")


MEANINGS: dict[str, Meaning] = {
    **moves.UNCOMPILED,
    **dict.fromkeys(
        ("conv2d", "depthwise-conv2d", "transposed-conv2d"),
        lambda call: unrounded(windows.convolution(call)),
    ),
    "add": _addition,
    "avgpool2d": _average_pool,
    "const": _constant,
    "data": _foreign_input,
    "fix": _fix,
    "hard-sigmoid": lambda call: unrounded(_gate(call)),
    "hard-swish": _hard_swish,
    "leaky-relu": _leaky_relu,
    "matmul": _matrix_product,
    "maxpool2d": lambda call: moves.like_operands(call, windows.max_pool(call)),
    "mul": _multiplication,
    "reduction_mean": _mean,
    "relu": lambda call: moves.like_operands(call, fixed_point.relu(call, call.operand().real())),
    "relu6": lambda call: unrounded(fixed_point.relu6(call, call.operand().real())),
}

"""What each op of a compiled DPU subgraph computes, by the rules of AMD's CPU runner."""

from __future__ import annotations

import functools

from npuvet.formats.xmodel import fixed_point, moves, windows
from npuvet.formats.xmodel.evaluation import Call, Meaning
from npuvet.formats.xmodel.fixed_point import fix_point_of, fixed
from npuvet.formats.xmodel.nodes import MOST_SHIFT
from npuvet.ops.activation import Activation
from npuvet.tensor import Array, Tensor

_USUAL_SLOPE = 26 / 256  # a DPU's 0.1, which older releases do not write down


def _fix_point(call: Call) -> int:
    """Of the tensor that it makes."""
    node = call.node
    rounding = node.tensor_attributes.text("round_mode", "DPU_ROUND")
    if node.edge.type != "int8" or node.fix_point is None or rounding != "DPU_ROUND":
        raise call.unknown(f"gives {node.stored_type} by {rounding[:40]!r}, and not a DPU's int8")
    return node.fix_point


def _shift(call: Call, key: str) -> int:
    """A shift that an op does not use is written as -128."""
    return call.attributes.integer(key, 1 - MOST_SHIFT, MOST_SHIFT)


def _activated(call: Call, real: Array) -> Tensor:
    """A sum, through the op's activation and its rounding."""
    attributes, fix_point = call.attributes, _fix_point(call)
    match activation := attributes.text("nonlinear", "") or "NONE":
        case "NONE":
            pass
        case "RELU":
            real = fixed_point.relu(call, real)
        case "RELU6":
            fixed_point.require_room_for_relu6(call, fix_point)
            real = fixed_point.relu6(call, real)
        case "LEAKYRELU":
            slope = attributes.number("LEAKYRELU_alpha", _USUAL_SLOPE)
            real = fixed_point.leaky_relu(call, real, slope)
        case "PRELU":
            slope = attributes.integer("prelu_in", 0, 127) * 2.0 ** -_shift(call, "prelu_shift")
            real = fixed_point.leaky_relu(call, real, slope)
        case "HSIGMOID" | "HSWISH":
            steps = fixed(real, _shift(call, "hsigmoid_in")).values.astype(float)
            result = _hard_sigmoid_steps(call, steps)
            if activation == "HSWISH":
                call.note("hard swish, rounded three times")
                result = steps * fixed(result, 0).values * 2.0 ** -_shift(call, "shift_hswish")
            real = result * 2.0**-fix_point
        case _:
            raise call.unknown(f"has the activation {activation[:40]!r}")
    return fixed(real, fix_point)


def _hard_sigmoid_steps(call: Call, steps: Array) -> Array:
    """Only saturation holds it below 1."""
    call.note(fixed_point.HARD_SIGMOID)
    rising = Activation.RELU.apply(steps + 3 * 2.0 ** _shift(call, "hsigmoid_in"))
    return rising * fixed_point.SIXTH * 2.0 ** (14 - _shift(call, "shift_hsigmoid"))


def _hard_sigmoid(call: Call) -> Tensor:
    steps = _hard_sigmoid_steps(call, call.operand().values.astype(float))
    return fixed_point.stored(fixed(steps, 0).values, _fix_point(call))


def _convolution(call: Call) -> Tensor:
    return _activated(call, windows.convolution(call))


def _pool(call: Call) -> Tensor:
    kind = call.attributes.text("type")
    if kind == "AVG":
        return _activated(call, windows.average_pool(call, windows.pool_window(call)))
    if kind != "MAX":
        raise call.unknown(f"pools by {kind[:40]!r}")
    call.note("max pooling that rescales", fix_point_of(call, call.operand()) != _fix_point(call))
    return _activated(call, windows.max_pool(call))


def _element_wise(call: Call) -> Tensor:
    # XIR gives depthwise-fix two different defaults, so its type must be written down.
    kind = call.attributes.text("type", "ADD" if call.node.kind == "eltwise-fix" else None)
    if kind == "MUL":
        return _activated(call, fixed_point.product(call))
    if kind != "ADD":
        raise call.unknown(f"combines its operands by {kind[:40]!r}")
    return _activated(call, fixed_point.total(call, call.operands("input", 1)))


def _move(meaning: Meaning, call: Call) -> Tensor:
    """AMD's CPU runner copies the bytes, and a DPU may or may not rescale them."""
    if any(fix_point_of(call, x) != _fix_point(call) for x in call.operands("input", 1)):
        raise call.unknown("moves values to another fix point")
    return meaning(call)


MEANINGS: dict[str, Meaning] = {
    **{kind: functools.partial(_move, meaning) for kind, meaning in moves.COMPILED.items()},
    **dict.fromkeys(("conv2d-fix", "depthwise-conv2d-fix", "transposed-conv2d-fix"), _convolution),
    **dict.fromkeys(("eltwise-fix", "depthwise-fix"), _element_wise),
    "hard-sigmoid-fix": _hard_sigmoid,
    "pool-fix": _pool,
}

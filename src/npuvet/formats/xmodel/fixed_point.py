"""A DPU's rounding, and the places where its arithmetic departs from mathematics.

Every real value here is a whole number times a power of two, which float64 holds exactly.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from npuvet.formats.xmodel.evaluation import Call
from npuvet.ops.activation import Activation
from npuvet.ops.add import Add
from npuvet.ops.binary import Mul
from npuvet.ops.unary import LeakyRelu
from npuvet.tensor import Array, DType, Quantization, Tensor

SIXTH = 2731 / 2**14
HARD_SIGMOID = "hard sigmoid, with 2731/16384 for 1/6"

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "DPU_ROUND": lambda x: np.floor(x + 0.5),
    "STD_ROUND": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "PY3_ROUND": np.rint,
}
# By the side of a square window. The rule for the others gives a closer value for some of these.
_RECIPROCALS = {3: 7 / 64, 5: 10 / 256, 6: 7 / 256, 7: 21 / 1024, 14: 21 / 4096}


def stored(values: Array, fix_point: int) -> Tensor:
    return Tensor("", values.shape, DType.INT8, Quantization((2.0**-fix_point,), 0), values)


def unrounded(real: Array) -> Tensor:
    return Tensor("", np.shape(real), DType.FLOAT64, data=np.asarray(real))


def fixed(real: Array, fix_point: int, rounding: str = "DPU_ROUND") -> Tensor:
    """Rounded once, and saturated."""
    steps = _ROUNDINGS[rounding](real * 2.0**fix_point)
    return stored(np.asarray(np.clip(steps, -128, 127), np.int8), fix_point)


def require_rounding(call: Call, rounding: str) -> None:
    if rounding not in _ROUNDINGS:
        raise call.unknown(f"rounds by {rounding[:40]!r}, which npuvet does not know")


def fix_point_of(call: Call, tensor: Tensor) -> int:
    if not tensor.is_scaled:
        raise call.unknown("has an operand that is not quantized")
    return -round(math.log2(tensor.quantization.scale))


def reciprocal(height: int, width: int) -> float:
    """What a DPU multiplies a window's sum by: the closest fraction with a numerator of 7 bits."""
    if height == width and height in _RECIPROCALS:
        return _RECIPROCALS[height]
    share = Fraction(1, height * width)
    shifts = range((128 * height * width - 1).bit_length())
    fractions = (Fraction(round(share * 2**shift), 2**shift) for shift in shifts)
    return float(min(fractions, key=lambda fraction: abs(fraction - share)))


def total(call: Call, operands: Sequence[Tensor]) -> Array:
    """Quantized operands are first cut off two bits below the step of the coarsest."""
    call.note("element-wise addition")
    call.require_shape(np.broadcast_shapes(*(x.shape for x in operands)))
    terms = [x.real() for x in operands]
    if all(x.is_scaled for x in operands):
        unit = max(x.quantization.scale for x in operands) / 4
        terms = [np.floor(term / unit) * unit for term in terms]
    return functools.reduce(Add().value, terms)


def product(call: Call) -> Array:
    call.note("element-wise multiplication")
    operands = call.operands("input", 2, 2)
    for x in operands:
        fix_point_of(call, x)
    call.require_shape(np.broadcast_shapes(*(x.shape for x in operands)))
    return Mul().exact(operands)[0]


def relu(call: Call, real: Array) -> Array:
    call.note("ReLU")
    return Activation.RELU.apply(real)


def relu6(call: Call, real: Array) -> Array:
    call.note("ReLU6")
    return Activation.RELU6.apply(real)


def require_room_for_relu6(call: Call, fix_point: int) -> None:
    """AMD's CPU runner clamps at 96 steps, which is 6 only at a fix point of 4."""
    if fix_point < 4:
        raise call.unknown(f"has ReLU6 at fix point {fix_point}, where a DPU's limit is in doubt")


def leaky_relu(call: Call, real: Array, slope: float) -> Array:
    if not (abs(slope) <= 128 and (slope * 2**16).is_integer()):
        raise call.unknown(f"has a slope of {slope:g}, which a DPU must round in an unknown way")
    call.note("leaky ReLU")
    return LeakyRelu(alpha=slope).value(real)

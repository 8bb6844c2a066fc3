"""Multiplication, squared difference, PReLU, minimum and maximum."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation
from npuvet.ops.broadcast import (
    NETWORK,
    SIZES,
    Binary,
    Broadcast,
    BroadcastSpec,
    Operands,
    space_with,
)
from npuvet.ops.formula import RESCALED, Allowance, Formula
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS, subnormals
from npuvet.ops.space import Choices, Data, Forms, Space
from npuvet.ops.spec import Builder
from npuvet.precision import Precision
from npuvet.tensor import INTEGERS, REALS, Array, DType, Tensor

_ANY_NUMBERS = (*REALS, *INTEGERS)
_SHORT = (DType.UINT8, DType.INT8, DType.INT16)


class Mul(Formula, Binary):
    """The product is exact in an integer, or is one rounding in floats."""

    multiplies = True
    takes_integers = True
    clamps = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0] * operands[1])


class PRelu(Formula, Binary):
    """Takes an input and a constant slope for its negative values."""

    turns: ClassVar[tuple[float, ...]] = (0,)

    def value(self, *operands: Array) -> Array:
        x, slope = operands
        return np.where(x >= 0, x, x * slope)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: none, but a subnormal may count as not negative."""
        return subnormals(sizes[0], precision.storage)


class SquaredDifference(Formula, Binary):
    multiplies = True
    takes_integers = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.square(operands[0] - operands[1]))

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        low, high = lows[0] - highs[1], highs[0] - lows[1]
        return np.square(np.clip(0, low, high)), np.square(np.maximum(-low, high))

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """The reference kernel rounds each operand to a common unit before it subtracts them.

        That unit is twice the larger scale, over 2^7. An error e in a difference d moves its square
        by 2de + e^2. Only ONNX has the op in int16.

        Integers: R, plus in 8 bits the effect of rounding each operand, since the reference kernel
        rescales before it subtracts.
        """
        if output.dtype.bits > 8:
            return RESCALED
        unit = 2 * max(x.tensor.quantization.scale for x in inputs)
        error = 2 * TWO_ROUNDINGS * unit / 128
        lows = [x.tensor.real(x.low) for x in inputs]
        highs = [x.tensor.real(x.high) for x in inputs]
        difference = np.sqrt(self.extremes(lows, highs)[1])
        moved = (2 * difference + error) * error / output.quantization.scale
        return Allowance(TWO_ROUNDINGS + moved, MULTIPLIER_ERROR)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 2ε of the result, from the difference's rounding, which squaring doubles."""
        epsilon = precision.storage.epsilon
        return result * (2 * epsilon + epsilon**2)


class Maximum(Binary, Passthrough):
    compares = True

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(functools.reduce(np.maximum, operands))]


class Minimum(Maximum):
    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(functools.reduce(np.minimum, operands))]


class MulSpec(BroadcastSpec):
    activation: Activation = Activation.NONE

    name = "mul"
    kind = Mul
    types = _ANY_NUMBERS
    tried: ClassVar[Choices] = {"activation": [Activation.NONE, Activation.RELU6]}
    operators = ("com.microsoft.qlinearmul",)
    plain = _SHORT

    @classmethod
    def space(cls) -> Space:
        return space_with({"activation": list(Activation)}, (Data.UNIFORM, Data.EXTREME, Data.CLIP))


SquaredDifferenceSpec = BroadcastSpec.of(
    "squared_difference", SquaredDifference, types=(*REALS, DType.INT32), tells_apart=True
)
MaximumSpec = BroadcastSpec.of("maximum", Maximum, types=_ANY_NUMBERS, plain=_SHORT)
MinimumSpec = BroadcastSpec.of("minimum", Minimum, types=_ANY_NUMBERS, plain=_SHORT)


class PReluSpec(BroadcastSpec):
    """Words: `a` is the input, and `b` the slope, so `operands` stays `constant_b`."""

    operands: Operands = Operands.CONSTANT_B

    name = "prelu"
    kind = PRelu

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.operands is not Operands.CONSTANT_B or self.output != self.a:
            raise ValueError("b is a constant slope, which must broadcast to a")

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.a)
        slope = builder.operand(self.b, reach=1.5, constant=True, dtype=builder.dtype.weights)
        return builder.apply(self.op, x, slope)

    @classmethod
    def forms(cls) -> Forms:
        forms = super().forms()
        slopes = {"broadcast": list(Broadcast)[:-1], "swapped": [False], "operands": [cls.operands]}
        return forms.but(varied={**forms.varied, **slopes}, scaled_data=(), has_constants=True)

    @classmethod
    def space(cls) -> Space:
        slopes = ["xxxx+11x", "xxxx+x", "xxxx+xxx", "xxxx+1", "xx+x"]
        return Space(
            attributes={"broadcast": slopes},
            sizes=SIZES,
            pinned=[{"broadcast": slopes[0], "channels": size} for size in (31, 32, 129)],
            network=NETWORK | {"broadcast": slopes[:2]},
        )

"""Multiplication, squared difference, PReLU, minimum and maximum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.broadcast import NETWORK, SIZES, BroadcastSpec, Operands, space_with
from npuvet.ops.formula import RESCALED, Allowance, Formula
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS
from npuvet.ops.space import Data, Space
from npuvet.ops.spec import Builder
from npuvet.precision import Precision
from npuvet.tensor import Array, DType, Shape, Tensor


@dataclass(frozen=True, kw_only=True)
class Mul(Formula):
    """The product is exact in an integer, or is one rounding in floats."""

    multiplies: ClassVar[bool] = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0] * operands[1])


@dataclass(frozen=True, kw_only=True)
class PRelu(Formula):
    """Takes an input and a constant slope for its negative values."""

    turns: ClassVar[tuple[float, ...]] = (0,)

    def value(self, *operands: Array) -> Array:
        x, slope = operands
        return np.where(x >= 0, x, x * slope)


@dataclass(frozen=True, kw_only=True)
class SquaredDifference(Formula):
    multiplies: ClassVar[bool] = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.square(operands[0] - operands[1]))

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        low, high = lows[0] - highs[1], highs[0] - lows[1]
        return np.square(np.clip(0, low, high)), np.square(np.maximum(-low, high))

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """The reference kernel rounds each operand to a common unit before it subtracts them.

        That unit is twice the larger scale, over 2^7. An error e in a difference d moves its square
        by 2de + e^2. Only ONNX has the op in int16.
        """
        if output.dtype is DType.INT16:
            return RESCALED
        unit = 2 * max(x.tensor.quantization.scale for x in inputs)
        error = 2 * TWO_ROUNDINGS * unit / 128
        lows = [x.tensor.real(x.low) for x in inputs]
        highs = [x.tensor.real(x.high) for x in inputs]
        difference = np.sqrt(self.extremes(lows, highs)[1])
        moved = (2 * difference + error) * error / output.quantization.scale
        return Allowance(TWO_ROUNDINGS + moved, MULTIPLIER_ERROR)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """The difference's rounding, which squaring doubles."""
        epsilon = precision.storage.epsilon
        return result * (2 * epsilon + epsilon**2)


@dataclass(frozen=True, kw_only=True)
class Maximum(Passthrough):
    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (np.broadcast_shapes(*inputs),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(np.maximum(operands[0], operands[1]))]


@dataclass(frozen=True, kw_only=True)
class Minimum(Maximum):
    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(np.minimum(operands[0], operands[1]))]


@dataclass(frozen=True, kw_only=True)
class MulSpec(BroadcastSpec):
    activation: Activation = Activation.NONE

    name: ClassVar[str] = "mul"

    @property
    def op(self) -> Op:
        return Mul(activation=self.activation)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return self.connect(builder, activation=self.activation)

    @classmethod
    def space(cls) -> Space:
        return space_with({"activation": list(Activation)}, (Data.UNIFORM, Data.EXTREME, Data.CLIP))


@dataclass(frozen=True, kw_only=True)
class SquaredDifferenceSpec(BroadcastSpec):
    name: ClassVar[str] = "squared_difference"

    @property
    def op(self) -> Op:
        return SquaredDifference()


@dataclass(frozen=True, kw_only=True)
class MaximumSpec(BroadcastSpec):
    name: ClassVar[str] = "maximum"

    @property
    def op(self) -> Op:
        return Maximum()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return self.connect(builder, alike=True)


@dataclass(frozen=True, kw_only=True)
class MinimumSpec(MaximumSpec):
    name: ClassVar[str] = "minimum"

    @property
    def op(self) -> Op:
        return Minimum()


@dataclass(frozen=True, kw_only=True)
class PReluSpec(BroadcastSpec):
    """`a` is the input and `b` the slope."""

    operands: Operands = Operands.CONSTANT_B

    name: ClassVar[str] = "prelu"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.operands is not Operands.CONSTANT_B or self.output != self.a:
            raise ValueError("b is a constant slope, which must broadcast to a")

    @property
    def op(self) -> Op:
        return PRelu()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.a)
        dtype = DType.INT8 if builder.dtype is DType.INT16 else None  # the slope is a weight
        return builder.apply(
            self.op, x, builder.operand(self.b, reach=1.5, constant=True, dtype=dtype)
        )

    @classmethod
    def space(cls) -> Space:
        slopes = ["xxxx+11x", "xxxx+x", "xxxx+xxx", "xxxx+1", "xx+x"]
        return Space(
            attributes={"broadcast": slopes},
            sizes=SIZES,
            pinned=[{"broadcast": slopes[0], "channels": size} for size in (31, 32, 129)],
            network=NETWORK | {"broadcast": slopes[:2]},
        )

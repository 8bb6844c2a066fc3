"""Functions of one value that are made of straight lines, and the cases of all such functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.formula import RESCALED, Allowance, Formula, steps_from_zero
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS
from npuvet.ops.space import Choices, Data, Space
from npuvet.ops.spec import Builder, OneInputSpec
from npuvet.precision import Precision
from npuvet.tensor import Array, DType, Tensor


@dataclass(frozen=True, kw_only=True)
class UnarySpec(OneInputSpec):
    """`reach` is about the largest real input."""

    reach: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reach <= 0:
            raise ValueError("reach must be above 0")

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, builder.operand(self.input, reach=self.reach))

    @classmethod
    def own_attributes(cls) -> Choices:
        return {"reach": [1.0, 4.0, 12.0]}

    @classmethod
    def space(cls) -> Space:
        # Each of these shapes has room for all 256 values.
        shapes = [(256,), (1, 5, 7, 9), (2, 3, 3, 16), (3, 89), (1, 17, 16)]
        return Space(
            attributes=cls.own_attributes(),
            data=[Data.EVERY],
            sizes={"input": shapes},
            pinned=[{"input": shape} for shape in [(1, 7), (1, 3, 3, 3), (1, 33, 31, 5)]],
            network={"input": [(1, 112, 112, 32), (1, 14, 14, 672), (1, 197, 1536), (8, 1000)]},
        )


@dataclass(frozen=True, kw_only=True)
class Linear(Formula):
    """A function that is straight on each side of zero, and so only rescales."""

    turns: ClassVar[tuple[float, ...]] = (0,)

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """XNNPACK's 8-bit kernels round once, but hold the multiplier in only 8 fraction bits."""
        if output.dtype is DType.INT16:
            return RESCALED
        short_multiplier = 0.5 + 2.0**-9 * steps_from_zero(inputs[0])
        return Allowance(np.maximum(short_multiplier, TWO_ROUNDINGS), MULTIPLIER_ERROR)


@dataclass(frozen=True, kw_only=True)
class Clamp(Formula):
    """ReLU or ReLU6 as an op of its own: nothing but its fused activation."""

    def value(self, *operands: Array) -> Array:
        return operands[0]


@dataclass(frozen=True, kw_only=True)
class ReluSpec(UnarySpec):
    name: ClassVar[str] = "relu"

    @property
    def op(self) -> Op:
        return Clamp(activation=Activation.RELU)


@dataclass(frozen=True, kw_only=True)
class Relu6Spec(UnarySpec):
    name: ClassVar[str] = "relu6"

    @property
    def op(self) -> Op:
        return Clamp(activation=Activation.RELU6)


@dataclass(frozen=True, kw_only=True)
class LeakyRelu(Linear):
    alpha: float

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        return np.where(x >= 0, x, x * float(np.float32(self.alpha)))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        return result * precision.storage.epsilon  # of alpha


@dataclass(frozen=True, kw_only=True)
class LeakyReluSpec(UnarySpec):
    alpha: float = 0.1

    name: ClassVar[str] = "leaky_relu"

    @property
    def op(self) -> Op:
        return LeakyRelu(alpha=self.alpha)

    @classmethod
    def own_attributes(cls) -> Choices:
        return {"alpha": [0.01, 0.1, 0.25, 1.5]}

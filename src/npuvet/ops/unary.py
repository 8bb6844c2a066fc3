"""Functions of one value that are made of straight lines, and the cases of all such functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation
from npuvet.ops.formula import RESCALED, Allowance, Formula, steps_from_zero
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS
from npuvet.ops.space import Choices, Data, Space
from npuvet.ops.spec import Builder, OneInputSpec
from npuvet.precision import Precision
from npuvet.tensor import Array, Tensor


class UnarySpec(OneInputSpec):
    """Words: `reach` is about the largest real input."""

    reach: float = 4.0

    attributes: ClassVar[Choices] = {"reach": [1.0, 4.0, 12.0]}  # those of its space
    positive: ClassVar[bool] = False  # whether its inputs must be above 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reach <= 0:
            raise ValueError("reach must be above 0")

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=self.reach, positive=self.positive)
        return builder.apply(self.op, x)

    @classmethod
    def space(cls) -> Space:
        # Each of these shapes has room for all 256 values.
        shapes = [(256,), (1, 5, 7, 9), (2, 3, 3, 16), (3, 89), (1, 17, 16)]
        return Space(
            attributes=cls.attributes,
            data=[Data.EVERY],
            sizes={"input": shapes},
            pinned=[{"input": shape} for shape in [(1, 7), (1, 3, 3, 3), (1, 33, 31, 5)]],
            network={"input": [(1, 112, 112, 32), (1, 14, 14, 672), (1, 197, 1536), (8, 1000)]},
        )


class Linear(Formula):
    """A function that is straight on each side of zero, and so only rescales."""

    turns: ClassVar[tuple[float, ...]] = (0,)

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """Integers: R, and in 8 bits at least 0.5 + 2^-9 × the input, since XNNPACK's kernels
        round once, but hold the multiplier in only 8 fraction bits.
        """
        if output.dtype.bits > 8:
            return RESCALED
        short_multiplier = 0.5 + 2.0**-9 * steps_from_zero(inputs[0])
        return Allowance(np.maximum(short_multiplier, TWO_ROUNDINGS), MULTIPLIER_ERROR)


class Clamp(Formula):
    """ReLU or ReLU6 as an op of its own: nothing but its fused activation."""

    fuses = False

    def value(self, *operands: Array) -> Array:
        return operands[0]


class LeakyRelu(Linear):
    alpha: float = 0.1

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        return np.where(x >= 0, x, x * float(np.float32(self.alpha)))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: ε of the result, from rounding alpha."""
        return result * precision.storage.epsilon


ReluSpec = UnarySpec.of("relu", Clamp, fixed={"activation": Activation.RELU})
Relu6Spec = UnarySpec.of("relu6", Clamp, fixed={"activation": Activation.RELU6})
LeakyReluSpec = UnarySpec.of("leaky_relu", LeakyRelu, attributes={"alpha": [0.01, 0.1, 0.25, 1.5]})

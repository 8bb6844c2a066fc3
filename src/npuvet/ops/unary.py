"""Functions of one value that are made of straight lines, and the cases of all such functions."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation
from npuvet.ops.formula import RESCALED, Allowance, Formula, steps_from_zero
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS, subnormals
from npuvet.ops.space import Choices, Data, Forms, Random, Space
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec, require
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, INTEGERS, QUANTIZED, REALS, Array, DType, Tensor

SIGNED = (DType.INT8, DType.INT16)
FLOATS_AND_INT8 = (*FLOATS, DType.INT8)


class UnarySpec(OneInputSpec):
    """Words: `reach` is about the largest real input."""

    reach: float = 4.0

    attributes: ClassVar[Choices] = {"reach": [1.0, 4.0, 12.0]}  # those of its space
    positive: ClassVar[bool] = False  # whether its inputs must be above 0
    tried: ClassVar[Choices] = {}  # the attributes of its forms, besides `reach`
    reaches: ClassVar[Sequence[float]] = (1.0, 4.0, 12.0)
    operators: ClassVar[Sequence[str]] = ()
    plain: ClassVar[Sequence[DType]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reach <= 0:
            raise ValueError("reach must be above 0")

    def build(self, builder: Builder) -> Sequence[Tensor]:
        reach = self.reach if builder.has_reals else None
        x = builder.operand(self.input, reach=reach, positive=self.positive)
        return builder.apply(self.op, x)

    @classmethod
    def forms(cls) -> Forms:
        forms = super().forms()
        return forms.but(
            cls.tried,
            varied={**forms.varied, "reach": cls.reaches},
            data=(Data.EVERY, Data.SPECIAL, Data.WIDE, Data.TIES),
            operators=cls.operators,
            plain=cls.plain,
        )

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

    elementwise = True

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

    elementwise = True
    fuses = False
    takes_integers = True
    clamps = True

    def value(self, *operands: Array) -> Array:
        return operands[0]


class LeakyRelu(Linear):
    alpha: float = 0.1

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        return np.where(x >= 0, x, x * single(self.alpha))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: ε of the result, from rounding alpha. A subnormal may count as not negative."""
        return np.asarray(
            result * precision.storage.epsilon + subnormals(sizes[0], precision.storage)
        )


class Clip(Formula):
    low: float = -math.inf
    high: float = math.inf

    elementwise = True
    rises = True
    takes_integers = True

    def value(self, *operands: Array) -> Array:
        """Where the limits cross, the upper one wins."""
        return np.asarray(np.minimum(np.maximum(operands[0], self.low), self.high))

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """ONNX takes the type's largest number for a limit that is left out."""
        (result,) = super().bounds(inputs, outputs, precision)
        return (result.saturable(),)

    def whole(self, *operands: Array) -> Array:
        held = np.iinfo(operands[0].dtype)
        low, high = (int(min(max(x, held.min), held.max)) for x in (self.low, self.high))
        return np.asarray(np.minimum(np.maximum(operands[0], low), high))


class Abs(Linear):
    takes_integers = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.abs(operands[0]))


class Neg(Linear):
    takes_integers = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(-operands[0])


class Sign(Formula):
    jumps = True
    elementwise = True
    rises = True
    takes_integers = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.sign(operands[0]))


class Floor(Formula):
    jumps = True
    elementwise = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.floor(operands[0]))


class Ceil(Formula):
    jumps = True
    elementwise = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.ceil(operands[0]))


class Round(Formula):
    """A tie goes to the even number, in TFLite and in ONNX."""

    jumps = True
    elementwise = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.rint(operands[0]))


class Square(Formula):
    elementwise = True
    turns = (0,)

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.square(operands[0]))


class HardSigmoid(Formula):
    alpha: float = 0.2
    beta: float = 0.5

    elementwise = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.clip(single(self.alpha) * operands[0] + single(self.beta), 0, 1))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 3ε of the two terms, for rounding the attributes, a product and a sum."""
        terms = np.minimum(abs(self.alpha) * sizes[0], 1 + abs(self.beta)) + abs(self.beta)
        return np.asarray(3 * precision.storage.epsilon * terms)


class ThresholdedRelu(Formula):
    alpha: float = 1.0

    jumps = True
    elementwise = True

    def value(self, *operands: Array) -> Array:
        return np.where(operands[0] > single(self.alpha), operands[0], 0)


class Shrink(Formula):
    lambd: float = 0.5
    bias: float = 0.0

    jumps = True
    elementwise = True

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        return np.where(np.abs(x) > single(self.lambd), x - np.sign(x) * single(self.bias), 0)


def single(attribute: float) -> float:
    """As a model file holds it."""
    return float(np.float32(attribute))


class Limits(enum.Enum):
    BOTH = "both"
    LOW = "low"
    HIGH = "high"
    NONE = "none"


class ClipSpec(UnarySpec):
    """Words: `limits` says which of `min` and `max` it has."""

    min: float = -1.0
    max: float = 2.0
    limits: Limits = Limits.BOTH

    name = "clip"
    kind = Clip
    types = (*FLOATS, DType.INT8, DType.UINT8, *INTEGERS)
    reaches = (4.0, 12.0)

    @cached_property
    def op(self) -> Clip:
        has_low, has_high = (self.limits in (Limits.BOTH, x) for x in (Limits.LOW, Limits.HIGH))
        low, high = single(self.min), single(self.max)
        return Clip(low=low if has_low else -math.inf, high=high if has_high else math.inf)

    def require_fit(self, dtype: DType, operator: str) -> None:
        is_held = all(x * 8 == int(x * 8) and abs(x) < 32 for x in (self.min, self.max))
        require(is_held, "min and max are eighths, below 32, which every float type holds")
        is_whole = self.min.is_integer() and self.max.is_integer()
        require(is_whole or dtype not in INTEGERS, "integers need whole limits")

    def can_fail(self, dtype: DType) -> bool:
        return self.op.low < self.op.high

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, builder.operand(self.input, reach=self.reach))

    @classmethod
    def forms(cls) -> Forms:
        ranges = [(-1.0, 2.0), (0.0, 1.0), (0.5, 3.0), (-3.0, -1.0)]
        limits = [Limits.BOTH, *Limits]
        forms = super().forms()
        return forms.but(
            {"range": ranges}, varied={**forms.varied, "limits": limits}, has_constants=True
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        choices["min"], choices["max"] = choices.pop("range")
        return super().drawn(random, **choices)


_ANY_NUMBERS = (*REALS, *INTEGERS)

ReluSpec = UnarySpec.of(
    "relu", Clamp, fixed={"activation": Activation.RELU}, types=_ANY_NUMBERS, plain=[DType.INT8]
)
Relu6Spec = UnarySpec.of("relu6", Clamp, fixed={"activation": Activation.RELU6})
Relu1Spec = UnarySpec.of(
    "relu1", Clamp, fixed={"activation": Activation.RELU1}, types=(*FLOATS, *QUANTIZED[:2])
)
LeakyReluSpec = UnarySpec.of(
    "leaky_relu",
    LeakyRelu,
    attributes={"alpha": [0.01, 0.1, 0.25, 1.5]},
    tried={"alpha": [0.01, 0.25, 1.5, -0.5]},
    operators=["com.microsoft.qlinearleakyrelu"],
)
AbsSpec = UnarySpec.of("abs", Abs, types=(*FLOATS, *SIGNED, *INTEGERS), plain=SIGNED)
NegSpec = UnarySpec.of("neg", Neg, types=(*FLOATS_AND_INT8, *INTEGERS), plain=[DType.INT8])
SignSpec = UnarySpec.of("sign", Sign, types=(*FLOATS, *INTEGERS))
FloorSpec = UnarySpec.of("floor", Floor, types=FLOATS)
CeilSpec = UnarySpec.of("ceil", Ceil, types=FLOATS)
RoundSpec = UnarySpec.of("round", Round, types=FLOATS)
SquareSpec = UnarySpec.of("square", Square, types=FLOATS)
HardSigmoidSpec = UnarySpec.of(
    "hard_sigmoid",
    HardSigmoid,
    types=FLOATS_AND_INT8,
    tried={"alpha": [0.2, 0.1667, -0.5], "beta": [0.5, 0.25]},
)
ThresholdedReluSpec = UnarySpec.of(
    "thresholded_relu", ThresholdedRelu, types=FLOATS, tried={"alpha": [1.0, 0.5]}, reaches=[4.0]
)
ShrinkSpec = UnarySpec.of(
    "shrink",
    Shrink,
    types=FLOATS[:2],
    tried={"lambd": [0.5, 1.5], "bias": [0.0, 0.5]},
    reaches=[4.0],
)

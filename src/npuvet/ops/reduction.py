"""Sums, means, products, norms and extremes over axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import FusedOp
from npuvet.ops.elementary import Log
from npuvet.ops.estimate import Estimate
from npuvet.ops.fields import Axes
from npuvet.ops.formula import Allowance, Formula
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS, centred, mean_error, sum_error
from npuvet.ops.space import BOTH, EXTREME_SCALES, Choices, Data, Forms, Random, Space
from npuvet.ops.spec import (
    Builder,
    OneInputSpec,
    OpSpec,
    along_an_axis,
    require,
    require_axes,
    take_shape,
    vagueness,
)
from npuvet.ops.staged import Staged
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, INTEGERS, QUANTIZED, REALS, Array, DType, Shape, Tensor

# So many rows that in some the greatest value is among the last few, which a loop may lose.
TAILS = ((400, 67), (400, 131))


class Reduction(FusedOp):
    axes: tuple[int, ...]
    keep_dims: bool = False

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        (x,) = inputs
        reduced = {axis % len(x) for axis in self.axes}
        kept = (axis for axis in range(len(x)) if self.keep_dims or axis not in reduced)
        return (tuple(1 if axis in reduced else x[axis] for axis in kept),)

    def count(self, x: Shape) -> int:
        return math.prod(x[axis] for axis in self.axes)


class Sum(Reduction, Formula):
    rises = True
    takes_integers = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0].sum(self.axes, keepdims=self.keep_dims))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum."""
        return sum_error(self.value(sizes[0] > 0), self.value(*sizes), precision)

    def terms(self, inputs: Sequence[Shape]) -> int:
        return self.count(inputs[0])


class Mean(Sum):
    def value(self, *operands: Array) -> Array:
        return super().value(*operands) / self.count(operands[0].shape)

    def whole(self, *operands: Array) -> Array:
        """Cut toward zero."""
        total = super().value(*operands)
        return np.asarray(np.sign(total) * (np.abs(total) // self.count(operands[0].shape)))

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """Integers: R + up to 0.5, since LiteRT's optimized kernels rescale the input's zero point
        apart, and round that too.
        """
        quantization = inputs[0].tensor.quantization
        offset = quantization.zero_point * quantization.scale / output.quantization.scale
        return Allowance(TWO_ROUNDINGS + abs(offset - round(offset)), MULTIPLIER_ERROR)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum."""
        count, terms = self.count(sizes[0].shape), Sum.value(self, sizes[0] > 0)
        # Each term may be divided first, and then flushed.
        flushed = terms * precision.accumulator.tiny
        return np.asarray(mean_error(count, self.value(*sizes), precision, terms) + flushed)


class ReduceMax(Reduction, Passthrough):
    clamps = compares = True

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(operands[0].max(self.axes, keepdims=self.keep_dims))]


class ReduceMin(Reduction, Passthrough):
    clamps = compares = True

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(operands[0].min(self.axes, keepdims=self.keep_dims))]


class ReduceAny(ReduceMax):
    pass


class ReduceAll(ReduceMin):
    pass


class Product(Reduction, Formula):
    takes_integers = True

    def multiplied(self, x: Array) -> Array:
        return np.asarray(x.prod(self.axes, keepdims=self.keep_dims))

    def value(self, *operands: Array) -> Array:
        return self.multiplied(operands[0])

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        middle, radius = centred(lows[0], highs[0])
        value = self.value(middle)
        room = self.value(np.abs(middle) + radius) - np.abs(value)
        return value - room, value + room

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: ε of the result for each factor. Any, where some order would leave the range."""
        (size,), storage = sizes, precision.storage
        greatest = self.multiplied(np.maximum(size, 1))
        least = self.multiplied(np.where(size > 0, np.minimum(size, 1), 1))
        growth = math.expm1(min(self.terms([size.shape]) * math.log1p(storage.epsilon), 700))
        return np.where(
            (greatest <= storage.largest) & (least >= storage.tiny), growth * result, np.inf
        )

    def terms(self, inputs: Sequence[Shape]) -> int:
        return self.count(inputs[0])


class SumOfPowers(Sum):
    """Of the magnitudes, with the root of that sum if it is a norm."""

    p: int = 1

    rises = False
    is_norm: ClassVar[bool] = True

    def value(self, *operands: Array) -> Array:
        total = super().value(np.abs(operands[0]) ** self.p)
        return np.asarray(total ** (1 / self.p)) if self.is_norm and self.p > 1 else total

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        has_root = self.is_norm and self.p > 1
        return not (has_root and inputs[0].is_whole) and super().takes(inputs, outputs)

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        return self.value(np.clip(0, lows[0], highs[0])), self.value(np.maximum(-lows[0], highs[0]))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: those of the powers and of their sum, through any root, and the root's own."""
        terms = Sum.value(self, sizes[0] > 0)
        if self.is_norm:
            return lp_error(result, self.p, terms, precision)
        return sum_error(terms, result, precision) + result * precision.storage.epsilon


def lp_error(
    norm: Array, p: int, terms: int | Array, precision: Precision, divisor: int = 1
) -> Array:
    """Of the p-th root of a sum of powers. A power may be taken as exp(p log x)."""
    if p == 1:
        return sum_error(terms, norm, precision)
    epsilon, total = precision.storage.epsilon, norm**p
    logs = np.abs(np.log(np.maximum(total, precision.storage.tiny)))
    powers = (4 if p == 2 else 8 + 4 * p + 5 * logs) * epsilon
    error = sum_error(terms, total * divisor, precision) / divisor + powers * total
    moved = np.maximum(
        (total + error) ** (1 / p) - norm, norm - np.maximum(total - error, 0) ** (1 / p)
    )
    return np.asarray(moved + (3 * epsilon if p == 2 else powers) * norm)


class ReduceL1(SumOfPowers):
    pass


class ReduceL2(SumOfPowers):
    p: int = 2


class SumSquare(SumOfPowers):
    p: int = 2

    is_norm = False


class LogSum(Staged):
    axes: tuple[int, ...]
    keep_dims: bool = False

    def steps(self, x: Estimate) -> Sequence[Estimate]:
        return [x.sum(self.axes, self.keep_dims).through(Log())]

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        return Sum(axes=self.axes, keep_dims=self.keep_dims).shapes(operands)


class LogSumExp(Sum):
    takes_integers = False
    approximates = True

    def value(self, *operands: Array) -> Array:
        greatest = np.nan_to_num(operands[0].max(self.axes, keepdims=True), posinf=0, neginf=0)
        logs = np.log(super().value(np.exp(operands[0] - greatest)))
        return np.asarray(logs + greatest.reshape(logs.shape))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """A term that counts is near the result, and its exp is off by 3 + 2|x| units. Taken from
        the greatest term, a term's own size counts by its share, which adds up to log n at most.

        Floats: (7 + 4|result| + 6 log n)ε, absolute, and that of a sum of 1.
        """
        terms = self.terms([sizes[0].shape])
        units = 7 + 4 * result + 6 * math.log(terms or 1)
        return np.asarray(
            units * precision.storage.epsilon + sum_error(terms, np.ones(()), precision)
        )


class GlobalAveragePool(Mean):
    pass


class GlobalMaxPool(ReduceMax):
    pass


class GlobalLpPool(SumOfPowers):
    p: int = 2


def options(builder: Builder, op: Op, terms: int) -> Choices:
    """What an op that combines so many values asks of its operand, so that its results differ."""
    random, share = builder.random, min(1 / terms, 0.5)
    if builder.dtype is DType.BOOL:
        return {
            "change": lambda x: (random.fractions(x.shape) < share) == isinstance(op, ReduceMax)
        }
    if isinstance(op, Product) and builder.has_reals:
        # Factors near 1, of either sign.
        spread = 2.0 ** -(terms.bit_length() // 2)
        return {
            "reach": 1,
            "change": lambda x: np.where(x < 0, -1, 1) * (1 + spread * (np.abs(x) - 0.4)),
        }
    if isinstance(op, Product):
        return {
            "factors": 6,
            "change": lambda x: np.where(
                random.fractions(x.shape) < 2 * share, x, np.where(x < 0, -1, 1)
            ),
        }
    # A long sum of positive terms is much the same in each row, so the runs differ in size.
    gains = itertools.cycle((1, 0.25))
    own: Choices = {"combined": terms}
    if builder.dtype.is_float and (hasattr(op, "p") or isinstance(op, LogSum | LogSumExp)):
        own["change"] = lambda x: x * next(gains)
    if isinstance(op, LogSumExp):
        return own | {"reach": random.choice((2, 20, 200))}
    return own | {"positive": isinstance(op, LogSum), "factors": 1 + (getattr(op, "p", 1) == 2)}


def _is_telling(op: Op, terms: int, dtype: DType) -> bool:
    """The greatest of many values is the greatest of a short type, and long products are vague."""
    if isinstance(op, ReduceMax):
        return dtype is DType.BOOL or terms < 2 ** (dtype.format or dtype).bits / 2
    is_steep = isinstance(op, Product) or getattr(op, "p", 1) > 2
    return vagueness(terms, dtype) <= (0.01 if is_steep else 0.3)


class ReductionSpec(OneInputSpec):
    """Words: `axes` are such as `1x2`, or `scalar` for none."""

    axes: Axes
    keep_dims: bool = False

    types = (*REALS, *INTEGERS)
    has_noop: ClassVar[bool] = True  # whether the formats agree on what no axes give

    def __post_init__(self) -> None:
        require(self.axes or self.has_noop, "it needs an axis")
        require_axes(self.axes, self.input)
        super().__post_init__()

    @property
    def terms(self) -> int:
        return math.prod(self.input[axis] for axis in self.axes)

    def can_fail(self, dtype: DType) -> bool:
        """A few long sums lie close together, and a constant may pass for them."""
        is_narrow = self.terms > 4096 and math.prod(self.output) < (4 if dtype.is_quantized else 2)
        return _is_telling(self.op, self.terms, dtype) and not is_narrow

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(
            self.op, builder.operand(self.input, **options(builder, self.op, self.terms))
        )

    @classmethod
    def forms(cls) -> Forms:
        over = ("one", "one", "two", "all", *["none"] * cls.has_noop)
        data = (Data.UNIFORM, Data.OFFSET, Data.SPECIAL)
        forms = along_an_axis(over=over)
        varied = {**forms.varied, "keep_dims": BOTH}
        return forms.but(
            varied=varied, data=data, scaled_data=EXTREME_SCALES[:1], has_constants=True
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        (shape, axis), over = take_shape(random, choices), choices.pop("over")
        assert axis is not None
        others = [each for each in range(len(shape)) if each != axis % len(shape)]
        more = {"two": random.shuffled(others)[:1], "all": others}.get(over, [])
        return cls(input=shape, axes=() if over == "none" else (axis, *more), **choices)

    @classmethod
    def space(cls) -> Space:
        return Space(
            attributes={"axes": [(1, 2), (-1,), (1,), (0, 2)], "keep_dims": [True, False]},
            data=[Data.UNIFORM, Data.OFFSET],
            sizes={"input": [(1, 3, 4, 8), (2, 5, 3, 7), (1, 7, 7, 19), (3, 4, 5), (2, 2, 6, 16)]},
            pinned=[
                {"input": (9, 13), "axes": (-1,)},
                {"input": (4, 385), "axes": (1,)},
                {"input": (1, 7, 7, 130), "axes": (1, 2)},
                {"input": (1, 33, 33, 8), "axes": (1, 2), "keep_dims": True},
                {"input": (2, 3, 2, 4, 3), "axes": (1, 3)},
                {"input": (3, 4, 5), "axes": (0, 1, 2)},
            ],
            network={
                "input": [(1, 7, 7, 1280), (1, 56, 56, 72), (1, 197, 384)],
                "axes": [(1, 2), (-1,)],
            },
        )


MeanSpec = ReductionSpec.of("mean", Mean)
SumSpec = ReductionSpec.of("sum", Sum)


class ReduceMaxSpec(ReductionSpec):
    name = "reduce_max"
    kind = ReduceMax

    @classmethod
    def space(cls) -> Space:
        space, tails = super().space(), [{"input": shape, "axes": (-1,)} for shape in TAILS]
        return replace(space, pinned=[*space.pinned, *tails])


_ANY_NUMBERS = (*FLOATS, *INTEGERS)
_TWO_STAGES: Choices = {"has_noop": False}

ReduceMinSpec = ReductionSpec.of("reduce_min", ReduceMin, types=(*_ANY_NUMBERS, *QUANTIZED[:3]))
ReduceAnySpec = ReductionSpec.of("reduce_any", ReduceAny, types=(DType.BOOL,))
ReduceAllSpec = ReductionSpec.of("reduce_all", ReduceAll, types=(DType.BOOL,))
ReduceProdSpec = ReductionSpec.of("reduce_prod", Product, types=_ANY_NUMBERS)
ReduceL1Spec = ReductionSpec.of(
    "reduce_l1", ReduceL1, types=_ANY_NUMBERS, fixed={"p": 1}, **_TWO_STAGES
)
ReduceL2Spec = ReductionSpec.of("reduce_l2", ReduceL2, types=FLOATS, fixed={"p": 2}, **_TWO_STAGES)
ReduceSumSquareSpec = ReductionSpec.of(
    "reduce_sum_square", SumSquare, types=_ANY_NUMBERS, fixed={"p": 2}, **_TWO_STAGES
)
ReduceLogSumSpec = ReductionSpec.of("reduce_log_sum", LogSum, types=FLOATS, **_TWO_STAGES)
ReduceLogSumExpSpec = ReductionSpec.of("reduce_log_sum_exp", LogSumExp, types=FLOATS, **_TWO_STAGES)


class GlobalPoolSpec(OneInputSpec):
    """Words: the input has 3 to 5 axes, with the channels last."""

    types = (*FLOATS, *QUANTIZED[:2])
    tried: ClassVar[Choices] = {}
    operators: ClassVar[Sequence[str]] = ()

    def __post_init__(self) -> None:
        require(3 <= len(self.input) <= 5, "the input needs 3 to 5 axes")
        require(getattr(self, "p", 1) <= 4, "p is up to 4")
        super().__post_init__()

    @cached_property
    def op(self) -> Op:
        return self.kind.taking(self, axes=tuple(range(1, len(self.input) - 1)), keep_dims=True)

    @property
    def terms(self) -> int:
        return math.prod(self.input[1:-1])

    def can_fail(self, dtype: DType) -> bool:
        return _is_telling(self.op, self.terms, dtype)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(
            self.op, builder.operand(self.input, **options(builder, self.op, self.terms))
        )

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes={"rank": (4, 3, 5), **cls.tried},
            depth={"length": 4099, "other": 1025},
            data=(Data.UNIFORM, Data.SPECIAL),
            operators=cls.operators,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        rank, length, channels = map(choices.pop, ("rank", "length", "other"))
        outer = [
            random.choice((1, 2, 3) if length * channels < 2000 else (1,)) for _ in range(rank - 2)
        ]
        return cls(input=(*outer, length, channels), **choices)


_SET = {"axes": (), "keep_dims": True}  # by the spec itself

GlobalAveragePoolSpec = GlobalPoolSpec.of(
    "global_average_pool",
    GlobalAveragePool,
    fixed=_SET,
    operators=["com.microsoft.qlinearglobalaveragepool"],
)
GlobalMaxPoolSpec = GlobalPoolSpec.of("global_max_pool", GlobalMaxPool, fixed=_SET)
GlobalLpPoolSpec = GlobalPoolSpec.of(
    "global_lp_pool", GlobalLpPool, fixed=_SET, types=FLOATS[:2], tried={"p": (2, 1, 3)}
)

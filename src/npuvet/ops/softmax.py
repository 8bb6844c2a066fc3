"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.curves import unit_range
from npuvet.ops.fields import Axis
from npuvet.ops.formula import RESCALED, Allowance, Formula
from npuvet.ops.reduction import LogSumExp
from npuvet.ops.rounding import sum_error
from npuvet.ops.space import Choices, Data, Forms, Space
from npuvet.ops.spec import Builder, along_an_axis, require, require_axes, vagueness
from npuvet.ops.unary import UnarySpec
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, QUANTIZED, REALS, Array, DType, Quantization, Shape, Tensor


class Softmax(Formula):
    axis: int = -1
    beta: float = 1

    approximates = True

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return unit_range(inputs[0].dtype)

    def value(self, *operands: Array) -> Array:
        terms = self._powers(operands[0], operands[0])
        return np.asarray(terms / terms.sum(self.axis, keepdims=True))

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        """An element is least where it is low and all the others high, and the other way round."""
        low, high = self._powers(lows[0], highs[0]), self._powers(highs[0], highs[0])
        others_low, others_high = (
            terms.sum(self.axis, keepdims=True) - terms for terms in (low, high)
        )
        return low / np.maximum(low + others_high, 1e-300), high / np.maximum(
            high + others_low, 1e-300
        )

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """In 16 bits the reference kernel takes each exp from a table over [-10, 0], in 15 bits.

        One exp is then off by up to 1.5 steps for the cut at -10 and 1 for rounding the table. Of
        its value, it is off by 1.6 for the lines between 513 entries and 3.75 for rounding the
        input. The sum gathers all of these, and its reciprocal, from a table, is right to 2^-13.

        Integers: R in 8 bits. In int16 from 3, growing with the number of classes, since each exp
        comes from a table and the sum gathers their errors.
        """
        if output.dtype.bits <= 8:
            return RESCALED
        x = inputs[0].tensor.real(inputs[0].high)
        terms = self._powers(x, x)
        total, errors = terms.sum(self.axis, keepdims=True), 1.5 + 1 + (1.6 + 3.75) * terms
        gathered = terms / total * errors.sum(self.axis, keepdims=True)
        return Allowance(0.5 + (errors + gathered) / total, 2.0**-13)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Vulkan lets exp(t) be 3 + 2|t| units off, and t is itself rounded twice.

        That comes in above the line, and below it by each element's share, with the sum's error
        and a division's 2.5 units. So an element that a mask has put far down costs nothing.

        Floats: Vulkan's bound on exp, above and below the line, and a sum and a division.
        """
        size, axis = np.minimum(sizes[0], 1e300), self.axis
        greatest = np.take_along_axis(size, result.argmax(axis, keepdims=True), axis)
        units = 3 + 4 * self.beta * (size + greatest)
        relative = units + (result * units).sum(axis, keepdims=True) + 2.5
        error = result * relative * precision.storage.epsilon
        return np.asarray(error + sum_error(result.shape[axis], result, precision))

    def terms(self, inputs: Sequence[Shape]) -> int:
        return inputs[0][self.axis]

    def _powers(self, x: Array, highest: Array) -> Array:
        return np.asarray(np.exp(self.beta * (x - highest.max(self.axis, keepdims=True))))


class LogSoftmax(Formula):
    axis: int = -1

    approximates = True

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        """TFLite fixes it, from about −16 to 0."""
        least, most = inputs[0].dtype.limits
        return Quantization((16 / (most - least + 1),), most * inputs[0].dtype.has_zero_point)

    def value(self, *operands: Array) -> Array:
        below = operands[0] - operands[0].max(self.axis, keepdims=True)
        return np.asarray(below - self._total.value(below))

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        most = self._total.value(*highs)
        return lows[0] - np.where(np.isinf(most), np.nan, most), highs[0] - self._total.value(*lows)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """The greatest value is taken off first, or else added to the log of the sum.

        Floats: that of reduce_log_sum_exp, and 2ε of the result and of the input.
        """
        size = np.where(np.isfinite(sizes[0]), sizes[0], 0)
        greatest = np.take_along_axis(size, result.argmin(self.axis, keepdims=True), self.axis)
        total = self._total.float_error(sizes, greatest, precision)
        return np.asarray(total + 2 * precision.storage.epsilon * (result + size))

    def terms(self, inputs: Sequence[Shape]) -> int:
        return inputs[0][self.axis]

    @property
    def _total(self) -> LogSumExp:
        return LogSumExp(axes=(self.axis,), keep_dims=True)


class LogSoftmaxSpec(UnarySpec):
    axis: Axis = -1

    name = "log_softmax"
    kind: ClassVar[type[Op]] = LogSoftmax
    types = (*FLOATS, *QUANTIZED[:2])

    def __post_init__(self) -> None:
        super().__post_init__()
        require_axes([self.axis], self.input)

    def can_fail(self, dtype: DType) -> bool:
        classes = self.input[self.axis]
        is_flat = classes > 64 and self.reach < 10 and dtype.bits < 32
        is_vague = vagueness(self.reach, dtype) > 0.05 or vagueness(classes, dtype) > 0.3
        return classes > 1 and not (is_flat or is_vague)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(
            self.input, reach=self.reach, combined=min(3 * self.input[self.axis], 200)
        )
        return builder.apply(self.op, x)

    @classmethod
    def forms(cls) -> Forms:
        """An exp of 200 overflows, unless the greatest value is taken off first."""
        forms = along_an_axis(reach=(2.0, 12.0, 200.0), **cls.tried)
        return forms.but(data=(Data.UNIFORM, Data.OFFSET, Data.SPECIAL), operators=cls.operators)


class SoftmaxSpec(LogSoftmaxSpec):
    beta: float = 1.0

    name = "softmax"
    kind = Softmax
    types = REALS
    tried: ClassVar[Choices] = {"beta": (1.0, 1.0, 0.5)}
    operators = ("com.microsoft.qlinearsoftmax",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.beta > 0, "beta must be above 0")

    def can_fail(self, dtype: DType) -> bool:
        """In 8 bits, no class of a vocabulary gets as much as a step."""
        return super().can_fail(dtype) and (dtype.bits > 8 or self.input[self.axis] < 1 << 13)

    def require_fit(self, dtype: DType, operator: str) -> None:
        require(self.beta == 1 or not operator, "that operator has no beta")

    @classmethod
    def space(cls) -> Space:
        return Space(
            # At a reach of 40 one class often takes all, which is just past the output's range.
            attributes={"reach": [2.0, 8.0, 40.0], "beta": [1.0, 0.5]},
            sizes={"input": [(8, 2), (4, 10), (2, 3, 7), (1, 2, 3, 16), (5, 3)]},
            data=[Data.UNIFORM],
            pinned=[
                *(
                    {"input": (3, classes), "reach": 40.0, "beta": 1.0}
                    for classes in (17, 33, 128, 255, 1001)
                ),
                {"input": (2, 5, 3), "axis": 1},
            ],
            network={
                "input": [(1, 1000), (8, 1001), (12, 197, 197), (1, 64, 64, 21)],
                "reach": [40.0],
            },
        )

"""Softmax."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.curves import unit_range
from npuvet.ops.fields import Axis
from npuvet.ops.formula import RESCALED, Allowance, Formula
from npuvet.ops.rounding import sum_error
from npuvet.ops.space import Data, Space
from npuvet.ops.spec import require_axes
from npuvet.ops.unary import UnarySpec
from npuvet.precision import Precision
from npuvet.tensor import Array, Quantization, Shape, Tensor


class Softmax(Formula):
    axis: int = -1
    beta: float = 1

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
        (size,), axis = sizes, self.axis
        greatest = np.take_along_axis(size, result.argmax(axis, keepdims=True), axis)
        units = 3 + 4 * self.beta * (size + greatest)
        relative = units + (result * units).sum(axis, keepdims=True) + 2.5
        error = result * relative * precision.storage.epsilon
        return np.asarray(error + sum_error(result.shape[axis], result, precision))

    def terms(self, inputs: Sequence[Shape]) -> int:
        return inputs[0][self.axis]

    def _powers(self, x: Array, highest: Array) -> Array:
        return np.asarray(np.exp(self.beta * (x - highest.max(self.axis, keepdims=True))))


class SoftmaxSpec(UnarySpec):
    axis: Axis = -1
    beta: float = 1.0

    name = "softmax"
    kind = Softmax

    def __post_init__(self) -> None:
        super().__post_init__()
        require_axes([self.axis], self.input)
        if self.beta <= 0:
            raise ValueError("beta must be above 0")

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

"""Running sums and products along an axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.fields import Axis
from npuvet.ops.reduction import LogSumExp, Product, Reduction, Sum, options
from npuvet.ops.space import BOTH, Choices, Data, Forms
from npuvet.ops.spec import Builder, OneInputSpec, along_an_axis, require_axes
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, INTEGERS, Array, DType, Shape, Tensor


class Scan(Reduction):
    """Each result is the reduction of the values up to its own, and has that one's allowance."""

    exclusive: bool = False  # whether its own is left out
    reverse: bool = False

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[0],)

    def running(self, function: np.ufunc, x: Array) -> Array:
        (axis,) = self.axes
        x = np.flip(x, axis) if self.reverse else x
        results = function.accumulate(x.astype(np.int64) if x.dtype.kind == "b" else x, axis)
        if self.exclusive:
            results = np.roll(results, 1, axis)
            np.moveaxis(results, axis, 0)[0] = function.identity
        return np.flip(results, axis) if self.reverse else results


class CumSum(Scan, Sum):
    def value(self, *operands: Array) -> Array:
        return self.running(np.add, operands[0])

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum, each of whose partial sums is an output and so may be stored."""
        stored = self.value(precision.storage.rounding_error(self.value(*sizes)))
        return np.maximum(super().float_error(sizes, result, precision), stored)


class CumProd(Scan, Product):
    def multiplied(self, x: Array) -> Array:
        return self.running(np.multiply, x)


class LogCumSumExp(Scan, LogSumExp):
    def value(self, *operands: Array) -> Array:
        return self.running(np.logaddexp, operands[0])


class ScanSpec(OneInputSpec):
    axis: Axis = -1

    types = (*FLOATS, *INTEGERS)
    fixed: ClassVar[Choices] = {"axes": (), "keep_dims": False}  # which are no words
    tried: ClassVar[Choices] = {"exclusive": BOTH, "reverse": BOTH}

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        super().__post_init__()

    def can_fail(self, dtype: DType) -> bool:
        return self.terms > 1 or not getattr(self, "exclusive", False)

    @cached_property
    def op(self) -> Op:
        return self.kind.taking(self, axes=(self.axis,))

    @property
    def terms(self) -> int:
        return self.input[self.axis]

    @property
    def work(self) -> int:
        return math.prod(self.input)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(
            self.op, builder.operand(self.input, **options(builder, self.op, self.terms))
        )

    @classmethod
    def forms(cls) -> Forms:
        data = (Data.UNIFORM, Data.OFFSET, Data.SPECIAL)
        return along_an_axis(**cls.tried).but(data=data, has_constants=bool(cls.tried))


_UNSPOKEN = {**ScanSpec.fixed, "exclusive": False, "reverse": False}

CumsumSpec = ScanSpec.of("cumsum", CumSum, fixed=ScanSpec.fixed)
CumprodSpec = ScanSpec.of(
    "cumprod", CumProd, fixed=ScanSpec.fixed, types=(*FLOATS[:2], INTEGERS[1])
)
LogCumsumExpSpec = ScanSpec.of(
    "log_cumsum_exp", LogCumSumExp, fixed=_UNSPOKEN, tried={}, types=FLOATS[:2]
)

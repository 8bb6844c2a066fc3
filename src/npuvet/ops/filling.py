"""Ops that make values from nothing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from npuvet.graph import Op
from npuvet.ops.formula import Formula
from npuvet.ops.regrouping import Expand
from npuvet.ops.space import BOTH, Forms
from npuvet.ops.spec import Builder, OneInputSpec, SingleOpSpec
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, INTEGERS, Array, DType, Shape, Tensor


class Fill(Expand):
    """Of one value, which TFLite takes as an operand."""


class Range(Formula):
    """Takes a start, a limit and a step, which give so many values as `count`."""

    count: int

    takes_integers = True

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return ((self.count,),)

    def value(self, *operands: Array) -> Array:
        start, _, step = operands
        return np.asarray(start + np.arange(self.count) * step)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum, since a kernel may add the step again and again. None for whole
        numbers that the type holds.
        """
        start, _, step = sizes
        reach = self.value(*sizes)
        is_whole = (start % 1 == 0) & (step % 1 == 0) & (reach <= 2**precision.storage.bits)
        error = (np.arange(self.count) + 1) * precision.storage.epsilon * reach
        return np.where(is_whole, 0, error)


class FillSpec(OneInputSpec):
    """Words: `input` is the shape that it fills."""

    name = "fill"
    kind = Fill
    types = (*FLOATS[:2], *INTEGERS, DType.INT8)

    @cached_property
    def op(self) -> Op:
        return Fill(shape=self.input)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, builder.operand(()))

    @classmethod
    def forms(cls) -> Forms:
        return super().forms().but(depth={"length": 257, "other": 9}, has_constants=True)


class RangeSpec(SingleOpSpec):
    count: int
    falling: bool = False

    name = "range"
    kind = Range
    types = (DType.FLOAT32, *INTEGERS)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        """The limit lies within the last step."""
        dtype, random, sign = builder.dtype, builder.random, -1 if self.falling else 1
        unit, far = (1 / 8, 50) if dtype.is_float else (1, 1 << dtype.bits - 4)
        runs: dict[int, tuple[float, ...]] = {}

        def operand(place: int, run: int) -> float:
            if run not in runs:
                start, step = int(random.integers(-far, far, ())), random.choice((2, 3, 8))
                runs[run] = (
                    start,
                    start + sign * (self.count * step - random.choice((0, 1))),
                    sign * step,
                )
            return runs[run][place] * unit

        operands = [builder.drawn(functools.partial(operand, place), dtype) for place in range(3)]
        return builder.apply(self.op, *operands)

    @classmethod
    def forms(cls) -> Forms:
        return Forms(attributes={"falling": BOTH}, depth={"count": 4099})

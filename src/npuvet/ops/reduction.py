"""Mean, sum, maximum and arg max over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import FusedOp
from npuvet.ops.fields import Axes, Axis
from npuvet.ops.formula import Allowance, Formula
from npuvet.ops.passthrough import Passthrough, centred_range
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS, mean_error, sum_error
from npuvet.ops.space import Data, Space
from npuvet.ops.spec import OneInputSpec, require_axes
from npuvet.precision import Precision
from npuvet.tensor import Array, Shape, Tensor

# So many rows that in some the greatest value is among the last few, which a loop may lose.
_TAILS = ((400, 67), (400, 131))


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

    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0].sum(self.axes, keepdims=self.keep_dims))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum."""
        return sum_error(self.count(sizes[0].shape), self.value(*sizes), precision)

    def terms(self, inputs: Sequence[Shape]) -> int:
        return self.count(inputs[0])


class Mean(Sum):
    def value(self, *operands: Array) -> Array:
        return super().value(*operands) / self.count(operands[0].shape)

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """Integers: R + up to 0.5, since LiteRT's optimized kernels rescale the input's zero point
        apart, and round that too.
        """
        quantization = inputs[0].tensor.quantization
        offset = quantization.zero_point * quantization.scale / output.quantization.scale
        return Allowance(TWO_ROUNDINGS + abs(offset - round(offset)), MULTIPLIER_ERROR)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum."""
        return mean_error(self.count(sizes[0].shape), self.value(*sizes), precision)


class ReduceMax(Reduction, Passthrough):
    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(operands[0].max(self.axes, keepdims=self.keep_dims))]


class ArgMax(Reduction):
    """Over one axis. Of equal values the first wins, in TFLite and in ONNX."""

    gives_indices = True

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return (np.asarray(inputs[0].values.argmax(self.axes[0]), np.float64),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """With doubt in the input: from the first place that can win to the last that can.

        Integers: 0.
        """
        (axis,), (low, high) = self.axes, centred_range(inputs[0], precision)
        surest = low.max(axis, keepdims=True)
        first = np.asarray((high >= surest).argmax(axis), np.float64)
        can_beat = high > surest
        last = (low.shape[axis] - 1 - np.flip(can_beat, axis).argmax(axis)) * can_beat.any(axis)
        return (
            Bounds(outputs[0], first, np.asarray(np.maximum(last, low.argmax(axis)), np.float64)),
        )


class ReductionSpec(OneInputSpec):
    """Words: `axes` are such as `1x2`."""

    axes: Axes
    keep_dims: bool = False

    def __post_init__(self) -> None:
        if not self.axes:
            raise ValueError("it needs an axis")
        require_axes(self.axes, self.input)
        super().__post_init__()

    @property
    def terms(self) -> int:
        return math.prod(self.input[axis] for axis in self.axes)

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
        space, tails = super().space(), [{"input": shape, "axes": (-1,)} for shape in _TAILS]
        return replace(space, pinned=[*space.pinned, *tails])


class ArgMaxSpec(OneInputSpec):
    axis: Axis = -1

    name = "arg_max"
    kind = ArgMax

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        super().__post_init__()

    @cached_property
    def op(self) -> Op:
        return ArgMax(axes=(self.axis,))

    @classmethod
    def space(cls) -> Space:
        return Space(
            attributes={"axis": [-1, 0, 1]},
            data=[Data.UNIFORM, Data.SMALL],  # few levels give ties
            sizes={"input": [(3, 4, 5, 6), (5, 7), (2, 9, 21)]},
            pinned=[
                {"input": shape, "axis": -1}
                for shape in (*((8, classes) for classes in (16, 17, 65, 300, 1001)), *_TAILS)
            ],
            network={"input": [(8, 1000), (1, 129, 129, 21), (4, 30522)], "axis": [-1]},
        )

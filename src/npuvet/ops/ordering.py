"""Ops that give the places of the greatest or least values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.fields import Axis
from npuvet.ops.passthrough import centred_range, tied, unchanged
from npuvet.ops.reduction import TAILS, Reduction
from npuvet.ops.space import BOTH, Data, Forms, Random, Space
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec, along_an_axis, require, require_axes
from npuvet.precision import Precision
from npuvet.tensor import (
    FLOATS,
    INTEGERS,
    QUANTIZED,
    REALS,
    Array,
    DType,
    Quantization,
    Shape,
    Tensor,
    is_float,
)

_ORDERED_DATA = (Data.UNIFORM, Data.SMALL, Data.SPECIAL, Data.TIES)


def _reversed(values: Array) -> Array:
    """In the opposite order. The least integer has no negative."""
    return np.asarray(-values if is_float(values.dtype) else ~values)


class ArgMax(Reduction):
    """Over one axis. Of equal values the first wins, in TFLite and by default in ONNX."""

    select_last_index: bool = False
    index_type: DType = DType.INT32

    jumps = True
    gives_indices = True
    takes_integers = True
    fuses = False

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return self.index_type

    def ranked(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The ends of values of which the greatest wins."""
        return low, high

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        values = inputs[0].numbers()
        return (self.winners(values, values)[0],)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """With doubt in the input: from the first place that can win to the last that can.

        Integers: 0.
        """
        first, last = self.winners(*centred_range(inputs[0], precision))
        if np.array_equal(first, last):
            return (Bounds.whole(outputs[0], first),)
        return (Bounds(outputs[0], first.astype(np.float64), last.astype(np.float64)),)

    def winners(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The first place that can win, and the last. No format says where a NaN goes."""
        (axis,), (low, high) = self.axes, self.ranked(low, high)
        end = low.shape[axis] - 1
        if self.select_last_index:
            low, high = np.flip(low, axis), np.flip(high, axis)
        surest = low.max(axis, keepdims=True)
        first, can_beat = (high >= surest).argmax(axis), high > surest
        last = np.maximum(
            (end - np.flip(can_beat, axis).argmax(axis)) * can_beat.any(axis), low.argmax(axis)
        )
        is_open = (low != low).any(axis)
        first, last = np.where(is_open, 0, first), np.where(is_open, end, last)
        ends = (end - last, end - first) if self.select_last_index else (first, last)
        least, most = (np.expand_dims(x, axis) if self.keep_dims else np.asarray(x) for x in ends)
        return least, most


class ArgMin(ArgMax):
    def ranked(self, low: Array, high: Array) -> tuple[Array, Array]:
        return _reversed(high), _reversed(low)


class Hardmax(Op):
    """A 1 at the first of the greatest values along an axis, and 0 elsewhere."""

    axis: int = -1

    jumps = True

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[0],)

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return inputs[0].dtype.is_float and super().takes(inputs, outputs)

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return (self._ends(inputs[0].real(), inputs[0].real())[1],)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Floats: none."""
        return (Bounds(outputs[0], *self._ends(*centred_range(inputs[0], precision))),)

    def _ends(self, low: Array, high: Array) -> tuple[Array, Array]:
        first, last = ArgMax(axes=(self.axis,), keep_dims=True).winners(low, high)
        places: Array = np.indices(low.shape, sparse=True)[self.axis]
        can_win = ((first <= places) & (places <= last)).astype(np.float64)
        return can_win * (first == last), can_win


class TopK(Op):
    """The k greatest or least values in order, and their places. Of equal ones the first leads."""

    k: int
    axis: int = -1
    largest: bool = True
    index_type: DType = DType.INT32

    jumps = True
    takes_integers = True
    shares_quantization = True

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        shape = list(inputs[0])
        shape[self.axis] = self.k
        return (tuple(shape),) * 2

    def output_types(self, inputs: Sequence[Tensor], count: int) -> tuple[DType, ...]:
        return inputs[0].dtype, self.index_type

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return inputs[0].quantization

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        has_order = not np.isnan(inputs[0].real()).any()
        return has_order and super().takes(inputs, outputs)

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        values = inputs[0].numbers()
        order = self._first(self._order(values))
        return np.take_along_axis(values, order, self.axis), order

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0.

        Floats: none. Any place passes where rounding or flushing could change the order.
        """
        (low, high), axis = centred_range(inputs[0], precision), self.axis
        order, is_open = self._order(low), np.zeros(low.shape, bool)
        least = most = np.take_along_axis(low, order, axis)
        if low is not high:
            most = np.take_along_axis(high, self._order(high), axis)
            # Each end, in an order that rises.
            ends = least, np.take_along_axis(high, order, axis)
            near, far = (
                np.moveaxis(x, axis, -1)
                for x in (map(_reversed, ends[::-1]) if self.largest else ends)
            )
            ahead, behind = (
                np.maximum.accumulate(far, -1),
                np.minimum.accumulate(near[..., ::-1], -1)[..., ::-1],
            )
            meets = ahead[..., :-1] >= behind[..., 1:]
            meets &= (near < far).any(-1, keepdims=True)
            touched = np.moveaxis(is_open, axis, -1)
            touched[..., 1:] |= meets
            touched[..., :-1] |= meets
        first = last = self._first(least)
        if least is not most:
            last = self._first(most)
            if outputs[0].dtype.is_float:
                first, last = tied(first, last, [low, high], precision)
        values = unchanged(outputs[0], first, last, Activation.NONE)
        return values, Bounds.whole(outputs[1], self._first(order), self._first(is_open))

    def _order(self, values: Array) -> Array:
        return np.argsort(_reversed(values) if self.largest else values, self.axis, kind="stable")

    def _first(self, values: Array) -> Array:
        return values.take(np.arange(self.k), self.axis)


class OrderingSpec(OneInputSpec):
    axis: Axis = -1

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        require(
            getattr(self, "index_type", DType.INT32) in INTEGERS, "index_type is int32 or int64"
        )
        super().__post_init__()

    def can_fail(self, dtype: DType) -> bool:
        return self.input[self.axis] > 1

    def build(self, builder: Builder) -> Sequence[Tensor]:
        """Special values are many, so that they meet in a row."""
        return builder.apply(
            self.op, builder.operand(self.input, combined=min(self.input[self.axis], 8))
        )


class ArgMaxSpec(OrderingSpec):
    keep_dims: bool = False
    select_last_index: bool = False
    index_type: DType = DType.INT32

    name = "arg_max"
    kind = ArgMax
    types = (*REALS, *INTEGERS)

    @cached_property
    def op(self) -> Op:
        return self.kind.taking(self, axes=(self.axis,))

    @classmethod
    def forms(cls) -> Forms:
        forms = along_an_axis(select_last_index=(False, *BOTH))
        varied = {**forms.varied, "keep_dims": (False, *BOTH), "index_type": INTEGERS}
        return forms.but(varied=varied, data=_ORDERED_DATA, has_constants=True)

    @classmethod
    def space(cls) -> Space:
        return Space(
            attributes={"axis": [-1, 0, 1]},
            data=[Data.UNIFORM, Data.SMALL],  # few levels give ties
            sizes={"input": [(3, 4, 5, 6), (5, 7), (2, 9, 21)]},
            pinned=[
                {"input": shape, "axis": -1}
                for shape in (*((8, classes) for classes in (16, 17, 65, 300, 1001)), *TAILS)
            ],
            network={"input": [(8, 1000), (1, 129, 129, 21), (4, 30522)], "axis": [-1]},
        )


class ArgMinSpec(ArgMaxSpec):
    name = "arg_min"
    kind = ArgMin
    types = (*FLOATS, *INTEGERS, *QUANTIZED[:2])


class HardmaxSpec(OrderingSpec):
    name = "hardmax"
    kind = Hardmax
    types = FLOATS[:2]

    @classmethod
    def forms(cls) -> Forms:
        return along_an_axis(1025).but(data=_ORDERED_DATA[:2])


class TopKSpec(OrderingSpec):
    k: int
    largest: bool = True
    index_type: DType = DType.INT32

    name = "top_k"
    kind = TopK
    types = (*FLOATS, *INTEGERS, *QUANTIZED[:3])

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.k <= self.input[self.axis], "k is at most the size of the axis")

    @classmethod
    def forms(cls) -> Forms:
        forms = along_an_axis(k=(1, 2, 5, 50, 999), largest=(True, *BOTH))
        varied = {**forms.varied, "index_type": (DType.INT32, *INTEGERS)}
        return forms.but(varied=varied, data=_ORDERED_DATA, has_constants=True)

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        return super().drawn(random, **choices | {"k": min(choices["k"], choices["length"])})

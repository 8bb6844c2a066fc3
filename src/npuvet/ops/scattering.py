"""Ops that write updates into a copy of their input."""

from __future__ import annotations

import abc
import enum
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.fields import Axis, Operand
from npuvet.ops.formula import Formula, real_range, sure_values
from npuvet.ops.gathering import (
    GatherElementsSpec,
    GatherNd,
    Indexed,
    IndexedSpec,
    IndexShape,
    element_places,
)
from npuvet.ops.movement import MovementSpec, resized
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.rounding import float_span, magnitudes
from npuvet.ops.space import BOTH, Choices, Place, Random
from npuvet.ops.spec import Builder, require, require_axes
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, INTEGERS, Array, DType, Quantization, Shape, Tensor


class Combination(enum.Enum):
    NONE = "none"
    ADD = "add"
    MUL = "mul"
    MAX = "max"
    MIN = "min"


_FUNCTIONS = {
    Combination.ADD: np.add,
    Combination.MUL: np.multiply,
    Combination.MAX: np.maximum,
    Combination.MIN: np.minimum,
}


class Scatter(Formula):
    """Takes an input, indices and updates."""

    reduction: Combination = Combination.NONE

    rises = True
    takes_integers = True
    index_operands = (1,)
    fuses = False

    @abc.abstractmethod
    def places(self, indices: Array) -> tuple[Array, ...]: ...

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[0],)

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return inputs[0].quantization

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """No format says which of two updates to one place wins."""
        counts = self._counts(inputs[0].shape, inputs[1].values)
        is_defined = self.reduction is not Combination.NONE or counts.max(initial=0) <= 1
        return is_defined and super().takes(inputs, outputs)

    def value(self, *operands: Array) -> Array:
        x, indices, updates = operands
        result = np.array(x)
        if self.reduction is Combination.NONE:
            result[self.places(indices)] = updates
        else:
            _FUNCTIONS[self.reduction].at(result, self.places(indices), updates)  # type: ignore[arg-type,unused-ignore]
        return result

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0.

        Floats: none, or a rounding for each update that is added or multiplied.
        """
        indices, storage = sure_values(inputs[1]), precision.storage
        if not outputs[0].dtype.is_float:
            return super().bounds(inputs, outputs, precision)
        (x_low, x_high), (low, high) = (real_range(x, precision) for x in inputs[::2])
        least, most = self.value(x_low, indices, low), self.value(x_high, indices, high)
        error = np.zeros(())
        if self.reduction in (Combination.ADD, Combination.MUL):
            sizes, counts = (
                (magnitudes(x_low, x_high), magnitudes(low, high)),
                self._counts(least.shape, indices),
            )
            reach = self.value(sizes[0], indices, sizes[1])
            error = counts * (2 * storage.rounding_error(reach) + storage.tiny)
            if self.reduction is Combination.MUL:
                greatest = self.value(np.maximum(sizes[0], 1), indices, np.maximum(sizes[1], 1))
                doubts = self.value(
                    sizes[0] + (x_high - x_low), indices, sizes[1] + (high - low)
                ) - np.abs(least)
                error, most, reach = (
                    error + np.where(np.isinf(least), 0, doubts) + counts * storage.tiny * greatest,
                    least,
                    greatest,
                )
            error = np.where(
                (reach <= storage.largest) | (counts == 0), np.nan_to_num(error), np.inf
            )
        return (float_span(outputs[0], least, most, error, Activation.NONE, storage),)

    def _counts(self, shape: Shape, indices: Array) -> Array:
        counts = np.zeros(shape)
        np.add.at(counts, self.places(indices), 1)  # type: ignore[arg-type,unused-ignore]
        return counts


class ScatterElements(Scatter):
    axis: int

    def places(self, indices: Array) -> tuple[Array, ...]:
        return element_places(indices, self.axis)


class ScatterNd(Indexed, Scatter):
    def places(self, indices: Array) -> tuple[Array, ...]:
        return tuple(np.moveaxis(indices.astype(int), -1, 0))


class UpdateSlice(Passthrough):
    """Takes an input, an update, and where that starts, which is moved until it fits."""

    index_operands = (2,)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[0],)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, update, starts = operands
        starts, result = np.clip(starts, 0, np.subtract(x.shape, update.shape)), np.array(x)
        result[tuple(map(slice, starts, starts + update.shape))] = update
        return [result]


class TensorScatter(UpdateSlice):
    """Writes into a cache, with a start along the axis for each item of the batch."""

    axis: int = -2
    circular: bool = False

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, update, starts = operands
        steps = np.indices(update.shape, sparse=True)[self.axis] + starts.reshape(
            -1, *[1] * (x.ndim - 1)
        )
        result = np.array(x)
        np.put_along_axis(
            result, steps % x.shape[self.axis] if self.circular else steps, update, self.axis
        )
        return [result]


_SCATTERED = (*FLOATS, *INTEGERS)
_COMBINED: Choices = {**IndexedSpec.tried, "reduction": list(Combination)}


def _distinct(random: Random, size: int, shape: Shape, axis: int = 0) -> Array:
    """Places that do not come twice along the axis."""
    order = random.fractions(resized(shape, axis, size)).argsort(axis, kind="stable")
    return order.take(np.arange(shape[axis]), axis)


def _scattered(
    spec: Any, builder: Builder, places: Tensor, shape: Shape, base: Tensor | None = None
) -> Sequence[Tensor]:
    own: Choices = {"combined": 16, "factors": 16 if spec.reduction is Combination.MUL else 1}
    own |= {"reach": 2} if builder.has_reals else {}
    x = base or builder.operand(spec.input, **own)
    return builder.apply(spec.op, x, places, builder.operand(shape, like=x, **own))


class ScatterElementsSpec(GatherElementsSpec):
    """Words: with a `reduction`, a place may come twice."""

    reduction: Combination = Combination.NONE

    name = "scatter_elements"
    kind = ScatterElements
    types = _SCATTERED
    tried: ClassVar[Choices] = {**_COMBINED, "place": list(Place)}
    depth: ClassVar[dict[str, int]] = {"length": 4099, "other": 129, "count": 257}

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.indices[self.axis] <= 4 * self.input[self.axis],
            "it has at most 4 updates for each place",
        )
        is_few = self.indices[self.axis] <= self.input[self.axis]
        require(
            is_few or self.reduction is not Combination.NONE,
            "with no reduction, each place has at most one update",
        )

    def build(self, builder: Builder) -> Sequence[Tensor]:
        random, size = builder.random, self.input[self.axis]

        def draw() -> Array:
            if self.reduction is Combination.NONE:
                return _distinct(random, size, self.indices, self.axis)
            return random.integers(0, size - 1, self.indices)

        return _scattered(self, builder, self.places(builder, draw, size), self.indices)

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        choices["input"] = resized(
            shape, choices["axis"], max(shape[choices["axis"]], choices["count"])
        )
        return super().words(random, choices["input"], choices)


class ScatterNdSpec(IndexedSpec):
    """Words: with a `reduction`, a place may come twice. With `zeros` the input is a constant of
    zeros, as it always is in TFLite.
    """

    indices: IndexShape
    index_type: DType = DType.INT64
    negative: bool = False
    constant: bool = False
    reduction: Combination = Combination.NONE
    zeros: bool = False

    name = "scatter_nd"
    kind = ScatterNd
    types = _SCATTERED
    tried: ClassVar[Choices] = {
        **_COMBINED,
        "index_type": (DType.INT64, *INTEGERS),
        "axes": (1, 2, 6),
        "zeros": (False, *BOTH),
    }
    depth: ClassVar[dict[str, int]] = {"length": 1025, "other": 129, "count": 257}

    def __post_init__(self) -> None:
        require(
            len(self.indices) > 1 and self.indices[-1] <= len(self.input),
            "the indices have 2 axes or more, and end with how many they index",
        )
        room = math.prod(self.input[: self.indices[-1]]) * (
            1 if self.reduction is Combination.NONE else 4
        )
        require(
            math.prod(self.indices[:-1]) <= room, "it has more updates than its places can take"
        )
        require(
            not self.zeros or self.reduction in (Combination.NONE, Combination.ADD),
            "zeros can only be replaced or added to",
        )
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        random, sizes, count = (
            builder.random,
            self.input[: self.indices[-1]],
            math.prod(self.indices[:-1]),
        )

        def draw() -> Array:
            room, is_replaced = math.prod(sizes), self.reduction is Combination.NONE
            flat = (
                _distinct(random, room, (count,))
                if is_replaced
                else random.integers(0, room - 1, (count,))
            )
            return np.stack(np.unravel_index(flat, sizes), -1)

        base = builder.constant(np.zeros(self.input)) if self.zeros else None
        (shape,) = GatherNd().shapes([self.input, self.indices])
        return _scattered(self, builder, self.places(builder, draw, sizes), shape, base)

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        axes, count = min(choices.pop("axes"), len(shape)), choices.pop("count")
        rows = max(shape[0], -(-count // math.prod(shape[1:axes])))
        if choices["zeros"]:  # as TFLite has it
            choices.update(index_type=DType.INT32, negative=False)
        return choices | {"input": resized(shape, 0, rows), "indices": (count, axes)}


class DynamicUpdateSliceSpec(MovementSpec):
    """Words: some starts are past where the `update` fits."""

    update: Operand
    index_type: DType = DType.INT32

    name = "dynamic_update_slice"
    kind: ClassVar[type[Op]] = UpdateSlice
    tried: ClassVar[Choices] = {"index_type": INTEGERS}

    def __post_init__(self) -> None:
        self.require_one_for_each_axis(update=self.update)
        require(all(map(int.__le__, self.update, self.input)), "the update must fit the input")
        require(self.index_type in INTEGERS, "index_type is int32 or int64")
        super().__post_init__()

    def starts(self, random: Random) -> Array:
        return np.array(
            [
                random.choice(range(-1, a - b + 2))
                for a, b in zip(self.input, self.update, strict=True)
            ]
        )

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input)
        update = builder.operand(self.update, like=x)
        return builder.apply(
            self.op,
            x,
            update,
            builder.drawn(lambda _: self.starts(builder.random), self.index_type),
        )

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        more = random.shuffled(
            [random.choice((1, 5)), random.choice((0, 1)), *[0] * len(shape)][: len(shape)]
        )
        return choices | {"input": tuple(map(int.__add__, shape, more)), "update": shape}


class TensorScatterSpec(DynamicUpdateSliceSpec):
    index_type: DType = DType.INT64
    axis: Axis = -2
    circular: bool = False

    name = "tensor_scatter"
    kind = TensorScatter
    types = (*FLOATS, DType.INT32)
    tried: ClassVar[Choices] = {
        "place": [Place.INNER, Place.INNER_FROM_THE_END, Place.LAST],
        "circular": BOTH,
    }
    ranks = (3, 4, 4, 5)

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        is_alike = resized(self.input, self.axis, 1) == resized(self.update, self.axis, 1)
        require(
            is_alike and self.axis % len(self.input),
            "the update differs only along the axis, which is not the first",
        )
        require(self.index_type is DType.INT64, "index_type is int64")
        super().__post_init__()

    def starts(self, random: Random) -> Array:
        size = self.input[self.axis]
        return random.integers(
            0, 2 * size if self.circular else size - self.update[self.axis], self.input[:1]
        )

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        axis = choices["axis"]
        return choices | {
            "input": resized(shape, axis, shape[axis] + random.choice((1, 9))),
            "update": shape,
        }

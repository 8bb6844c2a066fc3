"""Ops that look values up by the places that another operand holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.conversion import Dequantize
from npuvet.ops.fields import Axis, Count, Operand, Role
from npuvet.ops.formula import sure_values
from npuvet.ops.movement import MovementSpec, resized
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.space import BOTH, RANKS, VOCABULARY, Choices, Forms, Place, Random
from npuvet.ops.spec import (
    MOST_ACTIVATIONS,
    Builder,
    OpSpec,
    SingleOpSpec,
    require,
    require_at_most,
    require_axes,
)
from npuvet.ops.weight_types import WeightType, scales_for, stored_values
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, INTEGERS, Array, DType, Quantization, Shape, Tensor

IndexShape = Annotated[Shape, Role.INDICES]

_LARGE_TABLE = 1 << 20


class Indexed(Op):
    wraps: bool = False  # whether an index below 0 counts from the end, which only ONNX has


class Gather(Indexed, Passthrough):
    """Takes an input and indices. Their first `batch_dims` axes are the input's too."""

    axis: int
    batch_dims: int = 0

    index_operands = (1,)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, indices = inputs
        axis = self.axis % len(x)
        return ((*x[:axis], *indices[self.batch_dims :], *x[axis + 1 :]),)

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return super().exact(self._read(*inputs))

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0.

        Floats: none.
        """
        if all(x.is_known and x.tensor.data is not None for x in inputs):
            inputs = list(map(Bounds.known, self._read(*(x.tensor for x in inputs))))
        return super().bounds(inputs, outputs, precision)

    def _read(self, table: Tensor, indices: Tensor) -> Sequence[Tensor]:
        """A large table is cut down to the rows that are read, before it is turned to float64."""
        if table.values.size <= _LARGE_TABLE or len(table.quantization.scales) > 1:
            return table, indices
        rows, places = np.unique(indices.values, return_inverse=True)
        places = places.reshape(indices.shape).astype(indices.values.dtype)
        # `take` would copy a whole table that is not aligned in its file.
        read = np.moveaxis(np.moveaxis(table.values, self.axis, 0)[rows.astype(int)], 0, self.axis)
        return table.holding(read), indices.holding(places)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x, indices), axis = operands, self.axis % operands[0].ndim - self.batch_dims
        if not self.batch_dims:
            return [np.asarray(x.take(indices.astype(int), axis))]
        items = [
            x[at].take(indices[at].astype(int), axis)
            for at in np.ndindex(*x.shape[: self.batch_dims])
        ]
        return [np.reshape(items, self.shapes([x.shape, indices.shape])[0])]


class GatherElements(Passthrough):
    axis: int

    index_operands = (1,)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[1],)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0][element_places(operands[1], self.axis)]]


def element_places(indices: Array, axis: int) -> tuple[Array, ...]:
    places = list[Array](np.indices(indices.shape, sparse=True))
    places[axis] = indices.astype(int)
    return tuple(places)


class GatherNd(Indexed, Passthrough):
    """The last axis of its indices has a place on each of the input's first axes."""

    batch_dims: int = 0

    index_operands = (1,)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, indices = inputs
        return ((*indices[:-1], *x[self.batch_dims + indices[-1] :]),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, indices = operands
        batch = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        return [np.asarray(x[(*batch, *np.moveaxis(indices.astype(int), -1, 0))])]


class OneHot(Indexed, Passthrough):
    """Takes the values for off and for on, and indices. An index out of range sets nothing."""

    depth: int
    axis: int = -1

    index_operands = (2,)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        axis = self.axis % (len(inputs[2]) + 1)
        return ((*inputs[2][:axis], self.depth, *inputs[2][axis:]),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        off, on, indices = operands
        indices = indices.astype(np.int64) + (indices < 0) * self.depth * self.wraps
        is_on = np.moveaxis(indices[..., None] == np.arange(self.depth), -1, self.axis)
        return [np.where(is_on, on, off)]


class EmbeddingLookup(Op):
    """Takes a quantized table and the places of its rows, and gives their real values."""

    dtype: DType = DType.FLOAT32

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return ((*inputs[1], *inputs[0][1:]),)

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return self.dtype

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return inputs[0].is_scaled and inputs[1].is_whole and outputs[0].dtype.is_float

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        rows = _rows(inputs[0], inputs[1].values)
        return (rows.real().reshape(self.shapes([x.shape for x in inputs])[0]),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Floats: that of dequantize."""
        rows = _rows(inputs[0].tensor, sure_values(inputs[1]))
        (result,) = Dequantize().bounds([Bounds.known(rows)], outputs, precision)
        return (
            Bounds(
                outputs[0], *(end.reshape(outputs[0].shape) for end in (result.low, result.high))
            ),
        )


def _rows(table: Tensor, places: Array) -> Tensor:
    places, quantization = places.ravel(), table.quantization
    if quantization.block or (len(quantization.scales) > 1 and not quantization.axis):
        scales, zero_points = (x[places] for x in quantization.tables(table.shape))
        quantization = Quantization.of(scales, zero_points, quantization.axis, quantization.block)
    values = table.values[places]
    return Tensor(table.name, values.shape, table.dtype, quantization, values)


class IndexedSpec(MovementSpec):
    """Words: `indices` is the shape of an operand whose values are drawn. With `negative`, some
    count from the end.
    """

    tried: ClassVar[Choices] = {
        "index_type": INTEGERS,
        "negative": (False, *BOTH),
        "constant": BOTH,
    }

    if TYPE_CHECKING:  # each subclass gives them a place in its ids
        indices: Shape = ()
        index_type: DType = DType.INT32
        negative: bool = False
        constant: bool = True

    def __post_init__(self) -> None:
        require(self.index_type in INTEGERS, "index_type is int32 or int64")
        require_at_most(math.prod(self.indices), MOST_ACTIVATIONS, "indices")
        super().__post_init__()
        require(len(self.output) <= 6, "the output has at most 6 axes")

    @cached_property
    def op(self) -> Any:
        return self.kind.taking(
            self, **{"wraps": self.negative} if issubclass(self.kind, Indexed) else {}
        )

    def places(self, builder: Builder, draw: Callable[[], Array], sizes: Shape | int) -> Tensor:
        """`sizes` are those of the axes that they are on."""

        def drawn(_: int) -> Array:
            places = draw().reshape(self.indices)
            is_turned = self.negative & (builder.random.fractions(self.indices) < 0.5)
            return np.asarray(places - np.array(sizes) * is_turned)

        return builder.drawn(drawn, self.index_type, constant=self.constant)


def anywhere(random: Random, size: int, shape: Shape) -> Array:
    """Places on an axis, among which the last is common."""
    return np.where(random.fractions(shape) < 0.2, size - 1, random.integers(0, size - 1, shape))


class GatherSpec(IndexedSpec):
    axis: Axis
    indices: IndexShape
    index_type: DType = DType.INT32
    negative: bool = False
    constant: bool = True
    batch_dims: Count = 0

    name = "gather"
    kind: ClassVar[type[Op]] = Gather
    tried: ClassVar[Choices] = {
        **IndexedSpec.tried,
        "place": list(Place),
        "index_rank": (1, 0, 2),
        "batched": (False, False, True),
    }
    depth: ClassVar[dict[str, int]] = {"length": VOCABULARY, "other": 129, "count": 257}
    rows = (
        ((50, 16), 0, (1, 9)),
        ((300, 5), 0, (12,)),
        ((1, 3, 4, 19), 3, (24,)),
        ((2, 6, 4, 3), 1, (4,)),
        ((2, 3, 7, 4), -2, (5,)),
        ((3, 9, 8), 1, ()),
        ((4, 7), 1, (2, 3)),
    )
    network_rows = (((4096, 128), 0, (1, 128)),)

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        batch = self.batch_dims
        is_batch = self.indices[:batch] == self.input[:batch] and batch <= self.axis % len(
            self.input
        )
        require(
            is_batch,
            "the indices start with the input's batch_dims axes, which come before the axis",
        )
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, size = builder.operand(self.input), self.input[self.axis]
        if self.constant and self.index_type is DType.INT32 and not self.negative:
            return builder.apply(self.op, x, builder.indices(size, self.indices))
        return builder.apply(
            self.op,
            x,
            self.places(builder, lambda: anywhere(builder.random, size, self.indices), size),
        )

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        rank, count, batched = map(choices.pop, ("index_rank", "count", "batched"))
        batch = int(batched and choices["axis"] % len(shape) > 0)
        own = (2, count)[2 - max(rank, count > 6) :]
        return choices | {"indices": (*shape[:batch], *own), "batch_dims": batch}


class GatherElementsSpec(IndexedSpec):
    axis: Axis
    indices: IndexShape
    index_type: DType = DType.INT64
    negative: bool = False
    constant: bool = False

    name = "gather_elements"
    kind: ClassVar[type[Op]] = GatherElements
    types = (*FLOATS, *INTEGERS, DType.INT8, DType.BOOL)
    tried: ClassVar[Choices] = {**IndexedSpec.tried, "place": list(Place)}
    depth = GatherSpec.depth

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        within = resized(self.input, self.axis, max(self.indices, default=0))
        is_inside = len(self.indices) == len(within) and all(map(int.__le__, self.indices, within))
        require(is_inside, "the indices have the input's axes, and are no larger on the others")
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, size = builder.operand(self.input), self.input[self.axis]
        return builder.apply(
            self.op,
            x,
            self.places(builder, lambda: anywhere(builder.random, size, self.indices), size),
        )

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        smaller = tuple(max(size - random.choice((0, 0, 1)), 1) for size in shape)
        count = choices.pop("count")
        return choices | {"indices": resized(smaller, choices["axis"], count)}


class GatherNdSpec(IndexedSpec):
    indices: IndexShape
    index_type: DType = DType.INT64
    negative: bool = False
    constant: bool = False
    batch_dims: Count = 0

    name = "gather_nd"
    kind: ClassVar[type[Op]] = GatherNd
    tried: ClassVar[Choices] = {
        **IndexedSpec.tried,
        "index_type": (DType.INT64, *INTEGERS),
        "batched": (False, False, True),
        "axes": (1, 2, 6),
    }
    depth: ClassVar[dict[str, int]] = {"length": 1025, "other": 129, "count": 257}

    def __post_init__(self) -> None:
        batch = getattr(self, "batch_dims", 0)
        is_batch = len(self.indices) > batch and self.indices[:batch] == self.input[:batch]
        require(
            is_batch and batch + self.indices[-1] <= len(self.input),
            "the indices start with the batch_dims axes, and end with how many others they index",
        )
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, sizes = builder.operand(self.input), self.input[self.batch_dims :][: self.indices[-1]]

        def draw() -> Array:
            return np.stack(
                [anywhere(builder.random, size, self.indices[:-1]) for size in sizes], -1
            )

        return builder.apply(self.op, x, self.places(builder, draw, sizes))

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        axes, count, batch = map(choices.pop, ("axes", "count", "batched"))
        batch = int(batch and len(shape) > 1)
        indices = (*shape[:batch], *random.choice([(), (2,)]), count, min(axes, len(shape) - batch))
        return choices | {"indices": indices, "batch_dims": batch}


class OneHotSpec(MovementSpec):
    """Words: `input` is the indices' shape, and some of them are past `classes`. With `negative`,
    some count from the end.
    """

    classes: int
    axis: Axis = -1
    index_type: DType = DType.INT64
    negative: bool = False

    name = "one_hot"
    kind = OneHot
    types = (*FLOATS[:2], *INTEGERS, DType.BOOL)
    tried: ClassVar[Choices] = {
        "place": list(Place),
        "index_type": INTEGERS,
        "negative": (False, *BOTH),
    }
    ranks = RANKS[1:]
    depth: ClassVar[dict[str, int]] = {"length": VOCABULARY, "other": 129}

    def __post_init__(self) -> None:
        require_axes([self.axis], (*self.input, 1))
        require(
            self.index_type in INTEGERS and len(self.input) < 6,
            "index_type is int32 or int64, with at most 5 axes",
        )
        super().__post_init__()

    @cached_property
    def op(self) -> Op:
        return OneHot(depth=self.classes, axis=self.axis, wraps=self.negative)

    @property
    def input_shapes(self) -> list[Shape]:
        return [(), (), self.input]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        values = builder.random.choice([(0, 1), (1, 0), (-3, 0)])
        least = -self.classes if self.negative else 0
        indices = builder.drawn(
            lambda _: builder.random.integers(least, self.classes, self.input), self.index_type
        )
        return builder.apply(self.op, *map(builder.constant, values), indices)

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        axis = choices["axis"]
        return choices | {"input": (*shape[:axis], *shape[axis:][1:]), "classes": shape[axis]}


class EmbeddingLookupSpec(SingleOpSpec):
    """Words: the `table` is of the type `stored`, with a scale for each row or `block`."""

    table: Operand
    indices: IndexShape
    stored: DType = DType.INT8
    block: Count = 0
    zero_points: bool = False

    name = "embedding_lookup"
    kind = EmbeddingLookup
    types = FLOATS[:2]
    stored_types: ClassVar[Sequence[DType]] = (DType.INT8, DType.INT4, DType.UINT4)

    def __post_init__(self) -> None:
        require(
            len(self.table) == 2 and 1 <= len(self.indices) <= 2,
            "the table has 2 axes, and the indices 1 or 2",
        )
        require(self.stored in self.stored_types, "stored is int8, int4 or uint4")
        require(
            not self.block or (self.block >= 16 and self.block.bit_count() == 1),
            "a block is a power of 2 from 16 up",
        )
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        random, kind = builder.random, WeightType(self.stored, True, self.block, self.zero_points)
        quantization = scales_for(random, kind, self.table, int(self.block > 0))
        table = builder.drawn(
            lambda _: stored_values(random, self.stored, self.table),
            self.stored,
            constant=True,
            quantization=quantization,
        )
        places = builder.drawn(lambda _: anywhere(random, self.table[0], self.indices), DType.INT32)
        return builder.apply(EmbeddingLookup(dtype=builder.dtype), table, places)

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes={
                "stored": cls.stored_types,
                "block": (0, 16, 32),
                "zero_points": BOTH,
                "batch": ((), (), (2,)),
            },
            depth={"width": 257, "rows": VOCABULARY, "count": 65},
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        width, rows, count, batch = map(choices.pop, ("width", "rows", "count", "batch"))
        width = width * 8 if choices["block"] and width < 17 else width
        return cls(table=(rows, width), indices=(*batch, count), **choices)

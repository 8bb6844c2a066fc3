"""Ops that add, drop, repeat, reverse or stack axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.fields import Axes, Axis, Index
from npuvet.ops.movement import MOST_PARTS, MovementSpec, Reshape
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.space import BOTH, RANKS, Choices, Place, Random
from npuvet.ops.spec import Builder, require, require_axes
from npuvet.tensor import FLOATS, INTEGERS, Array, DType, Shape, Tensor

# For the ops that a runtime does by a copy, which reshape tries in every type and size.
_FEW_TYPES = (*FLOATS[:2], DType.INT8, DType.INT64)
_SHALLOW = {"length": 9, "other": 7}


class Identity(Reshape):
    pass


class Flatten(Reshape):
    axis: int


class Squeeze(Reshape):
    axes: Shape  # or none, for all that have a size of 1


class Unsqueeze(Reshape):
    axes: Shape


class Expand(Passthrough):
    """To the shape that its input and `shape` broadcast to."""

    shape: Shape

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (np.broadcast_shapes(inputs[0], self.shape),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.broadcast_to(operands[0], self.shapes([operands[0].shape])[0]).copy()]


class Tile(Passthrough):
    repeats: Shape

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (tuple(a * b for a, b in zip(inputs[0], self.repeats, strict=True)),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.tile(operands[0], self.repeats)]


class Reverse(Passthrough):
    axes: Shape

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.flip(operands[0], self.axes)]


class ReverseSequence(Passthrough):
    """It reverses as many steps of each item as its second operand says."""

    batch_axis: int
    time_axis: int

    index_operands = (1,)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[0],)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, lengths = operands
        places: Sequence[Array] = np.indices(x.shape, sparse=True)
        steps, ends = places[self.time_axis], lengths.astype(np.int64)[places[self.batch_axis]]
        return [
            np.take_along_axis(x, np.where(steps < ends, ends - 1 - steps, steps), self.time_axis)
        ]


class Trilu(Passthrough):
    """It keeps each matrix's values from the k-th diagonal up, or down."""

    upper: bool = True
    k: int = 0

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [(np.triu if self.upper else np.tril)(operands[0], self.k)]


class Pack(Passthrough):
    """Stacks its operands along a new axis."""

    axis: int

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.stack(operands, self.axis)]


class Unpack(Passthrough):
    axis: int

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return list(map(np.asarray, np.moveaxis(operands[0], self.axis, 0)))


class IdentitySpec(MovementSpec):
    name = "identity"
    kind: ClassVar[type[Op]] = Identity
    types = _FEW_TYPES
    depth = _SHALLOW

    @cached_property
    def op(self) -> Op:
        return Identity(shape=self.input)


class FlattenSpec(IdentitySpec):
    axis: Axis = 1

    name = "flatten"
    kind = Flatten
    tried: ClassVar[Choices] = {"place": list(Place)}

    @cached_property
    def op(self) -> Op:
        require(abs(self.axis) <= len(self.input), "the axis is at most the input's rank")
        shape = math.prod(self.input[: self.axis]), math.prod(self.input[self.axis :])
        return Flatten(shape=shape, axis=self.axis)


class SqueezeSpec(IdentitySpec):
    """Words: `axes=scalar` drops all that have a size of 1."""

    axes: Axes = ()

    name = "squeeze"
    kind: ClassVar[type[Op]] = Squeeze
    tried: ClassVar[Choices] = {"count": (0, 1, 2), "negative": BOTH}
    ranks = RANKS[:4]

    @cached_property
    def op(self) -> Op:
        require_axes(self.axes, self.input)
        hollow = np.broadcast_to(np.int8(0), self.input)
        return Squeeze(shape=hollow.squeeze(self.axes or None).shape, axes=self.axes)

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        rank = len(shape) + max(choices["count"], 1)
        axes = tuple(
            axis - rank * choices["negative"]
            for axis in random.shuffled(range(rank))[: rank - len(shape)]
        )
        if cls.kind is Unsqueeze:
            return {"input": shape, "axes": axes}
        return {
            "input": np.expand_dims(np.broadcast_to(0, shape), axes).shape,
            "axes": axes[: choices["count"]],
        }


class UnsqueezeSpec(SqueezeSpec):
    axes: Axes

    name = "unsqueeze"
    kind = Unsqueeze

    @cached_property
    def op(self) -> Op:
        require(
            self.axes and len(self.input + self.axes) <= 6,
            "it adds an axis or more, up to 6 in all",
        )
        require_axes(self.axes, self.input + self.axes)
        return Unsqueeze(
            shape=np.expand_dims(np.broadcast_to(0, self.input), self.axes).shape, axes=self.axes
        )


class ExpandSpec(MovementSpec):
    """Words: the input and `shape` broadcast to each other."""

    shape: Shape

    name = "expand"
    kind = Expand
    tried: ClassVar[Choices] = {"kept": ("last", "others", "some", "none"), "is_full": BOTH}

    def __post_init__(self) -> None:
        require(1 <= len(self.shape) <= 6, "the shape needs 1 to 6 axes")
        super().__post_init__()

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        some = tuple(random.choice((1, size)) for size in shape)
        x = {"last": shape[-1:], "others": (*shape[:-1], 1), "some": some, "none": (1,)}[
            choices["kept"]
        ]
        rest = tuple(
            1 if own > 1 else size
            for own, size in zip((1,) * (len(shape) - len(x)) + x, shape, strict=True)
        )
        return {"input": x, "shape": shape if choices["is_full"] else rest}


class TileSpec(MovementSpec):
    repeats: Shape

    name = "tile"
    kind = Tile
    depth: ClassVar[dict[str, int]] = {"length": 257, "other": 17, "count": 65}

    def __post_init__(self) -> None:
        self.require_one_for_each_axis(repeats=self.repeats)
        super().__post_init__()

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        repeats = random.shuffled(
            [choices["count"], random.choice((1, 2)), *[1] * len(shape)][: len(shape)]
        )
        return {"input": shape, "repeats": tuple(repeats)}


class ReverseSpec(MovementSpec):
    axes: Axes

    name = "reverse"
    kind = Reverse
    tried: ClassVar[Choices] = {"place": list(Place), "two": BOTH}

    def __post_init__(self) -> None:
        require(self.axes, "it needs an axis")
        require_axes(self.axes, self.input)
        super().__post_init__()

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        axis = choices["axis"]
        return {
            "input": shape,
            "axes": (axis - 1, axis) if choices["two"] and axis % len(shape) else (axis,),
        }


class ReverseSequenceSpec(MovementSpec):
    """Words: the first two axes are the steps and the batch, or with `batch_first` the reverse."""

    batch_first: bool = False

    name = "reverse_sequence"
    kind = ReverseSequence
    types = (*FLOATS[:2], DType.UINT8, DType.INT16, *INTEGERS)
    tried: ClassVar[Choices] = {"batch_first": BOTH}
    ranks = (2, 2, 3, 4)

    @cached_property
    def op(self) -> Op:
        require(len(self.input) > 1, "the input needs 2 axes or more")
        return ReverseSequence(
            batch_axis=int(not self.batch_first), time_axis=int(self.batch_first)
        )

    def build(self, builder: Builder) -> Sequence[Tensor]:
        steps, batch = self.input[:2][:: -1 if self.batch_first else 1]
        x = builder.operand(self.input)
        return builder.apply(
            self.op,
            x,
            builder.drawn(lambda _: builder.random.integers(1, steps, (batch,)), DType.INT64),
        )


class TriluSpec(MovementSpec):
    upper: bool = True
    k: Index = 0

    name = "trilu"
    kind = Trilu
    types = (*FLOATS, *INTEGERS, DType.BOOL)
    tried: ClassVar[Choices] = {"upper": BOTH, "k": (0, 1, -1, 3, -40)}
    ranks = RANKS[1:]

    def __post_init__(self) -> None:
        require(len(self.input) > 1, "the input needs 2 axes or more")
        require(
            self.k < self.input[-1] if self.upper else -self.k < self.input[-2],
            "it would keep nothing",
        )
        super().__post_init__()


class UnpackSpec(MovementSpec):
    """Words: `input` is the shape of all the parts together."""

    axis: Axis = 0

    name = "unpack"
    kind: ClassVar[type[Op]] = Unpack
    tried: ClassVar[Choices] = {"place": list(Place)}
    ranks = RANKS[1:]
    depth: ClassVar[dict[str, int]] = {"length": 33, "other": 257}

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        require(self.input[self.axis] <= MOST_PARTS, f"it has at most {MOST_PARTS} parts")
        super().__post_init__()


class PackSpec(UnpackSpec):
    name = "pack"
    kind = Pack

    @cached_property
    def output(self) -> Shape:
        return self.input

    @classmethod
    def sizes_from(cls, shapes: Sequence[Shape | None], words: Choices) -> Choices:
        if not shapes or shapes[0] is None:
            return {}
        axis = words.get("axis", 0) % (len(shapes[0]) + 1)
        return {"input": (*shapes[0][:axis], len(shapes), *shapes[0][axis:])}

    def build(self, builder: Builder) -> Sequence[Tensor]:
        first, *rest = Unpack(axis=self.axis).shapes([self.input])
        like = builder.operand(first)
        return builder.apply(self.op, like, *(builder.operand(shape, like=like) for shape in rest))

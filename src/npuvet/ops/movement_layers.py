"""The cases of the ops that only move data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from npuvet.graph import Op
from npuvet.ops import movement
from npuvet.ops.layer import Builder, Layer, OneInputLayer, require_axes
from npuvet.ops.space import Choices, Index, Space
from npuvet.tensor import DType, Shape, Tensor

Indices = tuple[Index, ...]
Row = tuple[Any, ...]


@dataclass(frozen=True, kw_only=True)
class MovementLayer(OneInputLayer):
    """Its cases are a list, since its attributes must fit its shape. Each runs in each type."""

    types: ClassVar[tuple[DType, ...]] = (*Layer.types, DType.INT32)
    words: ClassVar[str]  # the fields that a row gives
    rows: ClassVar[Sequence[Row]]
    network_rows: ClassVar[Sequence[Row]]

    @classmethod
    def chosen(cls, **choices: Any) -> Layer:
        return cls(**dict(zip(cls.words.split(), choices["row"], strict=False)))

    @classmethod
    def space(cls) -> Space:
        pinned: list[Choices] = [{"row": row} for row in cls.rows]
        return Space(
            attributes={}, sizes={"row": cls.rows}, pinned=pinned, network={"row": cls.network_rows}
        )

    def require_one_for_each_axis(self, **fields: Indices) -> None:
        for name, values in fields.items():
            if len(values) != len(self.input):
                raise ValueError(f"{name} needs a number for each axis of the input")


@dataclass(frozen=True, kw_only=True)
class SplitLayer(MovementLayer):
    axis: Index
    parts: Shape

    name: ClassVar[str] = "split"
    words = "input axis parts"
    rows: ClassVar[Sequence[Row]] = (
        ((1, 3, 4, 16), 3, (8, 8)),
        ((2, 3, 3, 9), -1, (3, 3, 3)),
        ((1, 2, 5, 21), 3, (1, 17, 3)),
        ((2, 6, 3, 5), 1, (2, 4)),
        ((1, 3, 8, 4), 2, (2, 2, 2, 2)),
        ((4, 2, 3, 3), 0, (2, 2)),
        ((5, 96), 1, (32, 32, 32)),
        ((2, 7, 6), 1, (6, 1)),
    )
    network_rows = (((1, 56, 56, 116), 3, (58, 58)), ((1, 197, 1152), 2, (384, 384, 384)))

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        if not 2 <= len(self.parts) <= 64 or sum(self.parts) != self.input[self.axis]:
            raise ValueError("it needs 2 to 64 parts that add up to the axis")
        super().__post_init__()

    @property
    def op(self) -> Op:
        return movement.Split(axis=self.axis, parts=self.parts)


@dataclass(frozen=True, kw_only=True)
class ConcatenationLayer(SplitLayer):
    """`input` is the shape of all the parts together."""

    name: ClassVar[str] = "concatenation"
    rows = (*SplitLayer.rows, ((1, 2, 2, 24), 3, (1, 2, 3, 4, 5, 9)), ((2, 2, 3, 2, 5), 2, (1, 2)))

    @property
    def op(self) -> Op:
        return movement.Concatenation(axis=self.axis)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        first, *rest = super().op.shapes([self.input])
        like = builder.operand(first)
        return builder.apply(self.op, like, *(builder.operand(shape, like=like) for shape in rest))


@dataclass(frozen=True, kw_only=True)
class PadLayer(MovementLayer):
    before: Indices
    after: Indices

    name: ClassVar[str] = "pad"
    words = "input before after"
    rows = (
        ((1, 4, 5, 3), (0, 1, 1, 0), (0, 1, 1, 0)),
        ((2, 3, 4, 16), (0, 0, 0, 0), (0, 1, 1, 0)),
        ((1, 3, 3, 5), (0, 3, 0, 0), (0, 0, 2, 0)),
        ((1, 2, 3, 5), (0, 0, 0, 2), (0, 0, 0, 9)),
        ((2, 2, 3, 4), (1, 0, 1, 0), (1, 2, 0, 1)),
        ((3, 4, 5), (1, 0, 0), (2, 0, 0)),
        ((2, 9, 8), (0, 4, 0), (0, 0, 0)),
        ((4, 33), (0, 2), (1, 30)),
        ((2, 2, 3, 2, 3), (0, 1, 0, 1, 0), (0, 0, 1, 1, 0)),
    )
    network_rows = (
        ((1, 224, 224, 3), (0, 3, 3, 0), (0, 3, 3, 0)),
        ((1, 56, 56, 144), (0,) * 4, (0, 1, 1, 0)),
    )

    def __post_init__(self) -> None:
        self.require_one_for_each_axis(before=self.before, after=self.after)
        if any(pad < 0 for pad in self.before + self.after):
            raise ValueError("a pad cannot be negative")
        super().__post_init__()

    @property
    def op(self) -> Op:
        return movement.Pad(before=self.before, after=self.after)


@dataclass(frozen=True, kw_only=True)
class ReshapeLayer(MovementLayer):
    shape: Shape

    name: ClassVar[str] = "reshape"
    words = "input shape"
    rows = (
        ((1, 3, 4, 5), (1, 60)),
        ((1, 1, 1, 33), (1, 33)),
        ((2, 24), (2, 2, 3, 4)),
        ((1, 4, 6, 6), (1, 8, 2, 9)),
        ((2, 5, 12), (2, 5, 3, 4)),
        ((1, 3, 2, 16), (1, 3, 2, 2, 8)),
        ((3, 7), (21,)),
    )
    network_rows = (((1, 19, 19, 273), (1, 1083, 91)), ((1, 197, 384), (1, 197, 6, 64)))

    def __post_init__(self) -> None:
        if math.prod(self.shape) != math.prod(self.input) or len(self.shape) > 6:
            raise ValueError("the shape needs as many values as the input, in at most 6 axes")
        super().__post_init__()

    @property
    def op(self) -> Op:
        return movement.Reshape(shape=self.shape)


@dataclass(frozen=True, kw_only=True)
class TransposeLayer(MovementLayer):
    order: Indices

    name: ClassVar[str] = "transpose"
    words = "input order"
    rows = (
        ((5, 7), (1, 0)),
        ((17, 33), (1, 0)),
        *(((3, 4, 5), order) for order in list(itertools.permutations(range(3)))[1:]),
        ((1, 5, 4, 9), (0, 3, 1, 2)),
        ((2, 3, 4, 8), (0, 2, 3, 1)),
        ((2, 5, 3, 4), (0, 2, 1, 3)),
        ((2, 3, 4, 5), (3, 2, 1, 0)),
        ((1, 3, 2, 4, 5), (0, 1, 2, 4, 3)),
    )
    network_rows = (((1, 3, 224, 224), (0, 2, 3, 1)), ((1, 197, 6, 64), (0, 2, 1, 3)))

    def __post_init__(self) -> None:
        if sorted(self.order) != list(range(len(self.input))):
            raise ValueError("the order needs each axis of the input once")
        super().__post_init__()

    @property
    def op(self) -> Op:
        return movement.Transpose(order=self.order)


@dataclass(frozen=True, kw_only=True)
class SliceLayer(MovementLayer):
    begin: Indices
    size: Shape

    name: ClassVar[str] = "slice"
    words = "input begin size"
    rows = (
        ((1, 6, 7, 8), (0, 1, 2, 0), (1, 4, 3, 8)),
        ((1, 3, 4, 19), (0, 0, 0, 3), (1, 3, 4, 13)),
        ((3, 3, 4, 5), (1, 0, 0, 0), (2, 3, 4, 5)),
        ((2, 5, 16), (0, 4, 0), (2, 1, 16)),
        ((6, 40), (2, 33), (4, 7)),
        ((2, 3, 3, 4, 3), (1, 1, 0, 1, 0), (1, 2, 3, 2, 2)),
    )
    network_rows = (((1, 56, 56, 116), (0, 0, 0, 58), (1, 56, 56, 58)),)

    def __post_init__(self) -> None:
        self.require_one_for_each_axis(begin=self.begin, size=self.size)
        if any(
            not 0 <= at <= whole - n
            for at, n, whole in zip(self.begin, self.size, self.input, strict=True)
        ):
            raise ValueError("the slice must lie inside the input")
        super().__post_init__()

    @property
    def op(self) -> Op:
        end = tuple(map(sum, zip(self.begin, self.size, strict=True)))
        return movement.Slice(begin=self.begin, end=end, stride=(1,) * len(end))


@dataclass(frozen=True, kw_only=True)
class StridedSliceLayer(MovementLayer):
    begin: Indices
    end: Indices
    stride: Indices
    drop: Indices = ()

    name: ClassVar[str] = "strided_slice"
    words = "input begin end stride drop"
    rows = (
        ((1, 8, 8, 3), (0, 0, 1, 0), (1, 8, 8, 3), (1, 2, 2, 1)),
        ((1, 3, 4, 17), (0, 0, 0, 1), (1, 3, 4, 17), (1, 1, 1, 3)),
        ((2, 5, 6, 4), (0, 1, 2, 0), (2, 4, 5, 4), (1, 1, 1, 1)),
        ((2, 5, 6, 4), (0, -4, 0, 0), (2, -1, 99, 4), (1, 1, 1, 1)),
        ((3, 6, 5), (0, 5, 0), (3, -7, 5), (1, -1, 1)),
        ((4, 21), (3, 19), (0, 2), (-1, -3)),
        ((2, 7, 16), (0, 3, 0), (2, 4, 16), (1, 1, 1), (1,)),
    )
    network_rows = (((1, 320, 320, 3), (0, 1, 0, 0), (1, 320, 320, 3), (1, 2, 2, 1)),)

    def __post_init__(self) -> None:
        self.require_one_for_each_axis(begin=self.begin, end=self.end, stride=self.stride)
        if 0 in self.stride:
            raise ValueError("a stride cannot be 0")
        for axis in self.drop:
            inside = 0 <= axis < len(self.input) and 0 <= self.begin[axis] < self.input[axis]
            if not inside or (self.end[axis], self.stride[axis]) != (self.begin[axis] + 1, 1):
                raise ValueError("a dropped axis needs a slice of one place, with a stride of 1")
        super().__post_init__()
        if 0 in self.output:
            raise ValueError("the slice is empty")

    @property
    def op(self) -> Op:
        return movement.StridedSlice(
            begin=self.begin, end=self.end, stride=self.stride, drop=self.drop
        )


@dataclass(frozen=True, kw_only=True)
class GatherLayer(MovementLayer):
    """`indices` is the shape of a constant, whose values are drawn."""

    axis: Index
    indices: Shape

    name: ClassVar[str] = "gather"
    words = "input axis indices"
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
        if len(self.indices) > 2:
            raise ValueError("the indices have at most 2 axes")
        super().__post_init__()

    @property
    def op(self) -> Op:
        return movement.Gather(axis=self.axis)

    @property
    def output(self) -> Shape:
        return self.op.shapes([self.input, self.indices])[0]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input)
        return builder.apply(self.op, x, builder.indices(self.input[self.axis], self.indices))


@dataclass(frozen=True, kw_only=True)
class DepthToSpaceLayer(MovementLayer):
    input: tuple[int, int, int, int]
    block: int
    channels_first: bool = False

    name: ClassVar[str] = "depth_to_space"
    words = "input block channels_first"
    rows = (
        ((1, 3, 4, 4), 2),
        ((2, 2, 3, 12), 2),
        ((1, 3, 2, 68), 2),
        ((1, 2, 3, 27), 3),
        ((1, 2, 2, 32), 4),
        ((1, 3, 2, 12), 2, True),
    )
    network_rows = (((1, 90, 160, 27), 3),)

    def __post_init__(self) -> None:
        if self.input[3] % self.block**2:
            raise ValueError("the channels must be a multiple of the block's square")
        super().__post_init__()

    @property
    def op(self) -> Op:
        return movement.DepthToSpace(block=self.block, channels_first=self.channels_first)

    @property
    def output(self) -> Shape:
        (batch, height, width, channels), block = self.input, self.block
        return batch, height * block, width * block, channels // block**2


@dataclass(frozen=True, kw_only=True)
class SpaceToDepthLayer(MovementLayer):
    input: tuple[int, int, int, int]
    block: int

    name: ClassVar[str] = "space_to_depth"
    words = "input block"
    rows = (
        ((1, 4, 6, 1), 2),
        ((2, 6, 4, 3), 2),
        ((1, 2, 4, 17), 2),
        ((1, 6, 9, 2), 3),
        ((1, 8, 4, 4), 4),
    )
    network_rows = (((1, 320, 320, 3), 2),)

    def __post_init__(self) -> None:
        if self.input[1] % self.block or self.input[2] % self.block:
            raise ValueError("the height and width must be multiples of the block")
        super().__post_init__()

    @property
    def op(self) -> Op:
        return movement.SpaceToDepth(block=self.block)

    @property
    def output(self) -> Shape:
        (batch, height, width, channels), block = self.input, self.block
        return batch, height // block, width // block, channels * block**2

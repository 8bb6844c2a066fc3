"""Ops that move data by its index: slices, gather, and moves between depth and space."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np

from npuvet.graph import Op
from npuvet.ops.fields import Axis, Image, Indices, Role
from npuvet.ops.movement import MovementSpec
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.spec import Builder, require_axes
from npuvet.tensor import Array, Shape, Tensor


class StridedSlice(Passthrough):
    """As Python slices. The axes in `drop` keep only their first place, and then go."""

    begin: Shape
    end: Shape
    stride: Shape
    drop: Shape = ()

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        cuts = map(slice, self.begin, self.end, self.stride)
        index = (self.begin[axis] if axis in self.drop else cut for axis, cut in enumerate(cuts))
        return [np.asarray(operands[0][tuple(index)])]


class Slice(StridedSlice):
    """A strided slice that has only steps of 1, for which TFLite has an op of its own."""


class SliceSpec(MovementSpec):
    begin: Indices
    size: Shape

    name = "slice"
    kind = Slice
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

    @cached_property
    def op(self) -> Op:
        end = tuple(map(sum, zip(self.begin, self.size, strict=True)))
        return Slice(begin=self.begin, end=end, stride=(1,) * len(end))


class StridedSliceSpec(MovementSpec):
    """Words: `drop` lists the axes to remove, and `scalar` means none."""

    begin: Indices
    end: Indices
    stride: Annotated[Indices, Role.WINDOW]
    drop: Indices = ()

    name = "strided_slice"
    kind = StridedSlice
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


class Gather(Passthrough):
    """Takes an input and constant indices."""

    axis: int

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, indices = inputs
        axis = self.axis % len(x)
        return ((*x[:axis], *indices, *x[axis + 1 :]),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(operands[0].take(operands[1].astype(int), self.axis))]


class GatherSpec(MovementSpec):
    """Words: `indices` is the shape of a constant, whose values are drawn."""

    axis: Axis
    indices: Annotated[Shape, Role.INDICES]

    name = "gather"
    kind = Gather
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

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input)
        return builder.apply(self.op, x, builder.indices(self.input[self.axis], self.indices))


class DepthToSpace(Passthrough):
    block: int
    channels_first: bool = False  # whether the input's depth is [channel, row, column]

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,), block = operands, self.block
        batch, height, width, _ = x.shape
        if self.channels_first:
            moved = x.reshape(batch, height, width, -1, block, block).transpose(0, 1, 4, 2, 5, 3)
        else:
            moved = x.reshape(batch, height, width, block, block, -1).transpose(0, 1, 3, 2, 4, 5)
        return [moved.reshape(batch, height * block, width * block, -1)]


class DepthToSpaceSpec(MovementSpec):
    input: Image
    block: int
    channels_first: bool = False

    name = "depth_to_space"
    kind = DepthToSpace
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
    def output(self) -> Shape:
        (batch, height, width, channels), block = self.input, self.block
        return batch, height * block, width * block, channels // block**2


class SpaceToDepth(Passthrough):
    block: int

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,), block = operands, self.block
        batch, height, width = x.shape[0], x.shape[1] // block, x.shape[2] // block
        moved = x.reshape(batch, height, block, width, block, -1).transpose(0, 1, 3, 2, 4, 5)
        return [moved.reshape(batch, height, width, -1)]


class SpaceToDepthSpec(MovementSpec):
    input: Image
    block: int

    name = "space_to_depth"
    kind = SpaceToDepth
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
    def output(self) -> Shape:
        (batch, height, width, channels), block = self.input, self.block
        return batch, height // block, width // block, channels * block**2

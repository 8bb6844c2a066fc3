"""Ops that move data by its index: slices, and moves between depth and space."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.fields import Image, Indices, Role
from npuvet.ops.movement import MovementSpec
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.space import BOTH, Choices, Random
from npuvet.ops.spec import require
from npuvet.tensor import Array, Shape


class Ends(enum.Enum):
    """How a file gives the ends of a slice."""

    FULL = "full"
    OPEN = "open"  # without those that are the axis's own: by masks, or by sizes past any axis
    OFFSET = "offset"  # as distances from the starts, which only TFLite has


class StridedSlice(Passthrough):
    """As Python slices. The axes in `drop` keep only their first place, and then go."""

    begin: Shape
    end: Shape
    stride: Shape
    drop: Shape = ()
    ends: Ends = Ends.FULL
    new_axis: bool = False  # whether the output has one more, at its start

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        cuts = map(slice, self.begin, self.end, self.stride)
        index = (self.begin[axis] if axis in self.drop else cut for axis, cut in enumerate(cuts))
        return [np.asarray(operands[0][(*[None] * self.new_axis, *index)])]

    def open_cuts(self, x: Shape) -> list[slice]:
        """With None for each end that is the axis's own."""
        cuts = []
        for size, *numbers in zip(x, self.begin, self.end, self.stride, strict=True):
            begin, end, stride = numbers
            own, whole = (cut.indices(size) for cut in (slice(*numbers), slice(None, None, stride)))
            cuts.append(
                slice(
                    None if own[0] == whole[0] else begin,
                    None if own[1] == whole[1] else end,
                    stride,
                )
            )
        return cuts


class Slice(StridedSlice):
    """A strided slice that has only steps of 1, for which TFLite has an op of its own."""


class SliceSpec(MovementSpec):
    """Words: with `ends=open`, the file leaves out those that are the axis's own."""

    begin: Indices
    size: Shape
    ends: Ends = Ends.FULL

    tried: ClassVar[Choices] = {"ends": list(Ends)[:2]}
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
        require(self.ends is not Ends.OFFSET, "only a strided slice has offsets")
        super().__post_init__()

    @cached_property
    def op(self) -> Op:
        end = tuple(map(sum, zip(self.begin, self.size, strict=True)))
        return Slice(begin=self.begin, end=end, stride=(1,) * len(end), ends=self.ends)

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        """The input grows around the slice."""
        begin, more = ([random.choice((0, 0, 1, 3)) for _ in shape] for _ in range(2))
        whole = tuple(map(sum, zip(begin, shape, [0] * (len(shape) - 2) + more[-2:], strict=True)))
        return choices | {"input": whole, "begin": tuple(begin), "size": shape}


class StridedSliceSpec(MovementSpec):
    """Words: `drop` lists the axes to remove, or is `scalar`. `ends` says how the file gives
    them. With `new_axis`, the output has one more at its start.
    """

    begin: Indices
    end: Indices
    stride: Annotated[Indices, Role.WINDOW]
    drop: Indices = ()
    ends: Ends = Ends.FULL
    new_axis: bool = False

    tried: ClassVar[Choices] = {
        "ends": list(Ends),
        "step": (1, 2, 3, -1, -2),
        "more": ("", "", "drop", "new_axis"),
    }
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
        is_inside = all(
            0 <= a < n and 0 <= b <= n
            for a, b, n in zip(self.begin, self.end, self.input, strict=True)
        )
        require(is_inside or self.ends is not Ends.OFFSET, "offsets need ends inside the input")
        super().__post_init__()

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        step, more, cuts = choices.pop("step"), choices.pop("more"), []
        for axis, size in enumerate(shape):
            stride = step if axis == len(shape) - 1 else random.choice((1, 1, 1, step))
            first, last = (
                random.choice((0, 0, 1)) % size,
                size - 1 - random.choice((0, 0, 1)) * (size > 2),
            )
            begin, end = (
                (first, last + 1) if stride > 0 else (last, first - 1 if first else -size - 1)
            )
            if choices["ends"] is not Ends.OFFSET and random.choice(BOTH):
                begin, end = begin - size, end - size if 0 <= end < size else 2 * end
            cuts.append((begin, end, stride))
        drop = (random.choice(range(len(shape) - 1)),) if more == "drop" and shape[1:] else ()
        for axis in drop:
            cuts[axis] = (shape[axis] - 1, shape[axis], 1)
        own = dict(zip(("begin", "end", "stride"), zip(*cuts, strict=True), strict=True))
        return choices | own | {"drop": drop, "new_axis": more == "new_axis" and len(shape) < 5}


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
    tried: ClassVar[Choices] = {"block": (2, 3, 4), "channels_first": BOTH}
    ranks = (4,)
    depth: ClassVar[dict[str, int]] = {"length": 65, "other": 67}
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

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        return choices | {"input": (*shape[:3], shape[3] * choices["block"] ** 2)}


class SpaceToDepth(Passthrough):
    block: int
    channels_first: bool = False  # whether the output's depth is [channel, row, column]

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,), block = operands, self.block
        batch, height, width = x.shape[0], x.shape[1] // block, x.shape[2] // block
        order = (0, 1, 3, 5, 2, 4) if self.channels_first else (0, 1, 3, 2, 4, 5)
        moved = x.reshape(batch, height, block, width, block, -1).transpose(order)
        return [moved.reshape(batch, height, width, -1)]


class SpaceToDepthSpec(MovementSpec):
    input: Image
    block: int
    channels_first: bool = False

    name = "space_to_depth"
    tried: ClassVar[Choices] = {"block": (2, 3, 4), "channels_first": (False, *BOTH)}
    ranks = (4,)
    depth = DepthToSpaceSpec.depth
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

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        (batch, height, width, channels), block = shape, choices["block"]
        return choices | {"input": (batch, height * block, width * block, channels)}


class SpaceToBatch(Passthrough):
    """It pads the axes after the batch, and then moves the places within a block to the batch."""

    block: Shape
    before: Shape
    after: Shape

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        (x,), count = inputs, len(self.block)
        sides = zip(x[1:], self.before, self.after, self.block, strict=False)
        return (
            (
                x[0] * math.prod(self.block),
                *((n + a + b) // size for n, a, b, size in sides),
                *x[count + 1 :],
            ),
        )

    def layout(self, spaces: Shape, batches: Shape) -> tuple[Shape, Shape]:
        """For an input and an output of these shapes: the padded input with each axis split into
        its blocks and the places within them, and the order that brings those to the front."""
        count = len(self.block)
        split = (size for pair in zip(batches[1:], self.block, strict=False) for size in pair)
        order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2))
        return (spaces[0], *split, *spaces[count + 1 :]), (
            *order,
            *range(2 * count + 1, len(spaces) + count),
        )

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,), (output,) = operands, self.shapes([operands[0].shape])
        pads = [(0, 0), *zip(self.before, self.after, strict=True)]
        split, order = self.layout(x.shape, output)
        return [
            np.pad(x, pads + [(0, 0)] * (x.ndim - len(pads)))
            .reshape(split)
            .transpose(order)
            .reshape(output)
        ]


class BatchToSpace(SpaceToBatch):
    """The reverse, which cuts `before` and `after` off."""

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        (x,), count = inputs, len(self.block)
        sides = zip(x[1:], self.before, self.after, self.block, strict=False)
        return (
            (
                x[0] // math.prod(self.block),
                *(n * size - a - b for n, a, b, size in sides),
                *x[count + 1 :],
            ),
        )

    def uncut(self, x: Shape) -> Shape:
        none = (0,) * len(self.block)
        return replace(self, before=none, after=none).shapes([x])[0]

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,), whole = operands, self.uncut(operands[0].shape)
        split, order = self.layout(whole, x.shape)
        spaces = (
            x.reshape([split[axis] for axis in order]).transpose(np.argsort(order)).reshape(whole)
        )
        return [
            spaces[
                (
                    slice(None),
                    *(slice(a, -b or None) for a, b in zip(self.before, self.after, strict=True)),
                )
            ]
        ]


class SpaceToBatchSpec(MovementSpec):
    """Words: `block`, `before` and `after` are for the one or two axes after the batch."""

    block: Shape
    before: Indices
    after: Indices

    name = "space_to_batch"
    kind: ClassVar[type[Op]] = SpaceToBatch
    types = MovementSpec.types[:-1]
    tried: ClassVar[Choices] = {"blocks": ((2, 2), (1, 2), (3, 2), (2, 1)), "padded": BOTH}
    ranks = (4, 4, 3)
    depth = DepthToSpaceSpec.depth

    def __post_init__(self) -> None:
        counts = {len(self.block), len(self.before), len(self.after), len(self.input) - 2}
        require(
            counts in ({1}, {2}) and min(self.before + self.after) >= 0,
            "it needs 3 or 4 axes, and a block and pads for the inner ones",
        )
        sides = zip(self.input[1:], self.before, self.after, self.block, strict=False)
        is_whole = not any((n + a + b) % size for n, a, b, size in sides)
        is_whole = (
            is_whole if self.kind is SpaceToBatch else not self.input[0] % math.prod(self.block)
        )
        require(is_whole, "the blocks must come out whole")
        super().__post_init__()

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        """`shape` has the blocks along each axis."""
        block, padded = choices["blocks"][4 - len(shape) :], choices["padded"]
        before, after = (tuple(random.choice((0, 1, 2)) * padded for _ in block) for _ in range(2))
        op = BatchToSpace(block=block, before=before, after=after)
        batches = (shape[0] * math.prod(block), *(n + 2 * padded for n in shape[1:-1]), shape[-1])
        x = op.shapes([batches])[0] if cls.kind is SpaceToBatch else batches
        require(min(x) > 0, "the pads leave nothing")
        return {"input": x, "block": block, "before": before, "after": after}


class BatchToSpaceSpec(SpaceToBatchSpec):
    name = "batch_to_space"
    kind = BatchToSpace

"""Ops that move data between an image's space and its depth or its batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.fields import Image, Indices
from npuvet.ops.movement import MovementSpec
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.space import BOTH, Choices, Random
from npuvet.ops.spec import require
from npuvet.tensor import Array, Shape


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

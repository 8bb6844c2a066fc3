"""Ops that only move data, and so must be right to the bit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npuvet.ops.selection import Selection
from npuvet.tensor import Array, Shape


@dataclass(frozen=True, kw_only=True)
class Concatenation(Selection):
    axis: int

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        shape = list(inputs[0])
        shape[self.axis] = sum(x[self.axis] for x in inputs)
        return (tuple(shape),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.concatenate(operands, self.axis)]


@dataclass(frozen=True, kw_only=True)
class Split(Selection):
    axis: int
    parts: Shape

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return np.split(operands[0], np.cumsum(self.parts[:-1]), self.axis)


@dataclass(frozen=True, kw_only=True)
class Pad(Selection):
    """Pads with zero, which for a quantized tensor is its zero point."""

    before: Shape
    after: Shape

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (tuple(map(sum, zip(self.before, inputs[0], self.after, strict=True))),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.pad(operands[0], list(zip(self.before, self.after, strict=True)))]


@dataclass(frozen=True, kw_only=True)
class Reshape(Selection):
    shape: Shape

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0].reshape(self.shape)]


@dataclass(frozen=True, kw_only=True)
class Transpose(Selection):
    order: Shape

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0].transpose(self.order)]


@dataclass(frozen=True, kw_only=True)
class StridedSlice(Selection):
    """As Python slices. The axes in `drop` keep only their first place, and then go."""

    begin: Shape
    end: Shape
    stride: Shape
    drop: Shape = ()

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        cuts = map(slice, self.begin, self.end, self.stride)
        index = (self.begin[axis] if axis in self.drop else cut for axis, cut in enumerate(cuts))
        return [np.asarray(operands[0][tuple(index)])]


@dataclass(frozen=True, kw_only=True)
class Slice(StridedSlice):
    """A strided slice that has only steps of 1, for which TFLite has an op of its own."""


@dataclass(frozen=True, kw_only=True)
class Gather(Selection):
    """Takes an input and constant indices."""

    axis: int

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, indices = inputs
        axis = self.axis % len(x)
        return ((*x[:axis], *indices, *x[axis + 1 :]),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.asarray(operands[0].take(operands[1].astype(int), self.axis))]


@dataclass(frozen=True, kw_only=True)
class DepthToSpace(Selection):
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


@dataclass(frozen=True, kw_only=True)
class SpaceToDepth(Selection):
    block: int

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,), block = operands, self.block
        batch, height, width = x.shape[0], x.shape[1] // block, x.shape[2] // block
        moved = x.reshape(batch, height, block, width, block, -1).transpose(0, 1, 3, 2, 4, 5)
        return [moved.reshape(batch, height, width, -1)]

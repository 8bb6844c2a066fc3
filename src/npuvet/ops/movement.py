"""Ops that only move data, and so must be right to the bit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.fields import Axis, Indices
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.space import Choices, Space
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec, require_axes
from npuvet.tensor import Array, DType, Shape, Tensor

Row = tuple[Any, ...]


class MovementSpec(OneInputSpec):
    """Its cases are a list, since its attributes must fit its shape. Each runs in each type."""

    types = (*OpSpec.types, DType.INT32)
    rows: ClassVar[Sequence[Row]]  # each gives the fields in their order
    network_rows: ClassVar[Sequence[Row]]

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        return cls(**dict(zip((x.name for x in fields(cls)), choices["row"], strict=False)))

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


class Split(Passthrough):
    axis: int
    parts: Shape

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return np.split(operands[0], np.cumsum(self.parts[:-1]), self.axis)


class SplitSpec(MovementSpec):
    """Words: `input` is the shape of all the `parts` together."""

    axis: Axis
    parts: Shape

    name = "split"
    kind: ClassVar[type[Op]] = Split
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


class Concatenation(Passthrough):
    axis: int

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        shape = list(inputs[0])
        shape[self.axis] = sum(x[self.axis] for x in inputs)
        return (tuple(shape),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.concatenate(operands, self.axis)]


class ConcatenationSpec(SplitSpec):
    name = "concatenation"
    kind = Concatenation
    rows = (*SplitSpec.rows, ((1, 2, 2, 24), 3, (1, 2, 3, 4, 5, 9)), ((2, 2, 3, 2, 5), 2, (1, 2)))

    def build(self, builder: Builder) -> Sequence[Tensor]:
        first, *rest = Split(axis=self.axis, parts=self.parts).shapes([self.input])
        like = builder.operand(first)
        return builder.apply(self.op, like, *(builder.operand(shape, like=like) for shape in rest))


class Pad(Passthrough):
    """Pads with zero, which for a quantized tensor is its zero point."""

    before: Shape
    after: Shape

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (tuple(map(sum, zip(self.before, inputs[0], self.after, strict=True))),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.pad(operands[0], list(zip(self.before, self.after, strict=True)))]


class PadSpec(MovementSpec):
    before: Indices
    after: Indices

    name = "pad"
    kind = Pad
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


class Reshape(Passthrough):
    shape: Shape

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0].reshape(self.shape)]


class ReshapeSpec(MovementSpec):
    shape: Shape

    name = "reshape"
    kind = Reshape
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


class Transpose(Passthrough):
    order: Shape

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0].transpose(self.order)]


class TransposeSpec(MovementSpec):
    order: Indices

    name = "transpose"
    kind = Transpose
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

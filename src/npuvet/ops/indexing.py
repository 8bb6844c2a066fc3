"""Slices."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.fields import Indices, Role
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

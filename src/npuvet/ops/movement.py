"""Ops that only move data, and so must be right to the bit."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.fields import Axis, Indices
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.space import BOTH, RANKS, Choices, Data, Forms, Place, Random, Space
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec, require, require_axes, take_shape
from npuvet.tensor import FLOATS, INTEGERS, QUANTIZED, Array, DType, Shape, Tensor

MOST_PARTS = 300

Row = tuple[Any, ...]


class MovementSpec(OneInputSpec):
    """Its attributes must fit its shape, so `words` draws them for one."""

    types = (*FLOATS, *QUANTIZED[:3], *INTEGERS, DType.BOOL)
    tried: ClassVar[Choices] = {}  # the attributes of its forms
    ranks: ClassVar[Sequence[int]] = RANKS
    depth: ClassVar[dict[str, int]] = {"length": 1025, "other": 67}
    operators: ClassVar[Sequence[str]] = ()
    rows: ClassVar[Sequence[Row]]  # its picked cases, each of which gives the fields in their order
    network_rows: ClassVar[Sequence[Row]]

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes=cls.tried,
            varied={"rank": cls.ranks},
            depth=cls.depth,
            data=(Data.UNIFORM, Data.SPECIAL),
            operators=cls.operators,
            has_constants=True,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        shape, axis = take_shape(random, choices)
        own = {"input": shape, **({} if axis is None else {"axis": axis})}
        return cls(**cls.words(random, shape, own | choices))

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        """All of its fields. `choices` has the input, any axis, and its other forms."""
        return choices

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
    counted: bool = False  # whether ONNX is given only how many they are

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return np.split(operands[0], np.cumsum(self.parts[:-1]), self.axis)


class SplitSpec(MovementSpec):
    """Words: `input` is the shape of the `parts` together. With `counted`, ONNX is given only how
    many they are.
    """

    axis: Axis
    parts: Shape
    counted: bool = False

    tried: ClassVar[Choices] = {"place": list(Place), "cut": ("even", "uneven", "counted")}
    depth: ClassVar[dict[str, int]] = {"length": 1025, "other": 67, "count": 129}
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
        if not 1 <= len(self.parts) <= MOST_PARTS or sum(self.parts) != self.input[self.axis]:
            raise ValueError(f"it needs 1 to {MOST_PARTS} parts that add up to the axis")
        each = -(-sum(self.parts) // len(self.parts))
        is_even = set(self.parts[:-1]) <= {each} and self.kind is Split
        require(
            is_even or not self.counted,
            "counted needs a split into equal parts, of which the last may be short",
        )
        super().__post_init__()

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        """`length` is that of the first part."""
        cut, count, axis = choices.pop("cut"), choices.pop("count"), choices["axis"]
        parts = [shape[axis]] * min(count, 2 + 4000 // shape[axis])
        if cut == "uneven":
            parts[1:] = [random.choice((1, 2, 3, 5)) for _ in parts[1:]]
        elif cut == "counted":
            parts[-1] -= random.choice(range(min(len(parts), parts[-1])))
        choices["input"] = resized(shape, axis, sum(parts))
        return choices | {"parts": tuple(parts), "counted": cut == "counted"}


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis:][1:])


class Concatenation(Passthrough):
    axis: int

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        shape = list(inputs[0])
        shape[self.axis] = sum(x[self.axis] for x in inputs)
        return (tuple(shape),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.concatenate(operands, self.axis)]


class ConcatenationSpec(SplitSpec):
    """Words: with `twice`, the last part is the first again."""

    twice: bool = False

    name = "concatenation"
    kind = Concatenation
    tried: ClassVar[Choices] = {
        "place": list(Place),
        "cut": ("even", "uneven"),
        "twice": (False, *BOTH),
    }
    operators = ("com.microsoft.qlinearconcat",)
    rows = (*SplitSpec.rows, ((1, 2, 2, 24), 3, (1, 2, 3, 4, 5, 9)), ((2, 2, 3, 2, 5), 2, (1, 2)))

    @classmethod
    def sizes_from(cls, shapes: Sequence[Shape | None], words: Choices) -> Choices:
        known, axis = [x for x in shapes if x is not None], words.get("axis", 0)
        if not known or len(known) < len(shapes):
            return {}
        for shape in known:
            require_axes([axis], shape)
        parts = words.get("parts") or tuple(x[axis] for x in known)
        return {"input": resized(known[0], axis, sum(parts)), "parts": parts}

    def build(self, builder: Builder) -> Sequence[Tensor]:
        first, *rest = Split(axis=self.axis, parts=self.parts).shapes([self.input])
        like = builder.operand(first)
        others = [builder.operand(shape, like=like) for shape in rest[: len(rest) - self.twice]]
        return builder.apply(self.op, like, *others, *[like] * self.twice)

    def __post_init__(self) -> None:
        super().__post_init__()
        is_alike = len(self.parts) > 1 and self.parts[0] == self.parts[-1]
        require(is_alike or not self.twice, "twice needs a last part like the first")


class PadMode(enum.Enum):
    CONSTANT = "constant"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"  # a reflection that repeats the edge
    EDGE = "edge"
    WRAP = "wrap"


class Pad(Passthrough):
    """Pads with its second operand, or else with zero. A pad below 0 cuts."""

    before: Shape
    after: Shape
    mode: PadMode = PadMode.CONSTANT
    lists_axes: bool = False  # whether ONNX is given only those that change

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (tuple(map(sum, zip(self.before, inputs[0], self.after, strict=True))),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, *value = operands
        pads = list(zip(self.before, self.after, strict=True))
        cut = tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in pads)
        if self.mode is not PadMode.CONSTANT:
            return [np.pad(x[cut], np.maximum(pads, 0), self.mode.value)]  # type: ignore[call-overload,unused-ignore]
        fill = value[0].ravel() if value else 0
        return [np.pad(x, np.maximum(pads, 0), constant_values=fill)[cut]]


class PadSpec(MovementSpec):
    """Words: a pad below 0 cuts. With `value` it pads with another constant. With `lists_axes`,
    ONNX is given only the axes that change.
    """

    before: Indices
    after: Indices
    mode: PadMode = PadMode.CONSTANT
    value: bool = False
    lists_axes: bool = False

    tried: ClassVar[Choices] = {
        "fill": ("zero", "value", "cut", *list(PadMode)[1:]),
        "padded": ("last", "first", "some", "all"),
        "lists_axes": (False, *BOTH),
    }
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
        sides = list(zip(self.before + self.after, self.input * 2, strict=True))
        if self.mode is PadMode.CONSTANT:
            kept = (
                n + min(a, 0) + min(b, 0)
                for n, a, b in zip(self.input, self.before, self.after, strict=True)
            )
            require(min(kept) > 0, "the pads below 0 must leave some of the input")
        else:
            require(
                not self.value and all(pad >= 0 for pad, _ in sides),
                "only the mode constant has a value, or a pad below 0",
            )
            spare = {PadMode.REFLECT: -1, PadMode.EDGE: math.inf}.get(self.mode, 0)
            require(
                all(pad <= size + spare for pad, size in sides),
                "a pad is longer than what it repeats",
            )
        require(any(self.before + self.after) or not self.lists_axes, "lists_axes needs a pad")
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input)
        value = [builder.operand((), like=x, constant=True, usual=True) for _ in range(self.value)]
        return builder.apply(self.op, x, *value)

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        fill, padded, rank = choices.pop("fill"), choices.pop("padded"), len(shape)
        mode = fill if isinstance(fill, PadMode) else PadMode.CONSTANT
        axes = {"last": [rank - 1], "first": [0], "all": range(rank)[-4:]}.get(
            padded, random.shuffled(range(rank))[:2]
        )

        def pad(axis: int) -> int:
            most = (
                3
                if mode in (PadMode.CONSTANT, PadMode.EDGE)
                else shape[axis] - (mode is PadMode.REFLECT)
            )
            sizes = (-1, -1, 0, 2) if fill == "cut" and shape[axis] > 2 else (0, 1, 2, min(most, 9))
            return min(random.choice(sizes), most) * (axis in axes)

        before, after = (tuple(map(pad, range(rank))) for _ in range(2))
        require(any(before + after), "it needs a pad")
        return choices | {"before": before, "after": after, "mode": mode, "value": fill == "value"}


class Target(enum.Enum):
    """How a file gives the shape of a reshape."""

    FULL = "full"
    INFERRED = "inferred"  # with −1 for the last size
    COPIED = "copied"  # with 0 for each size that stays, which only ONNX has
    ALLOWZERO = "allowzero"  # in full, and with that attribute of ONNX
    OPTION = "option"  # among TFLite's options, and not as an operand


class Reshape(Passthrough):
    shape: Shape
    target: Target = Target.FULL

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0].reshape(self.shape)]


class ReshapeSpec(MovementSpec):
    """Words: `target` says how the file gives the shape. A size of −1 takes what is left."""

    shape: Indices
    target: Target = Target.FULL

    tried: ClassVar[Choices] = {"target": list(Target)}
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
        count, given = math.prod(self.input), math.prod(self.shape)
        is_open = self.shape.count(-1) == 1 and self.target is Target.FULL
        require(min(self.shape, default=1) > 0 or is_open, "only a full shape has a −1, and one")
        is_filled = given < 0 and not count % given if is_open else given == count
        if not is_filled or min(self.shape, default=1) < -1 or len(self.shape) > 6:
            raise ValueError("the shape needs as many values as the input, in at most 6 axes")
        require(self.shape or self.target is Target.FULL, "a scalar has no sizes to leave out")
        super().__post_init__()

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        cut = random.choice(range(len(shape)))
        rest = random.choice(
            [(math.prod(shape[cut:]),), shape[cut:][::-1], (1, math.prod(shape[cut:]))]
        )
        return choices | {"shape": (*shape[:cut], *rest)}


class Transpose(Passthrough):
    order: Shape

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [operands[0].transpose(self.order)]


class TransposeSpec(MovementSpec):
    order: Indices

    name = "transpose"
    tried: ClassVar[Choices] = {"kind": ("swap", "reverse", "roll", "any", "other")}
    ranks = (*RANKS[1:], 4, 5, 6)
    depth: ClassVar[dict[str, int]] = {"length": 1025, "other": 257}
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

    @classmethod
    def words(cls, random: Random, shape: Shape, choices: Choices) -> Choices:
        axes, kind = list(range(len(shape))), choices.pop("kind")
        orders = {
            "swap": [*axes[:-2], *axes[:-3:-1]],
            "reverse": axes[::-1],
            "roll": [axes[-1], *axes[:-1]],
        }
        return choices | {"order": tuple(orders.get(kind) or random.shuffled(axes))}

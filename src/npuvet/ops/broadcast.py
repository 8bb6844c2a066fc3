"""What the ops that take two operands of shapes that broadcast have in common."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npuvet.graph import Node, Op
from npuvet.ops.activation import Activation
from npuvet.ops.fields import Operand
from npuvet.ops.space import EXTREME_SCALES, RANKS, VOCABULARY, Choices, Data, Forms, Random, Space
from npuvet.ops.spec import Builder, OpSpec, SingleOpSpec, take_shape
from npuvet.tensor import INTEGERS, DType, Shape, Tensor

COMMON = ["xxxx+x", "x+xxxx", "xxxx+", "+xxxx", "xxxx+x11x", "xxx1+xxxx", "xxx+xxxx"]
SIZES: Choices = {
    "batch": [1, 1, 2, 3],
    "height": range(2, 6),
    "width": range(2, 7),
    "channels": [*range(2, 10), 16, 19],
}
NETWORK: Choices = {
    "broadcast": ["xxxx+xxxx", "xxxx+xxxx", *COMMON],
    "batch": [1, 1, 2],
    "height": [7, 14, 19, 28, 56, 112, 197],
    "width": [7, 14, 19, 28, 56, 112, 160],
    "channels": [3, 16, 24, 32, 64, 96, 160, 256, 384, 1024],
}


class Operands(enum.Enum):
    LIVE = "live"
    CONSTANT_A = "constant_a"
    CONSTANT_B = "constant_b"
    TWICE = "twice"  # one tensor is both operands


LIVE_OR_CONSTANT = [Operands.LIVE, Operands.CONSTANT_A, Operands.CONSTANT_B]


class Broadcast(enum.Enum):
    """What a second operand keeps of the output's shape."""

    ALL = enum.auto()
    NOTHING = enum.auto()
    LAST_AXIS = enum.auto()
    ALL_BUT_THE_LAST = enum.auto()
    LOWER_RANK = enum.auto()
    EVERY_OTHER = enum.auto()  # and the first operand keeps the rest

    def shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        even, odd = (
            tuple(size if axis % 2 == side else 1 for axis, size in enumerate(shape))
            for side in (0, 1)
        )
        others = (shape, (), shape[-1:], (*shape[:-1], 1), shape[1:])
        return (even, odd) if self is Broadcast.EVERY_OTHER else (shape, others[self.value - 1])


class Binary(Op):
    """An op on two operands, element by element."""

    elementwise = True

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[0] if len(set(inputs)) == 1 else np.broadcast_shapes(*inputs),)


class BroadcastSpec(SingleOpSpec):
    """Words: `a` and `b` are shapes, or `scalar`."""

    a: Operand
    b: Operand
    operands: Operands = Operands.LIVE

    tried: ClassVar[Choices] = {}  # the attributes of its forms
    data: ClassVar[Sequence[Data]] = (Data.UNIFORM, Data.SPECIAL, Data.WIDE, Data.TIES)
    operators: ClassVar[Sequence[str]] = ()
    plain: ClassVar[Sequence[DType]] = ()
    tells_apart: ClassVar[bool] = False  # so that equal operands always give the same

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        constants = {(True, False): Operands.CONSTANT_A, (False, True): Operands.CONSTANT_B}
        return {"operands": constants.get((is_constant[0], is_constant[1]), Operands.LIVE)}

    def __post_init__(self) -> None:
        if max(len(self.a), len(self.b)) > 6:
            raise ValueError("an operand has at most 6 axes")
        if any(a != b and min(a, b) > 1 for a, b in self._axes):
            raise ValueError("a and b do not broadcast")
        if self.operands is Operands.TWICE and self.a != self.b:
            raise ValueError("operands=twice needs a and b of one shape")
        super().__post_init__()

    @property
    def _axes(self) -> Iterator[tuple[int, int]]:
        return itertools.zip_longest(reversed(self.a), reversed(self.b), fillvalue=1)

    @cached_property
    def output(self) -> Shape:
        return tuple(map(max, self._axes))[::-1]

    @property
    def gains(self) -> tuple[Sequence[float], Sequence[float]]:
        """For each operand, the factors of its range from which one is drawn."""
        return (1,), (1,)

    @property
    def alike(self) -> bool:
        """Whether the operands share their quantization."""
        return self.kind.shares_quantization

    def can_fail(self, dtype: DType) -> bool:
        is_clamped = getattr(self, "activation", None) is Activation.RELU6 and dtype in INTEGERS
        return self.operands is not Operands.TWICE or not (self.tells_apart or is_clamped)

    def options(self, builder: Builder, place: int) -> Choices:
        """What else an operand asks of the builder."""
        return {"factors": 1 + self.kind.multiplies}

    def build(self, builder: Builder) -> Sequence[Tensor]:
        def operand(place: int, constant: Operands, like: Tensor | None = None) -> Tensor:
            return builder.operand(
                (self.a, self.b)[place],
                activation=getattr(self.op, "activation", Activation.NONE),
                gains=self.gains[place],
                like=like,
                constant=self.operands is constant,
                **self.options(builder, place),
            )

        a = b = operand(0, Operands.CONSTANT_A)
        if self.operands is not Operands.TWICE:
            b = operand(1, Operands.CONSTANT_B, a if self.alike else None)
        return builder.apply(self.op, a, b)

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes=cls.tried,
            varied={
                "rank": RANKS,
                "broadcast": [Broadcast.ALL, *Broadcast],
                "swapped": (False, False, True),
                "operands": [Operands.LIVE] * 3 + [Operands.CONSTANT_B, *Operands],
            },
            depth={"length": VOCABULARY, "other": 129},
            data=cls.data,
            scaled_data=EXTREME_SCALES,
            operators=cls.operators,
            plain=cls.plain,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        shape, _ = take_shape(random, choices)
        a, b = choices.pop("broadcast").shapes(shape)[:: -1 if choices.pop("swapped") else 1]
        if choices["operands"] is Operands.TWICE:
            a = b = shape
        return cls(a=a, b=b, **choices)

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        """`broadcast` has a letter for each axis of each operand: `x` for full size, or `1`."""
        sizes = [2, 3, *map(choices.pop, ("batch", "height", "width", "channels"))]
        a, b = (
            tuple(
                size if letter == "x" else 1
                for size, letter in zip(sizes[len(sizes) - len(axes) :], axes, strict=True)
            )
            for axes in choices.pop("broadcast").split("+")
        )
        return cls(a=a, b=b, **choices)

    @classmethod
    def space(cls) -> Space:
        return space_with({})


def space_with(sizes: Choices, data: Sequence[Data] = (Data.UNIFORM,)) -> Space:
    """A short plan. Drivers share their broadcasting between ops, and add tries all of it."""
    return Space(
        attributes={
            "broadcast": ["xxxx+xxxx", "xxxx+x", "+xxx", "x1x1+xxx"],
            "operands": LIVE_OR_CONSTANT,
        },
        data=data,
        sizes=SIZES | sizes,
        pinned=[
            *({"broadcast": "x+x", "channels": size} for size in (15, 33, 1023)),
            {"broadcast": "xx1xx+xxxxx"},
        ],
        network=NETWORK,
    )

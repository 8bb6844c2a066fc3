"""The cases of ops that take two operands of shapes that broadcast."""

from __future__ import annotations

import abc
import enum
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.space import Choices, Data, Space
from npuvet.ops.spec import Builder, OpSpec
from npuvet.tensor import Shape, Tensor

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


@dataclass(frozen=True, kw_only=True)
class BroadcastSpec(OpSpec):
    a: Shape
    b: Shape
    operands: Operands = Operands.LIVE

    def __post_init__(self) -> None:
        if max(len(self.a), len(self.b)) > 6:
            raise ValueError("an operand has at most 6 axes")
        if any(a != b and min(a, b) > 1 for a, b in self._axes):
            raise ValueError("a and b do not broadcast")
        if self.operands is Operands.TWICE and self.a != self.b:
            raise ValueError("operands=twice needs a and b of one shape")
        self.require_limits()

    @property
    def _axes(self) -> Iterator[tuple[int, int]]:
        return itertools.zip_longest(reversed(self.a), reversed(self.b), fillvalue=1)

    @property
    def output(self) -> Shape:
        return tuple(map(max, self._axes))[::-1]

    @property
    @abc.abstractmethod
    def op(self) -> Op: ...

    def connect(
        self,
        builder: Builder,
        gains: tuple[Sequence[float], Sequence[float]] = ((1,), (1,)),
        activation: Activation = Activation.NONE,
        *,
        alike: bool = False,
    ) -> Sequence[Tensor]:
        """Build the layer. Operands that are `alike` share their quantization."""
        constant = self.operands is Operands.CONSTANT_A
        a = b = builder.operand(self.a, activation=activation, gains=gains[0], constant=constant)
        if self.operands is not Operands.TWICE:
            b = builder.operand(
                self.b,
                activation=activation,
                gains=gains[1],
                like=a if alike else None,
                constant=self.operands is Operands.CONSTANT_B,
            )
        return builder.apply(self.op, a, b)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return self.connect(builder)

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

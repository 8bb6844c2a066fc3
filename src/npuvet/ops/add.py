"""Addition, with broadcasting."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.layer import Builder, Layer
from npuvet.ops.rounding import MULTIPLIER_ERROR, float_bounds, float_operand, integer_bounds
from npuvet.ops.space import Space, edges, sweep_two
from npuvet.precision import Precision
from npuvet.tensor import Array, Shape, Tensor


@dataclass(frozen=True, kw_only=True)
class Add(FusedOp):
    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (np.broadcast_shapes(*inputs),)

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        a, b = inputs
        return (self.activation.apply(np.asarray(a.real() + b.real())),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        (output,) = outputs
        if output.dtype.is_float:
            # One rounding of the sum of two operands that were themselves rounded on the way in.
            (a, b), errors = zip(
                *(float_operand(x, precision.storage) for x in inputs), strict=True
            )
            error = sum((error for error in errors if error is not None), np.zeros(()))
            value = np.add(a, b, dtype=np.float64)
            return (float_bounds(output, value, error, self.activation, precision.storage),)
        return (self._integer_bounds(inputs, output),)

    def _integer_bounds(self, inputs: Sequence[Bounds], output: Tensor) -> Bounds:
        """Sound kernels scale both operands in a wide accumulator and round once: half a step.

        The two multipliers may share a shift, so each is off by a share of the larger one. That
        also covers the reference kernel's inner roundings, which keep 19 more bits.
        """
        a, b = inputs
        scale = output.quantization.scale
        low = high = (a.tensor.real(a.low) + b.tensor.real(b.low)) / scale
        if not (a.is_known and b.is_known):
            high = (a.tensor.real(a.high) + b.tensor.real(b.high)) / scale
        multiplier = max(x.tensor.quantization.scale for x in inputs) / scale
        allowance = 0.5 + MULTIPLIER_ERROR * multiplier * sum(map(_farthest, inputs))
        return integer_bounds(output, low, high, allowance, self.activation)


def _farthest(operand: Bounds) -> float:
    """How many steps from its zero point an operand gets."""
    zero_point = operand.tensor.quantization.zero_point
    return max(float(operand.high.max()) - zero_point, zero_point - float(operand.low.min()))


class Operands(enum.Enum):
    LIVE = "live"
    CONSTANT_A = "constant_a"
    CONSTANT_B = "constant_b"
    TWICE = "twice"  # one tensor is both operands


class Balance(enum.Enum):
    """How the operands' ranges compare."""

    NEAR = "near"
    EQUAL = "equal"  # the same quantization, for which kernels have a short cut
    SMALL_A = "small_a"
    SMALL_B = "small_b"


@dataclass(frozen=True, kw_only=True)
class AddLayer(Layer):
    a: Shape
    b: Shape
    operands: Operands = Operands.LIVE
    balance: Balance = Balance.NEAR
    activation: Activation = Activation.NONE

    name: ClassVar[str] = "add"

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

    def build(self, builder: Builder) -> Sequence[Tensor]:
        a = b = builder.operand(
            self.a,
            activation=self.activation,
            gain=1 / 32 if self.balance is Balance.SMALL_A else 1,
            constant=self.operands is Operands.CONSTANT_A,
        )
        if self.operands is not Operands.TWICE:
            b = builder.operand(
                self.b,
                activation=self.activation,
                gain=1 / 32 if self.balance is Balance.SMALL_B else 1,
                like=a if self.balance is Balance.EQUAL else None,
                constant=self.operands is Operands.CONSTANT_B,
            )
        return [builder.apply(Add(activation=self.activation), [a, b])]

    @classmethod
    def chosen(cls, **choices: Any) -> Layer:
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
        plain = {"broadcast": "xxxx+xxxx", "batch": 1}
        thin = {"height": 2, "width": 3, "channels": 3}
        common = ["xxxx+x", "x+xxxx", "xxxx+", "+xxxx", "xxxx+x11x", "xxx1+xxxx", "xxx+xxxx"]
        return Space(
            attributes={
                "broadcast": ["xxxx+xxxx", "xx+xx", "x1x1+1x1x", *common],
                "operands": [Operands.LIVE, Operands.CONSTANT_A, Operands.CONSTANT_B],
                "balance": list(Balance),
                "activation": list(Activation),
            },
            sizes={
                "batch": [2, 3],
                "height": range(2, 6),
                "width": range(2, 7),
                "channels": [*range(2, 10), 16, 19],
            },
            pinned=[
                *({"broadcast": axes} for axes in _broadcasts()),
                *({"broadcast": "x+x", "channels": n} for n in edges(65536, vector=32)),
                *({"broadcast": "xx+x", "channels": n} for n in edges(1024)),
                *sweep_two("height", "width", edges(32, vector=8), **plain),
                *({**plain, **thin, "height": n} for n in edges(256, above=33)),
                *({**plain, **thin, "width": n} for n in edges(1024, above=33)),
                *({**plain, **thin, "batch": n} for n in edges(16, vector=4)),
                *({**plain, "operands": Operands.TWICE, "activation": a} for a in Activation),
                {**plain, "height": 56, "width": 56, "channels": 24},
            ],
            accumulating=[],
            network={
                "broadcast": ["xxxx+xxxx", "xxxx+xxxx", *common],
                "batch": [1, 1, 2],
                "height": [7, 14, 19, 28, 56, 112, 197],
                "width": [7, 14, 19, 28, 56, 112, 160],
                "channels": [3, 16, 24, 32, 64, 96, 160, 256, 384, 1024],
            },
        )


def _broadcasts() -> Iterator[str]:
    """Every way to broadcast up to 4 axes, and a few for 5 and 6."""
    for rank in range(1, 5):
        for axes in itertools.product(["xx", "x1", "1x"], repeat=rank):
            a, b = map("".join, zip(*axes, strict=True))
            yield f"{a}+{b}"
            # Leading axes of size 1 may also be absent.
            if a.startswith("1"):
                yield f"{a.lstrip('1')}+{b}"
            if b.startswith("1"):
                yield f"{a}+{b.lstrip('1')}"
    yield from ["+", "xxxxx+xxxxx", "xxxxx+x", "x1x1x+xxxxx", "xxxx+xxxxx", "xx1xx+1xxx1"]
    yield from ["xxxxxx+xxxxxx", "xxxxxx+xx", "x1x1x1+1x1x1x"]

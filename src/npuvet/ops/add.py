"""Addition and subtraction."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation
from npuvet.ops.broadcast import (
    COMMON,
    LIVE_OR_CONSTANT,
    NETWORK,
    SIZES,
    Binary,
    BroadcastSpec,
    Operands,
    space_with,
)
from npuvet.ops.formula import Allowance, Formula
from npuvet.ops.rounding import MULTIPLIER_ERROR
from npuvet.ops.space import ARITHMETIC_DATA, Choices, Data, Space, edges, grid, sweep_two
from npuvet.tensor import INTEGERS, REALS, Array, DType, Tensor


class Add(Formula, Binary):
    cancels = True
    rises = True
    takes_integers = True
    clamps = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0] + operands[1])

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """Sound kernels scale both operands into a wide accumulator, and round: half a step.

        The two multipliers may share a shift, so each is off by a share of the larger one. For 8
        bits that also covers the reference kernel's inner roundings, which keep 19 more bits. For
        16 bits they keep 14 and add up to 2.5 units, and a multiplier needs float32's precision.

        Integers: 0.69 in uint8, 0.63 in int8 and 0.51 in int16, and more under a large multiplier.
        That is one rounding, of two products whose multipliers share a shift or have 11 fraction
        bits.
        """
        multiplier = max(x.tensor.quantization.scale for x in inputs) / output.quantization.scale
        reach = sum(map(_reach, inputs))
        if output.dtype.bits > 8:
            return Allowance(0.5 + multiplier * (2.5 * 2.0**-14 + reach * 2.0**-22))
        # Arm's Compute Library has 11 fraction bits for the multipliers of the stored values and
        # for their offset, and rounds to 3 fraction bits on the way.
        largest = max(map(abs, output.dtype.limits))
        fixed_point = (2 * largest + 1) * 2.0**-12 + 2.0**-4
        return Allowance(0.5 + max(multiplier * reach * MULTIPLIER_ERROR, fixed_point))


class Sub(Add):
    rises = False

    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0] - operands[1])

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        return self.value(lows[0], highs[1]), self.value(highs[0], lows[1])


def _reach(operand: Bounds) -> float:
    """How far from its zero point an integer operand can be."""
    zero_point = operand.tensor.quantization.zero_point
    return max(zero_point - float(operand.low.min()), float(operand.high.max()) - zero_point)


class Balance(enum.Enum):
    """How the operands' ranges compare."""

    NEAR = "near"
    EQUAL = "equal"  # the same quantization, for which kernels have a short cut
    SMALL_A = "small_a"
    SMALL_B = "small_b"


class AddSpec(BroadcastSpec):
    """Words: `balance` is how the operands' ranges compare."""

    balance: Balance = Balance.NEAR
    activation: Activation = Activation.NONE

    name = "add"
    kind = Add
    types = (*REALS, *INTEGERS)
    tried: ClassVar[Choices] = {"activation": [Activation.NONE, Activation.RELU6]}
    operators: ClassVar[Sequence[str]] = ("com.microsoft.qlinearadd",)
    plain = (DType.UINT8, DType.INT8, DType.INT16)

    @property
    def gains(self) -> tuple[Sequence[float], Sequence[float]]:
        smaller = (1 / 6, 1 / 40, 1 / 400)
        return (
            smaller if self.balance is Balance.SMALL_A else (1,),
            smaller if self.balance is Balance.SMALL_B else (1,),
        )

    @property
    def alike(self) -> bool:
        return self.balance is Balance.EQUAL

    @classmethod
    def space(cls) -> Space:
        plain = {"broadcast": "xxxx+xxxx", "batch": 1}
        thin = {"height": 2, "width": 3, "channels": 3}
        return Space(
            attributes={
                "broadcast": ["xxxx+xxxx", "xx+xx", "x1x1+1x1x", *COMMON],
                "operands": LIVE_OR_CONSTANT,
                "balance": list(Balance),
                "activation": list(Activation),
            },
            major=True,
            data=ARITHMETIC_DATA,
            sizes=SIZES,
            pinned=[
                *({"broadcast": axes, "batch": 2} for axes in _broadcasts()),
                *grid(
                    broadcast=COMMON,
                    operands=LIVE_OR_CONSTANT,
                    batch=[1],
                    height=[9],
                    width=[11],
                    channels=[40],
                ),
                *grid(broadcast=COMMON, operands=LIVE_OR_CONSTANT[::2], batch=[1]),
                *({"broadcast": "x+x", "channels": n} for n in edges(65536, vector=32)),
                *({"broadcast": "xx+x", "channels": n} for n in edges(1024)),
                *sweep_two("height", "width", edges(32, vector=8), **plain),
                *({**plain, **thin, "height": n} for n in edges(256, above=33)),
                *({**plain, **thin, "width": n} for n in edges(1024, above=33)),
                *({**plain, **thin, "batch": n} for n in edges(16, vector=4)),
                *({**plain, "operands": Operands.TWICE, "activation": a} for a in Activation),
                {**plain, "height": 56, "width": 56, "channels": 24},
                {**plain, "height": 130, "width": 130, "channels": 64},  # past a mebibyte
            ],
            network=NETWORK,
        )


class SubSpec(AddSpec):
    name = "sub"
    kind = Sub
    tells_apart = True
    operators = ()

    @classmethod
    def space(cls) -> Space:
        sizes = {"balance": list(Balance), "activation": list(Activation)}
        return space_with(sizes, (Data.UNIFORM, Data.EXTREME, Data.CLIP))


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

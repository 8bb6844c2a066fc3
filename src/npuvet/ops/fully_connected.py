"""The fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from npuvet.graph import Node
from npuvet.ops.activation import Activation
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import Channels, Operand
from npuvet.ops.space import (
    ARITHMETIC_DATA,
    BOTH,
    VOCABULARY,
    Choices,
    Data,
    Forms,
    Random,
    Space,
    edges,
    grid,
    sweep_two,
)
from npuvet.ops.spec import OpSpec, WeightedSpec, require
from npuvet.ops.summation import Summation, tiles
from npuvet.tensor import Array, DType, Shape, Tensor

_MOST_WEIGHTS = 1 << 20  # that are worked on at once


class FullyConnected(DotProduct):
    """Weights are [unit, depth], and the input is read as rows of that depth."""

    keep_dims: bool = False

    batches = True

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, (units, depth) = inputs[:2]
        return ((*x[:-1], units) if self.keep_dims else (math.prod(x) // depth, units),)

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        total = summation.product(x.reshape(-1, weights.shape[1]), weights)
        return total.reshape(self.shapes([x.shape, weights.shape])[0])

    def counted(self, x: Array, weights: Array) -> Array:
        if not weights.all():
            return super().counted(x, weights)
        rows: Array = x.reshape(-1, weights.shape[1]).sum(1, np.float64, keepdims=True)
        return rows.repeat(len(weights), 1).reshape(self.shapes([x.shape, weights.shape])[0])

    def by_channels(self, inputs: Sequence[Tensor]) -> Iterator[tuple[slice, Sequence[Tensor]]]:
        x, weights, *bias = inputs
        (units, depth), own = weights.shape, weights.quantization
        is_by_row = len(own.scales) == 1 or own.axis == bool(own.block)
        if units * depth <= _MOST_WEIGHTS or not is_by_row:
            yield slice(None), inputs
            return
        for (where,) in tiles((units,), depth, _MOST_WEIGHTS):
            terms = [
                b.part(where, len(b.shape) - 1) if b.shape[-1:] == (units,) else b for b in bias
            ]
            yield where, [x, weights.part(where, 0), *terms]

    def sample(self, x: Array, weights: Shape) -> Array:
        return x.reshape(-1, weights[1])[:32]


class FullyConnectedSpec(WeightedSpec):
    """Words: `flatten` sums over all axes but the first, where otherwise it is the last alone."""

    input: Operand
    units: Channels
    flatten: bool = False
    keep_dims: bool = False
    activation: Activation = Activation.NONE
    bias: bool = True

    name = "fully_connected"
    kind = FullyConnected

    def __post_init__(self) -> None:
        if not 2 <= len(self.input) <= 5:
            raise ValueError("the input needs 2 to 5 axes")
        if self.flatten and self.keep_dims:
            raise ValueError("flatten and keep_dims exclude each other")
        super().__post_init__()

    @property
    def weights(self) -> Shape:
        return self.units, math.prod(self.input[1:]) if self.flatten else self.input[-1]

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        x, weights = node.inputs[:2]
        return super().fields_from(node, is_constant) | {"flatten": x.shape[-1] != weights.shape[1]}

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        batch, depth, (inner, axes) = map(choices.pop, ("batch", "depth", "layout"))
        return cls(
            input=(batch, *inner, depth),
            flatten=axes == "flatten",
            keep_dims=axes == "keep",
            **choices,
        )

    def require_fit(self, dtype: DType, operator: str) -> None:
        has_activation = self.activation is not Activation.NONE
        is_fusable = self.activation is Activation.RELU and dtype is DType.FLOAT32
        require("fused" not in operator or is_fusable, "it fuses a relu, in float32")
        is_plain = len(self.input) == 2 and not has_activation
        require(not operator.endswith("qgemm") or is_plain, "it takes a matrix, and no activation")
        is_kept = self.keep_dims or len(self.input) == 2
        is_biased = self.bias and not dtype.is_float
        require(
            "matmul" not in operator or (is_kept and not is_biased),
            "it keeps the axes, and adds only a float bias",
        )
        require("qlinear" not in operator or not has_activation, "it has no activation")

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            varied={
                "layout": [
                    ((), "rows"),
                    ((), "rows"),
                    ((3,), "keep"),
                    ((2, 1, 2), "keep"),
                    ((3,), "rows"),
                ],
                "bias": BOTH,
                "activation": [Activation.NONE] * 3 + list(Activation)[1:],
            },
            depth={"depth": 4099, "units": VOCABULARY, "batch": 129},
            data=(Data.UNIFORM, Data.SMALL),
            operators=("matmul", "qlinearmatmul", "com.microsoft.qgemm", "com.microsoft.fusedgemm"),
            has_constants=True,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        return cls.chosen(**choices)

    @classmethod
    def space(cls) -> Space:
        # The axes between the batch and the depth, and what becomes of them.
        matrix = ((), "rows")
        layouts = [
            matrix,
            ((), "keep"),
            ((3,), "rows"),
            ((2,), "keep"),
            ((1, 1), "rows"),
            ((2, 3), "keep"),
            ((3, 2), "flatten"),
        ]
        plain = {"layout": matrix}
        return Space(
            attributes={
                "layout": layouts,
                "batch": [1, 2, 3, 5],
                "activation": list(Activation),
                "bias": [True, False],
            },
            major=True,
            data=ARITHMETIC_DATA,
            sizes={"depth": [*range(1, 20), 32, 50, 64], "units": [*range(1, 13), 16, 21, 32]},
            pinned=[
                *sweep_two("depth", "units", edges(64, vector=32), **plain),
                *({"depth": n, "units": 5, "batch": 2, **plain} for n in edges(32768, above=1025)),
                *({"depth": n, **plain} for n in edges(1024, above=65)),
                *({"depth": 1024 + 9 * tail, **plain} for tail in range(2, 16)),
                *({"units": n, **plain} for n in edges(4096, above=65)),
                *({"batch": n, **plain} for n in edges(1024, above=3)),
                *grid(depth=[8, 64, 1280], units=[1, 2, 10, 32], batch=[1, 4], layout=[matrix]),
                *(
                    {"depth": depth, "batch": batch, "units": units, **plain}
                    for depth in (520, 2056, 4200)
                    for batch, units in [(1, 8), (1, 40), (12, 16)]
                ),
                *grid(layout=[((5,), "keep"), ((2, 1, 3), "keep")], units=[48], depth=[40]),
                {"depth": 66000, "units": 8, "batch": 1, **plain},
                {"depth": 1040, "units": 1030, "batch": 1, **plain},
                {"depth": 136, "units": 260, "batch": 270, **plain},
            ],
            accumulating=grid(depth=[300, 2048, 32768], units=[4], layout=[matrix]),
            network={
                "layout": [matrix, matrix, ((49,), "keep"), ((197,), "keep"), ((7, 7), "flatten")],
                "batch": [1, 1, 2, 8, 32],
                "depth": [64, 128, 384, 512, 640, 768, 1024, 1280, 2048, 4096, 9216, 25088],
                "units": [2, 10, 12, 64, 128, 256, 384, 512, 768, 1000, 1001, 1536, 4096],
            },
        )

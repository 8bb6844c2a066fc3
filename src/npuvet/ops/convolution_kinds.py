"""Grouped and transposed convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.graph import Node
from npuvet.ops.activation import Activation
from npuvet.ops.convolution import Conv2D, Conv2DSpec
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import Channels, Image, Window
from npuvet.ops.space import Choices, Data, Space, grid
from npuvet.ops.spec import OpSpec, WeightedSpec
from npuvet.ops.summation import Summation
from npuvet.ops.window import NO_PADS, Padding, Pads, Pair
from npuvet.tensor import Array, Shape

_SIZES: Choices = {
    "batch": [1, 1, 2],
    "height": range(2, 7),
    "width": range(2, 7),
    "channels": [2, 3, 4, 8],
    "filters": [1, 2, 3, 5, 8],
    "activation": [Activation.NONE, *Activation],
    "bias": [True, True, False],
}
_DATA = (Data.UNIFORM, Data.OFFSET)


class GroupedConv2DSpec(Conv2DSpec):
    groups: int

    name = "grouped_conv2d"

    def __post_init__(self) -> None:
        if self.input[3] % self.groups or self.filters % self.groups:
            raise ValueError("the channels and the filters must be multiples of the groups")
        super().__post_init__()

    @property
    def weights(self) -> Shape:
        return (self.filters, *self.kernel, self.input[3] // self.groups)

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        """`channels` and `filters` are those of one group."""
        each = {name: choices[name] * choices["groups"] for name in ("channels", "filters")}
        return super().chosen(**choices | each)

    @classmethod
    def space(cls) -> Space:
        return Space(
            attributes={
                "groups": [2, 3, 8],
                "kernel": [(1, 1), (3, 3), (2, 3)],
                "stride": [(1, 1), (2, 2)],
                "padding": list(Padding),
            },
            data=_DATA,
            sizes={**_SIZES, "dilation": [(1, 1), (1, 1), (1, 1), (2, 1)]},
            pinned=[*grid(channels=[16, 17], filters=[16, 9], groups=[2]), {"groups": 32}],
            network={
                "height": [14, 56],
                "width": [14, 56],
                "channels": [4, 16, 24],
                "groups": [4, 32],
            },
        )


class TransposedConv2D(DotProduct):
    """Weights are [filter, height, width, channel]. Each input pixel adds a patch to the output.

    SAME cuts or extends the output to the input's size times the stride, and `pads` cut its sides.
    """

    stride: Pair = (1, 1)
    padding: Padding = Padding.VALID
    pads: Pads = NO_PADS

    def span(self, x: Shape, weights: Shape, axis: int) -> tuple[int, int, int]:
        """Along axis 1 or 2: the size that the patches cover, how much is cut off its start, and
        the output's size."""
        stride, before, after = self.stride[axis - 1], self.pads[axis - 1], self.pads[axis + 1]
        covered = (x[axis] - 1) * stride + weights[axis]
        if self.padding is Padding.SAME:
            return covered, max(covered - x[axis] * stride, 0) // 2, x[axis] * stride
        return covered, before, covered - before - after

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, weights = inputs[:2]
        return ((x[0], self.span(x, weights, 1)[2], self.span(x, weights, 2)[2], weights[0]),)

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        """A plain convolution, with the kernel turned round, of the input spread out by zeros."""
        (batch, height, width, channels), (down, across) = x.shape, self.stride
        spread = np.zeros((batch, height * down, width * across, channels), x.dtype)
        spread[:, ::down, ::across] = x
        tall, wide = weights.shape[1] - 1, weights.shape[2] - 1
        whole = Conv2D(pads=(tall, wide, tall, wide)).contract(
            spread, weights[:, ::-1, ::-1], summation
        )
        (_, top, rows), (_, left, columns) = (
            self.span(x.shape, weights.shape, axis) for axis in (1, 2)
        )
        return whole[:, top : top + rows, left : left + columns]

    def sample(self, x: Array, weights: Shape) -> Array:
        return x[:8, : 8 + sum(self.pads), : 8 + sum(self.pads)]


class TransposedConv2DSpec(WeightedSpec):
    input: Image
    kernel: Window
    filters: Channels
    stride: Window = (1, 1)
    padding: Padding = Padding.VALID
    pads: Pads = NO_PADS
    activation: Activation = Activation.NONE
    bias: bool = True

    name = "transposed_conv2d"
    kind = TransposedConv2D

    def __post_init__(self) -> None:
        if (
            min(self.pads) < 0
            or min(self.output) < 1
            or (any(self.pads) and self.padding is Padding.SAME)
        ):
            raise ValueError(
                "pads need padding=valid, cannot be negative, and must leave an output"
            )
        super().__post_init__()

    @property
    def weights(self) -> Shape:
        return (self.filters, *self.kernel, self.input[3])

    @property
    def footprint(self) -> int:
        sides = (
            self.input[1 + axis] * self.stride[axis] + 2 * self.kernel[axis] for axis in (0, 1)
        )
        return self.input[0] * math.prod(sides) * max(self.input[3], self.filters)

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        return super().fields_from(node, is_constant) | {"kernel": node.inputs[1].shape[1:3]}

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        batch, height, width, channels = map(choices.pop, ("batch", "height", "width", "channels"))
        return cls(input=(batch, height, width, channels), **choices)

    @classmethod
    def space(cls) -> Space:
        return Space(
            attributes={
                "kernel": [(2, 2), (3, 3), (4, 4), (5, 3), (1, 2)],
                "stride": [(1, 1), (2, 2), (3, 2)],
                "padding": list(Padding),
            },
            data=_DATA,
            sizes=_SIZES,
            pinned=[
                *({"channels": size} for size in (1, 17, 64)),
                *({"filters": size} for size in (16, 19)),
                {"width": 67, "height": 2},
                {"kernel": (8, 8), "stride": (4, 4)},
                *grid(pads=[(1, 1, 1, 1), (0, 1, 2, 0)], kernel=[(4, 3)], padding=[Padding.VALID]),
            ],
            network={
                "height": [8, 32, 64],
                "width": [8, 32, 64],
                "channels": [16, 64],
                "filters": [3, 32],
            },
        )

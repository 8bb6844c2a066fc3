"""Two-dimensional convolution, dense and depthwise."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npuvet.ops.activation import Activation
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.layer import Builder, Layer
from npuvet.ops.space import Choices, Space, crossed, edges, grid, sweep_two
from npuvet.ops.summation import Summation, tiles
from npuvet.ops.window import Padding, Pair, Slide, windows
from npuvet.tensor import Array, Shape, Tensor


@dataclass(frozen=True, kw_only=True)
class Convolution(DotProduct):
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = Padding.VALID

    def slides(self, x: Shape, weights: Shape) -> tuple[Slide, Slide]:
        return (
            Slide(x[1], weights[1], self.stride[0], self.dilation[0], self.padding),
            Slide(x[2], weights[2], self.stride[1], self.dilation[1], self.padding),
        )

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, weights = inputs[:2]
        down, across = self.slides(x, weights)
        return ((x[0], down.positions, across.positions, weights[self.channel_axis]),)

    def sample(self, x: Array, weights: Shape) -> Array:
        # Many channels give enough values from fewer places.
        more = 5 if weights[self.channel_axis] < 32 else 1
        height, width = (s.extent + more * s.stride for s in self.slides(x.shape, weights))
        return x[:8, :height, :width]


@dataclass(frozen=True, kw_only=True)
class Conv2D(Convolution):
    """Weights are [filter, height, width, channel]."""

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        patches = windows(x, *self.slides(x.shape, weights.shape), summation.dtype)
        filters = weights.reshape(len(weights), -1).astype(summation.dtype, copy=False)
        total = np.empty((*patches.shape[:3], len(filters)))
        for tile in tiles(patches.shape[:3], max(filters.shape)):
            rows = patches[tile].reshape(-1, filters.shape[1])
            total[tile] = summation.product(rows, filters).reshape(total[tile].shape)
        return total


@dataclass(frozen=True, kw_only=True)
class DepthwiseConv2D(Convolution):
    """Weights are [1, height, width, channel * multiplier]."""

    channel_axis: ClassVar[int] = 3

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        _, height, width, filters = weights.shape
        dtype = summation.dtype if height * width <= summation.piece else np.float64
        repeated = x if filters == x.shape[3] else x.repeat(filters // x.shape[3], axis=3)
        patches = windows(repeated, *self.slides(x.shape, weights.shape), dtype)
        total = np.einsum("nyxijc,ijc->nyxc", patches, weights[0].astype(dtype))
        return np.asarray(total, np.float64)


@dataclass(frozen=True, kw_only=True)
class ConvolutionLayer(Layer):
    input: tuple[int, int, int, int]
    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = Padding.VALID
    activation: Activation = Activation.NONE
    bias: bool = True

    weighted: ClassVar[bool] = True
    kind: ClassVar[type[Convolution]]

    def __post_init__(self) -> None:
        if min(self.output) < 1:
            raise ValueError("the kernel is larger than the input, which needs padding=same")
        self.require_limits(self.weights)

    @property
    @abc.abstractmethod
    def weights(self) -> Shape: ...

    @property
    def op(self) -> Convolution:
        return self.kind(
            stride=self.stride,
            dilation=self.dilation,
            padding=self.padding,
            activation=self.activation,
        )

    @cached_property
    def output(self) -> Shape:
        return self.op.shapes([self.input, self.weights])[0]

    @property
    def footprint(self) -> int:
        down, across = self.op.slides(self.input, self.weights)
        padded = self.input[0] * down.padded * across.padded * self.weights[3]
        return max(padded, super().footprint)

    @property
    def terms(self) -> int:
        return math.prod(self.weights) // self.weights[self.kind.channel_axis]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, terms=self.terms, activation=self.activation)
        return [builder.weighted(self.op, x, self.weights, bias=self.bias)]

    @classmethod
    def chosen(cls, **choices: Any) -> Layer:
        batch, height, width, channels = map(choices.pop, ("batch", "height", "width", "channels"))
        height, width = (
            _roomy(size, choices["kernel"][axis], choices["dilation"][axis], choices["padding"])
            for axis, size in enumerate((height, width))
        )
        return cls(input=(batch, height, width, channels), **choices)


def _roomy(size: int, kernel: int, dilation: int, padding: Padding) -> int:
    """The size, grown if the window would not fit, or would land on nothing but padding."""
    if padding is Padding.VALID:
        need = (kernel - 1) * dilation
    else:
        need = 0 if kernel % 2 or dilation == 1 else dilation
    return size + need if size <= need else size


_ATTRIBUTES: dict[str, Sequence[Any]] = {
    "kernel": [(1, 1), (3, 3), (5, 5), (2, 2), (1, 3), (3, 1), (4, 7)],
    "stride": [(1, 1), (2, 2), (1, 2), (2, 1), (3, 4)],
    "dilation": [(1, 1), (2, 2), (1, 3), (2, 1)],
    "padding": list(Padding),
    "activation": list(Activation),
    "bias": [True, False],
    "batch": [1, 2, 3],
}
_SIZES = {"height": range(1, 13), "width": range(1, 13), "channels": [*range(1, 10), 12, 16, 32]}
_NETWORK: dict[str, Sequence[Any]] = {
    "kernel": [(1, 1), (3, 3), (3, 3), (5, 5), (7, 7), (1, 7), (7, 1)],
    "stride": [(1, 1), (1, 1), (2, 2)],
    "dilation": [(1, 1), (1, 1), (1, 1), (2, 2)],
    "batch": [1, 1, 1, 2, 4],
    "height": [7, 10, 14, 19, 28, 38, 49, 56, 65, 75, 112, 150, 224, 300],
    "width": [7, 10, 14, 19, 28, 38, 40, 56, 65, 75, 112, 160, 224, 320],
    "channels": [1, 3, 8, 16, 24, 32, 48, 64, 96, 128, 144, 192, 256, 384, 512, 960, 1024, 2048],
}
# The window of most real layers, for which drivers keep their hand-tuned kernels.
_PLAIN: Choices = {"dilation": (1, 1), "batch": 1}


def _pinned(thin: Choices) -> list[Choices]:
    """What both kinds must try. `thin` keeps the channels few beside a long dimension."""
    same = {"padding": Padding.SAME}
    roomy = {"height": 36, "width": 37, "batch": 1, **thin}
    sweeps = [
        *sweep_two("height", "width", edges(32), **same, **_PLAIN),
        *({"height": n, "width": 3, **thin} for n in edges(1024, above=33)),
        *({"width": n, "height": 3, **thin} for n in edges(4096, above=33)),
        *({"batch": n, "height": 3, "width": 4, **thin} for n in edges(64, vector=8, above=3)),
        *({"kernel": k, "dilation": (1, 1), **roomy} for k in crossed(edges(32, vector=10))),
        *({"stride": s, **roomy} for s in crossed(edges(16, vector=8))),
        *({"dilation": d, "kernel": (3, 2), **roomy} for d in crossed(edges(16, vector=8))),
    ]
    large_windows = [
        {"kernel": (kernel, kernel), "stride": (stride, stride), **roomy, **_PLAIN}
        for kernel, stride in [(4, 4), (7, 2), (8, 8), (9, 3), (11, 4), (16, 16), (32, 32)]
    ]
    tuned = grid(
        kernel=[(1, 1), (3, 3), (5, 5)],
        stride=[(1, 1), (2, 2)],
        padding=list(Padding),
        channels=[1, 3, 8, 16, 32, 64],
    )
    for index, choices in enumerate(tuned):
        # Odd and even sizes pad differently under a stride.
        choices.update(_PLAIN, height=8 + index % 5, width=8 + index % 7)
    large_images = [
        {"height": size, "width": size + 2, "channels": channels, "kernel": (3, 3), **_PLAIN}
        for size, channels in [(40, 48), (66, 16), (130, 3), (258, 1)]
    ]
    return [*sweeps, *large_windows, *tuned, *large_images]


@dataclass(frozen=True, kw_only=True)
class Conv2DLayer(ConvolutionLayer):
    filters: int

    name: ClassVar[str] = "conv2d"
    kind: ClassVar[type[Convolution]] = Conv2D

    @property
    def weights(self) -> Shape:
        return (self.filters, *self.kernel, self.input[3])

    @classmethod
    def space(cls) -> Space:
        few = {"height": 3, "width": 4, **_PLAIN}
        return Space(
            attributes=_ATTRIBUTES,
            sizes={**_SIZES, "filters": [*range(1, 10), 12, 16, 24, 32]},
            pinned=[
                *_pinned({"channels": 2, "filters": 3}),
                *sweep_two("channels", "filters", edges(64, vector=32), **_PLAIN),
                *({"channels": n, "filters": 4, **few} for n in edges(4096, above=65)),
                *({"filters": n, "channels": 3, **few} for n in edges(2048, above=65)),
                {"channels": 272, "filters": 264, "kernel": (1, 1), **few},
                {"channels": 136, "filters": 130, "kernel": (3, 3), **few},
            ],
            accumulating=[
                {"channels": channels, "filters": 4, "kernel": kernel, **few}
                for channels, kernel in [(512, (1, 1)), (512, (3, 3)), (3584, (3, 3))]
            ],
            network={**_NETWORK, "filters": [*_NETWORK["channels"], 255, 1001, 1280]},
        )


@dataclass(frozen=True, kw_only=True)
class DepthwiseConv2DLayer(ConvolutionLayer):
    multiplier: int = 1

    name: ClassVar[str] = "depthwise_conv2d"
    kind: ClassVar[type[Convolution]] = DepthwiseConv2D

    @property
    def weights(self) -> Shape:
        return (1, *self.kernel, self.input[3] * self.multiplier)

    @classmethod
    def space(cls) -> Space:
        single = {"multiplier": 1}
        few = {"height": 4, "width": 5, **_PLAIN}
        return Space(
            attributes={**_ATTRIBUTES, "multiplier": [1, 2, 3, 8]},
            sizes=_SIZES,
            pinned=[
                *({**single, **choices} for choices in _pinned({"channels": 3})),
                *({"channels": n, **single, **_PLAIN} for n in edges(64, vector=32)),
                *({"channels": n, **single, **few} for n in edges(2048, above=65)),
                *({"multiplier": n, **few} for n in edges(64, vector=8, above=1)),
            ],
            accumulating=[{"kernel": (size, size), **few} for size in (7, 25)],
            network={**_NETWORK, "multiplier": [1, 1, 1, 2]},
        )

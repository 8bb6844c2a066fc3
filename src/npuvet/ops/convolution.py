"""Convolution along one, two or three axes, dense and depthwise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from npuvet.graph import Node, Op
from npuvet.ops.activation import Activation
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import Channels, Dilation, Image, Pads, Window
from npuvet.ops.space import (
    ARITHMETIC_DATA,
    BOTH,
    Choices,
    Data,
    Forms,
    Random,
    Space,
    crossed,
    edges,
    grid,
    sweep_two,
)
from npuvet.ops.spec import OpSpec, WeightedSpec, require
from npuvet.ops.summation import Summation, tiles
from npuvet.ops.window import (
    NO_PADS,
    WINDOW_FORMS,
    AutoPad,
    Padding,
    Slide,
    image_for,
    slides,
    take_window,
    windows,
)
from npuvet.tensor import Array, DType, Shape


class Convolution(DotProduct):
    stride: Shape = (1, 1)
    dilation: Shape = (1, 1)
    padding: Padding = Padding.VALID
    pads: Shape = NO_PADS
    auto_pad: AutoPad = AutoPad.NOTSET

    batches = True

    def slides(self, x: Shape, weights: Shape) -> tuple[Slide, ...]:
        window = self.stride, self.dilation, self.padding, self.pads
        return slides(x, weights[1:-1], *window, False, self.auto_pad)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, weights = inputs[:2]
        sizes = (path.positions for path in self.slides(x, weights))
        return ((x[0], *sizes, weights[self.channel_axis]),)

    def sample(self, x: Array, weights: Shape) -> Array:
        # Many channels give enough values from fewer places.
        more = 5 if weights[self.channel_axis] < 32 else 1
        cuts = (slice(s.extent + more * s.stride) for s in self.slides(x.shape, weights))
        return x[(slice(8), *cuts)]


class Conv(Convolution):
    """Weights are [filter, taps..., channel]. Fewer channels than the input's mean groups."""

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        if (groups := x.shape[-1] // weights.shape[-1]) > 1:
            parts = zip(np.split(x, groups, axis=-1), np.split(weights, groups), strict=True)
            return np.concatenate([self.contract(*part, summation) for part in parts], axis=-1)
        patches = windows(x, self.slides(x.shape, weights.shape), summation.dtype)
        filters = weights.reshape(len(weights), -1).astype(summation.dtype, copy=False)
        places = patches.shape[: x.ndim - 1]
        if len(every := list(tiles(places, max(filters.shape)))) == 1:
            rows = patches.reshape(-1, filters.shape[1])
            return summation.product(rows, filters).reshape(*places, len(filters))
        total = np.empty((*places, len(filters)))
        for tile in every:
            rows = patches[tile].reshape(-1, filters.shape[1])
            total[tile] = summation.product(rows, filters).reshape(total[tile].shape)
        return total


class DepthwiseConv(Convolution):
    """Weights are [1, height, width, channel * multiplier]."""

    channel_axis = 3

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        _, height, width, filters = weights.shape
        dtype = summation.dtype if height * width <= summation.piece else np.float64
        repeated = x if filters == x.shape[3] else x.repeat(filters // x.shape[3], axis=3)
        patches = windows(repeated, self.slides(x.shape, weights.shape), dtype)
        taps = weights[0].astype(dtype)
        if dtype is np.float32 and filters < 8:
            # These sums are exact in any order, and the innermost loop should be a long one.
            operands = patches.transpose(5, 3, 4, 0, 1, 2), taps.transpose(2, 0, 1)
            total = np.einsum("cijnyx,cij->cnyx", *operands, order="C").transpose(1, 2, 3, 0)
        else:
            total = np.einsum("nyxijc,ijc->nyxc", patches, taps)
        return np.asarray(total, np.float64, order="C")


class ConvolutionSpec(WeightedSpec):
    input: Image
    kernel: Window
    stride: Window = (1, 1)
    dilation: Dilation = (1, 1)
    padding: Padding = Padding.VALID
    pads: Pads = NO_PADS
    activation: Activation = Activation.NONE
    bias: bool = True
    auto_pad: AutoPad = AutoPad.NOTSET

    tried: ClassVar[Choices] = {}  # more attributes of its forms
    operators: ClassVar[Sequence[str]] = ("qlinearconv", "com.microsoft.fusedconv")

    def __post_init__(self) -> None:
        super().__post_init__()
        is_disputed = self.auto_pad is not AutoPad.NOTSET and any(
            x.leaves_values_over for x in self.slides
        )
        require(not is_disputed, "auto_pad would need a padding below 0")

    def require_fit(self, dtype: DType, operator: str) -> None:
        has_activation = self.activation is not Activation.NONE
        is_fusable = has_activation and dtype is DType.FLOAT32
        require("fused" not in operator or is_fusable, "it fuses an activation, in float32")
        require("qlinear" not in operator or not has_activation, "it has no activation")

    @classmethod
    def forms(cls) -> Forms:
        depth = {"channels": 257, "filters": 129, "length": 1025, "other": 65}
        rank = len(cls.stride)
        return Forms(
            attributes={**WINDOW_FORMS, **cls.tried},
            varied={"bias": BOTH, "activation": [Activation.NONE] * 3 + list(Activation)[1:]},
            depth={name: most for name, most in depth.items() if rank > 1 or name != "other"},
            data=(Data.UNIFORM, Data.SMALL),
            operators=cls.operators,
            has_constants=True,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        """`channels` and `filters` are those of one group."""
        for name in ("channels", "filters") if "groups" in choices else ():
            choices[name] *= choices["groups"]
        take_window(random, choices, len(cls.stride))
        return cls(**{name: choices[name] for name in choices.keys() & cls.__dataclass_fields__})

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        channels, weights = node.inputs[0].shape[-1], node.inputs[1].shape
        return super().fields_from(node, is_constant) | {
            "kernel": weights[1:-1],
            "multiplier": max(weights[-1] // channels, 1),
            "groups": max(channels // weights[-1], 1),
        }

    @property
    def slides(self) -> Sequence[Slide]:
        return tuple(self.op.slides(self.input, self.weights))

    @property
    def footprint(self) -> int:
        padded = self.input[0] * math.prod(path.padded for path in self.slides) * self.weights[-1]
        return max(padded, super().footprint)

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        return cls(input=image_for(choices), **choices)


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
_LARGE = {"height": 40, "width": 70, "channels": 136}
_EXPLICIT_PADS = [(1, 1, 1, 1), (1, 0, 0, 2), (0, 2, 1, 0)]
# The window of most real layers, for which drivers keep their hand-tuned kernels.
_PLAIN: Choices = {"dilation": (1, 1), "batch": 1}


def _pinned(thin: Choices, large: Choices) -> list[Choices]:
    """What both kinds must try. `thin` has few channels, and `large` sizes past a tile."""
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
        height=[8],
    )
    # Under a stride, even sizes are padded unevenly and odd ones evenly.
    tuned += [
        {**choices, "height": 9}
        for choices in tuned
        if choices["stride"] == (2, 2) and choices["padding"] is Padding.SAME
    ]
    tuned = [{**choices, **_PLAIN, "width": choices["height"] + 2} for choices in tuned]
    usual = {**_PLAIN, **same, "stride": (1, 1), "height": 9, "width": 10}
    rarer = [
        *grid(kernel=[(7, 7), (7, 1), (1, 7)], channels=[3, 16]),
        *grid(kernel=[(3, 3)], dilation=[(2, 2), (3, 3), (6, 6)], channels=[4, 48]),
        *grid(kernel=[(1, 1), (1, 5), (3, 3)], height=[1], width=[1, 40], channels=[24]),
        *grid(kernel=[(5, 1), (3, 3)], height=[40], width=[1]),
        *({"kernel": (n, n), "height": n, "width": n, "padding": Padding.VALID} for n in (3, 7)),
    ]
    # Tiling goes wrong where two dimensions are past a tile at once.
    small, past_tiles = (
        {"height": 3, "width": 4, **thin},
        [{"batch": 2}, *({name: size} for name, size in large.items())],
    )
    tiled = [
        {**usual, **small, **one, **other, "kernel": kernel, "stride": stride}
        for one, other in itertools.combinations([{}, *past_tiles], 2)
        for kernel, stride in [((1, 1), (1, 1)), ((3, 3), (1, 1)), ((3, 3), (2, 2))]
    ]
    large_images = [
        {"height": size, "width": size + 2, "channels": channels, "kernel": (3, 3), **_PLAIN}
        for size, channels in [(40, 48), (66, 16), (130, 3), (258, 1)]
    ]
    large_images.append(
        {**usual, **thin, "height": 130, "width": 130, "channels": 64, "kernel": (1, 3)}
    )  # past a mebibyte
    explicit = grid(pads=_EXPLICIT_PADS, kernel=[(3, 3)], padding=[Padding.VALID])
    return [
        *sweeps,
        *large_windows,
        *tuned,
        *({**usual, **choices} for choices in rarer),
        *tiled,
        *large_images,
        *explicit,
    ]


class Conv2DSpec(ConvolutionSpec):
    filters: Channels

    name = "conv2d"
    kind: ClassVar[type[Op]] = Conv

    @property
    def weights(self) -> Shape:
        return (self.filters, *self.kernel, self.input[3])

    @classmethod
    def space(cls) -> Space:
        few = {"height": 3, "width": 4, **_PLAIN}
        return Space(
            attributes=_ATTRIBUTES,
            major=True,
            data=ARITHMETIC_DATA,
            sizes={**_SIZES, "filters": [*range(1, 10), 12, 16, 24, 32]},
            pinned=[
                *_pinned({"channels": 2, "filters": 3}, {**_LARGE, "filters": 136}),
                *sweep_two("channels", "filters", edges(64, vector=32), **_PLAIN),
                *({"channels": n, "filters": 4, **few} for n in edges(4096, above=65)),
                *({"filters": n, "channels": 3, **few} for n in edges(2048, above=65)),
                {"channels": 640, "filters": 520, "kernel": (1, 1), **few},
                *grid(channels=[1, 3], filters=[64], kernel=[(3, 3), (7, 7)], stride=[(2, 2)]),
                {"channels": 136, "filters": 130, "kernel": (3, 3), **few},
            ],
            accumulating=[
                {"channels": channels, "filters": 4, "kernel": kernel, **few}
                for channels, kernel in [(512, (1, 1)), (512, (3, 3)), (3584, (3, 3))]
            ],
            network={**_NETWORK, "filters": [*_NETWORK["channels"], 255, 1001, 1280]},
        )


class DepthwiseConv2DSpec(ConvolutionSpec):
    multiplier: int = 1

    name = "depthwise_conv2d"
    kind = DepthwiseConv
    tried: ClassVar[Choices] = {"multiplier": [1, 2]}

    @property
    def weights(self) -> Shape:
        return (1, *self.kernel, self.input[3] * self.multiplier)

    @classmethod
    def forms(cls) -> Forms:
        return super().forms().but(depth={"channels": 257, "length": 1025, "other": 65})

    @classmethod
    def space(cls) -> Space:
        single = {"multiplier": 1}
        few = {"height": 4, "width": 5, **_PLAIN}
        return Space(
            attributes={**_ATTRIBUTES, "multiplier": [1, 2, 3, 8]},
            major=True,
            data=ARITHMETIC_DATA,
            sizes=_SIZES,
            pinned=[
                *({**single, **choices} for choices in _pinned({"channels": 3}, _LARGE)),
                *({"channels": n, **single, **_PLAIN} for n in edges(64, vector=32)),
                *({"channels": n, **single, **few} for n in edges(2048, above=65)),
                *({"multiplier": n, **few} for n in edges(64, vector=8, above=1)),
                *grid(channels=[48, 136], multiplier=[2], kernel=[(3, 3)]),
            ],
            accumulating=[{"kernel": (size, size), **few} for size in (7, 25)],
            network={**_NETWORK, "multiplier": [1, 1, 1, 2]},
        )

"""Grouped and transposed convolution, and that of signals and volumes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np

from npuvet.graph import Node
from npuvet.ops.activation import Activation
from npuvet.ops.convolution import Conv2DSpec
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import (
    Channels,
    Dilation,
    Gaps,
    Image,
    Indices,
    Pads,
    Signal,
    Steps,
    Volume,
    Window,
)
from npuvet.ops.space import BOTH, Choices, Data, Forms, Random, Space, grid
from npuvet.ops.spec import OpSpec, WeightedSpec, require
from npuvet.ops.summation import Summation
from npuvet.ops.window import NO_PADS, WINDOW_FORMS, AutoPad, Padding, take_window
from npuvet.tensor import FLOATS, Array, DType, Shape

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
    tried: ClassVar[Choices] = {"groups": [2, 3]}

    def __post_init__(self) -> None:
        if self.input[-1] % self.groups or self.filters % self.groups:
            raise ValueError("the channels and the filters must be multiples of the groups")
        super().__post_init__()

    @property
    def weights(self) -> Shape:
        return (self.filters, *self.kernel, self.input[-1] // self.groups)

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


_OF_SIGNALS = (*FLOATS, DType.INT8, DType.UINT8)


class Conv1DSpec(GroupedConv2DSpec):
    input: Signal
    kernel: Annotated[Steps, 1]
    stride: Annotated[Steps, 1] = (1,)
    dilation: Annotated[Gaps, 1] = (1,)
    pads: Annotated[Indices, 2] = (0, 0)
    groups: int = 1

    name = "conv1d"
    types = _OF_SIGNALS
    tried: ClassVar[Choices] = {"groups": [1, 2, 8]}


class Conv3DSpec(GroupedConv2DSpec):
    input: Volume
    kernel: Annotated[Steps, 3]
    stride: Annotated[Steps, 3] = (1, 1, 1)
    dilation: Annotated[Gaps, 3] = (1, 1, 1)
    pads: Annotated[Indices, 6] = (0,) * 6
    groups: int = 1

    name = "conv3d"
    types = _OF_SIGNALS
    tried: ClassVar[Choices] = {"groups": [1, 1, 2]}

    @classmethod
    def forms(cls) -> Forms:
        """TFLite has only these forms of it."""
        plain = grid(padded=["valid", "same"], groups=[1], activation=list(Activation))
        return super().forms().but(pinned=plain)


class TransposedConv(DotProduct):
    """Weights are as a convolution's. Each place of the input adds a patch to the output.

    SAME cuts or extends the output to the input's size times the stride. Otherwise `pads` cut its
    sides, and `output_padding` extends its ends.
    """

    stride: Shape = (1, 1)
    dilation: Shape = (1, 1)
    padding: Padding = Padding.VALID
    pads: Shape = NO_PADS
    output_padding: Shape = (0, 0)
    auto_pad: AutoPad = AutoPad.NOTSET
    output_shape: bool = False  # whether ONNX is given that, in place of the pads

    def span(self, x: Shape, weights: Shape, axis: int) -> tuple[int, int, int]:
        """Along an axis of the input: the size that the patches cover, how much is cut off its
        start, and the output's size."""
        stride, extra = self.stride[axis - 1], self.output_padding[axis - 1]
        covered = (x[axis] - 1) * stride + (weights[axis] - 1) * self.dilation[axis - 1] + 1
        if self.auto_pad.padding(self.padding) is Padding.SAME:
            spare = max(covered + extra - x[axis] * stride, 0)
            return covered, (spare + (self.auto_pad is AutoPad.SAME_LOWER)) // 2, x[axis] * stride
        before, after = self.pads[axis - 1 :: len(self.stride)]
        return covered, before, covered + extra - before - after

    def spans(self, x: Shape, weights: Shape) -> list[tuple[int, int, int]]:
        return [self.span(x, weights, axis) for axis in range(1, len(x) - 1)]

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x, weights = inputs[:2]
        return ((x[0], *(size for _, _, size in self.spans(x, weights)), weights[0]),)

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        """Each tap's products are added where that tap lands."""
        spans, groups = self.spans(x.shape, weights.shape), x.shape[-1] // weights.shape[-1]
        sizes = (max(covered, start + size) for covered, start, size in spans)
        whole = np.zeros((len(x), *sizes, len(weights)))
        rows = np.split(x.reshape(-1, x.shape[-1]).astype(summation.dtype), groups, axis=1)
        for tap in np.ndindex(*weights.shape[1:-1]):
            filters = np.split(weights[(slice(None), *tap)], groups)
            products = np.concatenate(list(map(summation.product, rows, filters)), axis=1)
            axes = zip(tap, self.dilation, self.stride, x.shape[1:-1], strict=True)
            places = (
                slice(at * gap, at * gap + (n - 1) * step + 1, step) for at, gap, step, n in axes
            )
            whole[(slice(None), *places)] += products.reshape(*x.shape[:-1], -1)
        return whole[(slice(None), *(slice(start, start + size) for _, start, size in spans))]

    def sample(self, x: Array, weights: Shape) -> Array:
        return x[(slice(8), *[slice(8 + sum(self.pads))] * len(self.stride))]


class TransposedConv2DSpec(WeightedSpec):
    """Words: with `output_shape`, ONNX is given the output's size, and finds the `pads` itself."""

    input: Image
    kernel: Window
    filters: Channels
    stride: Window = (1, 1)
    padding: Padding = Padding.VALID
    pads: Pads = NO_PADS
    activation: Activation = Activation.NONE
    bias: bool = True
    dilation: Dilation = (1, 1)
    output_padding: Annotated[Indices, 2] = (0, 0)
    groups: int = 1
    auto_pad: AutoPad = AutoPad.NOTSET
    output_shape: bool = False

    name = "transposed_conv2d"
    kind = TransposedConv

    def __post_init__(self) -> None:
        is_automatic = self.auto_pad is not AutoPad.NOTSET
        is_same = self.auto_pad.padding(self.padding) is Padding.SAME
        require(
            min(self.pads) >= 0
            and min(self.output) > 0
            and not (any(self.pads) and (is_same or is_automatic)),
            "pads need padding=valid, cannot be negative, and must leave an output",
        )
        require(
            not (is_automatic and self.padding is Padding.SAME),
            "auto_pad goes with no other padding",
        )
        require(
            all(0 <= a < b for a, b in zip(self.output_padding, self.stride, strict=True))
            and not (is_same and any(self.output_padding)),
            "output_padding is below the stride, and needs padding=valid",
        )
        require(
            not self.input[-1] % self.groups + self.filters % self.groups,
            "the channels and the filters must be multiples of the groups",
        )
        spans = self.op.spans(self.input, self.weights)
        require(
            not is_automatic or all(x >= size for x, _, size in spans) or not is_same,
            "auto_pad would need a padding below 0",
        )
        before, after = self.pads[: len(spans)], self.pads[len(spans) :]
        is_even = all(0 <= a - b <= 1 for a, b in zip(before, after, strict=True))
        require(
            not self.output_shape or (is_even and not (is_same or is_automatic)),
            "output_shape needs even pads, with an odd one out before",
        )
        super().__post_init__()

    @property
    def weights(self) -> Shape:
        return (self.filters, *self.kernel, self.input[-1] // self.groups)

    @property
    def footprint(self) -> int:
        axes = zip(self.input[1:-1], self.stride, self.kernel, self.dilation, strict=True)
        sides = (size * stride + 2 * taps * gap for size, stride, taps, gap in axes)
        return self.input[0] * math.prod(sides) * max(self.input[-1], self.filters)

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        x, weights = (each.shape for each in node.inputs[:2])
        own = {"kernel": weights[1:-1], "groups": x[-1] // weights[-1]}
        return super().fields_from(node, is_constant) | own

    @classmethod
    def forms(cls) -> Forms:
        depth = {"channels": 129, "filters": 65, "length": 257, "other": 17}
        paddings = (*WINDOW_FORMS["padded"], "output_shape")
        return Forms(
            attributes={**WINDOW_FORMS, "padded": paddings, "groups": (1, 1, 2), "extended": BOTH},
            varied={"bias": BOTH, "activation": [Activation.NONE] * 3 + list(Activation)[1:]},
            depth={name: most for name, most in depth.items() if cls.stride[1:] or name != "other"},
            has_constants=True,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        for name in ("channels", "filters"):
            choices[name] *= choices["groups"]
        choices["output_shape"] = choices["padded"] == "output_shape"
        take_window(random, choices, len(cls.stride))
        if choices["output_shape"]:
            totals = [random.choice(range(taps)) for taps in choices["kernel"]]
            choices["pads"] = (*(x - x // 2 for x in totals), *(x // 2 for x in totals))
        is_same = (
            choices.get("auto_pad", cls.auto_pad).padding(choices.get("padding")) is Padding.SAME
        )
        if choices.pop("extended") and not is_same:
            choices["output_padding"] = tuple(random.choice(range(x)) for x in choices["stride"])
        return cls(**choices)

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


class TransposedConv1DSpec(TransposedConv2DSpec):
    input: Signal
    kernel: Annotated[Steps, 1]
    stride: Annotated[Steps, 1] = (1,)
    dilation: Annotated[Gaps, 1] = (1,)
    pads: Annotated[Indices, 2] = (0, 0)
    output_padding: Annotated[Indices, 1] = (0,)

    name = "transposed_conv1d"
    types = FLOATS


class TransposedConv3DSpec(TransposedConv2DSpec):
    input: Volume
    kernel: Annotated[Steps, 3]
    stride: Annotated[Steps, 3] = (1, 1, 1)
    dilation: Annotated[Gaps, 3] = (1, 1, 1)
    pads: Annotated[Indices, 6] = (0,) * 6
    output_padding: Annotated[Indices, 3] = (0, 0, 0)

    name = "transposed_conv3d"
    types = FLOATS

    @classmethod
    def forms(cls) -> Forms:
        """TFLite has only these forms of it."""
        plain = grid(
            padded=["valid", "same"], groups=[1], activation=list(Activation), extended=[False]
        )
        return super().forms().but(pinned=plain)

"""Blocks of several ops, for faults of fusion, layout and memory that no single op shows.

Channels are few, because bounds widen through each sum by about the root of its length.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from npuvet.ops.activation import Activation
from npuvet.ops.add import Add
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.binary import Mul
from npuvet.ops.convolution import Conv, DepthwiseConv
from npuvet.ops.curves import Logistic
from npuvet.ops.fields import Axis, Image
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.movement import Pad, Reshape, Transpose
from npuvet.ops.norms import BatchNorm
from npuvet.ops.pooling import AveragePool, MaxPool
from npuvet.ops.reduction import Mean
from npuvet.ops.softmax import Softmax
from npuvet.ops.space import Forms, Random, Space, grid
from npuvet.ops.spec import Builder, OpSpec, require
from npuvet.ops.window import Padding
from npuvet.tensor import FLOATS, QUANTIZED, Shape, Tensor

_RELU, _RELU6 = Activation.RELU, Activation.RELU6
_REACH = 4  # of every tensor, so that no branch hides another
_WIDEST = 4  # times the input's channels, in any block


def conv(
    builder: Builder,
    x: Tensor,
    kernel: int = 1,
    activation: Activation = Activation.NONE,
    filters: int | None = None,
) -> Tensor:
    op = Conv(padding=Padding.SAME, activation=activation)
    weights = (filters or x.shape[3], kernel, kernel, x.shape[3])
    return builder.weighted(op, x, weights, bias=True, reach=_REACH, whole=True)


class Block(OpSpec):
    """A case of several ops."""


class ImageBlock(Block):
    input: Image

    weighted = True
    types = (*QUANTIZED[:3], *FLOATS[:2])

    def __post_init__(self) -> None:
        if min(self.input[1:3]) < 2:
            raise ValueError("a block's input needs a height and width of 2 or more")
        self.require_limits((_WIDEST * self.input[3], self.terms))

    @property
    def output(self) -> Shape:
        """Near enough, for sizing the case."""
        return self.input

    @property
    def terms(self) -> int:
        return 9 * self.input[3]

    @property
    def footprint(self) -> int:
        return _WIDEST * math.prod(self.input)

    @classmethod
    def forms(cls) -> Forms:
        flags = {x.name: [x.default, not x.default] for x in fields(cls) if x.type == "bool"}
        return Forms(attributes={**flags, "channels": [3, 4]})

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        sizes = (random.choice((2, 3, 5)) for _ in range(2))
        return cls(input=(random.choice((1, 2)), *sizes, choices.pop("channels")), **choices)

    @classmethod
    def space(cls) -> Space:
        """Each of a block's flags is tried at its default, and then the other way."""
        shapes = [(1, 5, 6, 4), (1, 4, 4, 8), (2, 6, 3, 3)]
        flags = {x.name: [x.default, not x.default] for x in fields(cls) if x.type == "bool"}
        return Space(
            attributes={},
            sizes={"input": shapes},
            pinned=grid(input=shapes, **flags),
            network={"input": [(1, 28, 28, 8), (1, 56, 56, 4), (1, 14, 14, 16)]},
        )


class ResidualBlock(ImageBlock):
    name = "residual_block"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=_REACH)
        branch = conv(builder, conv(builder, x, 3, _RELU))
        return builder.apply(Add(activation=_RELU), x, branch)


class InvertedBottleneck(ImageBlock):
    name = "inverted_bottleneck"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, channels = builder.operand(self.input, reach=_REACH), self.input[3]
        wide = conv(builder, x, 1, _RELU6, 2 * channels)
        depthwise = DepthwiseConv(padding=Padding.SAME, activation=_RELU6)
        wide = builder.weighted(depthwise, wide, (1, 3, 3, 2 * channels), bias=True, whole=True)
        return builder.apply(Add(), x, conv(builder, wide, filters=channels))


class SqueezeExcite(ImageBlock):
    name = "squeeze_excite"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, channels = builder.operand(self.input, reach=_REACH), self.input[3]
        (squeezed,) = builder.apply(Mean(axes=(1, 2), keep_dims=True), x)
        hidden = conv(builder, squeezed, 1, _RELU, max(channels // 2, 2))
        (gate,) = builder.apply(Logistic(), conv(builder, hidden, filters=channels))
        return builder.apply(Mul(), x, gate)


class PadPool(ImageBlock):
    """Folding the pad into the pool is wrong: the zeros count in an average, and can win a max."""

    average: bool = True

    name = "pad_pool"
    weighted = False

    def build(self, builder: Builder) -> Sequence[Tensor]:
        (padded,) = builder.apply(
            Pad(before=(0, 2, 1, 0), after=(0, 1, 2, 0)), builder.operand(self.input, reach=_REACH)
        )
        pool = AveragePool if self.average else MaxPool
        return builder.apply(pool(kernel=(3, 3), stride=(2, 1)), padded)


class PadConv(ImageBlock):
    depthwise: bool = False

    name = "pad_conv"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        (padded,) = builder.apply(
            Pad(before=(0, 1, 0, 0), after=(0, 1, 2, 0)), builder.operand(self.input, reach=_REACH)
        )
        op = (DepthwiseConv if self.depthwise else Conv)(stride=(2, 2))
        weights = (1 if self.depthwise else 5, 3, 3, self.input[3])
        return [builder.weighted(op, padded, weights, bias=True, whole=True)]


class TwinLayers(ImageBlock):
    """Two layers that differ only in their values, which a compiler's cache may take for one."""

    chained: bool = False

    name = "twin_layers"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=_REACH)
        first = conv(builder, x)
        return [conv(builder, first)] if self.chained else [first, conv(builder, x)]


class SeveralOutputs(ImageBlock):
    """Outputs of unlike shapes, listed in another order than they are made."""

    name = "several_outputs"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=_REACH)
        first, second = conv(builder, x, 3, filters=5), conv(builder, x, 1, _RELU, 2)
        return [second, *builder.apply(MaxPool(kernel=(2, 2), stride=(2, 2)), x), first]


class ConsumedOutput(ImageBlock):
    """An output that a later op reads, and so must be neither fused away nor overwritten."""

    name = "consumed_output"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=_REACH)
        first = conv(builder, x)
        (second,) = builder.apply(Add(), first, x)
        return [first, second, *builder.apply(Add(activation=_RELU), second, first)]


class Factor(enum.Enum):
    BATCH_NORM = "batch_norm"
    SCALAR = "scalar"
    BY_CHANNEL = "by_channel"
    BY_COLUMN = "by_column"  # which is not one that folds into the weights
    SHIFT = "shift"  # added, for each channel


class ScaledConv(ImageBlock):
    """Words: a convolution, and a constant `factor` after it, or `first` before it. Compilers fold
    that into the weights, which is wrong where the padding must stay zero.
    """

    factor: Factor = Factor.BATCH_NORM
    first: bool = False
    relu: bool = False

    name = "scaled_conv"
    types = FLOATS[:2]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        def constant(shape: Shape, *, positive: bool = False) -> Tensor:
            return builder.operand(shape, reach=2, constant=True, positive=positive)

        def scaled(x: Tensor) -> Tensor:
            if self.factor is Factor.BATCH_NORM:
                parameters = [constant(x.shape[3:], positive=n == 3) for n in range(4)]
                return builder.apply(BatchNorm(epsilon=0.01), x, *parameters)[0]
            shapes = {Factor.SCALAR: (), Factor.BY_COLUMN: (1, 1, x.shape[2], 1)}
            other = constant(shapes.get(self.factor, (1, 1, 1, x.shape[3])))
            return builder.apply(Add() if self.factor is Factor.SHIFT else Mul(), x, other)[0]

        x = builder.operand(self.input, reach=_REACH)
        y = conv(
            builder, scaled(x) if self.first else x, 3, _RELU if self.relu else Activation.NONE
        )
        return [y if self.first else scaled(y)]

    @classmethod
    def forms(cls) -> Forms:
        return super().forms().but({"factor": list(Factor)})


class ChannelShuffle(Block):
    """Words: as in ShuffleNet, by a reshape, a transpose and a reshape of the channels' `axis`."""

    input: Image
    groups: int
    axis: Axis = 1

    name = "channel_shuffle"
    types = (*FLOATS[:2], *QUANTIZED[:2])

    def __post_init__(self) -> None:
        require(
            1 <= self.axis <= 3 and not self.input[self.axis] % self.groups,
            "the axis is 1 to 3, and a multiple of the groups",
        )
        self.require_limits()

    @property
    def output(self) -> Shape:
        return self.input

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, axis, order = builder.operand(self.input), self.axis, list(range(5))
        order[axis : axis + 2] = axis + 1, axis
        split = (
            *self.input[:axis],
            self.groups,
            self.input[axis] // self.groups,
            *self.input[axis + 1 :],
        )
        for op in (Reshape(shape=split), Transpose(order=tuple(order)), Reshape(shape=self.input)):
            (x,) = builder.apply(op, x)
        return [x]

    @classmethod
    def forms(cls) -> Forms:
        return Forms(attributes={"groups": (2, 3, 4), "axis": (1, 3, 2)}, depth={"length": 65})

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        shape = [random.choice((1, 2)), *(random.choice((2, 3, 5)) for _ in range(3))]
        shape[choices["axis"]] = choices["groups"] * choices.pop("length")
        return cls(input=tuple(shape), **choices)


class Attention(ImageBlock):
    """Words: `input` is [batch, head, token, depth]."""

    name = "attention"

    @property
    def footprint(self) -> int:
        return max(super().footprint, math.prod(self.input[:3]) * self.input[2])

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, depth = builder.operand(self.input, reach=2), self.input[3]
        query, key, value = (
            builder.weighted(
                FullyConnected(keep_dims=True), x, (depth, depth), bias=True, reach=2, whole=True
            )
            for _ in range(3)
        )
        (scores,) = builder.apply(BatchMatMul(transpose_b=True), query, key)
        (shares,) = builder.apply(Softmax(), scores)
        return builder.apply(BatchMatMul(), shares, value)

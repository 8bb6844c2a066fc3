"""Blocks of several ops, for faults of fusion, layout and memory that no single op shows.

Channels are few, because bounds widen through each sum by about the root of its length.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import fields

from npuvet.ops.activation import Activation
from npuvet.ops.add import Add
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.binary import Mul
from npuvet.ops.convolution import Conv2D, DepthwiseConv2D
from npuvet.ops.curves import Logistic
from npuvet.ops.fields import Image
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.movement import Pad
from npuvet.ops.pooling import AveragePool, MaxPool
from npuvet.ops.reduction import Mean
from npuvet.ops.softmax import Softmax
from npuvet.ops.space import Space, grid
from npuvet.ops.spec import Builder, OpSpec
from npuvet.ops.window import Padding
from npuvet.tensor import Shape, Tensor

_RELU, _RELU6 = Activation.RELU, Activation.RELU6
_REACH = 4  # of every tensor, so that no branch hides another
_WIDEST = 4  # times the input's channels, in any block


def _conv(
    builder: Builder,
    x: Tensor,
    kernel: int = 1,
    activation: Activation = Activation.NONE,
    filters: int | None = None,
) -> Tensor:
    op = Conv2D(padding=Padding.SAME, activation=activation)
    weights = (filters or x.shape[3], kernel, kernel, x.shape[3])
    return builder.weighted(op, x, weights, bias=True, reach=_REACH, whole=True)


class Block(OpSpec):
    input: Image

    weighted = True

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


class ResidualBlock(Block):
    name = "residual_block"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=_REACH)
        branch = _conv(builder, _conv(builder, x, 3, _RELU))
        return builder.apply(Add(activation=_RELU), x, branch)


class InvertedBottleneck(Block):
    name = "inverted_bottleneck"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, channels = builder.operand(self.input, reach=_REACH), self.input[3]
        wide = _conv(builder, x, 1, _RELU6, 2 * channels)
        depthwise = DepthwiseConv2D(padding=Padding.SAME, activation=_RELU6)
        wide = builder.weighted(depthwise, wide, (1, 3, 3, 2 * channels), bias=True, whole=True)
        return builder.apply(Add(), x, _conv(builder, wide, filters=channels))


class SqueezeExcite(Block):
    name = "squeeze_excite"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, channels = builder.operand(self.input, reach=_REACH), self.input[3]
        (squeezed,) = builder.apply(Mean(axes=(1, 2), keep_dims=True), x)
        hidden = _conv(builder, squeezed, 1, _RELU, max(channels // 2, 2))
        (gate,) = builder.apply(Logistic(), _conv(builder, hidden, filters=channels))
        return builder.apply(Mul(), x, gate)


class PadPool(Block):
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


class PadConv(Block):
    depthwise: bool = False

    name = "pad_conv"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        (padded,) = builder.apply(
            Pad(before=(0, 1, 0, 0), after=(0, 1, 2, 0)), builder.operand(self.input, reach=_REACH)
        )
        op = (DepthwiseConv2D if self.depthwise else Conv2D)(stride=(2, 2))
        weights = (1 if self.depthwise else 5, 3, 3, self.input[3])
        return [builder.weighted(op, padded, weights, bias=True, whole=True)]


class TwinLayers(Block):
    """Two layers that differ only in their values, which a compiler's cache may take for one."""

    chained: bool = False

    name = "twin_layers"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=_REACH)
        first = _conv(builder, x)
        return [_conv(builder, first)] if self.chained else [first, _conv(builder, x)]


class SeveralOutputs(Block):
    """Outputs of unlike shapes, listed in another order than they are made."""

    name = "several_outputs"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=_REACH)
        first, second = _conv(builder, x, 3, filters=5), _conv(builder, x, 1, _RELU, 2)
        return [second, *builder.apply(MaxPool(kernel=(2, 2), stride=(2, 2)), x), first]


class ConsumedOutput(Block):
    """An output that a later op reads, and so must be neither fused away nor overwritten."""

    name = "consumed_output"

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=_REACH)
        first = _conv(builder, x)
        (second,) = builder.apply(Add(), first, x)
        return [first, second, *builder.apply(Add(activation=_RELU), second, first)]


class Attention(Block):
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

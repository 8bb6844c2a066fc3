"""Parts of a transformer, spelled out in primitives as exporters write them.

Compilers look for these patterns and replace them. So each block also comes with a `twist`: a small
change after which the usual replacement is wrong.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.add import Add, Sub
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.binary import Mul
from npuvet.ops.blocks import Block
from npuvet.ops.curves import Gelu, Logistic, Rsqrt, Tanh
from npuvet.ops.division import Div, Pow
from npuvet.ops.elementary import Erf, Sqrt
from npuvet.ops.fields import Signal
from npuvet.ops.indexing import Slice
from npuvet.ops.movement import Concatenation, Reshape, Transpose
from npuvet.ops.reduction import Mean
from npuvet.ops.regrouping import Expand
from npuvet.ops.softmax import Softmax
from npuvet.ops.space import BOTH, Choices, Forms, Random
from npuvet.ops.spec import Builder, OpSpec, require
from npuvet.ops.unary import Neg
from npuvet.tensor import FLOATS, DType, Shape, Tensor


class _Writer:
    """Writes the formulas that the blocks share. A number is a constant."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def __call__(self, op: Op, *operands: Tensor | float) -> Tensor:
        tensors = [x if isinstance(x, Tensor) else self.builder.constant(x) for x in operands]
        return self.builder.apply(op, *tensors)[0]

    def weights(self, *shape: int, reach: float = 1) -> Tensor:
        return self.builder.operand(shape, reach=reach, constant=True, usual=True)

    def dense(self, x: Tensor, units: int, *, bias: bool = True) -> Tensor:
        depth = x.shape[-1]
        product = self(BatchMatMul(), x, self.weights(depth, units, reach=2 / math.sqrt(depth)))
        return self(Add(), product, self.weights(units, reach=0.5)) if bias else product

    def norm(
        self,
        x: Tensor,
        *,
        centres: bool,
        epsilon: float = 1e-5,
        axis: int = -1,
        power: bool = True,
        outside: bool = False,
    ) -> Tensor:
        """With `outside`, epsilon is added to the deviation, and not to the variance."""
        mean = Mean(axes=(axis,), keep_dims=True)
        x = self(Sub(), x, self(mean, x)) if centres else x
        variance = self(mean, self(Pow(), x, 2) if power else self(Mul(), x, x))
        if outside:
            normal = self(Div(), x, self(Add(), self(Sqrt(), variance), epsilon))
        elif power:
            normal = self(Div(), x, self(Sqrt(), self(Add(), variance, epsilon)))
        else:
            normal = self(Mul(), x, self(Rsqrt(), self(Add(), variance, epsilon)))
        scaled = self(Mul(), normal, self.weights(x.shape[-1], reach=2))
        return self(Add(), scaled, self.weights(x.shape[-1])) if centres else scaled

    def gelu(
        self, x: Tensor, *, approximate: bool = False, half: float = 0.5, early: bool = False
    ) -> Tensor:
        if approximate:
            inner = self(Add(), x, self(Mul(), self(Pow(), x, 3), 0.044715))
            gate = self(Tanh(), self(Mul(), inner, 0.7978845608))
        else:
            gate = self(Erf(), self(Div(), x, 1.4142135624))
        gate = self(Add(), gate, 1)
        return (
            self(Mul(), self(Mul(), x, half), gate)
            if early
            else self(Mul(), self(Mul(), x, gate), half)
        )

    def silu(self, x: Tensor) -> Tensor:
        return self(Mul(), x, self(Logistic(), x))

    def heads(self, x: Tensor, count: int) -> Tensor:
        return self(
            Transpose(order=(0, 2, 1, 3)),
            self(Reshape(shape=(*x.shape[:2], count, x.shape[2] // count)), x),
        )

    def attended(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        *,
        factor: float = 1,
        axis: int = -1,
    ) -> Tensor:
        """From operands by head, to a result whose heads share the last axis."""
        (batch, heads, tokens, depth), turned = (
            query.shape,
            self(Transpose(order=(0, 1, 3, 2)), key),
        )
        scores = self(Div(), self(BatchMatMul(), query, turned), math.sqrt(depth) / factor)
        shares = self(Softmax(axis=axis), self(Add(), scores, mask) if mask else scores)
        mixed = self(Transpose(order=(0, 2, 1, 3)), self(BatchMatMul(), shares, value))
        return self(Reshape(shape=(batch, tokens, heads * depth)), mixed)

    def causal_mask(self, tokens: int) -> Tensor:
        return self.builder.constant(np.triu(np.full((1, 1, tokens, tokens), -10_000), 1))

    def turned(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        half, ones = x.shape[3] // 2, (1,) * 4
        first = self(Slice(begin=(0, 0, 0, 0), end=(*x.shape[:3], half), stride=ones), x)
        second = self(Slice(begin=(0, 0, 0, half), end=x.shape, stride=ones), x)
        swapped = self(Concatenation(axis=3), self(Neg(), second), first)
        return self(Add(), self(Mul(), x, cos), self(Mul(), swapped, sin))


class TokenBlock(Block):
    """Words: `input` is [batch, token, value]."""

    input: Signal

    types = FLOATS[:2]
    tried: ClassVar[Choices]
    depth: ClassVar[dict[str, int]] = {"width": 257, "tokens": 17}

    def __post_init__(self) -> None:
        require(self.input[2] > 1, "a token needs two values or more")
        self.require_limits((4 * self.input[2], self.input[2]))

    @property
    def output(self) -> Shape:
        return self.input

    @property
    def footprint(self) -> int:
        return 4 * math.prod(self.input[:2]) * max(self.input[1:])

    @classmethod
    def forms(cls) -> Forms:
        return Forms(attributes=cls.tried, depth=cls.depth)

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        tokens, width = choices.pop("tokens"), choices.pop("width") * choices.get("heads", 1)
        return cls(input=(random.choice((1, 2)), tokens, width), **choices)


class NormTwist(enum.Enum):
    NONE = "none"
    TOKENS = "tokens"  # it normalizes over the tokens, with a gain for the values
    OUTSIDE = "outside"  # epsilon is added to the deviation
    CONSUMED = "consumed"  # the sum that it normalizes is an output too


class SpelledLayerNorm(TokenBlock):
    """Words: with `power` it squares by a power and divides, and otherwise it multiplies. With
    `skip` it first adds a second input.
    """

    epsilon: float = 1e-5
    power: bool = True
    skip: bool = False
    twist: NormTwist = NormTwist.NONE

    name = "spelled_layer_norm"
    tried: ClassVar[Choices] = {
        "epsilon": (1e-5, 0.25),
        "power": BOTH,
        "skip": BOTH,
        "twist": (NormTwist.NONE, *NormTwist),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.epsilon > 0, "epsilon must be above 0")
        require(
            self.twist is not NormTwist.TOKENS or self.input[1] > 1, "it needs two tokens or more"
        )
        require(
            self.twist is not NormTwist.CONSUMED or self.skip, "only a sum can be an output too"
        )

    def build(self, builder: Builder) -> Sequence[Tensor]:
        write, x = _Writer(builder), builder.operand(self.input, reach=4)
        x = write(Add(), x, builder.operand(self.input, reach=4)) if self.skip else x
        y = write.norm(
            x,
            centres=not isinstance(self, SpelledRmsNorm),
            epsilon=self.epsilon,
            axis=1 if self.twist is NormTwist.TOKENS else -1,
            power=self.power,
            outside=self.twist is NormTwist.OUTSIDE,
        )
        return [y, x] if self.twist is NormTwist.CONSUMED else [y]


class SpelledRmsNorm(SpelledLayerNorm):
    name = "spelled_rms_norm"


class SpelledGelu(TokenBlock):
    """Words: with `early` it halves the input, and otherwise the product. The `twist` is 0.45 in
    place of that half.
    """

    approximate: bool = False
    early: bool = False
    bias: bool = False
    twist: bool = False

    name = "spelled_gelu"
    tried: ClassVar[Choices] = {
        "approximate": BOTH,
        "early": BOTH,
        "bias": BOTH,
        "twist": (False, *BOTH),
    }

    def build(self, builder: Builder) -> Sequence[Tensor]:
        write, x = _Writer(builder), builder.operand(self.input, reach=5)
        x = write(Add(), x, write.weights(self.input[2])) if self.bias else x
        return [
            write.gelu(
                x, approximate=self.approximate, half=0.45 if self.twist else 0.5, early=self.early
            )
        ]


class SpelledSilu(TokenBlock):
    """Words: `alpha` scales what goes into the logistic. The `twist` is another input there."""

    alpha: float = 1.0
    twist: bool = False

    name = "spelled_silu"
    tried: ClassVar[Choices] = {"alpha": (1.0, 1.702), "twist": (False, *BOTH)}

    def build(self, builder: Builder) -> Sequence[Tensor]:
        write, x = _Writer(builder), builder.operand(self.input, reach=8)
        gate = builder.operand(self.input, reach=8) if self.twist else x
        gate = gate if self.alpha == 1 else write(Mul(), gate, self.alpha)
        return [write(Mul(), x, write(Logistic(), gate))]


class Mlp(TokenBlock):
    """Words: two dense layers around a GELU, or with `gated` a SiLU that gates a third."""

    gated: bool = False
    spelled: bool = False

    name = "mlp"
    types = FLOATS[:1]
    tried: ClassVar[Choices] = {"gated": BOTH, "spelled": BOTH}
    depth: ClassVar[dict[str, int]] = {"width": 33, "tokens": 17}

    def build(self, builder: Builder) -> Sequence[Tensor]:
        write, x, width = _Writer(builder), builder.operand(self.input, reach=2), self.input[2]
        wide = write.dense(x, 2 * width, bias=not self.gated)
        if self.gated:
            wide = write(Mul(), write.silu(wide), write.dense(x, 2 * width, bias=False))
        else:
            wide = write.gelu(wide) if self.spelled else write(Gelu(), wide)
        return [write(Add(), x, write.dense(wide, width))]


class Masking(enum.Enum):
    NONE = "none"
    CAUSAL = "causal"
    PADDING = "padding"


class AttentionTwist(enum.Enum):
    NONE = "none"
    SCALE = "scale"  # the scores have another than the usual one
    QUERIES = "queries"  # the softmax is over the queries


class SpelledAttention(TokenBlock):
    """Words: with `projected`, dense layers make the queries, keys and values from one input."""

    heads: int = 2
    projected: bool = False
    mask: Masking = Masking.NONE
    twist: AttentionTwist = AttentionTwist.NONE

    name = "spelled_attention"
    tried: ClassVar[Choices] = {
        "heads": (1, 2, 3),
        "projected": BOTH,
        "mask": list(Masking),
        "twist": (AttentionTwist.NONE, *AttentionTwist),
    }
    depth: ClassVar[dict[str, int]] = {"width": 17, "tokens": 65}

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.input[2] % self.heads, "the values must be a multiple of the heads")
        require(
            self.twist is not AttentionTwist.QUERIES or self.mask is Masking.NONE,
            "that twist takes no mask",
        )

    def require_fit(self, dtype: DType, operator: str) -> None:
        require(
            dtype.bits > 16 or not self.projected,
            "in 16 bits, the doubt of dense layers would drown the rest",
        )

    def build(self, builder: Builder) -> Sequence[Tensor]:
        write, (batch, tokens, width), mask = _Writer(builder), self.input, None
        if self.projected:
            x = builder.operand(self.input, reach=2)
            parts = [write.dense(x, width) for _ in range(3)]
        else:
            parts = [builder.operand(self.input, reach=2) for _ in range(3)]
        if self.mask is Masking.CAUSAL:
            mask = write.causal_mask(tokens)
        elif self.mask is Masking.PADDING:
            mask = builder.drawn(
                lambda _: (
                    -10_000.0
                    * (np.arange(tokens) >= builder.random.integers(1, tokens, (batch, 1, 1, 1)))
                ),
                builder.dtype,
            )
        query, key, value = (write.heads(part, self.heads) for part in parts)
        factor, axis = (
            1.5 if self.twist is AttentionTwist.SCALE else 1,
            2 if self.twist is AttentionTwist.QUERIES else -1,
        )
        return [write.attended(query, key, value, mask, factor=factor, axis=axis)]


class DecoderLayer(TokenBlock):
    """Words: as in Llama, with RMS norms, rotary embedding, causal attention and a gated MLP. With
    `grouped`, all heads share their keys and values.
    """

    heads: int = 2
    grouped: bool = False

    name = "decoder_layer"
    types = FLOATS[:1]
    tried: ClassVar[Choices] = {"heads": (1, 2), "grouped": BOTH, "width": (2, 4, 8)}
    depth: ClassVar[dict[str, int]] = {"tokens": 17}

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.input[2] % (2 * self.heads), "the values must be a multiple of twice the heads"
        )

    def build(self, builder: Builder) -> Sequence[Tensor]:
        write, x = _Writer(builder), builder.operand(self.input, reach=2)
        _, tokens, width = self.input
        depth, shared = width // self.heads, 1 if self.grouped else self.heads
        normal = write.norm(x, centres=False)
        query, key, value = (
            write.heads(write.dense(normal, count * depth, bias=False), count)
            for count in (self.heads, shared, shared)
        )
        cos, sin = (write.weights(1, 1, tokens, depth, reach=0.7) for _ in range(2))
        query, key = (write.turned(each, cos, sin) for each in (query, key))
        if self.grouped:
            key, value = (write(Expand(shape=query.shape), each) for each in (key, value))
        mixed = write.attended(query, key, value, write.causal_mask(tokens))
        x = write(Add(), x, write.dense(mixed, width, bias=False))
        normal = write.norm(x, centres=False)
        gate, wide = (write.dense(normal, 2 * width, bias=False) for _ in range(2))
        return [
            write(Add(), x, write.dense(write(Mul(), write.silu(gate), wide), width, bias=False))
        ]

"""The cases of attention and of rotary embedding."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops import attention
from npuvet.ops.fields import Count, Image, Index
from npuvet.ops.space import BOTH, Choices, Forms, Random
from npuvet.ops.spec import Builder, OpSpec, SingleOpSpec, require, vagueness
from npuvet.tensor import FLOATS, Array, DType, Shape, Tensor


class Mask(enum.Enum):
    NONE = "none"
    BOOL = "bool"
    FLOAT = "float"  # any numbers
    INFINITE = "infinite"  # 0, or minus infinity
    LOWEST = "lowest"  # 0, or the type's least number


class Padding(enum.Enum):
    NONE = "none"
    LENGTHS = "lengths"
    FLAGS = "flags"


def _merged(shape: Shape) -> Shape:
    return shape[0], shape[2], shape[1] * shape[3]


def angles(builder: Builder, shape: Shape) -> list[Tensor]:
    """Stand-ins for cosines and sines. An op takes any numbers."""
    return [builder.operand(shape, reach=1, constant=len(shape) == 2, usual=True) for _ in range(2)]


class AttentionSpec(SingleOpSpec):
    """Words: `query` is [batch, head, token, depth]. So many heads as `group` share their keys and
    values, of which `past` come from a cache. A `scale` of 0 is the usual one.
    """

    query: Image
    keys: int
    group: int = 1
    past: Count = 0
    scale: float = 0.0
    is_causal: bool = False
    mask: Mask = Mask.NONE
    reach: float = 2.0

    types = FLOATS[:2]
    tried: ClassVar[Choices]
    varied: ClassVar[Choices]

    def __post_init__(self) -> None:
        require(not self.query[1] % self.group, "the heads must be a multiple of the group")
        require(self.scale >= 0 < self.reach, "scale and reach cannot be negative")
        super().__post_init__()

    @property
    def key(self) -> Shape:
        return self.query[0], self.query[1] // self.group, self.keys, self.query[3]

    @property
    def value(self) -> Shape:
        return (*self.key[:3], getattr(self, "value_depth", 0) or self.query[3])

    @property
    def scores_shape(self) -> Shape:
        return (*self.query[:3], self.past + self.keys)

    @cached_property
    def output(self) -> Shape:
        return _merged((*self.query[:3], self.value[3]))

    def can_fail(self, dtype: DType) -> bool:
        return vagueness(max(self.terms, self.query[-1]), dtype) < 0.1

    @property
    def terms(self) -> int:
        return self.past + self.keys

    @property
    def footprint(self) -> int:
        cached = math.prod(self.key[:2]) * self.terms * max(self.key[3], self.value[3])
        return max(super().footprint, math.prod(self.scores_shape), cached * self.group)

    def attributes(self) -> Choices:
        own = {"heads": self.query[1], "kv_heads": self.key[1]}
        return own | {"scale": self.scale, "is_causal": self.is_causal}

    def real(self, builder: Builder, shape: Shape, *, merged: bool = True) -> Tensor:
        return builder.operand(_merged(shape) if merged else shape, reach=self.reach)

    def cache_and_mask(self, builder: Builder, shape: Shape) -> dict[str, Tensor]:
        """The first key is never masked, so every query has one."""
        given, random, held = {}, builder.random, builder.dtype.format
        assert held is not None

        def flags(_: int) -> Array:
            return np.asarray((random.fractions(shape) < 0.7) | (np.arange(shape[-1]) == 0))

        if self.mask is Mask.BOOL:
            given["mask"] = builder.drawn(flags, DType.BOOL)
        elif self.mask is Mask.FLOAT:
            given["mask"] = builder.operand(shape, reach=2)
        elif self.mask is not Mask.NONE:
            fill = -np.inf if self.mask is Mask.INFINITE else -held.largest
            given["mask"] = builder.drawn(lambda run: np.where(flags(run), 0, fill), builder.dtype)
        for name, own in (("past_key", self.key), ("past_value", self.value)) if self.past else ():
            given[name] = self.real(builder, (*own[:2], self.past, own[3]), merged=False)
        return given

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes={"is_causal": BOTH, **cls.tried},
            varied={
                "scale": (0.0, 0.0, 0.3),
                "reach": (2.0, 2.0, 1.0, 8.0),
                "batch": (1, 2),
                **cls.varied,
            },
            depth={"tokens": 129, "keys": 1025, "depth": 129},
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        batch, tokens, depth = map(choices.pop, ("batch", "tokens", "depth"))
        heads = choices.get("group", 1) * random.choice(
            (1, 2) if tokens * choices["keys"] < 2000 else (1,)
        )
        return cls(query=(batch, heads, tokens, depth), **choices)


class ScaledDotProductAttentionSpec(AttentionSpec):
    """Words: with `merged`, the heads share the last axis. The mask has `mask_axes` axes. With
    `lengths`, each item has fewer keys. `scores` is ONNX's `qk_matmul_output_mode`, or −1 for none.
    """

    value_depth: Count = 0
    merged: bool = False
    mask_axes: int = 2
    softcap: float = 0.0
    left_window: Index = -1
    right_window: Index = -1
    lengths: bool = False
    scores: Index = -1
    softmax_in_float: bool = False

    name = "scaled_dot_product_attention"
    kind = attention.Attention
    types = FLOATS
    tried: ClassVar[Choices] = {
        "group": (1, 2, 3),
        "past": (0, 3),
        "mask": list(Mask),
        "merged": BOTH,
        "scores": (-1, -1, -1, 0, 1, 2, 3),
    }
    varied: ClassVar[Choices] = {
        "value_depth": (0, 0, 7),
        "mask_axes": (2, 3, 4),
        "softcap": (0.0, 0.0, 1.5),
        "left_window": (-1,) * 6 + (2,),
        "right_window": (-1,) * 6 + (1,),
        "lengths": (False,) * 4 + (True,),
        "softmax_in_float": (False, False, True),
    }

    def __post_init__(self) -> None:
        require(
            2 <= self.mask_axes <= 4 and -1 <= self.scores <= 3,
            "mask_axes is 2 to 4, and scores -1 to 3",
        )
        require(not (self.lengths and self.past), "it has lengths or a past, and not both")
        require(
            self.softcap >= 0 and min(self.left_window, self.right_window) >= -1,
            "a softcap or a window cannot be negative",
        )
        require(
            self.right_window < 0 or not self.is_causal, "a causal query sees nothing to its right"
        )
        # A query whose keys were all filled in would have shares that hang on how the fill rounds.
        has_window = self.left_window >= 0
        require(not (has_window and self.mask is Mask.LOWEST), "a window needs another mask")
        super().__post_init__()

    @cached_property
    def output(self) -> Shape:
        whole = (*self.query[:3], self.value[3])
        return _merged(whole) if self.merged else whole

    def build(self, builder: Builder) -> Sequence[Tensor]:
        operands = [
            self.real(builder, x, merged=self.merged) for x in (self.query, self.key, self.value)
        ]
        given = self.cache_and_mask(builder, self.scores_shape[-self.mask_axes :])
        if self.lengths:
            least = min(self.query[2], self.keys)
            given["lengths"] = builder.drawn(
                lambda _: builder.random.integers(least, self.keys, self.query[:1]), DType.INT64
            )
        own = {
            x: getattr(self, x)
            for x in ("softcap", "left_window", "right_window", "softmax_in_float")
        }
        own |= self.attributes() | ({} if self.merged else {"heads": 0, "kv_heads": 0})
        gives = (0, *(1, 2) * bool(self.past), *(3,) * (self.scores >= 0))
        op = attention.Attention(
            **own, scores=max(self.scores, 0), optional=tuple(given), gives=gives
        )
        return builder.apply(op, *operands, *given.values())


class MultiHeadAttentionSpec(AttentionSpec):
    """Words: `padding` says how the keys of each item are marked that do not count."""

    value_depth: Count = 0
    bias: bool = False
    padding: Padding = Padding.NONE

    name = "multi_head_attention"
    kind: ClassVar[type[Op]] = attention.MultiHeadAttention
    tried: ClassVar[Choices] = {
        "past": (0, 3),
        "mask": (Mask.NONE, Mask.FLOAT, Mask.LOWEST),
        "bias": BOTH,
        "padding": list(Padding),
    }
    varied: ClassVar[Choices] = {"value_depth": (0, 0, 7)}

    def __post_init__(self) -> None:
        require(
            self.group == 1 and self.mask is not Mask.BOOL, "it has no groups, and no mask of flags"
        )
        is_own = self.keys == self.query[2]
        require(
            is_own or not (self.is_causal or self.past),
            "is_causal and a past need as many keys as queries",
        )
        require(not (self.past and self.value_depth), "a past needs values as deep as the keys")
        super().__post_init__()

    def optional(self, builder: Builder, *, bias: bool) -> dict[str, Tensor]:
        given, random, batch = (
            self.cache_and_mask(builder, self.scores_shape),
            builder.random,
            self.query[0],
        )
        if bias:
            given["bias"] = builder.operand((sum(self.widths),), reach=1, constant=True)
        if self.padding is not Padding.NONE:

            def kept(_: int) -> Array:
                lengths = random.integers(1, self.terms, (batch,))
                return (
                    lengths
                    if self.padding is Padding.LENGTHS
                    else np.arange(self.terms) < lengths[:, None]
                )

            given["padding"] = builder.drawn(kept, DType.INT32)
        return given

    @property
    def widths(self) -> tuple[int, int, int]:
        return _merged(self.query)[2], _merged(self.key)[2], _merged(self.value)[2]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        operands = [self.real(builder, x) for x in (self.query, self.key, self.value)]
        given, gives = self.optional(builder, bias=self.bias), (0, 1, 2)[: 3 if self.past else 1]
        op = attention.MultiHeadAttention(**self.attributes(), optional=tuple(given), gives=gives)
        return builder.apply(op, *operands, *given.values())

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        if choices["is_causal"] or choices.get("past") or "width" in cls.varied:
            choices["keys"] = choices["tokens"] = min(max(choices["keys"], choices["tokens"]), 257)
        return super().drawn(random, **choices)


class ProjectedAttentionSpec(MultiHeadAttentionSpec):
    """Words: the input has `width` values for each token, and always a bias."""

    width: int = 8

    name = "projected_attention"
    kind = attention.ProjectedAttention
    types = FLOATS[:1]
    tried: ClassVar[Choices] = {"mask": (Mask.NONE, Mask.FLOAT), "padding": list(Padding)}
    varied: ClassVar[Choices] = {"value_depth": (0, 0, 7), "width": (8, 5, 33)}

    def __post_init__(self) -> None:
        require(
            self.keys == self.query[2] and not (self.past or self.bias),
            "it has as many keys as queries, and no past",
        )
        super().__post_init__()
        self.require_limits((self.width, sum(self.widths)))

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand((self.query[0], self.keys, self.width), reach=self.reach)
        weights = builder.operand(
            (self.width, sum(self.widths)), reach=2 / math.sqrt(self.width), constant=True
        )
        given = self.optional(builder, bias=True)
        op = attention.ProjectedAttention(
            **self.attributes(), widths=self.widths, optional=tuple(given)
        )
        return builder.apply(op, x, weights, *given.values())


class Rotation(enum.Enum):
    NONE = "none"
    HALVES = "halves"
    INTERLEAVED = "interleaved"


class GroupQueryAttentionSpec(AttentionSpec):
    """Words: it is always causal. With `packed`, one input holds queries, keys and values. A query
    sees `window` keys, if that is given.
    """

    is_causal: bool = True
    rotary: Rotation = Rotation.NONE
    packed: bool = False
    window: Count = 0
    softcap: float = 0.0

    name = "group_query_attention"
    kind = attention.GroupQueryAttention
    tried: ClassVar[Choices] = {
        "is_causal": [True],
        "group": (1, 2, 3),
        "past": (0, 1, 5, 40),
        "rotary": list(Rotation),
        "packed": BOTH,
    }
    varied: ClassVar[Choices] = {
        "window": (0, 0, 3),
        "softcap": (0.0, 0.0, 1.5),
        "mask": (Mask.NONE, Mask.NONE, Mask.FLOAT),
    }

    def __post_init__(self) -> None:
        batch, _, tokens, depth = self.query
        require(
            self.keys == tokens and self.is_causal, "it is causal, with as many keys as queries"
        )
        require(
            not depth % (8 if self.rotary is Rotation.NONE else 16),
            "the depth is a multiple of 8, or with rotary of 16",
        )
        require(
            1 in (batch, tokens) or not self.past, "with a past, it takes one item or one token"
        )
        require(
            self.mask is not Mask.BOOL and self.softcap >= 0,
            "it has no mask of flags, and no softcap below 0",
        )
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        shapes = [self.query, self.key, self.value]
        if self.packed:
            shapes = [(self.query[0], self.query[1] + 2 * self.key[1], *self.query[2:])]
        operands = [self.real(builder, x) for x in shapes]
        given = self.cache_and_mask(builder, self.scores_shape)
        if self.rotary is not Rotation.NONE:
            given["cos"], given["sin"] = angles(builder, (self.terms + 1, self.query[3] // 2))
        op = attention.GroupQueryAttention(
            **self.attributes(),
            softcap=self.softcap,
            left_window=self.window - 1,
            interleaved=self.rotary is Rotation.INTERLEAVED,
            optional=tuple(given),
            gives=(0, 1, 2),
        )
        return builder.apply(op, *operands, *given.values())

    @classmethod
    def forms(cls) -> Forms:
        return super().forms().but(depth={"tokens": 257, "depth": 16})

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        if choices["past"] and choices["batch"] > 1:
            choices["batch" if choices["tokens"] > 6 else "tokens"] = 1
        choices["depth"] *= 8 if choices["rotary"] is Rotation.NONE else 16
        return super().drawn(random, keys=choices["tokens"], **choices)


class RotaryEmbeddingSpec(SingleOpSpec):
    """Words: `input` is [batch, head, token, depth], and with `merged` the heads share the last
    axis. The last `spared` values of a head are not turned. Without `positions`, each token comes
    with its own angles.
    """

    input: Image
    merged: bool = False
    interleaved: bool = False
    spared: Count = 0
    positions: bool = True

    name = "rotary_embedding"
    kind = attention.RotaryEmbedding
    types = FLOATS

    def __post_init__(self) -> None:
        turned = self.input[3] - self.spared
        require(
            turned > 0 and not turned % 2 + self.input[3] % 2,
            "it turns an even number of values, out of an even number",
        )
        super().__post_init__()

    def require_fit(self, dtype: DType, operator: str) -> None:
        require(self.positions or not operator, "that operator needs positions")

    @cached_property
    def output(self) -> Shape:
        return _merged(self.input) if self.merged else self.input

    def build(self, builder: Builder) -> Sequence[Tensor]:
        (batch, heads, tokens, depth), x = self.input, builder.operand(self.output, reach=4)
        rows = (2 * tokens,) if self.positions else (batch, tokens)
        operands = [x, *angles(builder, (*rows, (depth - self.spared) // 2))]
        if self.positions:
            operands.append(
                builder.drawn(
                    lambda _: builder.random.integers(0, rows[0] - 1, (batch, tokens)), DType.INT64
                )
            )
        op = attention.RotaryEmbedding(heads=heads * self.merged, interleaved=self.interleaved)
        return builder.apply(op, *operands)

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes={
                "merged": BOTH,
                "interleaved": BOTH,
                "spared": (0, 2, 6),
                "positions": BOTH,
            },
            depth={"pairs": 129, "tokens": 1025},
            operators=["com.microsoft.rotaryembedding"],
            has_constants=True,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        depth = 2 * choices.pop("pairs") + choices["spared"]
        return cls(
            input=(random.choice((1, 2)), random.choice((1, 2, 3)), choices.pop("tokens"), depth),
            **choices,
        )

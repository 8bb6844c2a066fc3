"""Attention, in ONNX's form and in those of ONNX Runtime, and rotary embedding."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.curves import Tanh
from npuvet.ops.estimate import Estimate, joined
from npuvet.ops.softmax import Softmax
from npuvet.ops.staged import Staged
from npuvet.ops.unary import single
from npuvet.precision import Precision
from npuvet.tensor import Array, Shape, Tensor

_along_tokens = functools.partial(np.concatenate, axis=2)
_along_last = functools.partial(np.concatenate, axis=-1)


def by_head(x: Estimate, heads: int) -> Estimate:
    """From [batch, token, head × depth] to [batch, head, token, depth], unless it is that."""
    return x if len(x.shape) == 4 else x.reshaped(*x.shape[:2], heads, -1).transposed(0, 2, 1, 3)


def merged(x: Estimate) -> Estimate:
    return x.transposed(0, 2, 1, 3).reshaped(x.shape[0], x.shape[2], -1)


def _by_head(x: Shape, heads: int) -> Shape:
    return x if len(x) == 4 else (x[0], heads, x[1], x[2] // heads)


class RotaryEmbedding(Staged):
    """Turns pairs of a head's values by the angles of the token's position."""

    heads: int = 0  # of an input of three axes
    interleaved: bool = False  # whether the pairs are neighbours, and not half the depth apart

    def steps(
        self, x: Estimate, cos: Estimate, sin: Estimate, positions: Array | None = None
    ) -> Sequence[Estimate]:
        """Without `positions`, the tables are [batch, token, pair]. Values past them stay."""
        heads, pairs = by_head(x, self.heads), cos.shape[-1]
        cos, sin = (
            (each if positions is None else each[positions])[:, None] for each in (cos, sin)
        )
        first, second = (
            heads[
                ...,
                slice(side, 2 * pairs, 2)
                if self.interleaved
                else slice(side * pairs, (side + 1) * pairs),
            ]
            for side in (0, 1)
        )
        halves = first * cos - second * sin, first * sin + second * cos
        turned = joined(halves, lambda parts: np.stack(parts, -1 if self.interleaved else -2))
        whole = joined(
            [turned.reshaped(*heads.shape[:3], -1), heads[..., 2 * pairs :]], _along_last
        )
        return [whole if len(x.shape) == 4 else merged(whole)]


class Attention(Staged):
    """Its results are the output, the keys and the values with their past, and the scores.

    A query that may attend to no key gives zeros.
    """

    heads: int = 0  # of queries and of keys, for inputs of three axes
    kv_heads: int = 0
    scale: float = 0  # or else 1 over the root of the depth
    softcap: float = 0.0
    is_causal: bool = False
    left_window: int = -1
    right_window: int = -1
    scores: int = 0  # which are given: scaled, capped, masked or after the softmax
    softmax_in_float: bool = False  # whether the file asks for that
    fill: float = -10_000.0  # what is added to the score of a key that `padding` leaves out

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """A score that is masked out may be given as the lowest number of its type."""
        every = zip(self.gives, super().bounds(inputs, outputs, precision), strict=True)
        return tuple(x.saturable() if number == 3 else x for number, x in every)

    def steps(
        self,
        query: Estimate,
        key: Estimate,
        value: Estimate,
        *,
        mask: Estimate | Array | None = None,
        past_key: Estimate | None = None,
        past_value: Estimate | None = None,
        lengths: Array | None = None,
        bias: Estimate | None = None,
        padding: Array | None = None,
    ) -> Sequence[Estimate]:
        """`lengths` is how many keys each item has, with its queries at their end. `bias` is for
        the queries, the keys and the values in a row. `padding` is [batch, key], or [batch]."""
        is_merged = len(query.shape) == 3
        if bias is not None:
            edges = np.cumsum([0, *(x.shape[-1] for x in (query, key, value))])
            query, key, value = (
                x + bias[edges[n] : edges[n + 1]] for n, x in enumerate((query, key, value))
            )
        query, key, value = (
            by_head(query, self.heads),
            *(by_head(x, self.kv_heads) for x in (key, value)),
        )
        offset = 0 if lengths is None else lengths.reshape(-1, 1, 1, 1) - query.shape[2]
        if past_key is not None and past_value is not None:
            offset = past_key.shape[2]
            key, value = (
                joined([past_key, key], _along_tokens),
                joined([past_value, value], _along_tokens),
            )
        shared = np.arange(query.shape[1]) // (query.shape[1] // key.shape[1])
        scale = single(self.scale) or query.shape[3] ** -0.5
        # The scale's root may be rounded, and then go into both factors.
        scaled = query.widened(lambda unit: 5 * unit * np.abs(query.value))
        capped = scores = (scaled @ key[:, shared].transposed(0, 1, 3, 2)) * scale
        if self.softcap:
            capped = (scores / single(self.softcap)).through(Tanh()) * single(self.softcap)
        masked = self._masked(capped, offset, mask, lengths, padding)
        has_keys = (masked.value != -np.inf).any(-1, keepdims=True)
        shares = masked.through(Softmax()).where(has_keys, 0)
        output = shares @ value[:, shared]
        every = (scores, capped, masked, shares)
        return merged(output) if is_merged else output, key, value, every[self.scores]

    def _masked(
        self,
        scores: Estimate,
        offset: Array | int,
        mask: Estimate | Array | None,
        lengths: Array | None,
        padding: Array | None,
    ) -> Estimate:
        queries, keys = scores.shape[2:]
        places = np.arange(keys)
        ahead = places - (np.arange(queries)[:, None] + offset)
        is_seen = ahead <= (
            0 if self.is_causal else keys + queries if self.right_window < 0 else self.right_window
        )
        if self.left_window >= 0:
            is_seen = is_seen & (-ahead <= self.left_window)
        if lengths is not None:
            is_seen = is_seen & (places < lengths.reshape(-1, 1, 1, 1))
        if mask is not None:
            # A mask that is too short leaves the other keys out.
            is_seen, cut = (
                is_seen & (places < mask.shape[-1]),
                np.minimum(places, mask.shape[-1] - 1),
            )
            if isinstance(mask, Estimate):
                scores = scores + mask[..., cut]
            else:
                is_seen = is_seen & mask[..., cut].astype(bool)
        if padding is not None:
            is_kept = places < padding[:, None] if padding.ndim == 1 else padding > 0
            scores = scores.where(is_kept.reshape(len(padding), 1, -1, keys), scores + self.fill)
        return scores.where(is_seen, -np.inf)

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        query, key, value = (
            _by_head(operands[0], self.heads),
            *(_by_head(x, self.kv_heads) for x in operands[1:]),
        )
        keys = key[2] + optional.get("past_key", (0, 0, 0))[2]
        output = (
            (*query[:3], value[3])
            if len(operands[0]) == 4
            else (query[0], query[2], query[1] * value[3])
        )
        return output, (*key[:2], keys, key[3]), (*value[:2], keys, value[3]), (*query[:3], keys)


class MultiHeadAttention(Attention):
    pass


class ProjectedAttention(Attention):
    """It first multiplies its input by the weights of the queries, the keys and the values."""

    widths: tuple[int, int, int]

    def steps(self, x: Estimate, weights: Estimate, **optional: Any) -> Sequence[Estimate]:  # type: ignore[override]
        projected, edges = x @ weights, np.cumsum([0, *self.widths])
        if (bias := optional.get("bias")) is not None:
            projected = projected.widened(lambda _: bias.in_a_sum(x.shape[-1]))
        query, key, value = (projected[..., edges[n] : edges[n + 1]] for n in range(3))
        return super().steps(query, key, value, **optional)

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        return [(*operands[0][:2], self.widths[2])]


class GroupQueryAttention(Attention):
    """It may turn its queries and keys first. With no keys, its first operand has all three."""

    interleaved: bool = False

    def steps(
        self,
        *operands: Estimate,
        cos: Estimate | None = None,
        sin: Estimate | None = None,
        **optional: Any,
    ) -> Sequence[Estimate]:
        if len(operands) == 1:
            edges = np.cumsum([0, *self._widths(operands[0].shape)])
            operands = tuple(operands[0][..., edges[n] : edges[n + 1]] for n in range(3))
        query, key, value = operands
        if cos is not None and sin is not None:
            first = optional["past_key"].shape[2] if "past_key" in optional else 0
            positions = first + np.arange(query.shape[1])[None]
            query, key = (
                RotaryEmbedding(heads=heads, interleaved=self.interleaved).steps(
                    x, cos, sin, positions
                )[0]
                for x, heads in ((query, self.heads), (key, self.kv_heads))
            )
        return super().steps(query, key, value, **optional)

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        if len(operands) == 1:
            operands = tuple((*operands[0][:2], width) for width in self._widths(operands[0]))
        return super().result_shapes(*operands, **optional)

    def _widths(self, packed: Shape) -> list[int]:
        depth = packed[2] // (self.heads + 2 * self.kv_heads)
        return [depth * heads for heads in (self.heads, self.kv_heads, self.kv_heads)]

"""Attention and rotary embedding in ONNX, and ONNX Runtime's own operators for them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.onnx.ops.row import MICROSOFT, Draft, Row, named, require_only
from npuvet.formats.onnx.types import BY_CODE, TYPES
from npuvet.graph import Node
from npuvet.ops import attention
from npuvet.tensor import Array, DType


class _Attention(Row):
    def exported(self, draft: Draft, op: attention.Attention, node: Node) -> str | Sequence[str]:
        own = {key: getattr(op, name) for key, name in self.attributes.items()}
        unset = {
            key: None
            for key, value in own.items()
            if value == getattr(self.kind, self.attributes[key])
        }
        precision = TYPES[DType.FLOAT32].code if op.softmax_in_float else None
        return self.written(
            draft, op, node, self.inputs(draft, op, node), **unset, softmax_precision=precision
        )

    def imported(self, source: FileOp) -> Call:
        asked, operands = source.options.get("softmax_precision"), source.tensors()
        require(
            not asked
            or BY_CODE[asked].bits > operands[0].dtype.bits
            or BY_CODE[asked] is operands[0].dtype
        )
        require(
            all(x.dtype is DType.BOOL or not x.is_whole for x in operands[3:4] if source.has(3))
        )
        return Call(self.op(source), operands)


class _MultiHead(Row):
    def exported(self, draft: Draft, op: Any, node: Node) -> str | Sequence[str]:
        own = {"qkv_hidden_sizes": op.widths} if self.kind is attention.ProjectedAttention else {}
        return self.written(
            draft, op, node, self.inputs(draft, op, node), scale=op.scale or None, **own
        )

    def imported(self, source: FileOp) -> Call:
        require_only(source, *self.attributes, "qkv_hidden_sizes")
        operands, given, own = source.tensors(), source.options, dict[str, Any]()
        if self.kind is attention.ProjectedAttention:
            own["widths"] = given.get("qkv_hidden_sizes") or (operands[1].shape[1] // 3,) * 3
        else:
            require(all(source.has(n) and len(source.tensor(n).shape) == 3 for n in range(3)))
        op: Any = self.op(source, kv_heads=given["num_heads"], **own)
        require(max(op.gives) < 3)
        for name, x in zip(op.optional, operands[self.required :], strict=True):
            require(name != "padding" or x.shape[0] == operands[0].shape[0])
        return Call(op, operands)


class _GroupQuery(Row):
    """Only where each item has all of the past, and any room left in the cache holds zeros."""

    def exported(
        self, draft: Draft, op: attention.GroupQueryAttention, node: Node
    ) -> str | Sequence[str]:
        count, (batch, _, total, _) = len(node.inputs) - len(op.optional), node.outputs[1].shape
        inputs = list(map(draft.read, node.inputs))
        given = dict(zip(op.optional, inputs[count:], strict=True))
        given.update(
            last=draft.argument([total - 1] * batch, np.int32),
            total=draft.argument(total, np.int32),
        )
        inputs = [
            *inputs[:count],
            *[""] * (3 - count),
            *(given.get(name, "") for name in self.optional),
        ]
        window = op.left_window + 1 or None
        return self.written(
            draft,
            op,
            node,
            inputs,
            scale=op.scale or None,
            do_rotary="cos" in given,
            local_window_size=window,
        )

    def imported(self, source: FileOp) -> Call:
        require_only(source, *self.attributes, "do_rotary", "local_window_size")
        given, window = source.options, source.options.get("local_window_size", -1)
        op: Any = self.op(source, is_causal=True, left_window=window - 1 if window > 0 else -1)
        operands = source.tensors()
        count = len(operands) - len(op.optional)
        own = dict(zip(op.optional, operands[count:], strict=True))
        last, total = own.pop("last").values, int(own.pop("total").values.item())
        length, past = operands[0].shape[1], int(last.max()) + 1 - operands[0].shape[1]
        size = own["past_key"].shape[2] if "past_key" in own else 0
        has_room = 0 <= past <= size - length and past + length <= total <= size
        require(last.min() == last.max() and (has_room or past == size == total - length))
        for name in _PAST if has_room else ():
            require(not own[name].values[:, :, past:].any())
            own[name] = own[name].holding(own[name].values[:, :, :past])

        def with_room(x: Array) -> Array:
            is_cache = has_room and x.ndim == 4
            return np.pad(x, [(0, 0), (0, 0), (0, size - past - length), (0, 0)]) if is_cache else x

        own = {k: x for k, x in own.items() if given.get("do_rotary") or k not in ("cos", "sin")}
        require(max(op.gives) < 3)
        return Call(replace(op, optional=tuple(own)), [*operands[:count], *own.values()], with_room)


class _Rotary(Row):
    """ONNX Runtime's has the positions second, and may give only the first of them."""

    def exported(self, draft: Draft, op: attention.RotaryEmbedding, node: Node) -> str:
        x, cos, *_ = node.inputs
        inputs, turned = list(map(draft.read, node.inputs)), 2 * cos.shape[-1]
        heads, depth = op.heads or x.shape[1], x.shape[-1] // (op.heads or 1)
        is_own = not self.name.startswith(MICROSOFT)
        return draft.node(
            self.name,
            *(inputs if is_own else [inputs[0], inputs[3], *inputs[1:3]]),
            interleaved=op.interleaved,
            num_heads=op.heads or None if is_own else heads,
            rotary_embedding_dim=turned if turned < depth else None,
        )

    def imported(self, source: FileOp) -> Call:
        operands, given = source.tensors(), source.options
        if self.name.startswith(MICROSOFT):
            require_only(source, "interleaved", "num_heads", "rotary_embedding_dim")
            x, positions, *tables = operands
            if len(positions.shape) == 1:
                positions = positions.holding(positions.values + np.arange(x.shape[-2])[None])
            operands = [x, *tables, positions]
        x, cos = operands[:2]
        heads = given.get("num_heads") or x.shape[-1] // (2 * cos.shape[-1])
        depth = x.shape[-1] // (heads if len(x.shape) == 3 else 1)
        require((given.get("rotary_embedding_dim") or depth) == 2 * cos.shape[-1])
        return Call(self.op(source, heads=heads), operands)


_OF_ONNX = {
    "q_num_heads": "heads",
    "kv_num_heads": "kv_heads",
    "left_window_size": "left_window",
    "right_window_size": "right_window",
    "qk_matmul_output_mode": "scores",
    **named("scale", "softcap", "is_causal"),
}
_OF_HEADS = {
    "num_heads": "heads",
    "unidirectional": "is_causal",
    "mask_filter_value": "fill",
    "scale": "scale",
}
_OF_GROUPS = {
    "num_heads": "heads",
    "kv_num_heads": "kv_heads",
    "rotary_interleaved": "interleaved",
    **named("scale", "softcap"),
}
_PAST = ("past_key", "past_value")

ROWS = [
    _Attention(
        "Attention", attention.Attention, _OF_ONNX, required=3, optional=("mask", *_PAST, "lengths")
    ),
    _MultiHead(
        MICROSOFT + "MultiHeadAttention",
        attention.MultiHeadAttention,
        _OF_HEADS,
        required=3,
        optional=("bias", "padding", "mask", *_PAST),
    ),
    _MultiHead(
        MICROSOFT + "Attention",
        attention.ProjectedAttention,
        _OF_HEADS,
        required=2,
        optional=("bias", "padding", "", "mask"),
    ),
    _GroupQuery(
        MICROSOFT + "GroupQueryAttention",
        attention.GroupQueryAttention,
        _OF_GROUPS,
        required=3,
        optional=(*_PAST, "last", "total", "cos", "sin", "", "mask"),
    ),
    _Rotary("RotaryEmbedding", attention.RotaryEmbedding, named("interleaved")),
    _Rotary(MICROSOFT + "RotaryEmbedding", attention.RotaryEmbedding, named("interleaved")),
]

"""Norms in ONNX."""

from collections.abc import Sequence
from typing import Any

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.onnx.ops.images import image_call
from npuvet.formats.onnx.ops.row import MICROSOFT, Draft, Row, named, require_only
from npuvet.graph import Node
from npuvet.ops import norms

_IN_FLOAT32 = 1  # as a `stash_type`


class _Layer(Row):
    def imported(self, source: FileOp) -> Call:
        require(source.options.get("stash_type", _IN_FLOAT32) == _IN_FLOAT32)
        require(self.kind is norms.LayerNorm or len(source.outputs) == 1)
        return super().imported(source)


class _Skip(Row):
    def imported(self, source: FileOp) -> Call:
        require_only(source, "epsilon")
        op: Any = self.op(source)
        require(set(op.gives) <= {0, 3})  # ONNX Runtime declares the statistics, and gives none
        return Call(op, source.tensors())


class _Embedding(Row):
    _ORDER = ("tokens", "segments", "words", "places", "kinds", "gain", "bias", "mask", "positions")
    _ALWAYS = ("tokens", "words", "places", "gain", "bias")

    def inputs(self, draft: Draft, op: Any, node: Node) -> list[str]:
        given = dict(zip(self._ALWAYS + op.optional, map(draft.read, node.inputs), strict=True))
        return [given.get(name, "") for name in self._ORDER]

    def imported(self, source: FileOp) -> Call:
        require_only(source, "epsilon", "mask_index_type")
        given = {name: source.tensor(n) for n, name in enumerate(self._ORDER) if source.has(n)}
        always = [given.pop(name) for name in self._ALWAYS]
        return Call(self.op(source, optional=tuple(given)), [*always, *given.values()])


class _ByChannel(Row):
    images = True

    def exported(self, draft: Draft, op: Any, node: Node) -> str | Sequence[str]:
        draft.require_opset(21 if self.kind is norms.GroupNorm else 1)
        return super().exported(draft, op, node)

    def imported(self, source: FileOp) -> Call:
        (x, *others), given = source.tensors(), source.options
        require(given.get("stash_type", _IN_FLOAT32) == _IN_FLOAT32)
        if self.kind is norms.BatchNorm:
            require(
                given["opset"] >= 7 and given.get("spatial", 1) and not given.get("training_mode")
            )
        # Before opset 21, a group norm had a gain for each group.
        others = [
            each.holding(each.values.repeat(x.shape[1] // each.values.size)) for each in others
        ]
        own = {"groups": x.shape[1]} if self.kind is norms.InstanceNorm else {}
        return image_call(self.op(source, **own), x, *others)


class _MeanVariance(Row):
    def exported(self, draft: Draft, op: norms.MeanVarianceNorm, node: Node) -> str:
        epsilon = None if op.epsilon == norms.MeanVarianceNorm.epsilon else op.epsilon
        return draft.node(self.name, draft.read(node.inputs[0]), axes=op.axes, epsilon=epsilon)

    def imported(self, source: FileOp) -> Call:
        x, axes = source.tensor(0), source.options.get("axes", (0, 2, 3))
        return Call(self.op(source, axes=axes or tuple(range(len(x.shape)))), [x])


_EPSILON, _OVER = named("epsilon"), named("axis", "epsilon")
_TINY = {"epsilon": 1e-12}

ROWS = [
    _Layer("LayerNormalization", norms.LayerNorm, _OVER),
    _Layer("RMSNormalization", norms.RmsNorm, _OVER),
    _Layer("SimplifiedLayerNormalization", norms.RmsNorm, _OVER),
    _Skip(
        MICROSOFT + "SkipLayerNormalization",
        norms.SkipLayerNorm,
        _EPSILON,
        _TINY,
        required=3,
        optional=("bias", "skip_bias"),
    ),
    _Skip(
        MICROSOFT + "SkipSimplifiedLayerNormalization",
        norms.SkipRmsNorm,
        _EPSILON,
        _TINY,
        required=3,
        optional=("skip_bias",),
    ),
    _Embedding(MICROSOFT + "EmbedLayerNormalization", norms.EmbedLayerNorm, _EPSILON),
    _ByChannel("BatchNormalization", norms.BatchNorm, _EPSILON),
    _ByChannel("InstanceNormalization", norms.InstanceNorm, _EPSILON),
    _ByChannel("GroupNormalization", norms.GroupNorm, {"num_groups": "groups", **_EPSILON}),
    _ByChannel("LRN", norms.LocalResponseNorm, named("size", "alpha", "beta", "bias")),
    Row("LpNormalization", norms.LpNorm, named("axis", "p")),
    _MeanVariance("MeanVarianceNormalization", norms.MeanVarianceNorm, _EPSILON),
]

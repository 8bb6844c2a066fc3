"""Pools in ONNX."""

from collections.abc import Sequence

from npuvet.formats.importing import Call, FileOp
from npuvet.formats.onnx.nodes import POOLS_SETTLED
from npuvet.formats.onnx.ops.images import export_window, image_call, import_window
from npuvet.formats.onnx.ops.row import Draft, Row, named, require_expressible
from npuvet.graph import Node
from npuvet.ops import reduction
from npuvet.ops.pooling import AveragePool, LpPool, MaxPool, MaxPoolWithIndices, Pool
from npuvet.ops.window import AutoPad, Slide


class _Pool(Row):
    images = True

    def exported(self, draft: Draft, op: Pool, node: Node) -> str | Sequence[str]:
        (x,), paths = node.inputs, op.slides(node.inputs[0].shape)
        require_expressible(not getattr(op, "mean", False), "Lp pool that averages")
        if op.ceil and any(map(_drops_a_window, paths)):
            draft.require_opset(POOLS_SETTLED)
        dilations = op.dilation if max(op.dilation) > 1 else None
        return self.written(
            draft, op, node, [draft.read(x)], **export_window(op, paths), dilations=dilations
        )

    def imported(self, source: FileOp) -> Call:
        x, row = source.tensor(0), _WITH_INDICES if len(source.outputs) > 1 else self
        window = import_window(source.options, x)
        if window["auto_pad"] is not AutoPad.NOTSET:  # where it would count, the op is disputed
            window["ceil"] = False
        return image_call(row.op(source, kernel=source.options["kernel_shape"], **window), x)


def _drops_a_window(slide: Slide) -> bool:
    """Whether rounding up would add a window that starts past the input."""
    return (slide.positions - 1) * slide.stride + slide.extent < slide.size + sum(slide.pads)


class _Global(Row):
    images = True

    def imported(self, source: FileOp) -> Call:
        x = source.tensor(0)
        return image_call(
            self.op(source, axes=tuple(range(1, len(x.shape) - 1)), keep_dims=True), x
        )


_CEIL = {"ceil_mode": "ceil"}
_WITH_INDICES = _Pool("MaxPool", MaxPoolWithIndices, {**_CEIL, **named("storage_order")})

ROWS = [
    _Pool("MaxPool", MaxPool, _CEIL),
    _WITH_INDICES,
    _Pool("AveragePool", AveragePool, {**_CEIL, "count_include_pad": "count_pads"}),
    _Pool("LpPool", LpPool, {**_CEIL, **named("p")}),
    _Global("GlobalAveragePool", reduction.GlobalAveragePool),
    _Global("GlobalMaxPool", reduction.GlobalMaxPool),
    _Global("GlobalLpPool", reduction.GlobalLpPool, named("p")),
]

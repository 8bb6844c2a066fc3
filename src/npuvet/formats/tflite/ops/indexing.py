"""The ops of TFLite that move data by the places that an operand holds."""

import math
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, counted, require
from npuvet.formats.network import MOST_TENSOR_VALUES
from npuvet.formats.tflite.ops.row import Export, Row, numbers, require_expressible
from npuvet.graph import Node
from npuvet.ops import filling, gathering, scattering
from npuvet.ops.regrouping import ReverseSequence
from npuvet.ops.scattering import Combination
from npuvet.tensor import Array, DType


def _require_from_the_start(op: Any) -> None:
    require_expressible(not op.wraps, "index that counts from the end")


class _Gather(Row):
    def exported(self, op: Any, node: Node) -> Export:
        _require_from_the_start(op)
        has_field = self.name == "GATHER"
        require_expressible(has_field or not op.batch_dims, "GATHER_ND with batch_dims")
        return Export(since=5 if op.batch_dims else 1)

    def imported(self, source: FileOp) -> Call:
        require((source.array(1) >= 0).all())
        batch = getattr(source.options, "batchDims", 0)
        return self.call(source, batch_dims=batch + source.array(1).ndim * (batch < 0))


class _Lookup(Row):
    def exported(self, op: gathering.EmbeddingLookup, node: Node) -> Export:
        (table, places), own = node.inputs, node.inputs[0].quantization
        require_expressible(
            op.dtype is DType.FLOAT32 and len(places.shape) == 1, "lookup but of a list, to float32"
        )
        require_expressible(not own.zero_point and not own.zero_points, "table with zero points")
        is_whole = (
            table.dtype is DType.INT4 and not table.shape[1] % own.block if own.block else True
        )
        require_expressible(is_whole, "blocks but whole ones of int4")
        return Export(inputs=[places, table], since=3 if len(own.scales) > 1 else 1)

    def imported(self, source: FileOp) -> Call:
        places, table = source.tensors()
        is_moved = table.dtype is source.outputs[0].dtype
        require((places.values >= 0).all() and (is_moved or table.dtype is not DType.UINT8))
        return Call(
            gathering.Gather(axis=0) if is_moved else gathering.EmbeddingLookup(), [table, places]
        )


class _Scatter(Row):
    """It adds its updates to zeros."""

    def exported(self, op: scattering.ScatterNd, node: Node) -> Export:
        x, indices, updates = node.inputs
        require_expressible(
            x.data is not None and indices.dtype is DType.INT32, "scatter but onto zeros, by int32"
        )
        _require_from_the_start(op)
        return Export(inputs=[indices, updates, numbers(node, "shape", x.shape)])

    def imported(self, source: FileOp) -> Call:
        indices, updates = source.tensors(2)
        require(
            not updates.is_scaled
            and (indices.values >= 0).all()
            and math.prod(source.numbers(2)) <= MOST_TENSOR_VALUES
        )
        zeros = updates.holding(np.zeros(source.numbers(2), updates.values.dtype))
        return Call(scattering.ScatterNd(reduction=Combination.ADD), [zeros, indices, updates])


class _OneHot(Row):
    def exported(self, op: gathering.OneHot, node: Node) -> Export:
        (off, on, indices), rank = node.inputs, len(node.outputs[0].shape)
        _require_from_the_start(op)
        return Export(
            {"axis": -1 if op.axis == -1 else op.axis % rank},
            [indices, numbers(node, "depth", op.depth), on, off],
        )

    def imported(self, source: FileOp) -> Call:
        indices, _, on, off = source.tensors()
        values = (x.holding(x.values.reshape(())) for x in (off, on))
        return Call(
            gathering.OneHot(depth=source.numbers(1)[0], axis=source.options.axis),
            [*values, indices],
        )


class _Update(Row):
    def exported(self, op: scattering.UpdateSlice, node: Node) -> Export:
        return Export(since=2 if node.inputs[2].dtype is DType.INT64 else 1)


class _Range(Row):
    def imported(self, source: FileOp) -> Call:
        return counted(source)


def _where(source: FileOp) -> Array:
    return np.argwhere(source.array(0)).astype(np.int64)


_WHOLE = "int32 int64"

ROWS = [
    _Gather(
        "GATHER",
        gathering.Gather,
        (1, 2, 4, 1),
        "Gather",
        {"axis": "axis", "batchDims": "batch_dims"},
        also=f"{_WHOLE} bool:3 float16 bfloat16",
    ),
    _Gather(
        "GATHER_ND",
        gathering.GatherNd,
        (1, 1, 3, 1),
        "GatherNd",
        also=f"{_WHOLE} bool:5 float16 bfloat16",
    ),
    _Lookup("EMBEDDING_LOOKUP", gathering.EmbeddingLookup, (0, 1, 0, 0), also="int4:4"),
    _Scatter("SCATTER_ND", scattering.ScatterNd, (0, 0, 0, 1), "ScatterNd", also=_WHOLE),
    _OneHot("ONE_HOT", gathering.OneHot, (0, 0, 0, 1), "OneHot", also=f"{_WHOLE} bool"),
    Row(
        "REVERSE_SEQUENCE",
        ReverseSequence,
        (1, 0, 1, 1),
        "ReverseSequence",
        {"batchDim": "batch_axis", "seqDim": "time_axis"},
        also=_WHOLE,
    ),
    _Update(
        "DYNAMIC_UPDATE_SLICE",
        scattering.UpdateSlice,
        (0, 1, 4, 1),
        "DynamicUpdateSlice",
        also=f"{_WHOLE} bool float16:3 bfloat16:6",
    ),
    _Range("RANGE", filling.Range, (0, 0, 0, 1), "Range", also="int32 int64:2"),
    Row("WHERE", make=_where),
]

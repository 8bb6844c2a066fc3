"""The ops of TFLite that combine values along axes: pools, reductions, softmax and resizing."""

from functools import partial

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.tflite.ops.row import (
    Export,
    Row,
    export_window,
    followed_by,
    import_window,
    require_expressible,
)
from npuvet.formats.tflite.types import TYPES
from npuvet.graph import Node
from npuvet.ops import reduction
from npuvet.ops.pooling import AveragePool, MaxPool
from npuvet.ops.resize import Coordinates, Nearest, Resize, ResizeBilinear, ResizeNearest
from npuvet.ops.softmax import Softmax


class _Pool(Row):
    def exported(self, op: AveragePool | MaxPool, node: Node) -> Export:
        require_expressible(not op.ceil, "ceil mode")
        counts_pads = isinstance(op, AveragePool) and op.count_pads
        require_expressible(not counts_pads, "average that counts the padding")
        height, width = op.kernel
        return Export({**export_window(op), "filterHeight": height, "filterWidth": width})

    def imported(self, source: FileOp) -> Call:
        window, options = import_window(source.options), source.options
        return self.call(source, **window, kernel=(options.filterHeight, options.filterWidth))


class _Reduction(Row):
    def exported(self, op: reduction.Reduction, node: Node) -> Export:
        if op.gives_indices:
            fields = {"outputType": TYPES[node.outputs[0].dtype].code}
            return Export(fields, followed_by(node, axis=op.axes[0]))
        return Export()

    def imported(self, source: FileOp) -> Call:
        rank = source.array(0).ndim
        return self.call(source, axes=tuple({axis % rank for axis in source.numbers(1)}))


class _Softmax(Row):
    def exported(self, op: Softmax, node: Node) -> Export:
        is_last = op.axis in (-1, len(node.inputs[0].shape) - 1)
        require_expressible(is_last, "softmax but over the last axis")
        return Export()


class _Resize(Row):
    def exported(self, op: Resize, node: Node) -> Export:
        is_pytorch = op.coordinates is Coordinates.PYTORCH_HALF_PIXEL
        require_expressible(not is_pytorch, "pytorch_half_pixel coordinates")
        centres = op.coordinates is Coordinates.HALF_PIXEL
        corners = op.coordinates is Coordinates.ALIGN_CORNERS
        since = 3 if centres else 1
        if isinstance(op, ResizeNearest):
            require_expressible(op.nearest is Nearest.USUAL, f"nearest mode {op.nearest.value}")
            since = 3 if corners else since
        return Export({"alignCorners": corners, "halfPixelCenters": centres}, since=since)

    def imported(self, source: FileOp) -> Call:
        corners = getattr(source.options, "alignCorners", False)
        centres = getattr(source.options, "halfPixelCenters", False)
        require(not (corners and centres) and len(source.numbers(1)) == 2)
        other = Coordinates.HALF_PIXEL if centres else Coordinates.ASYMMETRIC
        return self.call(source, coordinates=Coordinates.ALIGN_CORNERS if corners else other)


_reducer = partial(_Reduction, operands=["axes"])
_resize = partial(_Resize, operands=["size"])
_KEEP = {"keepDims": "keep_dims"}

ROWS = [
    _Pool("MAX_POOL_2D", MaxPool, (1, 2, 3, 1), "Pool2D"),
    _Pool("AVERAGE_POOL_2D", AveragePool, (1, 2, 3, 1), "Pool2D"),
    _reducer("MEAN", reduction.Mean, (1, 2, 3, 1), "Reducer", _KEEP),
    _reducer("SUM", reduction.Sum, (1, 2, 1, 1), "Reducer", _KEEP),
    _reducer("REDUCE_MAX", reduction.ReduceMax, (1, 2, 3, 1), "Reducer", _KEEP),
    _reducer("ARG_MAX", reduction.ArgMax, (1, 2, 0, 1), "ArgMax"),
    _Softmax("SOFTMAX", Softmax, (1, 2, 3, 1), "Softmax", {"beta": "beta"}),
    _resize("RESIZE_BILINEAR", ResizeBilinear, (1, 2, 4, 1), "ResizeBilinear"),
    _resize("RESIZE_NEAREST_NEIGHBOR", ResizeNearest, (1, 2, 4, 1), "ResizeNearestNeighbor"),
]

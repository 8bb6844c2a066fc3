"""Pools and resizing in TFLite."""

from functools import partial

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.tflite.ops.row import (
    Export,
    Row,
    export_window,
    import_window,
    require_expressible,
)
from npuvet.graph import Node
from npuvet.ops.pooling import AveragePool, LpPool, MaxPool, Pool
from npuvet.ops.resize import Coordinates, Nearest, Resize, ResizeBilinear, ResizeNearest


class _Pool(Row):
    def exported(self, op: Pool, node: Node) -> Export:
        require_expressible(not op.ceil, "ceil mode")
        counts_pads = isinstance(op, AveragePool) and op.count_pads
        require_expressible(not counts_pads, "average that counts the padding")
        require_expressible(len(op.kernel) == 2, "pool but of images")
        require_expressible(op.dilation == (1, 1), "dilation")
        require_expressible(getattr(op, "mean", True), "Lp pool that sums")
        height, width = op.kernel
        return Export({**export_window(op), "filterHeight": height, "filterWidth": width})

    def imported(self, source: FileOp) -> Call:
        window, options = import_window(source.options), source.options
        window |= {"mean": True} if self.kind is LpPool else {}
        return self.call(source, **window, kernel=(options.filterHeight, options.filterWidth))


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


_resize = partial(_Resize, operands=["size"])

ROWS = [
    _Pool("MAX_POOL_2D", MaxPool, (1, 2, 3, 1), "Pool2D"),
    _Pool("AVERAGE_POOL_2D", AveragePool, (1, 2, 3, 1), "Pool2D"),
    _Pool("L2_POOL_2D", LpPool, (0, 0, 0, 1), "Pool2D"),
    _resize("RESIZE_BILINEAR", ResizeBilinear, (1, 2, 4, 1), "ResizeBilinear"),
    _resize(
        "RESIZE_NEAREST_NEIGHBOR",
        ResizeNearest,
        (1, 2, 4, 1),
        "ResizeNearestNeighbor",
        also="float16 bfloat16",
    ),
]

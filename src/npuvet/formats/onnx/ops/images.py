"""What the rows of ops on images share. ONNX has the channels second, and npuvet's ops last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, require, transposed
from npuvet.graph import Op
from npuvet.ops.window import AutoPad, Slide
from npuvet.tensor import Array, Tensor


def channels_last(x: Tensor) -> Tensor:
    return transposed(x, (0, *range(2, len(x.shape)), 1))


def channels_first(values: Array) -> Array:
    return np.moveaxis(values, -1, 1)


def image_call(op: Op, x: Tensor, *others: Tensor) -> Call:
    return Call(op, [channels_last(x), *others], channels_first)


def import_window(given: dict[str, Any], x: Tensor) -> dict[str, Any]:
    count = len(x.shape) - 2
    require(1 <= count <= 3)
    return {
        "stride": given.get("strides") or (1,) * count,
        "dilation": given.get("dilations") or (1,) * count,
        "pads": given.get("pads") or (0,) * 2 * count,
        "auto_pad": AutoPad(given.get("auto_pad", "NOTSET").lower() or "notset"),
    }


def export_window(op: Any, paths: Sequence[Slide]) -> dict[str, Any]:
    own = {"kernel_shape": [path.kernel for path in paths], "strides": op.stride}
    if op.auto_pad is not AutoPad.NOTSET:
        return own | {"auto_pad": op.auto_pad.name}
    return own | {"pads": [path.pads[side] for side in (0, 1) for path in paths]}

"""What the rows of ops on images share. ONNX has the channels first, and npuvet's ops last."""

from collections.abc import Sequence
from typing import Any

from npuvet.formats.importing import Call, require, transposed
from npuvet.graph import Op
from npuvet.ops.window import Padding, Slide
from npuvet.tensor import Array, Tensor


def as_image(x: Tensor) -> Tensor:
    """A signal, or its kernel, as an image whose width is 1."""
    require(len(x.shape) in (3, 4))
    return x.holding(x.values[..., None]) if len(x.shape) == 3 else x


def image_call(op: Op, x: Tensor, *others: Tensor) -> Call:
    def restore(image: Array) -> Array:
        image = image.transpose(0, 3, 1, 2)
        return image[..., 0] if len(x.shape) == 3 else image

    return Call(op, [transposed(as_image(x), (0, 2, 3, 1)), *others], restore)


def pair(numbers: Sequence[int] | None, filler: int = 1) -> tuple[int, int]:
    height, width = [*(numbers or ()), filler, filler][:2]
    return height, width


def import_window(given: dict[str, Any], x: Tensor, kernel: Sequence[int]) -> dict[str, Any]:
    stride, dilation = pair(given.get("strides")), pair(given.get("dilations"))
    pads, mode = given.get("pads", ()), given.get("auto_pad", "NOTSET")
    before, after = pair(pads[: len(pads) // 2], 0), pair(pads[len(pads) // 2 :], 0)
    if mode.startswith("SAME"):
        axes = zip(pair(x.shape[2:]), pair(kernel), stride, dilation, strict=True)
        early, late = zip(*(Slide(*axis, Padding.SAME).pads for axis in axes), strict=True)
        before, after = map(pair, (early, late) if mode == "SAME_UPPER" else (late, early))
    return {"stride": stride, "pads": (*before, *after)}


def export_pads(down: Slide, across: Slide) -> list[int]:
    return [down.pads[0], across.pads[0], down.pads[1], across.pads[1]]

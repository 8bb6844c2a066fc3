"""The geometry of a window that slides over an image."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import DTypeLike

from npuvet.ops.fields import Index
from npuvet.ops.space import Choices
from npuvet.tensor import Array, Shape

Pair = tuple[int, int]  # height, width
Pads = tuple[Index, Index, Index, Index]  # top, left, bottom, right
NO_PADS = (0, 0, 0, 0)


class Padding(enum.Enum):
    VALID = "valid"
    SAME = "same"


@dataclass(frozen=True)
class Slide:
    """A window's path along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    padding: Padding
    given: Pair = (0, 0)  # explicit padding, under VALID
    ceil: bool = False  # whether a last window may hang over the end, if it starts on the input

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @cached_property
    def positions(self) -> int:
        """The size of the output, which is below 1 if the window does not fit."""
        if self.padding is Padding.SAME:
            return (self.size - 1) // self.stride + 1
        steps, rest = divmod(self.size + sum(self.given) - self.extent, self.stride)
        overhangs = self.ceil and steps >= 0 and rest > 0
        return steps + 1 + (overhangs and (steps + 1) * self.stride < self.size + self.given[0])

    @cached_property
    def pads(self) -> Pair:
        """Padding before and after, without any overhang. Under SAME an odd one out goes after."""
        if self.padding is Padding.VALID:
            return self.given
        total = max(self._reach - self.size, 0)
        return total // 2, total - total // 2

    @cached_property
    def padded(self) -> int:
        return max(self.size + sum(self.pads), self._reach)

    @property
    def _reach(self) -> int:
        return (self.positions - 1) * self.stride + self.extent


@lru_cache(maxsize=256)  # a case asks for its own many times over
def slides(
    x: Shape,
    kernel: Shape,
    stride: Pair,
    dilation: Pair,
    padding: Padding,
    pads: Pads,
    ceil: bool = False,
) -> tuple[Slide, Slide]:
    """The paths down and across an image. Raises ValueError if there are none."""
    if min(pads) < 0 or (padding is Padding.SAME and (any(pads) or ceil)):
        raise ValueError("pads cannot be negative, and with ceil they need padding=valid")
    down = Slide(x[1], kernel[0], stride[0], dilation[0], padding, (pads[0], pads[2]), ceil)
    across = Slide(x[2], kernel[1], stride[1], dilation[1], padding, (pads[1], pads[3]), ceil)
    if down.positions < 1 or across.positions < 1:
        raise ValueError("the kernel is larger than the input, which needs padding=same")
    return down, across


def windows(x: Array, down: Slide, across: Slide, dtype: DTypeLike, fill: float = 0) -> Array:
    """A view of the padded image as [batch, row, column, tap row, tap column, channel]."""
    batch, height, width, channels = x.shape
    top, left = down.pads[0], across.pads[0]
    padded = np.empty((batch, down.padded, across.padded, channels), dtype)
    if padded.shape != x.shape:
        padded.fill(fill)
    padded[:, top : top + height, left : left + width] = x
    image, row, column, channel = padded.strides
    shape = (batch, down.positions, across.positions, down.kernel, across.kernel, channels)
    moves = row * down.stride, column * across.stride, row * down.dilation, column * across.dilation
    return np.ndarray(shape, dtype, padded, 0, (image, *moves, channel))


def _roomy(size: int, kernel: int, dilation: int, padding: Padding) -> int:
    """The size, grown if the window would not fit, or would land on nothing but padding."""
    if padding is Padding.VALID:
        need = (kernel - 1) * dilation
    else:
        need = 0 if kernel % 2 or dilation == 1 else dilation
    return size + need if size <= need else size


def image_for(choices: Choices) -> tuple[int, int, int, int]:
    """Takes an image's four sizes out of the choices, and makes room in it for their window."""
    batch, height, width, channels = map(choices.pop, ("batch", "height", "width", "channels"))
    kernel, dilation = choices["kernel"], choices.get("dilation", (1, 1))
    height, width = (
        _roomy(size, kernel[axis], dilation[axis], choices["padding"])
        for axis, size in enumerate((height, width))
    )
    return batch, height, width, channels

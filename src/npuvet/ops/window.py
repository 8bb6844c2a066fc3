"""The geometry of a window that slides over an image."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from npuvet.tensor import Array

Pair = tuple[int, int]  # height, width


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

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def positions(self) -> int:
        """The size of the output, which is below 1 if the window does not fit."""
        room = self.size - (self.extent if self.padding is Padding.VALID else 1)
        return room // self.stride + 1

    @property
    def pads(self) -> Pair:
        """Padding before and after. An odd one out goes after."""
        total = max((self.positions - 1) * self.stride + self.extent - self.size, 0)
        return total // 2, total - total // 2

    @property
    def padded(self) -> int:
        return self.size + sum(self.pads)


def windows(x: Array, down: Slide, across: Slide, dtype: type[np.floating[Any]]) -> Array:
    """A view of the zero-padded image as [batch, row, column, tap row, tap column, channel]."""
    batch, height, width, channels = x.shape
    top, left = down.pads[0], across.pads[0]
    padded = np.zeros((batch, down.padded, across.padded, channels), dtype)
    padded[:, top : top + height, left : left + width] = x
    image, row, column, channel = padded.strides
    return as_strided(
        padded,
        (batch, down.positions, across.positions, down.kernel, across.kernel, channels),
        (
            image,
            row * down.stride,
            column * across.stride,
            row * down.dilation,
            column * across.dilation,
            channel,
        ),
        writeable=False,
    )

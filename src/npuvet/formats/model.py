"""A written model, and the layout in which it takes and gives images."""

from dataclasses import dataclass

import numpy as np

from npuvet.tensor import Array


class InexpressibleError(Exception):
    """The format has no way to say this graph. The message gives the reason."""


@dataclass(frozen=True)
class Model:
    content: bytes
    channels_first: bool = (
        False  # whether its tensors of four axes are NCHW, and not the graph's NHWC
    )

    def from_graph(self, array: Array) -> Array:
        moved = self.channels_first and array.ndim == 4
        return np.ascontiguousarray(array.transpose(0, 3, 1, 2)) if moved else array

    def to_graph(self, array: Array) -> Array:
        return array.transpose(0, 2, 3, 1) if self.channels_first and array.ndim == 4 else array

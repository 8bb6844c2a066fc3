"""A written model, and the layout in which it takes and gives images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from npuvet.tensor import Array


class InexpressibleError(Exception):
    """The format has no way to say this graph. The message gives the reason."""


@dataclass(frozen=True)
class Model:
    content: bytes
    channels_first: bool = False  # whether its tensors of 3 axes or more have them second
    constants: Mapping[str, Array] = field(default_factory=dict)  # that are its last inputs
    is_stateful: bool = False  # whether it must be loaded anew for each run

    def inputs(self, run: Sequence[Array]) -> list[Array]:
        """From those of the graph."""
        return [*map(self.from_graph, run), *self.constants.values()]

    def from_graph(self, array: Array) -> Array:
        moved = self.channels_first and array.ndim > 2
        return np.ascontiguousarray(np.moveaxis(array, -1, 1)) if moved else array

    def to_graph(self, array: Array) -> Array:
        return np.moveaxis(array, 1, -1) if self.channels_first and array.ndim > 2 else array

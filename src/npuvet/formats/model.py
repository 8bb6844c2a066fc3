"""A written model, and the layout in which it takes and gives images."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from npuvet.tensor import Array

_Item = TypeVar("_Item")


class InexpressibleError(Exception):
    """The format has no way to say this graph. The message gives the reason."""


@dataclass(frozen=True)
class Model:
    content: bytes
    constants: Mapping[str, Array] = field(default_factory=dict)  # that are its last inputs
    is_stateful: bool = False  # whether it must be loaded anew for each run
    # The places of the inputs, and of the outputs, that have their channels second.
    moved_inputs: Collection[int] = ()
    moved_outputs: Collection[int] = ()

    def inputs(self, run: Sequence[Array]) -> list[Array]:
        """From those of the graph."""
        own = (channels_first(x) if n in self.moved_inputs else x for n, x in enumerate(run))
        return [*own, *self.constants.values()]

    def output(self, number: int, array: Array) -> Array:
        """From that of the graph."""
        return channels_first(array) if number in self.moved_outputs else array

    def to_graph(self, outputs: Sequence[Array]) -> list[Array]:
        return [
            np.moveaxis(x, 1, -1) if n in self.moved_outputs and x.ndim > 2 else x
            for n, x in enumerate(outputs)
        ]


def channels_first(array: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, -1, 1)) if array.ndim > 2 else array


def member_prefix(number: int) -> str:
    """Of every name that belongs to this member of a pack."""
    return f"case{number}_"


def members_inputs(inputs: Sequence[Sequence[_Item]], counts: Sequence[int]) -> list[_Item]:
    """In a pack's order: the first so many of each member, and then the constants of each."""
    pairs = list(zip(inputs, counts, strict=True))
    own = [item for items, count in pairs for item in items[:count]]
    return own + [item for items, count in pairs for item in items[count:]]

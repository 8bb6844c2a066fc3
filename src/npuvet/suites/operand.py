"""An operand of an op of a real model, and what can be told of that op before the model runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuvet.formats.network import Edge, Network, Operation
from npuvet.tensor import Array, Shape

# These give their first operand's values in the same order.
RESHAPES = {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
RESHAPES |= {"CAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE"}
RESHAPES |= {"DequantizeLinear", "QuantizeLinear", "DEQUANTIZE", "QUANTIZE"}
REPEATS = {"Expand", "Tile", "BROADCAST_TO", "TILE"}
RANGES = {"Range", "RANGE"}


class UnknownError(LookupError):
    """The file does not tell a shape."""


@dataclass(frozen=True)
class Operand:
    network: Network
    operation: Operation
    place: int
    makers: Mapping[Edge, Operation]
    given: Mapping[Edge, Shape]
    """The shapes of the model's inputs."""

    @property
    def edge(self) -> Edge:
        edge = self.operation.inputs[self.place]
        assert edge is not None
        return edge

    @property
    def is_integer(self) -> bool:
        return "int" in self.edge.type and not self.edge.is_scaled

    @property
    def count(self) -> int:
        return math.prod(self.shape(self.place))

    def beside(self, place: int) -> Edge | None:
        inputs = self.operation.inputs
        return inputs[place] if place < len(inputs) else None

    def shape(self, place: int) -> Shape:
        """Of any of the op's operands."""
        edge = self.beside(place)
        shape = self.given.get(edge, edge.shape) if edge else None
        if shape is None:
            raise UnknownError
        return shape

    def declared(self, number: int = 0) -> Shape | None:
        """The shape of one of the op's results, if the file fixes it."""
        edge = self.operation.outputs[number]
        return None if edge.free else edge.shape

    def origin(self, place: int) -> Edge | None:
        """The tensor whose values an operand only reshapes or repeats."""
        edge = self.beside(place)
        while edge and (maker := self.makers.get(edge)) and maker.inputs:
            if maker.kind not in RESHAPES and maker.kind not in REPEATS:
                break
            edge = maker.inputs[0]
        return edge

    def constant(self, place: int) -> Array | None:
        """An operand's real values in a row, if the file holds them."""
        edge = self.origin(place)
        values = self.network.constant(edge) if edge and edge.is_constant else None
        if edge and values is None and edge in self.makers:
            values = _listed(self.makers[edge])
        if edge is None or values is None or not values.size:
            return None
        return np.ravel(edge.real(values) if edge.is_scaled else values)

    def positions(self, place: int) -> int | None:
        """If an operand counts along an axis, the size of that, or 0 where that is unknown."""
        edge, values = self.origin(place), self.constant(place)
        if values is not None:
            counts = values.size > 2 and np.array_equal(values, np.arange(values.size))
            return values.size if counts else None
        maker = edge and self.makers.get(edge)
        return edge.size if edge and maker and maker.kind in RANGES else None

    def option(self, name: str, default: int = 0) -> int:
        """An integer attribute of the op, as its own format spells it."""
        native: Any = self.operation.native
        for attribute in getattr(native, "attribute", ()):
            if attribute.name == name:
                return int(attribute.i)
        return int(getattr(getattr(native, "builtinOptions", None), name, default))


def _listed(operation: Operation) -> Array | None:
    """The numbers of a Constant op that has them as an attribute, and not as a tensor."""
    if operation.kind != "Constant":
        return None
    fields = {"value_int": "i", "value_ints": "ints", "value_float": "f", "value_floats": "floats"}
    known = (each for each in operation.native.attribute if each.name in fields)
    return next((np.array(getattr(each, fields[each.name])) for each in known), None)

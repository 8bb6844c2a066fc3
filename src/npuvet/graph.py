"""A small graph of ops that belongs to no model format."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from npuvet.bounds import Bounds
from npuvet.precision import Precision
from npuvet.tensor import Array, DType, Quantization, Shape, Tensor

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # only a type checker needs it, and Python 3.10 lacks it

    def dataclass_transform(**_):
        return lambda kind: kind


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """Every subclass is a frozen dataclass whose fields are given by keyword."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


class Op(Record, abc.ABC):
    """An operation with its attributes. Each method answers with one item for each output."""

    multiplies: ClassVar[bool] = False  # whether its operands' scales multiply
    cancels: ClassVar[bool] = False  # whether operands can cancel, and leave mostly their doubt
    # Whether a batch of its first input, in integers, gives the very bounds of each item alone.
    batches: ClassVar[bool] = False
    fuses: ClassVar[bool] = False  # whether it can take on an activation that follows it
    gives_indices: ClassVar[bool] = False  # and not values
    shares_quantization: ClassVar[bool] = False  # between all its operands and outputs

    @abc.abstractmethod
    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        """The shapes that it gives for inputs of these shapes."""

    @abc.abstractmethod
    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        """The real result, in float64, for the values that the inputs hold."""

    @abc.abstractmethod
    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """What a sound device may store, for any values within the inputs' bounds."""

    def terms(self, inputs: Sequence[Shape]) -> int:
        """How many values it adds up for each output value."""
        return 1

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return DType.INT32 if self.gives_indices else inputs[0].dtype

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization | None:
        """The quantization that its outputs must have, unless a model is free to choose."""
        return None

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """Whether its bounds hold for these types, which a model file has chosen."""
        values = inputs if self.gives_indices else (*inputs, *outputs)
        return all(x.is_computable and x.is_scaled == inputs[0].is_scaled for x in values)


@dataclass(frozen=True)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True)
class Graph:
    """Nodes in an order in which they can run. Images are NHWC."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]

    @cached_property
    def tensors(self) -> list[Tensor]:
        """Every tensor once, the inputs first."""
        used = (tensor for node in self.nodes for tensor in node.inputs + node.outputs)
        return list(dict.fromkeys((*self.inputs, *used)))

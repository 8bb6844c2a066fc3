"""A small graph of ops that belongs to no model format."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from npuvet.bounds import Bounds
from npuvet.precision import Precision
from npuvet.tensor import Array, DType, Quantization, Shape, Tensor, precision_for

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # only a type checker needs it, and Python 3.10 lacks it

    def dataclass_transform(**_):
        return lambda kind: kind


_Self = TypeVar("_Self")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """Every subclass is a frozen dataclass whose fields are given by keyword."""

    def __init_subclass__(cls) -> None:
        # Most ops add no field, and making their methods anew would slow every start.
        is_plain_heir = len(cls.__bases__) == 1 and Record not in cls.__bases__
        if cls.__annotations__ or "__post_init__" in vars(cls) or not is_plain_heir:
            dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def taking(cls: type[_Self], other: object, **more: Any) -> _Self:
        """One whose fields have the values of those of the same names that the other has."""
        own, others = map(_field_names, (cls, type(other)))  # type: ignore[arg-type]
        names = own & others
        return cls(**{name: getattr(other, name) for name in names} | more)


@cache
def _field_names(kind: Any) -> frozenset[str]:
    return frozenset(each.name for each in fields(kind))


class Op(Record, abc.ABC):
    """An operation with its attributes. Each method answers with one item for each output."""

    multiplies: ClassVar[bool] = False  # whether its operands' scales multiply
    cancels: ClassVar[bool] = False  # whether operands can cancel, and leave mostly their doubt
    # Whether a batch of its first input, in integers, gives the very bounds of each item alone.
    batches: ClassVar[bool] = False
    fuses: ClassVar[bool] = False  # whether it can take on an activation that follows it
    gives_indices: ClassVar[bool] = False  # and not values
    shares_quantization: ClassVar[bool] = False  # between all its operands and outputs
    takes_integers: ClassVar[bool] = False  # plain ones, as well as real numbers
    index_operands: ClassVar[tuple[int, ...]] = ()  # the places of those that hold places or flags
    scales_output: ClassVar[bool] = False  # whether its output has a scale, whatever its type
    approximates: ClassVar[bool] = False  # whether even a whole result may be a little off
    elementwise: ClassVar[bool] = False  # whether each result needs only the operands at its place
    jumps: ClassVar[bool] = False  # whether the least change of an operand can move a result far
    clamps: ClassVar[bool] = False  # whether TFLite's kernel holds its result within limits

    @abc.abstractmethod
    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        """The shapes that it gives for inputs of these shapes."""

    @abc.abstractmethod
    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        """The real result for the values that the inputs hold, in float64 or as plain integers."""

    @abc.abstractmethod
    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """What a sound device may store, for any values within the inputs' bounds."""

    def terms(self, inputs: Sequence[Shape]) -> int:
        """How many values it adds up for each output value."""
        return 1

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return inputs[0].dtype

    def output_types(self, inputs: Sequence[Tensor], count: int) -> tuple[DType, ...]:
        """For each of its outputs, where they differ."""
        return (self.output_type(inputs),) * count

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization | None:
        """The quantization that its outputs must have, unless a model is free to choose."""
        return None

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """Whether its bounds hold for these types, which a model file has chosen."""
        values = [x for place, x in enumerate(inputs) if place not in self.index_operands]
        if not all(x.is_whole for x in inputs if x not in values):
            return False
        own = zip(outputs, self.output_types(inputs, len(outputs)), strict=True)
        values += [x for x, usual in own if not x.is_whole or usual is values[0].dtype]
        if self.gives_indices:
            values = values[:1]
        if self.takes_integers and all(x.is_whole for x in values):
            return all(x.dtype.bits != 4 for x in values)
        return all(x.is_computable and x.is_scaled == values[0].is_scaled for x in values)


@dataclass(frozen=True)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def precision(self, claimed: Precision) -> Precision:
        """Weights in a narrower type than the input's do not make the arithmetic narrower."""
        return precision_for((x.dtype for x in (*self.inputs[:1], *self.outputs)), claimed)


@dataclass(frozen=True)
class Spelling:
    """How to write a graph, where a format has several ways that mean the same."""

    opset: int = 0
    """ONNX's, or the next that has the graph. Attributes at their defaults are then left out."""
    operator: str = ""
    """The format's name, in small letters, for another operator that computes the last op."""
    live: bool = False
    """Whether its constants are inputs of the model."""


@dataclass(frozen=True)
class Graph:
    """Nodes in an order in which they can run. Images and signals have their channels last."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    spelling: Spelling = Spelling()
    free: Mapping[Tensor, Mapping[int, str]] = field(default_factory=dict, compare=False)
    """The axes whose sizes change from run to run, each with its name if it has one."""

    @cached_property
    def tensors(self) -> list[Tensor]:
        """Every tensor once, the inputs first."""
        used = (tensor for node in self.nodes for tensor in node.inputs + node.outputs)
        return list(dict.fromkeys((*self.inputs, *used)))

    def resized(self, shapes: Sequence[Shape]) -> Graph:
        """For inputs of these shapes."""
        pairs = zip(self.inputs, shapes, strict=True)
        new = {x: replace(x, shape=shape) for x, shape in pairs if shape != x.shape}
        if not new:
            return self

        def now(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
            return tuple(new.get(x, x) for x in tensors)

        for node in self.nodes:
            found = node.op.shapes([x.shape for x in now(node.inputs)])
            new.update((x, replace(x, shape=y)) for x, y in zip(node.outputs, found, strict=True))
        nodes = tuple(Node(x.op, now(x.inputs), now(x.outputs)) for x in self.nodes)
        return Graph(now(self.inputs), now(self.outputs), nodes, self.spelling)

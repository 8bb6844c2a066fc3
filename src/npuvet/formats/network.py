"""A model file as it is: every tensor and op, whether or not npuvet can compute them."""

from __future__ import annotations

import abc
import copy
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypedDict

import numpy as np

from npuvet.formats.content import Content
from npuvet.formats.format import Format
from npuvet.tensor import (
    BY_NAME,
    UNQUANTIZED,
    Array,
    DType,
    Quantization,
    Shape,
    Tensor,
    known_type,
)

# These are far past any model that runs on one accelerator.
MOST_WEIGHT_BYTES = 1 << 38
MOST_PARTS = 500_000  # tensors, or ops
MOST_TENSOR_VALUES = 1 << 30
MOST_AXES = 32


class MalformedError(Exception):
    """The bytes are not a usable model. The message completes "cannot read FILE: "."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Edge:
    """A tensor of a model file."""

    name: str
    type: str
    """NumPy's name where it has one. Empty if the file does not tell."""
    shape: Shape | None
    """Its sizes, where they are known, for the sizes that the model's inputs have been given."""
    free: Mapping[int, str] = field(default_factory=dict)
    """Of an input or output, the axes that may take any size, each with its name if it has one."""
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0
    stored_bytes: int | None = None
    """For a constant or a model's own state, what it takes in the file."""

    def __post_init__(self) -> None:
        shape = self.shape or ()
        if len(shape) > MOST_AXES or min(shape, default=0) < 0:
            raise MalformedError(f"tensor {self.name[:80]!r} has an impossible shape")
        if self.size > MOST_TENSOR_VALUES:
            raise MalformedError(
                f"tensor {self.name[:80]!r} has {self.size:,} values, "
                f"and the limit is {MOST_TENSOR_VALUES:,}"
            )

    @property
    def dtype(self) -> DType | None:
        return BY_NAME.get(self.type)

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return -(
            -self.size
            * (max(self.dtype.bits, 8 * (self.dtype is DType.BOOL)) if self.dtype else 8)
            // 8
        )

    @property
    def is_constant(self) -> bool:
        return self.stored_bytes is not None

    @property
    def is_plain(self) -> bool:
        """Whether its values can go in and out of a runtime as an array."""
        return not self.type or (self.dtype is not None and self.dtype.bits != 4)

    @property
    def is_scaled(self) -> bool:
        return bool(self.scales)

    def holding(self, data: Array) -> Tensor:
        """As a tensor of a graph."""
        return Tensor(self.name, data.shape, known_type(data.dtype), self.quantization, data)

    @cached_property
    def quantization(self) -> Quantization:
        if not self.scales:
            return UNQUANTIZED
        each = self.zero_points if len(set(self.zero_points)) > 1 else ()
        return Quantization(self.scales, self.zero_points[0], self.axis, zero_points=each)

    def real(self, stored: Array) -> Array:
        """The real numbers that stored values stand for, in float64."""
        if not self.scales:
            return np.asarray(stored, np.float64)
        along = (-1,) + (1,) * (stored.ndim - self.axis - 1) if len(self.scales) > 1 else ()
        zero_points, scales = (np.reshape(x, along) for x in (self.zero_points, self.scales))
        return np.asarray((stored.astype(np.float64) - zero_points) * scales)

    def describe(self) -> str:
        """As in `int8[1, 32, 32, 3]`, with a free axis as its name or `?`."""
        if self.shape is None and not self.free:
            return f"{self.type}[...]"
        sizes = (self.free.get(axis, size) for axis, size in enumerate(self.shape or ()))
        return f"{self.type}[{', '.join('?' if size == '' else str(size) for size in sizes)}]"


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """An op of a model file."""

    index: int
    """Its place in the file. It is negative for a setup that comes from another signature."""
    kind: str
    inputs: tuple[Edge | None, ...]
    outputs: tuple[Edge, ...]
    native: Any
    """The format's own record of it."""
    name: str = ""
    macs: int | None = 0
    """Its multiply-accumulates, unless a shape that they depend on is unknown."""
    is_random: bool = False
    """Whether it draws random numbers, or an op in its branches, loop or function does."""
    has_body: bool = False
    """Whether it runs other ops, as a branch, a loop or a call does."""
    inner_branches: int = 0
    """How many of those choose between branches themselves."""
    is_hybrid: bool = False
    """Whether the file asks for a kernel that quantizes a float operand by itself."""
    dispute: str = ""
    """What the format's own sources disagree on, for an op with these options and sizes."""
    axis: int = 0
    """Of an op that looks indices up in a table, the table's axis."""


class Traits(TypedDict):
    """The fields of an `Operation` that depend on the ops that it runs, as well as on itself."""

    is_random: bool
    has_body: bool
    inner_branches: int
    is_hybrid: bool


Readers = Mapping[Edge | None, Sequence[Operation]]
Group = tuple[Operation, Sequence[Operation]]  # an op, and all that go with it, itself included


@dataclass(frozen=True)
class Form:
    """The type and shape of what a tensor holds. A size, or the rank, that varies is None."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None

    @classmethod
    def of(cls, arrays: Sequence[Array]) -> Form:
        shapes = {array.shape for array in arrays}
        if len(set(map(len, shapes))) > 1:
            return cls(arrays[0].dtype, None)
        axes = zip(*shapes, strict=True)
        return cls(arrays[0].dtype, tuple(a[0] if len(set(a)) == 1 else None for a in axes))


@dataclass(frozen=True, kw_only=True)
class Cut:
    """Some of a model's operations, as a model of their own."""

    operations: Sequence[Operation]
    inputs: Sequence[Edge]
    outputs: Sequence[Edge]
    forms: Mapping[Edge, Form]
    """What its inputs and outputs hold. The others stay as the file declares them."""
    fixed: Mapping[Edge, Array]
    """Tensors that the model computes, and that the cut has as constants."""
    seed: int | None = None
    """For its random ops, so that they draw the same each time that it is loaded."""

    def seed_at(self, *place: object) -> int:
        """The seed of the op at a place in the file. It is never 0, and float32 can hold it."""
        return 1 + zlib.crc32(repr((self.seed, *place)).encode()) % (2**24 - 1)


class Ports:
    """A model as seen from outside: what goes in and what comes out."""

    format: ClassVar[Format]

    inputs: Sequence[Edge]
    outputs: Sequence[Edge]
    _content: Content  # as it was read
    is_stateful: bool = False
    """Whether one run leaves something behind for the next."""
    label: str = ""
    """What tells it from the other parts of its file."""
    left_out: Sequence[str] = ()
    """The parts of its file that are not run, each in words, such as "signature decode"."""

    @property
    def content(self) -> Content:
        """The whole model, for a runtime."""
        return self._content

    @property
    def names(self) -> tuple[Sequence[str], Sequence[str]]:
        """By which a caller knows its inputs, and its outputs."""
        return unique_names(self.inputs, "input"), unique_names(self.outputs, "output")


class Network(Ports, abc.ABC):
    """A model whose ops can be read and cut apart. They are in the order in which they run."""

    operations: Sequence[Operation]
    parameter_bytes: int
    signatures: Sequence[str] = ()
    """The names of the ways in which its file can be called."""
    other_signatures: Sequence[str] = ()
    """One of those for each graph of the file besides this one."""

    @abc.abstractmethod
    def constant(self, edge: Edge) -> Array | None:
        """A constant's values, unless they are packed in a way that NumPy has no type for."""

    @abc.abstractmethod
    def cut(self, cut: Cut) -> Content:
        """The operations keep their own options, versions and weights."""

    def with_fixed_draws(self) -> Network:
        """With the same numbers on every run from the random ops inside its branches and loops."""
        return self

    def with_flag(self, flag: Edge, value: bool) -> Network:
        """With the ops of the branch that this input chooses, in place of the op that branches."""
        return self

    def with_variables(self) -> tuple[Network, Network]:
        """Of one that `is_stateful`, a model that has its state as last inputs and last outputs,
        and a model with no inputs that gives the first state. Raises MalformedError."""
        raise NotImplementedError

    def only(self, cut: Cut) -> Network:
        """The cut as a model, whose ops keep their indices."""
        network = copy.copy(self)
        network.operations, network.inputs, network.outputs = (
            cut.operations,
            cut.inputs,
            cut.outputs,
        )
        network._content = vars(network)["content"] = self.cut(cut)  # a reader may cache it
        return network

    def peak_bytes(self) -> int:
        """The most that its activations take at once, if each is freed after its last use."""
        last = {x: op for op in self.operations for x in (*op.outputs, *op.inputs) if x}
        kept, live = set(self.outputs), {edge: edge.bytes for edge in self.inputs}
        peak = held = sum(live.values())
        for operation in self.operations:
            # What an op makes from constants alone is a parameter.
            if operation.is_random or any(edge in live for edge in operation.inputs):
                live.update((edge, edge.bytes) for edge in operation.outputs)
                held += sum(edge.bytes for edge in operation.outputs)
            peak = max(peak, held)
            for edge in (*operation.inputs, *operation.outputs):
                if edge in live and last[edge] is operation and edge not in kept:
                    held -= live.pop(edge)
        return peak

    def grouped(self, live: Sequence[Operation], readers: Readers) -> Iterable[Group]:
        """These operations, with those together that a device takes as one op."""
        return ((operation, [operation]) for operation in live)

    def may_need_setup(self, operation: Operation) -> bool:
        """Whether it may use a variable or a table, which an op with no operands fills."""
        return False

    def signature(self, name: str) -> Network:
        """As a model of its own. Raises MalformedError if it cannot be run as one."""
        raise KeyError(name)

    def sized(self, shapes: Sequence[Shape]) -> Network:
        """The same model, with what can be told of its tensors if its inputs have these shapes."""
        return self


def unique_names(edges: Sequence[Edge], role: str) -> list[str]:
    """Their own names if those tell them apart, and otherwise `input0`, `input1` and so on."""
    names = [edge.name for edge in edges]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"{role}{number}" for number in range(len(edges))]


def require_count(count: int, what: str) -> None:
    if count > MOST_PARTS:
        raise MalformedError(f"it has {count:,} {what}, and the limit is {MOST_PARTS:,}")


def require_weights(size: int) -> None:
    if size > MOST_WEIGHT_BYTES:
        raise MalformedError(f"it has {size:,} bytes of weights, and the limit is 256 GiB")


def require_order(network: Network) -> None:
    """Each tensor is made once, before it is read."""
    made = set(network.inputs)
    for operation in network.operations:
        for edge in operation.inputs:
            if edge and not edge.is_constant and edge not in made:
                raise MalformedError(
                    f"op {operation.index} reads {edge.name[:80]!r}, which no earlier op makes"
                )
        if not made.isdisjoint(operation.outputs):
            raise MalformedError(f"op {operation.index} writes a tensor that is already made")
        made.update(operation.outputs)
    if not network.outputs:
        raise MalformedError("it has no outputs")
    for edge in network.outputs:
        if not edge.is_constant and edge not in made:
            raise MalformedError(f"no op makes its output {edge.name[:80]!r}")

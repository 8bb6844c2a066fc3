"""The seam between an op's cases and the suites that choose them and fill them with data."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from npuvet.graph import Node, Op, Record
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import Operand, Role, named
from npuvet.ops.space import Choices, Space
from npuvet.ops.window import Slide
from npuvet.tensor import COMPUTED, DType, Shape, Tensor

# The limits of a case, well above any layer of a network that runs on an edge device.
MOST_ACTIVATIONS = 1 << 24
MOST_WEIGHTS = 1 << 26
MOST_PRODUCTS = 1 << 36
MOST_TERMS = 1 << 23  # of one sum: any more could overflow int32 whatever the weights


class Builder(Protocol):
    """Draws the data of a case and fits its scales, while a spec says what to connect."""

    @property
    def dtype(self) -> DType:
        """The type of the case."""

    def operand(
        self,
        shape: Shape,
        *,
        terms: int = 1,
        activation: Activation = Activation.NONE,
        reach: float | None = None,
        gains: Sequence[float] = (1,),
        positive: bool = False,
        like: Tensor | None = None,
        constant: bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        """A new input or constant, of the case's type unless `dtype` is given.

        `terms` of its values go into each output. Its real values go up to about `reach`, or else
        past the limits of `activation`, times one of `gains`. It copies the quantization of
        `like`.
        """

    def indices(self, size: int, shape: Shape) -> Tensor:
        """A constant of int32 places on an axis of this size."""

    def weighted(
        self,
        op: DotProduct,
        x: Tensor,
        weights: Shape,
        *,
        bias: bool,
        reach: float | None = None,
        whole: bool = False,
    ) -> Tensor:
        """Apply an op with new weights, and return its fitted output.

        Its real values go up to about `reach`, if that is given. It is fitted to a
        sample, unless later ops need the `whole` of it.
        """

    def apply(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Apply an op and return its fitted outputs."""


class OpSpec(Record, abc.ABC):
    """An op with its sizes: the part of a case that is the op's own.

    Fields are the words of the case's id, and their types say what they are: see `ops.fields`. A
    field at its default is left out, so a new field with a default keeps old ids as they are.
    Impossible values raise ValueError.
    """

    name: ClassVar[str]
    types: ClassVar[tuple[DType, ...]] = COMPUTED
    weighted: ClassVar[bool] = False  # whether it has weights, which int8 may scale per channel

    @abc.abstractmethod
    def build(self, builder: Builder) -> Sequence[Tensor]:
        """Add its ops to a new graph and return the graph's outputs."""

    @property
    @abc.abstractmethod
    def output(self) -> Shape:
        """The shape of its first output."""

    @property
    def footprint(self) -> int:
        """How many values its largest input or output has."""
        return max(map(math.prod, (*self.operand_shapes.values(), self.output)))

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        """Under their fields' names. Constant operands count, and weights do not."""
        return {name: getattr(self, name) for name in named(type(self), Role.OPERAND)}

    @property
    def slides(self) -> Sequence[Slide]:
        """Its window's paths down and across, if it has a window."""
        return ()

    @property
    def terms(self) -> int:
        """How many input values go into each output value."""
        return 1

    @property
    def work(self) -> int:
        return math.prod(self.output) * self.terms

    def require_limits(self, weights: Shape = ()) -> None:
        for what, count, limit in (
            ("values in a tensor", self.footprint, MOST_ACTIVATIONS),
            ("weights", math.prod(weights), MOST_WEIGHTS),
            ("terms in a sum", self.terms, MOST_TERMS),
            ("products", self.work, MOST_PRODUCTS),
        ):
            if count > limit:
                raise ValueError(f"it has {count:,} {what}, and the limit is {limit:,}")

    @classmethod
    @abc.abstractmethod
    def space(cls) -> Space:
        """The cases worth trying."""

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        """The spec for one value of each of the space's attributes and sizes."""
        return cls(**choices)


class SingleOpSpec(OpSpec):
    """The spec of one op, whose attributes are the fields of the same names."""

    kind: ClassVar[type[Op]]
    fixed: ClassVar[Choices] = {}  # attributes of the op that are no words of the id

    @classmethod
    def of(cls, name: str, kind: type[Op], **class_variables: Any) -> type[OpSpec]:
        """A spec like this one for another op, with a field for each attribute of its own.

        Assign it to the name that it gets, such as `HardSwishSpec` for `hard_swish`.
        """
        known = {field.name for field in fields(cls) + fields(FusedOp)}
        own = [field for field in fields(kind) if field.name not in known]
        namespace = {x.name: x.default for x in own} | class_variables
        namespace.update(name=name, kind=kind, __module__=kind.__module__)
        namespace["__annotations__"] = {x.name: x.type for x in own}
        return type(f"{name.title().replace('_', '')}Spec", (cls,), namespace)

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        """The fields of a spec like this node, besides its attributes and its operands' shapes."""
        return {}

    def __post_init__(self) -> None:
        self.require_limits()

    @cached_property
    def op(self) -> Any:
        names = self.kind.__dataclass_fields__.keys() & self.__dataclass_fields__
        return self.kind(**{name: getattr(self, name) for name in names}, **self.fixed)

    @property
    def input_shapes(self) -> list[Shape]:
        """Of all that the op reads but a bias."""
        return [getattr(self, name) for name in named(type(self), Role.OPERAND, Role.INDICES)]

    @property
    def output(self) -> Shape:
        return tuple(self.op.shapes(self.input_shapes)[0])

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, *map(builder.operand, self.input_shapes))


class OneInputSpec(SingleOpSpec):
    input: Operand

    def __post_init__(self) -> None:
        if not 1 <= len(self.input) <= 6:
            raise ValueError("the input needs 1 to 6 axes")
        super().__post_init__()


class WeightedSpec(SingleOpSpec):
    """The spec of a `DotProduct` of one operand and constant weights."""

    if TYPE_CHECKING:  # each subclass gives it a place in its ids
        bias: bool = True

    weighted: ClassVar[bool] = True

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        channels = dict.fromkeys(named(cls, Role.CHANNELS), node.outputs[0].shape[-1])
        return {**channels, "bias": len(node.inputs) > 2}

    def __post_init__(self) -> None:
        self.require_limits(self.weights)

    @property
    @abc.abstractmethod
    def weights(self) -> Shape: ...

    @property
    def input_shapes(self) -> list[Shape]:
        return [*super().input_shapes, self.weights]

    @cached_property
    def output(self) -> Shape:
        return super().output

    @property
    def terms(self) -> int:
        return math.prod(self.weights) // self.weights[int(self.op.channel_axis)]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input_shapes[0], terms=self.terms, activation=self.op.activation)
        return [builder.weighted(self.op, x, self.weights, bias=self.bias)]


def require_axes(axes: Sequence[int], shape: Shape) -> None:
    rank = len(shape)
    if any(not -rank <= axis < rank for axis in axes) or len({a % rank for a in axes}) < len(axes):
        raise ValueError(f"an axis is from {-rank} to {rank - 1}, and comes only once")

"""The seam between an op's cases and the suites that choose them and fill them with data."""

from __future__ import annotations

import abc
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from npuvet.graph import Node, Op, Record
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import Operand, Role, named
from npuvet.ops.space import RANKS, VOCABULARY, Choices, Forms, Place, Random, Space, shape_along
from npuvet.ops.weight_types import WeightType
from npuvet.ops.window import Slide
from npuvet.tensor import REALS, UNQUANTIZED, Array, DType, Quantization, Shape, Tensor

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

    @property
    def has_reals(self) -> bool:
        """Whether that type stands for real numbers, and not for plain integers."""

    @property
    def random(self) -> Random: ...

    def operand(
        self,
        shape: Shape,
        *,
        terms: int = 1,
        combined: int = 1,
        activation: Activation = Activation.NONE,
        reach: float | None = None,
        gains: Sequence[float] = (1,),
        positive: bool = False,
        like: Tensor | None = None,
        constant: bool = False,
        dtype: DType | None = None,
        factors: int = 1,
        change: Callable[[Array], Array] | None = None,
        usual: bool = False,
    ) -> Tensor:
        """A new input or constant, of the case's type unless `dtype` is given.

        `terms` of its values go into each output. Its real values go up to about `reach`, or else
        past the limits of `activation`, times one of `gains`. It copies the quantization of
        `like`. Plain integers are small enough for a product of so many `factors`. A `change` is
        made to the values of any tensor that is not quantized. A `usual` operand is spread evenly,
        whatever the case's kind of data.

        `combined` stands for `terms` in an op whose picked cases were drawn without that. It counts
        only for the types and the data which those cases lack, so that their ids keep their data.
        """

    def drawn(
        self,
        values: Callable[[int], Any],
        dtype: DType,
        *,
        constant: bool = False,
        quantization: Quantization = UNQUANTIZED,
    ) -> Tensor:
        """A new input or constant, from a function that gives each run's stored values."""

    def constant(self, values: Any, dtype: DType | None = None) -> Tensor:
        """With no scale, and of the case's type unless `dtype` is given."""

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
        stored: WeightType | None = None,
    ) -> Tensor:
        """Apply an op with new weights, and return its fitted output.

        Its real values go up to about `reach`, if that is given. It is fitted to a
        sample, unless later ops need the `whole` of it. The weights are of the type that goes with
        the input's, unless they are `stored` in another.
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
    types: ClassVar[tuple[DType, ...]] = REALS
    quantizes: ClassVar[bool] = True  # whether its 8-bit and 16-bit integers have a scale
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
        # An op may find its output's shape by running, so its operands come first.
        largest = max(map(math.prod, self.operand_shapes.values()), default=0)
        require_at_most(largest, MOST_ACTIVATIONS, "values in a tensor")
        require_at_most(self.footprint, MOST_ACTIVATIONS, "values in a tensor")
        require_at_most(math.prod(weights), MOST_WEIGHTS, "weights")
        require_at_most(self.terms, MOST_TERMS, "terms in a sum")
        require_at_most(self.work, MOST_PRODUCTS, "products")
        require(min(self.output, default=1) > 0, "its output is empty")

    def require_fit(self, dtype: DType, operator: str) -> None:
        """Raises ValueError if these words make no sense in this type, or for this operator."""

    def can_fail(self, dtype: DType) -> bool:
        """False where a constant is likely to pass. The shared plan leaves such a case out."""
        return True

    @classmethod
    def sizes_from(cls, shapes: Sequence[Shape | None], words: Choices) -> Choices:
        """In a graph, the fields that follow from its operands. None is one that it draws."""
        pairs = zip(named(cls, Role.OPERAND), shapes, strict=False)
        return {name: shape for name, shape in pairs if shape is not None}

    @classmethod
    def first_type(cls) -> DType:
        """The one that gets most of its cases."""
        return DType.FLOAT32 if DType.FLOAT32 in cls.types else cls.types[0]

    @classmethod
    def forms(cls) -> Forms:
        """The cases worth trying."""
        return Forms()

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        """The spec for one value of each of the attributes and sizes of its forms."""
        return cls(**choices)

    @classmethod
    def space(cls) -> Space:
        """The cases that were picked for it alone. `suites.design` says which ops have some."""
        raise NotImplementedError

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
        known |= {"optional", "gives", "hybrid", "asymmetric", *class_variables.get("fixed", ())}
        own = [field for field in fields(kind) if field.name not in known]
        namespace = {x.name: x.default for x in own} | class_variables
        namespace.update(name=name, kind=kind, __module__=sys._getframe(1).f_globals["__name__"])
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
        return self.kind.taking(self, **self.fixed)

    @property
    def input_shapes(self) -> list[Shape]:
        """Of all that the op reads but a bias."""
        return [getattr(self, name) for name in named(type(self), Role.OPERAND, Role.INDICES)]

    @cached_property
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

    @classmethod
    def forms(cls) -> Forms:
        return Forms(varied={"rank": RANKS}, depth={"length": VOCABULARY, "other": 67})

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        """Its `length` lies along its axis, if it has a `place` for one, or else along the last."""
        shape, axis = take_shape(random, choices)
        return cls(input=shape, **choices, **({} if axis is None else {"axis": axis}))


def along_an_axis(longest: int = VOCABULARY, **attributes: Sequence[Any]) -> Forms:
    return Forms(
        attributes={"place": list(Place), **attributes},
        varied={"rank": (2, 3, 4, *RANKS)},
        depth={"length": longest, "other": 129},
    )


def take_shape(random: Random, choices: Choices) -> tuple[Shape, int | None]:
    """Takes `rank`, `length`, `other` and any `place` out of the choices: a shape and its axis."""
    rank, length, other = map(choices.pop, ("rank", "length", "other"))
    axis = choices.pop("place").axis(random, rank) if "place" in choices else None
    return shape_along(random, rank, -1 if axis is None else axis, length, other), axis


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

    @property
    def terms(self) -> int:
        return math.prod(self.weights) // self.weights[int(self.op.channel_axis)]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input_shapes[0], terms=self.terms, activation=self.op.activation)
        return [builder.weighted(self.op, x, self.weights, bias=self.bias, stored=self.weight_type)]

    @property
    def weight_type(self) -> WeightType | None:
        """If it is not the one that goes with the case's."""
        return None


def require_axes(axes: Sequence[int], shape: Shape) -> None:
    rank = len(shape)
    if any(not -rank <= axis < rank for axis in axes) or len({a % rank for a in axes}) < len(axes):
        raise ValueError(f"an axis is from {-rank} to {rank - 1}, and comes only once")


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"it has {count:,} {what}, and the limit is {limit:,}")


def vagueness(terms: float, dtype: DType) -> float:
    """The share of a sum of so many terms that rounding may take."""
    return terms * dtype.format.epsilon if dtype.format else 0

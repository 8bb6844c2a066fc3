"""The seam between an op's cases and the suites that choose them and fill them with data."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.space import Space
from npuvet.tensor import DType, Shape, Tensor

# The limits of a case, well above any layer of a network that runs on an edge device.
MOST_ACTIVATIONS = 1 << 24
MOST_WEIGHTS = 1 << 26
MOST_PRODUCTS = 1 << 36
MOST_TERMS = 1 << 23  # of one sum: any more could overflow int32 whatever the weights

QUANTIZED = (DType.UINT8, DType.INT8, DType.INT16)


class Builder(Protocol):
    """Draws the data of a case and fits its scales, while a layer says what to connect."""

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


@dataclass(frozen=True, kw_only=True)
class OpSpec(abc.ABC):
    """An op with its sizes: the part of a case that is the op's own.

    Fields are the words of the case's id. A field at its default is left out, so a new field
    with a default keeps old ids as they are. Impossible values raise ValueError.
    """

    name: ClassVar[str]
    types: ClassVar[tuple[DType, ...]] = (*QUANTIZED, DType.FLOAT32)
    weighted: ClassVar[bool] = False  # whether it has weights, which int8 may scale per channel

    @abc.abstractmethod
    def build(self, builder: Builder) -> Sequence[Tensor]:
        """Add the layer to a new graph and return the graph's outputs."""

    @property
    @abc.abstractmethod
    def output(self) -> Shape:
        """The shape of its first output."""

    @property
    def footprint(self) -> int:
        """How many values its largest input or output has."""
        return math.prod(self.output)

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
        """The layer for one value of each of the space's attributes and sizes."""
        return cls(**choices)


@dataclass(frozen=True, kw_only=True)
class OneInputSpec(OpSpec):
    """A layer of one op, which has one input and no weights."""

    input: Shape

    def __post_init__(self) -> None:
        if not 1 <= len(self.input) <= 6:
            raise ValueError("the input needs 1 to 6 axes")
        self.require_limits()

    @property
    @abc.abstractmethod
    def op(self) -> Op: ...

    @property
    def output(self) -> Shape:
        return self.op.shapes([self.input])[0]

    @property
    def footprint(self) -> int:
        return max(math.prod(self.input), super().footprint)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, builder.operand(self.input))


def require_axes(axes: Sequence[int], shape: Shape) -> None:
    rank = len(shape)
    if any(not -rank <= axis < rank for axis in axes) or len({a % rank for a in axes}) < len(axes):
        raise ValueError(f"an axis is from {-rank} to {rank - 1}, and comes only once")

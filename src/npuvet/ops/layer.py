"""The seam between an op's cases and the suites that choose them and fill them with data."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.space import Space
from npuvet.tensor import Shape, Tensor

# The limits of a case, well above any layer of a network that runs on an edge device.
MOST_ACTIVATIONS = 1 << 24
MOST_WEIGHTS = 1 << 26
MOST_PRODUCTS = 1 << 36
MOST_TERMS = 1 << 23  # of one sum: any more could overflow int32 whatever the weights


class Builder(Protocol):
    """Draws the data of a case and fits its scales, while a layer says what to connect."""

    def operand(
        self,
        shape: Shape,
        *,
        terms: int = 1,
        activation: Activation = Activation.NONE,
        gain: float = 1,
        like: Tensor | None = None,
        constant: bool = False,
    ) -> Tensor:
        """A new input or constant.

        `terms` of its values go into each output. Its values reach past the limits of
        `activation`, times `gain`. It copies the quantization of `like`.
        """

    def weighted(
        self, op: DotProduct, x: Tensor, weights: Shape, *, bias: bool, gain: float | None = None
    ) -> Tensor:
        """Apply an op with new weights, and return its fitted output.

        With a `gain`, the output's range is about that many times an operand's.
        """

    def apply(self, op: FusedOp, inputs: Sequence[Tensor]) -> Tensor:
        """Apply an op and return its fitted output."""


@dataclass(frozen=True, kw_only=True)
class Layer(abc.ABC):
    """An op with its sizes: the part of a case that is the op's own.

    Fields are the words of the case's id. A field at its default is left out, so a new field
    with a default keeps old ids as they are. Impossible values raise ValueError.
    """

    name: ClassVar[str]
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
    @abc.abstractmethod
    def chosen(cls, **choices: Any) -> Layer:
        """The layer for one value of each of the space's attributes and sizes."""

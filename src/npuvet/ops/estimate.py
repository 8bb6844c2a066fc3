"""Arithmetic that carries, beside each value, how far from it a sound device may be.

An op that is a chain of steps writes them once, on these. Each step adds its own roundings to what
its operands bring along, so the op's allowance follows from its formula.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.ops.formula import Formula
from npuvet.ops.rounding import magnitudes
from npuvet.precision import Precision
from npuvet.tensor import Array

DIVISION = 2.5  # units in the last place, as OpenCL and Vulkan allow


@dataclass(frozen=True)
class Manner:
    """How a device computes."""

    precision: Precision
    stash: Precision
    """For the steps that a model of 16-bit floats asks to have in float32."""
    is_worst_case: bool = True
    """Otherwise a sum's n roundings add up to the root of n, as they are likely to."""
    carries_in_squares: bool = False
    """Whether the errors that the terms of a sum bring along are taken as independent."""


@dataclass(frozen=True)
class Estimate:
    """With no `manner`, only the value is computed."""

    value: Array
    error: Array
    manner: Manner | None

    __array_ufunc__ = None  # so that an array leaves `array * estimate` to this class

    @classmethod
    def of(cls, value: Array, manner: Manner | None, error: Array | None = None) -> Estimate:
        value = np.asarray(value, np.float64)
        return cls(value, np.broadcast_to(0.0 if error is None else error, value.shape), manner)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def moved(self, move: Callable[[Array], Array]) -> Estimate:
        """In other places."""
        value = move(self.value)
        return Estimate.of(value, self.manner, move(self.error) if self.manner else None)

    def __getitem__(self, index: object) -> Estimate:
        return self.moved(lambda x: x[index])  # type: ignore[call-overload,index,unused-ignore]

    def reshaped(self, *shape: int) -> Estimate:
        return self.moved(lambda x: x.reshape(shape))

    def transposed(self, *order: int) -> Estimate:
        return self.moved(lambda x: x.transpose(order))

    def where(self, condition: Array, other: Estimate | float) -> Estimate:
        """Itself where the condition holds. A number in its place is exact."""
        value, error = (other.value, other.error) if isinstance(other, Estimate) else (other, 0)
        errors = np.where(condition, self.error, error) if self.manner else None
        return Estimate.of(np.where(condition, self.value, value), self.manner, errors)

    def widened(self, more: Callable[[float], Array | float]) -> Estimate:
        """By what this function makes of the precision's epsilon."""
        if not self.manner:
            return self
        return replace(self, error=self.error + more(self.manner.precision.storage.epsilon))

    def in_a_sum(self, terms: int) -> Array | float:
        """What it adds to a sum's error if it comes first, and so is rounded with every term."""
        if not self.manner:
            return 0
        roundings = terms if self.manner.is_worst_case else math.sqrt(terms)
        return np.asarray(roundings * self.manner.precision.accumulator.epsilon * self._reach)

    def or_as(self, other: Callable[[], Estimate]) -> Estimate:
        """For a value that sound kernels also compute in another way."""
        return replace(self, error=np.maximum(self.error, other().error)) if self.manner else self

    def stashed(self) -> Estimate:
        manner = self.manner
        return replace(self, manner=manner and replace(manner, precision=manner.stash))

    def back_in(self, manner: Manner | None) -> Estimate:
        """Rounded for the steps that follow, if those are narrower."""
        if manner == self.manner:
            return self
        return replace(self, manner=manner)._rounded(self.value, lambda: self.error)

    def __neg__(self) -> Estimate:
        return replace(self, value=-self.value)

    def __abs__(self) -> Estimate:
        return replace(self, value=np.abs(self.value))

    def __add__(self, other: Estimate | float) -> Estimate:
        term = self._operand(other)
        return self._rounded(self.value + term.value, lambda: self.error + term.error)

    def __sub__(self, other: Estimate | float) -> Estimate:
        return self + -other

    def __rsub__(self, other: float) -> Estimate:
        return -self + other

    def __mul__(self, other: Estimate | float) -> Estimate:
        if not isinstance(other, Estimate) and other == 1:
            return self
        factor = self._operand(other)
        return self._rounded(
            self.value * factor.value,
            lambda: self.error * factor._reach + np.abs(self.value) * factor.error,
        )

    def __truediv__(self, other: Estimate | float) -> Estimate:
        divisor = self._operand(other)
        quotient = self.value / divisor.value

        def error() -> Array:
            least = np.abs(divisor.value) - divisor.error
            carried = (self.error + np.abs(quotient) * divisor.error) / least
            return np.where(least > 0, carried, np.inf)

        return self._rounded(quotient, error, DIVISION)

    def __matmul__(self, other: Estimate) -> Estimate:
        return contracted(np.matmul, [self, other], self.shape[-1])

    def sum(self, axes: int | tuple[int, ...], keep_dims: bool = True) -> Estimate:
        return contracted(lambda x: x.sum(axes, keepdims=keep_dims), [self])

    def mean(self, axes: tuple[int, ...]) -> Estimate:
        return self.sum(axes) / math.prod(self.shape[axis] for axis in axes)

    def through(self, op: Formula) -> Estimate:
        """With that op's own allowance."""
        value = op.activation.apply(op.value(self.value))
        if not self.manner:
            return Estimate.of(value, None)
        is_sure = np.isinf(self.value)
        low, high = (self.value + side * np.where(is_sure, 0, self.error) for side in (-1, 1))
        least, most = map(op.activation.apply, op.extremes([low], [high]))
        own = op.float_error(
            [magnitudes(low, high)], magnitudes(least, most), self.manner.precision
        )
        return self._rounded(value, lambda: np.maximum(value - least, most - value) + own)

    @property
    def _reach(self) -> Array:
        return np.asarray(np.abs(self.value) + self.error)

    def _operand(self, other: Estimate | float) -> Estimate:
        if isinstance(other, Estimate):
            return other
        value = np.array(other, np.float64)
        error = self.manner.precision.storage.conversion_error(value) if self.manner else None
        return Estimate.of(value, self.manner, error)

    def _rounded(self, value: Array, error: Callable[[], Array], units: float = 1) -> Estimate:
        """An infinity that follows from another is exact. An overflow leaves any result open."""
        if not self.manner:
            return Estimate.of(value, None)
        storage, carried = self.manner.precision.storage, error()
        reach = np.abs(value) + carried
        total = carried + units * storage.rounding_error(reach)
        if not np.max(reach, initial=0) <= storage.largest:
            # What a mask fills in may overflow, and still takes no share of a softmax.
            is_fill = (value < -storage.least_far) & (reach <= 4 * storage.largest)
            total = np.where((reach <= storage.largest) | is_fill, total, np.inf)
            total = np.where(np.isinf(value), 0, total)
        return Estimate.of(value, self.manner, total)


def joined(parts: Sequence[Estimate], join: Callable[[Sequence[Array]], Array]) -> Estimate:
    manner = parts[0].manner
    errors = join([x.error for x in parts]) if manner else None
    return Estimate.of(join([x.value for x in parts]), manner, errors)


def contracted(
    function: Callable[..., Array], operands: Sequence[Estimate], terms: int = 0
) -> Estimate:
    """A sum, or a sum of products, that is added up in any order. Zero terms round nothing.

    `terms` saves counting them, where few are zero.
    """
    value, manner = np.asarray(function(*(x.value for x in operands))), operands[0].manner
    if not manner:
        return Estimate.of(value, None)
    precision = manner.precision
    accumulator, errors = precision.accumulator, [x.error for x in operands]
    if len(operands) > 1 and precision.factor != precision.storage:
        errors = [x.error + precision.factor.rounding_error(x._reach) for x in operands]
    sizes = [np.abs(x.value) for x in operands]
    reaches = [size + error for size, error in zip(sizes, errors, strict=True)]
    reach, carried = function(*reaches), np.zeros(())
    for place, error in enumerate(errors):
        factors = [*sizes[:place], error, *reaches[place + 1 :]]
        if not error.any():
            continue
        if manner.carries_in_squares:
            # Errors that are spread evenly up to their limits pass this once in 10^10 times.
            likely = np.sqrt(function(*map(np.square, factors))) * (
                4 if manner.is_worst_case else 1
            )
            carried = carried + np.minimum(function(*factors), likely)
        else:
            carried = carried + function(*factors)
    products = terms or function(*((x != 0).astype(np.float32) for x in reaches))
    count = products + len(operands) - 1.0
    roundings = count if manner.is_worst_case else np.sqrt(count)
    own = (
        np.expm1(roundings * math.log1p(accumulator.epsilon)) * reach + 2 * accumulator.tiny * count
    )
    own = np.where(reach <= accumulator.largest, own, np.inf)
    return operands[0]._rounded(value, lambda: np.asarray(carried + own))

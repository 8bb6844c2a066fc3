"""Bounds for ops that are a chain of arithmetic steps, such as a norm or attention."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.estimate import Estimate, Manner
from npuvet.ops.formula import RESCALED, real_range, sure_values
from npuvet.ops.rounding import centred, float_span, integer_bounds
from npuvet.precision import Precision
from npuvet.tensor import Array, Shape, Tensor


class Staged(Op):
    """Its real operands come to `steps` as estimates, and its plain integers as arrays."""

    optional: tuple[str, ...] = ()  # the names of the operands that follow those it always has
    gives: tuple[int, ...] = (0,)  # which of its results are outputs

    approximates = True
    carries_in_squares: ClassVar[bool] = False

    @abc.abstractmethod
    def steps(self, *operands: Any, **optional: Any) -> Sequence[Estimate]:
        """All of its results."""

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        return operands[:1]

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        every = self._called(self.result_shapes, inputs)
        return tuple(tuple(every[number]) for number in self.gives)

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        types = zip(outputs, self.output_types(inputs, len(outputs)), strict=True)
        results = [x for x, usual in types if usual.is_float or not x.is_whole]
        operands = [x for x in inputs if not x.is_whole]
        is_known = all(x.is_scaled or x.is_computable for x in operands)
        return (
            is_known and bool(results) and all(x.is_computable for x in (*operands[:1], *results))
        )

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        operands = [x.values if x.is_whole else Estimate.of(x.real(), None) for x in inputs]
        return tuple(result.value for result in self._results(operands))

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: R, around the range of the same steps in floats.

        Floats: the roundings of its steps, each carried through those that follow.
        """
        own = precision if outputs[0].dtype.is_float else Precision.FP32
        results = zip(outputs, self._estimates(inputs, own, is_worst_case=True), strict=True)
        return tuple(_stored(output, result, own) for output, result in results)

    def likely_errors(self, inputs: Sequence[Tensor], precision: Precision) -> list[Array]:
        """Of each output, in real numbers, where the roundings of a sum do not all go one way."""
        known = list(map(Bounds.known, inputs))
        return [x.error for x in self._estimates(known, precision, is_worst_case=False)]

    def _estimates(
        self, inputs: Sequence[Bounds], precision: Precision, *, is_worst_case: bool
    ) -> list[Estimate]:
        first = next(x.tensor.dtype for x in inputs if not x.tensor.is_whole)
        stash = Precision.FP32 if first.is_float and first.bits < 32 else precision
        manner = Manner(
            precision, stash, is_worst_case, self.carries_in_squares or not is_worst_case
        )

        def estimate(operand: Bounds) -> Estimate:
            low, high = real_range(operand, precision)
            if low is high:
                return Estimate.of(low, manner)
            middle, radius = centred(low, high)
            if operand.is_known:
                middle = operand.tensor.real(operand.low)
                radius = np.where(low == high, 0, np.maximum(high - middle, middle - low))
            return Estimate.of(middle, manner, radius)

        return self._results([sure_values(x) if x.tensor.is_whole else estimate(x) for x in inputs])

    def _results(self, operands: Sequence[Any]) -> list[Estimate]:
        every = self._called(self.steps, operands)
        return [every[number] for number in self.gives]

    def _called(self, function: Any, operands: Sequence[Any]) -> Any:
        count = len(operands) - len(self.optional)
        return function(
            *operands[:count], **dict(zip(self.optional, operands[count:], strict=True))
        )


def _stored(output: Tensor, result: Estimate, precision: Precision) -> Bounds:
    value, error = result.value, np.asarray(result.error)
    if output.is_whole:
        return Bounds.whole(output, value)
    if output.is_scaled:
        error = np.where(np.isfinite(value + error), error, 1e30)
        value, scale = np.nan_to_num(value, posinf=0, neginf=0), output.quantization.scale
        low, high = (value - error) / scale, (value + error) / scale
        return integer_bounds(output, low, high, RESCALED.steps, Activation.NONE, RESCALED.relative)
    # The statistics of a norm may be outputs in float32, beside a result in 16 bits.
    storage = output.dtype.format if output.dtype.precision else precision.storage
    assert storage is not None
    return float_span(output, value, value, error, Activation.NONE, storage)

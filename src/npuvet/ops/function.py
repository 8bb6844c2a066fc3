"""An op whose exact value is a function of the user's, and the cases that stand for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from npuvet.bounds import Bounds
from npuvet.errors import NpuvetError
from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.rounding import float_bounds
from npuvet.ops.space import Data, Space
from npuvet.ops.spec import Builder, OpSpec
from npuvet.precision import Precision
from npuvet.tensor import Array, DType, Shape, Tensor

Reals = Callable[[Sequence[Array]], tuple[Array, ...]]  # from float64 inputs, to each output


class Function(Op):
    """npuvet cannot derive its allowance, so the user states it: `ulps` of a `magnitude`.

    For a sum that is its length, and the sum of its terms' magnitudes.
    """

    value: Reals
    magnitude: Reals
    ulps: float

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return tuple(x.shape for x in self.value([np.ones(shape) for shape in inputs]))

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return self.value([x.real() for x in inputs])

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        reals, storage = [x.tensor.real(x.low) for x in inputs], precision.storage
        errors = (
            self.ulps * (storage.epsilon * np.abs(size) + storage.tiny)
            for size in self.magnitude(reals)
        )
        return tuple(
            float_bounds(output, value, np.asarray(error), Activation.NONE, storage)
            for output, value, error in zip(outputs, self.value(reals), errors, strict=True)
        )


class FunctionSpec(OpSpec):
    """Only a kernel's spec knows what the `sizes` mean."""

    sizes: Shape

    name = "function"
    types = (DType.FLOAT32,)

    @property
    def output(self) -> Shape:
        return self.sizes

    def build(self, builder: Builder) -> Sequence[Tensor]:
        raise NpuvetError("a function's case needs its spec: add --target opencl:spec=FILE.")

    @classmethod
    def space(cls) -> Space:
        return Space(attributes={}, data=[Data.UNIFORM, Data.OFFSET])

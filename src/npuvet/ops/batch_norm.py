"""Batch normalization for inference. Converters fold it away, so only real ONNX models have it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuvet.ops.formula import Formula
from npuvet.precision import Precision
from npuvet.tensor import Array

# For the factor: a sum, a reciprocal root of 3 units and a product. Then a difference, a product
# and a sum, whether the mean is taken off first or folded into the bias.
_ROUNDINGS = 1 + 3 + 1 + 3


class BatchNorm(Formula):
    """Takes an input, and a gain, bias, mean and variance that broadcast to it."""

    epsilon: float

    def value(self, *operands: Array) -> Array:
        x, gain, bias, mean, variance = operands
        return np.asarray((x - mean) * (gain / np.sqrt(variance + self.epsilon)) + bias)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        x, gain, bias, mean, variance = sizes
        return _ROUNDINGS * precision.storage.epsilon * self.value(x, gain, bias, -mean, variance)

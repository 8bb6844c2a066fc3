"""Activations that are fused into an op."""

import enum
import math
from functools import cached_property

import numpy as np

from npuvet.graph import Op
from npuvet.tensor import Array


class Activation(enum.Enum):
    NONE = "none"
    RELU = "relu"
    RELU6 = "relu6"
    RELU1 = "relu1"  # clamps to [-1, 1]

    @cached_property
    def limits(self) -> tuple[float, float]:
        return _LIMITS[self]

    def apply(self, real: Array) -> Array:
        if self is Activation.NONE:
            return real
        if real.dtype.kind == "f":
            return np.asarray(real.clip(*self.limits))
        held = np.iinfo(real.dtype)
        low, high = int(max(self.limits[0], held.min)), int(min(self.limits[1], held.max))
        return np.asarray(real.clip(low, high))


_LIMITS = {
    Activation.NONE: (-math.inf, math.inf),
    Activation.RELU: (0.0, math.inf),
    Activation.RELU6: (0.0, 6.0),
    Activation.RELU1: (-1.0, 1.0),
}


class FusedOp(Op):
    """An op whose result goes through an activation before it is rounded."""

    activation: Activation = Activation.NONE

    fuses = True

"""The range of values that a sound device may give for each element of a tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from npuvet.tensor import Array, Tensor, computable


@dataclass(frozen=True, eq=False)
class Bounds:
    """Every sound result lies in [low, high], element by element, in the tensor's stored units.

    The ends need not be whole for an integer tensor: the range also holds the exact value, which
    a device that fuses two ops passes on without rounding. Where no result is defined, the ends
    are the two infinities, and even a NaN will do.
    """

    tensor: Tensor
    low: Array
    high: Array

    @classmethod
    def known(cls, tensor: Tensor) -> Bounds:
        """The bounds of a constant or an input, which leave no doubt."""
        values = computable(tensor.values)
        return cls(tensor, values, values)

    @classmethod
    def whole(cls, tensor: Tensor, values: Array, is_undefined: Array | bool = False) -> Bounds:
        """Those of plain integers or flags. Where none is defined, any of the type will do."""
        values = np.asarray(values, tensor.dtype.numpy)
        if not np.any(is_undefined):
            return cls.known(tensor.holding(values))
        ends = (np.array(end, values.dtype) for end in tensor.dtype.limits)
        return cls(tensor, *(np.where(is_undefined, end, values) for end in ends))

    @property
    def is_known(self) -> bool:
        return self.low is self.high

    def hold(self, array: Array) -> Array:
        """Which of these values are within them."""
        array = computable(array)
        inside = np.asarray((array >= self.low) & (array <= self.high))
        if inside.all():
            return inside
        return np.asarray(inside | ((self.low == -np.inf) & (self.high == np.inf)))

    def spanning(self, other: Bounds) -> Bounds:
        """The narrowest bounds that hold both."""
        return Bounds(
            self.tensor, np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        )

    def laid_out(self, move: Callable[[Array], Array]) -> Bounds:
        low, high = move(self.low), move(self.high)
        return Bounds(replace(self.tensor, shape=low.shape), low, high)

    @property
    def is_open(self) -> Array:
        """Where any value is allowed."""
        dtype = self.tensor.dtype
        least, most = (-np.inf, np.inf) if dtype.is_float else dtype.limits
        return np.asarray((self.low <= least) & (self.high >= most))

    def saturable(self) -> Bounds:
        """Wide enough that a float's largest number may stand for an infinity."""
        if not (held := self.tensor.dtype.format) or self.tensor.is_scaled:
            return self
        low, high = np.minimum(self.low, held.largest), np.maximum(self.high, -held.largest)
        return Bounds(self.tensor, np.asarray(low), np.asarray(high))

    def storable(self) -> tuple[Array, Array]:
        """The least and greatest value that may be stored. Integers come in the tensor's type."""
        dtype = self.tensor.dtype
        if dtype.is_float or self.low.dtype == dtype.numpy:
            return self.low, self.high
        low, high = np.ceil(self.low), np.floor(self.high)
        return np.asarray(low, dtype.numpy), np.asarray(high, dtype.numpy)

"""Random numbers that are the same on every machine and under every NumPy.

Only two streams are promised to stay fixed: `random.random()` and the raw output of NumPy's bit
generators. Everything here is made from them with exactly rounded arithmetic.
"""

import hashlib
import math
import random
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from npuvet.tensor import Array, Shape

T = TypeVar("T")


class Draw:
    def __init__(self, name: str) -> None:
        self._seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:16], "little")
        self.fraction = random.Random(self._seed).random

    @cached_property
    def _bits(self) -> np.random.PCG64:
        return np.random.PCG64(self._seed)

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.fraction()

    def choice(self, options: Sequence[T]) -> T:
        return options[int(self.fraction() * len(options))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self.fraction())

    def integers(self, low: int, high: int, shape: Shape) -> Array:
        """Whole numbers from `low` to `high`, both included."""
        span = high - low + 1
        if span in (255, 256):
            # Most data is of this kind, and one random byte is enough for each value.
            levels = self._raw("u1", shape).astype(np.int16)
            levels += high - 255
            return np.asarray(np.maximum(levels, low, out=levels))
        if span < 256:
            narrow = self._raw("<u2", shape).astype(np.int32)
            narrow *= span
            narrow >>= 16
            narrow += low
            return narrow
        if span > 2**31 + 1 or high >= 2**31:
            return np.asarray((self._raw("<u8", shape) % np.uint64(span)).astype(np.int64) + low)
        wide = self._raw("<u4", shape).astype(np.int64)
        wide *= span
        wide >>= 32
        wide += low
        return wide.astype(np.int32)

    def fractions(self, shape: Shape) -> Array:
        """Numbers in [0, 1)."""
        return np.asarray(self._raw("<u4", shape) * 2.0**-32)

    def _raw(self, dtype: str, shape: Shape) -> Array:
        count = math.prod(shape)
        words = self._bits.random_raw(count * np.dtype(dtype).itemsize // 8 + 1)
        return words.astype("<u8", copy=False).view(dtype)[:count].reshape(shape)

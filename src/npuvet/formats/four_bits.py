"""How both formats store values of 4 bits."""

import numpy as np

from npuvet.tensor import Array, DType


def unpacked(content: Array, dtype: DType, count: int) -> Array:
    """From bytes that each hold two values of 4 bits along their last axis, the first one low."""
    halves = np.stack([content & 15, content >> 4], -1).reshape(*content.shape[:-1], -1)[
        ..., :count
    ]
    signed = (halves.astype(np.int8) ^ 8) - 8 if dtype is DType.INT4 else halves
    return np.asarray(signed.astype(dtype.numpy))


def packed(values: Array) -> Array:
    """The reverse. An odd one out shares its byte with a 0."""
    halves = values.astype(np.int8).view(np.uint8) & 15
    halves = np.pad(halves, [(0, 0)] * (halves.ndim - 1) + [(0, halves.shape[-1] % 2)])
    return np.asarray(halves[..., ::2] | halves[..., 1::2] << 4)


def stored_bytes(values: Array) -> bytes:
    """As both formats hold a constant."""
    return (
        packed(values.ravel()) if values.dtype.type.__name__.endswith("int4") else values
    ).tobytes()

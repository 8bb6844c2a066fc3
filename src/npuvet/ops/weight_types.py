"""Tensors that are stored in a narrow type, with a scale for each channel or block."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from npuvet.ops.space import Random
from npuvet.tensor import UNQUANTIZED, Array, DType, Quantization, Shape


@dataclass(frozen=True)
class WeightType:
    dtype: DType
    by_channel: bool = False
    block: int = 0
    has_zero_points: bool = False


def stored_values(random: Random, dtype: DType, shape: Shape) -> Array:
    if dtype.is_float and dtype.is_computed:
        return np.asarray(2 * random.fractions(shape) - 1)
    if dtype.format:
        sizes = np.ldexp(random.fractions(shape), -random.integers(0, 4, shape).astype(np.int32))
        return np.asarray(
            np.where(random.fractions(shape) < 0.5, -1, 1) * dtype.format.largest * sizes
        )
    # TFLite's specification leaves the least value out of int8 weights.
    return random.integers(dtype.limits[0] + (dtype is DType.INT8), dtype.limits[1], shape)


def scales_for(random: Random, stored: WeightType, shape: Shape, axis: int) -> Quantization:
    """Such that real values are within about 1 of zero. Channels or blocks lie along the axis."""
    dtype, count = stored.dtype, shape[axis] if stored.by_channel else 1
    if dtype.is_float and dtype.is_computed:
        return UNQUANTIZED
    if stored.block:
        count = math.prod(shape) // shape[axis] * -(-shape[axis] // stored.block)
    zero_points = np.zeros(1)
    if dtype.format:
        reach = int(dtype.format.largest)
    else:
        least, most = dtype.limits
        reach, middle = (most - least + 1) // 2, (least + most + 1) // 2
        zero_points = np.full(1, middle)
        if stored.has_zero_points:
            zero_points = random.integers(middle - reach // 2, middle + reach // 2, (count,))
    # Every float type holds these 7 bits, and float16 does so without a subnormal.
    unit = max(2.0 ** -(reach - 1).bit_length(), 2.0**-10 if dtype.bits < 16 else 0)
    scales = random.integers(16, 127, (count,)) / 128 * unit
    return Quantization.of(scales, zero_points, axis, stored.block)

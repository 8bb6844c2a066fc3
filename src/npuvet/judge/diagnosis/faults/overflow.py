"""Faults where a number outgrows the register or the field that holds it."""

from __future__ import annotations

import numpy as np

from npuvet.bounds import Bounds
from npuvet.judge.diagnosis.evidence import Replay
from npuvet.judge.diagnosis.faults.catalog import Forms, fault
from npuvet.ops.convolution import Conv
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.formula import Formula
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.window import windows
from npuvet.tensor import Array

_MOST_PAIRS = 1 << 24
_HALF_MAX = 65504


def _wrapped(values: Array, bits: int) -> Array:
    return np.asarray((values + 2.0 ** (bits - 1)) % 2.0**bits - 2.0 ** (bits - 1))


def _widths(values: Array, least: int) -> range:
    """The registers that are too narrow for these values."""
    return range(least, int(np.abs(values).max()).bit_length() + 1)


@fault((Conv, FullyConnected), quantized=True)
def pairs_saturate(replay: Replay) -> Forms:
    """x86 without VNNI multiplies uint8 by int8 and adds neighbours in 16 bits."""
    (x, weights), op = replay.operands[:2], replay.op
    terms = weights.values[0].size
    if x.dtype.bits > 8 or replay.sums.size * terms > _MOST_PAIRS:
        return
    shift, zero = -x.dtype.limits[0], x.quantization.zero_point
    signed = weights.values.astype(np.int32) - weights.quantization.zero_point
    rows, depths = x.values.astype(np.int32) + shift, {terms}
    if isinstance(op, Conv):
        if x.shape[3] != weights.shape[3]:
            return
        rows = windows(rows, op.slides(x.shape, weights.shape), np.int32, zero + shift)
        depths.add(x.shape[3])  # a kernel may pair terms only within a pixel
    products = rows.reshape(-1, 1, terms) * signed.reshape(1, -1, terms)
    for depth in depths:
        runs = products.reshape(*products.shape[:2], -1, depth)[..., : depth // 2 * 2]
        pairs = runs[..., ::2] + runs[..., 1::2]
        lost = (pairs - pairs.clip(-(2**15), 2**15 - 1)).sum((2, 3)).reshape(replay.sums.shape)
        words = "pairs of neighbouring products saturate at 16 bits"
        yield words, replay.rounded((replay.sums - lost) * replay.multipliers)


@fault(DotProduct, quantized=True)
def accumulator_overflows(replay: Replay) -> Forms:
    for bias in (replay.bias * 0, replay.bias):  # added before it overflows, or after
        sums = replay.sums - bias
        for bits in _widths(sums, 16):
            held = sums.clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
            for words, kept in (("saturates", held), ("wraps", _wrapped(sums, bits))):
                steps = (kept + bias) * replay.multipliers
                yield f"the accumulator {words} at {bits} bits", replay.rounded(steps)


@fault(DotProduct, quantized=True)
def bias_overflows(replay: Replay) -> Forms:
    bias = replay.bias
    for bits in _widths(bias, 12):
        held = bias.clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        for words, kept in (("saturates", held), ("wraps", _wrapped(bias, bits))):
            steps = (replay.sums - bias + kept) * replay.multipliers
            yield f"the bias {words} at {bits} bits", replay.rounded(steps)


@fault((DotProduct, Formula), quantized=True)
def result_overflows(replay: Replay) -> Forms:
    steps, output = replay.steps, replay.output
    zero, (least, most) = output.quantization.zero_point, output.dtype.limits
    if np.abs(steps).max() >= 2**15:
        flipped = np.where(np.abs(steps) >= 2**15 - 1, -steps, steps)
        yield "a result beyond 16 bits changes its sign", replay.rounded(flipped)
        yield "a result beyond 16 bits wraps", replay.rounded(_wrapped(steps, 16))
        yield "a result beyond 16 bits wraps", replay.rounded(_wrapped(steps + zero, 16) - zero)
    stored, right = steps + zero, replay.right
    # A result near the point at which it wraps may be rounded to either side.
    near = (np.abs(stored - most - 0.5) < 0.3) | (np.abs(stored - least + 0.5) < 0.3)
    wraps = (np.rint(stored) - least) % (most - least + 1) + least
    for words, beyond in (
        (
            "a result beyond its type wraps, and does not saturate",
            (stored > most + 0.5) | (stored < least - 0.5),
        ),
        ("a result above its type wraps, and does not saturate", stored > most + 0.5),
        (f"a result of {most + 1} wraps to {least}", np.abs(stored - most - 1) < 0.5),
    ):
        if beyond.any():
            low, high = (
                np.where(beyond, wraps - 1, right.low),
                np.where(beyond, wraps + 1, right.high),
            )
            unsure = near | (np.abs(stored - most - 1.5) < 0.3) | (beyond & (wraps == most))
            yield words, Bounds(output, np.where(unsure, least, low), np.where(unsure, most, high))


@fault((DotProduct, Formula), quantized=False)
def half_precision_overflows(replay: Replay) -> Forms:
    if replay.output.dtype.is_float and np.abs(replay.steps).max() > _HALF_MAX:
        beyond, ends = np.abs(replay.steps) > _HALF_MAX, (replay.right.low, replay.right.high)
        for words, size in (("becomes infinite", np.inf), ("stops there", _HALF_MAX)):
            values = replay.activation.apply(np.copysign(size, replay.steps))
            bounds = Bounds(replay.output, *(np.where(beyond, values, end) for end in ends))
            yield f"a result beyond fp16's {_HALF_MAX:,} {words}", bounds

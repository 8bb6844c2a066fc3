"""Faults that lose terms of a sum, or take the wrong weight or bias for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from npuvet.bounds import Bounds
from npuvet.judge.diagnosis.evidence import Replay
from npuvet.judge.diagnosis.faults.catalog import Forms, fault, once_each
from npuvet.ops.convolution import Conv, Convolution
from npuvet.ops.convolution_kinds import TransposedConv
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fully_connected import FullyConnected
from npuvet.tensor import Array, is_float

LAYERS = (Convolution, TransposedConv, FullyConnected)
_VECTORS = (2, 4, 8, 16, 32, 64, 128)


def by_channel(replay: Replay) -> Array:
    """A copy of the weights, with the output channels first."""
    assert isinstance(replay.op, DotProduct)
    return np.moveaxis(replay.operands[1].values, replay.op.channel_axis, 0).copy()


def _with_weights(replay: Replay, weights: Array) -> Bounds:
    assert isinstance(replay.op, DotProduct)
    shape = by_channel(replay).shape
    return replay.given(1, np.moveaxis(weights.reshape(shape), 0, replay.op.channel_axis))


def _without(replay: Replay, lost: Any, *, by_term: bool = False) -> Bounds:
    """`lost` is an index into the weights, which `by_term` have one axis for all their terms."""
    weights = by_channel(replay)
    view = weights.reshape(len(weights), -1) if by_term else weights
    view[lost] = replay.operands[1].quantization.zero_point
    return _with_weights(replay, weights)


def _tails(count: int) -> Iterator[tuple[int, int]]:
    """Each vector's width that leaves a tail of `count`, and the place at which that starts."""
    return ((width, count // width * width) for width in _VECTORS if count % width)


@fault(LAYERS)
def terms_are_lost(replay: Replay) -> Forms:
    shape = by_channel(replay).shape
    count, depth = int(np.prod(shape[1:])), shape[-1]
    stops = [
        ("the last term of each sum is lost", count - 1),
        *((f"the terms past the last multiple of {w} are lost", at) for w, at in _tails(count)),
        *((f"each sum stops after {1 << bit:,} terms", 1 << bit) for bit in range(6, 24)),
        ("each sum stops after the input's first pixel", replay.operands[0].shape[-1]),
    ]
    yield from once_each(
        (each for each in stops if 0 < each[1] < count or each is stops[0]),
        lambda stop: _without(replay, np.s_[:, stop:], by_term=True),
    )
    if count > 1:
        yield "the first term of each sum is lost", _without(replay, np.s_[:, :1], by_term=True)
    if isinstance(replay.op, Conv | TransposedConv):
        stops = [("the last input channel is lost", depth - 1)]
        stops += [
            (f"input channels past the last multiple of {w} are lost", at)
            for w, at in _tails(depth)
        ]
        yield from once_each(
            (x for x in stops if x[1]), lambda at: _without(replay, np.s_[..., at:])
        )


@fault(LAYERS)
def channels_get_only_their_bias(replay: Replay) -> Forms:
    count = len(by_channel(replay))
    stops = [("the products are lost, and only the bias is left", 0)]
    for width, stop in _tails(count):
        stops.append(
            (f"output channels past the last multiple of {width} get only their bias", stop)
        )
    return once_each(stops, lambda stop: _without(replay, np.s_[stop:]))


@fault(LAYERS)
def bias_is_wrong(replay: Replay) -> Forms:
    if len(replay.operands) < 3 or replay.bias.ndim != 1:
        return
    bias = replay.operands[2].values
    yield "the bias is lost", replay.given(2, bias * 0)
    yield (
        "the bias is added twice",
        replay.given(2, bias * 2 if is_float(bias.dtype) else bias * 2.0),
    )
    yield "every channel gets the first one's bias", replay.given(2, np.full_like(bias, bias[0]))
    for width, stop in _tails(len(bias)):
        if stop:
            tail, length = f"channels past the last multiple of {width}", len(bias) - stop
            yield (
                f"{tail} get the first ones' bias",
                replay.given(2, np.append(bias[:stop], bias[:length])),
            )
            yield f"{tail} get no bias", replay.given(2, np.append(bias[:stop], bias[stop:] * 0))
            if length > 1:
                same = np.append(bias[:stop], bias[stop].repeat(length))
                yield f"{tail} all get the bias of the first of them", replay.given(2, same)


@fault((Convolution, TransposedConv))
def weights_are_misread(replay: Replay) -> Forms:
    weights = by_channel(replay)
    # Both layouts as [channel, row, column, depth].
    height, width = replay.operands[1].shape[1:3]
    weights = weights.reshape(len(weights), height, width, -1)
    if min(height, width) > 1:
        yield "the kernel is read transposed", _with_weights(replay, weights.swapaxes(1, 2))
        turned = weights.reshape(len(weights), width, height, -1).swapaxes(1, 2)
        yield "the kernel's taps are read column by column", _with_weights(replay, turned)
    if height * width == 1:
        return
    yield "the kernel is flipped", _with_weights(replay, weights[:, ::-1, ::-1])
    depth, zero = weights.shape[3], replay.operands[1].quantization.zero_point
    if depth > 1:
        first = weights.reshape(len(weights), depth, height, width).transpose(0, 2, 3, 1)
        yield "the weights are read as if their channels came first", _with_weights(replay, first)
    flat = np.pad(weights.reshape(len(weights), -1), [(0, 0), (0, 1)], constant_values=zero)
    for wider in dict.fromkeys(-(-depth // width) * width for width in (4, 8, 16)):
        if wider > depth:
            taps, channels = np.divmod(np.arange(flat.shape[1] - 1), depth)
            misread = flat.take(taps * wider + channels, 1, mode="clip")
            yield (
                f"the weights are read as if there were {wider} input channels",
                _with_weights(replay, misread),
            )


@fault(LAYERS, quantized=True)
def weights_lose_their_last_bit(replay: Replay) -> Forms:
    weights = replay.operands[1]
    halves = np.rint((weights.values.astype(np.float64) - weights.quantization.zero_point) / 2)
    even = (2 * halves + weights.quantization.zero_point).astype(np.int16)
    yield "each weight is rounded to an even number", replay.given(1, even)

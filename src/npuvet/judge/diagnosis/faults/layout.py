"""Faults that take values from, or put them in, the wrong place."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from npuvet.bounds import Bounds
from npuvet.judge.diagnosis.evidence import Replay
from npuvet.judge.diagnosis.faults.catalog import Forms, fault
from npuvet.ops.broadcast import Binary
from npuvet.ops.convolution import DepthwiseConv
from npuvet.ops.ordering import ArgMax, ArgMin
from npuvet.tensor import Array, Shape


def _spread(values: Array, shape: Shape) -> Array:
    """Over an output of this shape and rank, repeating wherever a size does not fit."""
    return values[np.ix_(*(np.arange(n) % own for n, own in zip(shape, values.shape, strict=True)))]


def _of_rank(values: Array, rank: int) -> Array:
    return values.reshape((1,) * (rank - values.ndim) + values.shape)


@fault()
def first_of_the_batch_repeats(replay: Replay) -> Forms:
    shape = replay.right.low.shape
    if len(shape) > 1 and shape[0] > 1:
        first = replay.moved(lambda x: np.broadcast_to(x[:1], shape))
        yield "every slot of the batch gets the first one's results", first


@fault()
def tail_is_not_computed(replay: Replay) -> Forms:
    right, zero = replay.right, replay.output.quantization.zero_point
    places: Array = np.arange(right.low.size).reshape(right.low.shape)
    for width in (2, 4, 8, 16, 32, 64) if places.ndim else ():
        for what, count in (("values", places.size), ("channels", places.shape[-1])):
            if count > width and count % width:
                is_tail = places % count >= count // width * width
                for value, name in {zero: "the zero point", 0: "0"}.items():
                    ends = (np.where(is_tail, value, end) for end in (right.low, right.high))
                    words = f"the {what} past the last multiple of {width} are left at {name}"
                    yield words, Bounds(replay.output, *ends)


@fault(Binary)
def broadcast_is_wrong(replay: Replay) -> Forms:
    shape = replay.right.low.shape
    rank = len(shape)
    for number, x in enumerate(replay.operands if rank else ()):
        values, which = x.values, "constant" if replay.is_constant[number] else "operand"
        aligned = _of_rank(values, rank)
        wrong: dict[str, Array] = {
            f"the {which}'s first value is used for all": np.full(shape, values.flat[0])
        }
        if values.ndim < rank:
            early = values.reshape(values.shape + (1,) * (rank - values.ndim))
            wrong[f"the {which}'s axes are aligned at the start, and not at the end"] = _spread(
                early, shape
            )
        if values.size < np.prod(shape):
            wrong[f"the {which} is repeated in flat order, and not broadcast"] = np.resize(
                values, shape
            )
        if rank > 1:
            wrong[f"the {which}'s first slice is used for the whole first axis"] = _spread(
                aligned[:1], shape
            )
        for words, taken in wrong.items():
            if not np.array_equal(taken, np.broadcast_to(values, shape)):
                yield words, replay.given(number, taken)
    if rank > 4:
        first = (slice(0, 1),) * (rank - 4)
        outer = replay.moved(lambda x: np.broadcast_to(x[first], shape))
        yield "only the first slice of the axes before the last four is read", outer


@fault(Binary)
def operands_are_mixed_up(replay: Replay) -> Forms:
    a, b = replay.operands
    yield "the operands are swapped", replay.redo(operands=[b, a])
    for number, x in enumerate(replay.operands):
        zeros = np.full_like(x.values, x.quantization.zero_point)
        yield (
            f"the {('first', 'second')[number]} operand reads as zero",
            replay.given(number, zeros),
        )


@fault(DepthwiseConv)
def multiples_are_out_of_order(replay: Replay) -> Forms:
    x, weights = replay.operands[:2]
    assert isinstance(replay.op, DepthwiseConv)
    channels, filters = x.shape[3], weights.shape[3]
    if channels in (1, filters):
        return
    words = "a depthwise channel and its multiple are transposed"
    for order in (
        np.arange(filters).reshape(n, -1).T.ravel() for n in (channels, filters // channels)
    ):
        yield f"{words} in the weights", replay.given(1, weights.values[..., order])
        if len(weights.quantization.scales) > 1:  # which may go with them
            products = replay.op.accumulate(x, weights.holding(weights.values[..., order]))
            steps = products * replay.multipliers[order] + replay.bias * replay.multipliers
            yield f"{words} in the weights", replay.rounded(steps)
        yield f"{words} in the output", replay.moved(partial(np.take, indices=order, axis=3))
        if replay.output.is_scaled:
            yield (
                f"{words} in the output",
                replay.rounded(replay.sums[..., order] * replay.multipliers),
            )


@fault()
def channels_come_first(replay: Replay) -> Forms:
    shape = replay.right.low.shape
    if len(shape) == 4 and shape[3] > 1 and shape[1] * shape[2] > 1:
        planes = replay.moved(lambda x: x.transpose(0, 3, 1, 2).reshape(shape))
        yield "the output is laid out with its channels first", planes
        turned = replay.moved(lambda x: x.swapaxes(1, 2).reshape(shape))
        yield "the output's rows and columns are swapped", turned


@fault(ArgMax)
def later_maximum_wins(replay: Replay) -> Forms:
    op, right = replay.op, replay.right
    assert isinstance(op, ArgMax)
    other = replay.redo(replace(op, select_last_index=not op.select_last_index))
    what = "minima" if isinstance(op, ArgMin) else "maxima"
    wins, loses = ("first", "last") if op.select_last_index else ("last", "first")
    yield f"the {wins} of equal {what} wins, and not the {loses}", other
    if not op.select_last_index:
        words = f"where {what} are equal, a later place than the first one's wins"
        yield words, Bounds(replay.output, right.low, other.high)


@fault(ArgMax)
def padding_wins(replay: Replay) -> Forms:
    assert isinstance(replay.op, ArgMax)
    x, (axis,) = replay.operands[0], replay.op.axes
    signed = -x.real() if isinstance(replay.op, ArgMin) else x.real()
    places = np.where(
        signed.max(axis, keepdims=replay.op.keep_dims) < 0, x.shape[axis], replay.right.low
    )
    yield "a zero past the end of the axis takes part", Bounds(replay.output, places, places)

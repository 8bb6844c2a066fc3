"""Faults in where a window lies, and in what it finds outside the image."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npuvet.bounds import Bounds
from npuvet.judge.diagnosis.evidence import Replay
from npuvet.judge.diagnosis.faults.catalog import Forms, fault, once_each
from npuvet.ops.convolution import Convolution
from npuvet.ops.convolution_kinds import TransposedConv
from npuvet.ops.movement import Pad
from npuvet.ops.pooling import AveragePool, Pool
from npuvet.ops.resize import Coordinates, Nearest, Resize, ResizeNearest
from npuvet.ops.window import NO_PADS, Padding, Pair, Slide

_WINDOWS = (Convolution, Pool)
_ZERO = "the padding holds the integer 0 and not the zero point"


def _slides(replay: Replay) -> tuple[Slide, Slide]:
    op: Any = replay.op
    down, across = op.slides(*(x.shape for x in replay.operands[:2]))
    return down, across


def _placed(replay: Replay, before: Pair | None = None, **changes: Any) -> Bounds:
    """The outputs that are due, from a window that starts `before` the image or moves otherwise."""
    op: Any = replace(replay.op, **changes)
    slides, dilation = _slides(replay), getattr(op, "dilation", (1, 1))
    top, left = before or (slides[0].pads[0], slides[1].pads[0])
    after = [
        max((s.positions - 1) * stride + (s.kernel - 1) * apart + 1 - s.size - start, 0)
        for s, stride, apart, start in zip(slides, op.stride, dilation, (top, left), strict=True)
    ]
    bounds = replay.redo(replace(op, padding=Padding.VALID, pads=(top, left, *after)))
    return replay.moved(lambda x: x[:, : slides[0].positions, : slides[1].positions], bounds)


def _filled(replay: Replay, before: dict[str, Any], after: dict[str, Any]) -> Bounds:
    """With the padding made part of the image, by these arguments of `numpy.pad` for each side."""
    x, (down, across) = replay.operands[0], _slides(replay)
    image = np.pad(x.values, [(0, 0), (0, down.pads[1]), (0, across.pads[1]), (0, 0)], **after)
    image = np.pad(image, [(0, 0), (down.pads[0], 0), (across.pads[0], 0), (0, 0)], **before)
    op = replace(replay.op, padding=Padding.VALID, pads=NO_PADS)  # type: ignore[call-arg]
    return replay.redo(op, replay.replaced(0, x.holding(image)))


def _is_padded(replay: Replay) -> bool:
    return any(any(slide.pads) for slide in _slides(replay))


@fault((*_WINDOWS, Pad), quantized=True)
def padding_is_zero(replay: Replay) -> Forms:
    if isinstance(op := replay.op, Pad):
        padded = np.pad(replay.operands[0].values, list(zip(op.before, op.after, strict=True)))
        yield _ZERO, Bounds.known(replay.output.holding(padded))
    elif _is_padded(replay):
        yield _ZERO, _filled(replay, {}, {})


@fault(_WINDOWS)
def padding_repeats_the_edge(replay: Replay) -> Forms:
    if _is_padded(replay):
        edge, zero = {"mode": "edge"}, replay.operands[0].quantization.zero_point
        right = {"constant_values": zero}
        yield "the padding repeats the image's edge", _filled(replay, edge, edge)
        yield "the padding below and to the right repeats the edge", _filled(replay, right, edge)


@fault(_WINDOWS)
def padding_is_misplaced(replay: Replay) -> Forms:
    down, across = _slides(replay)
    (top, bottom), (left, right) = down.pads, across.pads
    early = [replace(slide, dilation=1).pads[0] for slide in (down, across)]
    starts = [
        ("the odd row of padding goes on top", (bottom, left)),
        ("the odd column of padding goes on the left", (top, right)),
        ("the odd row and column of padding go on top and on the left", (bottom, right)),
        *(
            ("the padding is sized for the kernel without its dilation", start)
            for start in itertools.product((top, early[0]), (left, early[1]))
        ),
        ("there is no padding on top or on the left", (0, 0)),
    ]
    return once_each((x for x in starts if x[1] != (top, left)), partial(_placed, replay))


@fault(_WINDOWS)
def stride_is_wrong(replay: Replay) -> Forms:
    down, across = (slide.stride for slide in _slides(replay))
    strides = [
        ("the stride is ignored", (1, 1)),
        ("the two strides are swapped", (across, down)),
        ("the vertical stride is used across too", (down, down)),
        ("the horizontal stride is used down too", (across, across)),
        ("the horizontal stride is halved", (down, across // 2)),
        ("the vertical stride is halved", (down // 2, across)),
    ]
    others = (each for each in strides if each[1] != (down, across) and all(each[1]))
    return once_each(others, lambda stride: _placed(replay, stride=stride))


@fault(Convolution)
def dilation_is_wrong(replay: Replay) -> Forms:
    down, across = (slide.dilation for slide in _slides(replay))
    if (down, across) != (1, 1):
        yield "the dilation is ignored", _placed(replay, dilation=(1, 1))
    if down != across:
        yield "the two dilations are swapped", _placed(replay, dilation=(across, down))


@fault(AveragePool)
def divisor_is_wrong(replay: Replay) -> Forms:
    op = replay.op
    assert isinstance(op, AveragePool)
    words = "leaves out" if op.count_pads else "counts"
    yield (
        f"an average's divisor {words} the padding",
        replay.redo(replace(op, count_pads=not op.count_pads)),
    )


@fault(TransposedConv)
def output_is_shifted(replay: Replay) -> Forms:
    op, x, weights = replay.op, replay.operands[0].shape, replay.operands[1].shape
    assert isinstance(op, TransposedConv)
    (tall, top, rows), (wide, left, columns) = (op.span(x, weights, a) for a in (1, 2))
    for down, across in itertools.product((0, 1, -1), repeat=2):
        first = top + down, left + across
        if (down or across) and min(first) >= 0:
            pads = (*first, tall - first[0] - rows, wide - first[1] - columns)
            shifted = replace(op, padding=Padding.VALID, pads=pads)
            words = f"each output is the one that belongs at row {down:+} and column {across:+}"
            yield words, replay.redo(shifted)


@fault(Resize)
def coordinates_are_wrong(replay: Replay) -> Forms:
    op = replay.op
    assert isinstance(op, Resize)
    for other in list(Coordinates)[:3]:
        if other is not op.coordinates:
            words = f"it resizes with {other.value} coordinates"
            yield words, replay.redo(replace(op, coordinates=other))
    if isinstance(op, ResizeNearest):
        for mode in Nearest:
            yield f"it picks pixels by {mode.value}", replay.redo(replace(op, nearest=mode))

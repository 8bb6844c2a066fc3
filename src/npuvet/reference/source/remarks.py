"""What a report should tell of how a compiled model was held to its source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from npuvet.formats.network import Edge
from npuvet.judge.agreement import short
from npuvet.judge.spread import Spread
from npuvet.reference.reference_pass import Sample
from npuvet.reference.source.coarseness import CoarseSpread
from npuvet.reference.source.layout import Layout
from npuvet.reference.source.pair import Pair, limits, units
from npuvet.reference.source.quantizer import NARROWEST, WIDEST, Quantizer

_LAYOUTS = {Layout.SAME: "", Layout.NCHW: ", as NCHW", Layout.NHWC: ", as NHWC"}


def matches(
    inputs: Sequence[Pair], outputs: Sequence[Pair], offered: Sequence[Edge]
) -> Iterator[str]:
    """`offered` is the source's outputs."""
    for role, pairs in (("Input", inputs), ("Output", outputs)):
        for number, pair in enumerate(pairs):
            name = short(pair.source.edge.name) or f"{role.lower()} {pair.place}"
            how = _LAYOUTS[pair.layout] + _steps(pair)
            yield f"{role} {number} is the source's {name}{how}."
    kept = {pair.place for pair in outputs}
    if lost := [short(edge.name) for place, edge in enumerate(offered) if place not in kept]:
        yield f"The compiled model does not give the source's {', '.join(lost)}."
    if any(
        x.own.is_scaled and x.source.inner.is_scaled and not x.is_alike for x in (*inputs, *outputs)
    ):
        yield (
            "Its inner scales are taken to be the source's. "
            "If its compiler quantized it anew, give the float model as the source."
        )


def _steps(pair: Pair) -> str:
    if pair.own is not pair.compiled and pair.own.is_scaled:
        return ", whose scale it is taken to have"
    if pair.is_alike:
        return ""
    if pair.own.is_scaled:
        return ", in steps of its own"
    return f", as {pair.own.type}" + " with no scale" * ("float" not in pair.own.type)


def arithmetic(quantizer: Quantizer | None, is_half: bool) -> Iterator[str]:
    if quantizer:
        yield (
            f"The source is float, so the graph is held only to the spread of {quantizer.bits}-bit "
            f"{quantizer.scheme.value} quantization, calibrated to between {NARROWEST:g} and "
            f"{WIDEST:g} times the ranges that these inputs reach. On inputs far from its "
            "calibration data a sound graph may fail: give some of that data with --input."
        )
    elif is_half:
        yield "It takes or gives float16, and so its floats are judged at that precision."


def clipping(inputs: Sequence[Pair], samples: Sequence[Sample]) -> Iterator[str]:
    for number, pair in enumerate(inputs):
        inner = pair.source.inner
        if inner.is_scaled and pair.own.is_scaled and not pair.is_alike:
            low, high = limits(inner)
            steps = (units(inner, pair.own.real(sample[number])) for sample in samples)
            # Rounding to the compiled model's steps may carry a value past the source's last.
            room = (1 + pair.own.scales[0] / inner.scales[0]) / 2
            if any(np.any((x < low - room) | (x > high + room)) for x in steps):
                yield f"The source clips values of input {number}, which the graph may not."


def coarseness(spreads: Sequence[Spread]) -> Iterator[str]:
    for number, spread in enumerate(spreads):
        if isinstance(spread, CoarseSpread):
            share = spread.coarseness()
            yield (
                f"Output {number} may be off by {100 * share:.2g}% of how much it varies, and pass."
                if share < 0.995
                else f"Output {number} varies so little on these inputs that a constant would pass."
            )

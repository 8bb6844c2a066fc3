"""Made-up inputs for a real model, chosen so that its answers differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from npuvet.formats.network import Edge, Network, Ports
from npuvet.ops import noise
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, DType, Shape

Sample = Sequence[Array]
# The model's real outputs for each input, unless it cannot compute them.
Evaluate = Callable[[Sequence[Sample]], Sequence[Sequence[Array]] | None]

# What a float input may range over, and the share of its type that a quantized one then fills.
_RANGES: Sequence[tuple[tuple[float, float], float]] = (
    ((-1, 1), 1),
    ((0, 1), 1 / 4),
    ((0, 255), 1 / 16),
    ((-8, 8), 1 / 2),
)
_TRIED = 6  # inputs, to find out whether a range suits the model
_MOST_SCOUTED = 48
_UNLIKE = 0.05  # of an output's size, by which two answers must differ to count as two
# Ops that pass an index on, and those that look it up: its operand's place, and the table's.
_CARRIERS = {"CAST", "EXPAND", "EXPAND_DIMS", "FLATTEN", "IDENTITY", "RESHAPE", "SLICE", "SQUEEZE"}
_CARRIERS |= {"STRIDED_SLICE", "TRANSPOSE", "UNSQUEEZE"}
_LOOKUPS = {"GATHER": (1, 0), "EMBEDDING_LOOKUP": (0, 1)}


def generate(
    network: Ports, shapes: Sequence[Shape], count: int, seed: int, evaluate: Evaluate | None
) -> list[Sample]:
    """Plain noise often drives a network to one answer. So these have structure at every scale,
    come from the range in which the answers differ most, and are picked to differ."""
    tables = [_table_size(network, edge) for edge in network.inputs]

    def drawn(kind: int, numbers: range) -> list[Sample]:
        return [
            [
                _input(Draw(f"{seed} {kind} {number} {place}"), *each, kind, is_first=not number)
                for place, each in enumerate(zip(network.inputs, shapes, tables, strict=True))
            ]
            for number in numbers
        ]

    if evaluate is None:
        return drawn(0, range(count))
    tried, best, most = max(min(count, _TRIED), 2), 0, -1
    for kind in range(len(_RANGES)):
        answers = evaluate(drawn(kind, range(tried)))
        if (found := len(unlike(answers or ()))) > most:
            best, most = kind, found
        if found > tried * 0.7:
            return drawn(kind, range(count))
    candidates = drawn(best, range(max(count, min(3 * count, _MOST_SCOUTED))))
    chosen = unlike(evaluate(candidates[:_MOST_SCOUTED]) or ()) if most > 0 else []
    order = dict.fromkeys([*chosen, *range(len(candidates))])
    return [candidates[number] for number in order][:count]


def unlike(answers: Sequence[Sequence[Array]], enough: int = _MOST_SCOUTED) -> list[int]:
    """The places of the answers that are finite, and differ from all that come before them."""
    kept: list[int] = []
    for number, outputs in enumerate(answers):
        is_finite = all(np.isfinite(output).all() for output in outputs)
        if is_finite and all(any(map(_differ, outputs, answers[other])) for other in kept):
            kept.append(number)
        if len(kept) == enough:
            break
    return kept


def _differ(a: Array, b: Array) -> bool:
    if a.shape != b.shape:
        return True
    return bool(np.linalg.norm(a - b) > _UNLIKE * max(np.linalg.norm(a), np.linalg.norm(b)))


def _input(
    draw: Draw, edge: Edge, shape: Shape, table: int | None, kind: int, *, is_first: bool
) -> Array:
    assert edge.dtype is not None
    dtype, ((low, high), share) = edge.dtype, _RANGES[kind]
    if table:
        return draw.integers(0, table - 1, shape).astype(dtype.numpy)
    if shape and (dtype is DType.BOOL or "mask" in edge.name.lower()):
        kept = shape[-1] * (1 if is_first else draw.between(0.5, 1))
        return np.broadcast_to(np.arange(shape[-1]) < kept, shape).astype(dtype.numpy)
    if not dtype.is_float and not dtype.is_quantized:
        return draw.integers(1, 15 if shape else 1, shape).astype(dtype.numpy)
    values = draw.fractions(shape) if is_first else _texture(draw, shape)
    if dtype.is_quantized:
        zero = edge.zero_points[0] if edge.is_scaled else 0
        low, high = (zero + (limit - zero) * share for limit in dtype.limits)
    return noise.stored(low + (high - low) * values, dtype.numpy)


def _texture(draw: Draw, shape: Shape) -> Array:
    """Values from 0 to 1: patches of every size, whose strength falls or rises with their size."""
    total, slope = draw.fractions(shape) - 0.5, draw.between(0.8, 2.5)
    strength, stretch = 1.0, [draw.choice((1, 1, 2, 4)) for _ in shape]
    for octave in range(1, max(shape, default=1).bit_length() + 1):
        # Short axes are channels, which get patches of their own.
        patch = [
            1 if size <= 4 else more << octave - 1
            for size, more in zip(shape, stretch, strict=True)
        ]
        coarse = draw.fractions(tuple(size // p + 1 for size, p in zip(shape, patch, strict=True)))
        strength *= slope
        places = np.ix_(*(np.arange(size) // p for size, p in zip(shape, patch, strict=True)))
        total = total + (coarse[places] - 0.5) * strength * draw.fraction()
    if total.size < 8:
        return draw.fractions(shape)
    total = (total - total.min()) / np.ptp(total)
    contrast = draw.choice((1, 1, 0.6, 0.3))
    return np.asarray(total * contrast + (1 - contrast) * draw.fraction())


def _table_size(network: Ports, edge: Edge) -> int | None:
    """The number of rows of the smallest table in which the model looks an input up."""
    if "int" not in edge.type or edge.is_scaled or not isinstance(network, Network):
        return None
    carried = {edge}
    sizes: list[int] = []
    for operation in network.operations:
        kind, inputs = operation.kind.upper(), operation.inputs
        if kind in _CARRIERS and inputs and inputs[0] in carried:
            carried.update(operation.outputs)
        elif kind in _LOOKUPS and len(inputs) > 1:
            index, table = (inputs[place] for place in _LOOKUPS[kind])
            if index in carried and table and table.shape:
                sizes += table.shape[operation.axis :][:1]
    return min(sizes, default=None)

"""Rounds an op's exact result as some sound device might, to learn how far whole models spread."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Node
from npuvet.ops.add import Add
from npuvet.ops.dot_product import DotProduct, joined
from npuvet.ops.integer_products import DynamicQuantize
from npuvet.ops.reduction import GlobalAveragePool, Mean, Sum
from npuvet.ops.rounding import TWO_ROUNDINGS
from npuvet.ops.staged import Staged
from npuvet.ops.summation import DOUBLE
from npuvet.precision import Arithmetic, Precision
from npuvet.tensor import Array, Tensor, dtype_of, is_float

_BEFORE_ROUNDING = TWO_ROUNDINGS - 0.5
_SHARED = 0.1  # of the noise is the same for a whole tensor, as a scheme's bias is
_UNIT = (1 - _SHARED) / 2**31  # of the rest, which is drawn as an int32
_LARGEST_WHOLE = 1 << 16  # up to here a float is hardly ever whole by accident


def amplitude(
    node: Node, place: int, bounds: Bounds, exact: Array, precision: Precision
) -> Array | float:
    """How far a sound device is likely to be from one exact output before it rounds, in its units.

    For integers that is the op's allowance. A float allowance is a worst case, in which all of a
    sum's n roundings go one way; they are far likelier to add up to the root of n.
    """
    output, op = bounds.tensor, node.op
    if output.is_whole:
        return 0
    if output.is_scaled and isinstance(op, DotProduct):
        if precision is Precision.FP32:
            return _BEFORE_ROUNDING
        sums = _sum_error(node, output.real(exact), precision) / output.quantization.scale
        return _BEFORE_ROUNDING + np.minimum(sums, _reach(bounds, exact))
    reach = _reach(bounds, exact)
    if output.is_scaled and not output.dtype.is_float:
        return np.asarray(np.maximum(reach - 0.5, _BEFORE_ROUNDING))
    if any(x.data is None for x in node.inputs):  # an activation that follows another op
        return reach
    if isinstance(op, Staged):
        errors = op.likely_errors(node.inputs, precision)
        likely = errors[place]
        return np.asarray(np.nan_to_num(np.minimum(reach, likely), posinf=0))
    is_still = is_whole(exact) & precision.storage.holds(exact) & (not op.approximates)
    reach = np.where(is_still, 0, reach)
    if isinstance(op, DotProduct):
        likely = _sum_error(node, exact, precision)
        if op.hybrid:
            factors = ([x.real() for x in part[:2]] for _, part in op.by_channels(node.inputs))
            likely += joined([op.quantizing_error(*each, likely=True) for each in factors])
        return np.asarray(np.fmin(reach, likely))
    root = math.sqrt(op.terms([x.shape for x in node.inputs]))
    likely = reach / root
    if type(op) in (Sum, Mean, GlobalAveragePool):
        assert isinstance(op, Sum)
        # Where terms cancel, no partial sum is more than half of their magnitude past the result.
        # Rounding those to nearest is as much as noise of a tenth of that magnitude at each term.
        magnitude = op.value(np.abs(node.inputs[0].real()))
        partial = precision.accumulator.epsilon * root * (magnitude / 10 + np.abs(exact))
        likely = np.minimum(likely, partial + precision.storage.epsilon * magnitude)
    if isinstance(op, Add):
        # A compiler may move a factor inside, and so round each term where the two cancel.
        lesser = np.minimum(*(np.abs(operand.real()) for operand in node.inputs))
        likely = np.maximum(likely, np.where(is_still, 0, precision.storage.epsilon * lesser))
    stored = np.minimum(reach, 2 * precision.storage.epsilon * np.abs(exact))
    return np.where(np.isfinite(exact), np.fmax(likely, stored), 0)


def noise_size(
    node: Node, place: int, bounds: Bounds, exact: Array, arithmetic: Arithmetic, tolerance: float
) -> Array | float:
    """The amplitude at the precision in which a device computes this output, with a tolerance."""
    is_scaled = bounds.tensor.is_scaled
    claimed = Precision.FP32 if is_scaled and not arithmetic.via_float else arithmetic.precision
    usual = amplitude(node, place, bounds, exact, node.precision(claimed))
    return usual + tolerance if is_scaled else usual * (1 + tolerance)


def on_operands(node: Node, precision: Precision) -> float:
    """The share by which noise moves the operands, where the outputs have to stay in step.

    A quantizer divides in floats. That moves its zero point at a tie, and every value with it.
    """
    return 4 * precision.storage.epsilon * isinstance(node.op, DynamicQuantize)


def gain(node: Node, precision: Precision) -> float:
    """A device may truncate the factors of its products, as tensor cores do. That shrinks all
    results alike, by up to twice this share, and no later mean averages it out."""
    is_narrowed = isinstance(node.op, DotProduct) and precision is not Precision.FP32
    return precision.factor.epsilon / 2 if is_narrowed and node.outputs[0].dtype.is_float else 0


def _reach(bounds: Bounds, exact: Array) -> Array:
    low, high = bounds.storable()
    reach = np.maximum(exact - low, high - exact)
    return np.where(np.isfinite(reach), reach, 0)


def _sum_error(node: Node, result: Array, precision: Precision) -> Array:
    """Partial sums wander to about the root of n terms' size, or grow to the result's."""
    assert isinstance(node.op, DotProduct)
    op, parts = node.op, node.op.by_channels(node.inputs)
    return joined(
        [
            _part_error(op, x, result[..., at] if result.ndim else result, precision)
            for at, x in parts
        ]
    )


def _part_error(
    op: DotProduct, inputs: Sequence[Tensor], result: Array, precision: Precision
) -> Array:
    x, weights = (np.abs(operand.real()) for operand in inputs[:2])
    magnitude = op.contract(x, weights, DOUBLE)
    root = math.sqrt(op.terms([x.shape, weights.shape]))
    summing, factor = precision.accumulator.epsilon, precision.factor.epsilon
    # The errors of rounded factors add up in squares. A few large terms do not average out.
    is_narrower = factor > summing
    terms = np.sqrt(op.contract(x**2, weights**2, DOUBLE)) if is_narrower else magnitude / root
    return np.asarray(
        magnitude * summing
        + terms * 2 * factor
        + np.abs(result) * (summing * root + precision.storage.epsilon)
    )


def perturbed(
    values: Array, size: Array | float, dtype: np.dtype[Any], seeds: Sequence[str]
) -> Array:
    """Values in stored units, moved by up to `size` and then stored as `dtype`.

    Along their first axis is a run for each of the seeds, or one for them all. Like a real rounding
    scheme, and unlike fresh noise, a run treats equal values alike, and all ties alike. So errors
    in a flat part of an image add up, as they do on a device.
    """
    if not is_float(values.dtype) and not np.any(size):
        return stored(np.broadcast_to(values, (len(seeds), *values.shape[1:])), dtype)
    if is_float(dtype):
        keys = values.astype(np.float32).view(np.uint32)
    elif is_float(values.dtype):
        keys = ((values - np.floor(values)) * 2**16).astype(np.uint32)
    else:
        keys = values.astype(np.uint32)
    factor, offset, shared = _draws(tuple(seeds), values.ndim)
    keys = keys * factor
    keys += offset
    noise = keys.view(np.int32).astype(np.float64)
    noise += shared
    noise *= size * _UNIT
    noise += values
    return stored(noise, dtype)


@functools.lru_cache(maxsize=4096)
def _draws(seeds: tuple[str, ...], rank: int) -> tuple[Array, Array, Array]:
    """Each along a first axis."""
    draws = [random.Random(seed).random for seed in seeds]
    factor, offset, shared = np.reshape(
        [[draw() for draw in draws] for _ in range(3)], (3, -1, *[1] * (rank - 1))
    )
    factor, offset = ((x * 2**32).astype(np.uint32) for x in (factor, offset))
    return factor | 1, offset, _SHARED * (2 * shared - 1) / _UNIT


def is_whole(values: Array) -> Array:
    """Floats that are small whole numbers are masks and sizes, which no sound device moves."""
    return np.asarray((values == np.floor(values)) & (np.abs(values) <= _LARGEST_WHOLE))


def stored(values: Array, dtype: np.dtype[Any]) -> Array:
    """The nearest values of a type. A finite value stays finite."""
    known = dtype_of(dtype)
    assert known is not None
    if not known.format:
        if not is_float(values.dtype):
            return np.asarray(values, dtype)
        return np.asarray(np.clip(np.rint(values), *known.limits), dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = np.asarray(values, dtype)
        if np.isfinite(nearest).all():
            return nearest
        held = np.clip(values, -known.format.largest, known.format.largest)
        return np.asarray(np.where(np.isfinite(values), held, values), dtype)

"""Which rounding scheme gives a device's right outputs, bit for bit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from npuvet.graph import Graph
from npuvet.judge.verdict import Result, Verdict
from npuvet.ops.convolution import Convolution
from npuvet.ops.fully_connected import FullyConnected
from npuvet.tensor import Array


def _twice(sums: Array, multipliers: Array, *, away: bool) -> Array:
    """A rounded multiply by a mantissa of 31 bits, and then a rounded shift."""
    mantissas, exponents = np.frexp(multipliers)
    left, right = np.clip(exponents, 0, 30), np.clip(-exponents, 0, 40).astype(np.int64)
    shifted = np.clip(np.ldexp(sums, left), -(2**31), 2**31 - 1).astype(np.int64)
    high = (shifted * np.floor(mantissas * 2**31 + 0.5).astype(np.int64) + 2**30) >> 31
    high -= away & (high < 0) & (right > 0)
    return np.asarray((high + ((1 << right) >> 1)) >> right)


def _away(values: Array) -> Array:
    return np.asarray(np.copysign(np.floor(np.abs(values) + 0.5), values))


def _short(multipliers: Array) -> Array:
    mantissas, exponents = np.frexp(multipliers)
    return np.asarray(np.ldexp(np.floor(mantissas * 2**15 + 0.5), exponents - 15))


# Each name, with its words and its arithmetic from accumulators and multipliers to steps.
SCHEMES: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
    "twice_away": ("twice, ties away from zero", lambda s, m: _twice(s, m, away=True)),
    "twice_up": ("twice, ties upward", lambda s, m: _twice(s, m, away=False)),
    "once_away": ("once, ties away from zero", lambda s, m: _away(s * m)),
    "once_up": ("once, ties upward", lambda s, m: np.floor(s * m + 0.5)),
    "once_even": ("once, ties to even", lambda s, m: np.rint(s * m)),
    "float32": ("in float32, ties to even", lambda s, m: np.rint(np.float32(s) * np.float32(m))),
    "multiplier16": ("once, with a 16-bit multiplier", lambda s, m: _away(s * _short(m))),
}


def can_tell(graph: Graph) -> bool:
    node, *others = graph.nodes
    is_layer = isinstance(node.op, Convolution | FullyConnected)
    if others or not is_layer or not node.outputs[0].is_scaled:
        return False
    return node.outputs[0].dtype.bits <= 8 and node.inputs[1].dtype is node.inputs[0].dtype


def schemes(graph: Graph, inputs: Sequence[Array], actual: Array) -> tuple[str, ...]:
    """Those that give one run's output, with a multiplier formed in any of the usual ways."""
    (node,), (output,) = graph.nodes, graph.outputs
    op, (x, weights, *bias) = node.op, node.inputs
    assert isinstance(op, Convolution | FullyConnected)
    sums = op.accumulate(x.holding(inputs[0]), weights) + sum(each.values for each in bias)
    scales, scale = np.array(weights.quantization.scales), output.quantization.scale
    product = scales * x.quantization.scale
    narrow = product.astype(np.float32)
    forms = product / scale, narrow.astype(np.float64) / scale, narrow / np.float32(scale)
    # At a limit, the way in which the limit itself was rounded would count too.
    low, high = output.unrounded(np.array(op.activation.limits))
    free = (actual > low + 1) & (actual < high - 1)
    steps = actual[free].astype(np.int64) - output.quantization.zero_point
    return tuple(
        name
        for name, (_, rescale) in SCHEMES.items()
        if any(np.array_equal(rescale(sums, m.astype(np.float64))[free], steps) for m in forms)
    )


def common(results: Iterable[Result]) -> dict[str, list[str]]:
    """For each `op/type` that never failed, the schemes that give all of its examined passes."""
    found: dict[str, list[str]] = {}
    failed = set()
    for result in results:
        key = f"{result.op}/{result.dtype}"
        if result.rounding is not None:
            found[key] = [name for name in found.get(key, SCHEMES) if name in result.rounding]
        elif result.mismatch or result.verdict is Verdict.FLAKE:
            failed.add(key)
    return {key: found[key] for key in sorted(found) if key not in failed}

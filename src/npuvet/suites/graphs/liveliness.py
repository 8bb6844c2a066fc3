"""Whether a node's values are fit to go on with: in range, defined, and unlike each other."""

from collections.abc import Sequence

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops import reference
from npuvet.precision import Arithmetic, OutOfRangeError
from npuvet.suites.graphs.assembly import Assembly, Piece
from npuvet.tensor import Array, Tensor, computable

# Within these, float16 holds a product of two values, and neither operand of a sum is lost.
_LEAST, _MOST = 2.0**-4, 2.0**7
_MOST_WHOLE = 1 << 20
_SPIKE = 40  # times the mean size: past it a quantized tensor is little but its zero point
_ALIKE = 0.8  # the share of values that may be the same, as after a ReLU


def is_lively(piece: Piece, assembly: Assembly) -> bool:
    """An op that is not would hide the faults of all that come before it."""
    first = piece.results[0]
    with np.errstate(all="ignore"):
        return (
            _varies(piece.values[first], piece.is_constant)
            and all(_is_in_range(x, piece.values[x], is_first=x is first) for x in piece.results)
            and (not first.is_whole or _is_defined(piece, assembly))
        )


def _varies(runs: Sequence[Array], is_constant: bool) -> bool:
    values = computable(np.concatenate([x.ravel() for x in runs]))
    if is_constant:
        return bool(values.min() < values.max()) or runs[0].size == 1
    ordered = np.sort(values)
    span = int(_ALIKE * len(values))
    if (ordered[span:] == ordered[: len(values) - span]).any():
        return False
    a, b = runs[:2]
    return a.shape != b.shape or int(np.count_nonzero(a != b)) >= (1 - _ALIKE) * a.size


def _is_in_range(tensor: Tensor, runs: Sequence[Array], *, is_first: bool) -> bool:
    if len(tensor.quantization.scales) > 1:
        return True
    sizes = np.abs(tensor.real(np.concatenate([x.ravel() for x in runs])))
    largest = float(sizes.max())
    if tensor.is_whole:
        return largest <= _MOST_WHOLE
    return largest <= _MOST and (not is_first or _LEAST <= largest <= _SPIKE * float(sizes.mean()))


def _is_defined(piece: Piece, assembly: Assembly) -> bool:
    """No format defines an integer that its type cannot hold."""
    node = piece.nodes[-1]
    if node.op.shares_quantization or node.op.gives_indices or node.outputs[0].dtype.bits == 1:
        return True
    for run in range(2):
        held = [
            x if x.data is not None else x.holding((piece.values.get(x) or assembly.values[x])[run])
            for x in node.inputs
        ]
        try:
            bounds, *_ = reference.of_node(
                node, list(map(Bounds.known, held)), Arithmetic(saturates=True)
            )
        except OutOfRangeError:
            return False
        if (np.subtract(bounds.high, bounds.low, dtype=np.float64) > 1).any():
            return False
    return True

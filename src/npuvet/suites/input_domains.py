"""Follows what the ops of a real model ask of their operands back to the model's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from npuvet.formats.network import Edge, Network
from npuvet.suites.domain import ANY, SMALL, Domain, Role, whole
from npuvet.suites.operand import REPEATS, RESHAPES, Operand, UnknownError
from npuvet.suites.operand_domains import asked
from npuvet.tensor import DType, Shape

# These give some of their first operand's values, in other places.
_MOVES = REPEATS | {"Gather", "GatherElements", "GatherND", "Pad", "Slice", "Split", "Transpose"}
_MOVES |= {"GATHER", "GATHER_ND", "PAD", "SLICE", "SPLIT_V", "STRIDED_SLICE", "TRANSPOSE", "UNPACK"}
_JOINS = {"Concat", "CONCATENATION", "PACK"}
# These give the value of one operand or another, and so are valid if each of those is.
_PICKS = {"Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Where"}
_PICKS |= {"MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "SELECT", "SELECT_V2"}
_LOGIC = {"And", "Not", "Or", "Xor", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR"}
_ROUNDINGS = {"CEIL", "FLOOR", "ROUND"}
_ARITHMETIC = {"ADD", "DIV", "FLOOR_DIV", "MUL", "NEG", "SUB"}
_SUMS = {"CUMSUM", "REDUCESUM", "SUM"}
# With these, positive floats give a positive size.
_GROWING = _ROUNDINGS | _SUMS | {"ADD", "DIV", "MUL"}
_OVERFLOWING = {"ABS", "ADD", "BITSHIFT", "CUMSUM", "MUL", "NEG", "SQUARE", "SUB"}
# A size that is multiplied by it stays modest, and does not vanish.
_FACTOR = Domain(Role.FACTOR, low=(0.5,), high=(1,))

_KNOWN: WeakKeyDictionary[Network, Mapping[Edge, Domain]] = WeakKeyDictionary()


def is_plain_data(network: Network, edge: Edge) -> bool:
    """Whether it is no index, length, size, mask or flag, nor an integer divisor, exponent or
    shift. It may be an input, or a tensor within the model."""
    if network not in _KNOWN:
        _KNOWN[network] = domains(network, [x.shape for x in network.inputs])
    domain = _KNOWN[network].get(edge, ANY)
    is_selector = edge.size == 1 and "int" in edge.type and bool(domain.thresholds)
    is_named = edge in network.inputs and "mask" in edge.name.lower()
    return domain.role is Role.DATA and not (edge.dtype is DType.BOOL or is_selector or is_named)


def domains(network: Network, shapes: Sequence[Shape | None]) -> dict[Edge, Domain]:
    """Of each tensor of which anything is asked, if the model's inputs have these shapes."""
    makers = {edge: operation for operation in network.operations for edge in operation.outputs}
    given = {x: shape for x, shape in zip(network.inputs, shapes, strict=True) if shape is not None}
    found: dict[Edge, Domain] = {}
    for operation in reversed(network.operations):
        later = [found[edge] for edge in operation.outputs if edge in found]
        for place, edge in enumerate(operation.inputs):
            if edge and not edge.is_constant and operation.outputs:
                x = Operand(network, operation, place, makers, given)
                for domain in (asked(x), *(_carried(x, each) for each in later), _typed(x)):
                    if domain != ANY:
                        found[edge] = found[edge] & domain if edge in found else domain
    return found


def _typed(x: Operand) -> Domain:
    """What follows from the types that an op works in."""
    kind, dtype = x.operation.kind.upper(), x.edge.dtype
    if kind == "CAST" and x.operation.outputs[0].dtype is DType.BOOL and dtype is not DType.BOOL:
        return Domain(thresholds=((0, 1),))
    if not dtype or not x.is_integer or kind not in _OVERFLOWING:
        return ANY
    least, most = dtype.limits
    if kind == "SUB" and not least and x.place == 0:
        other = x.constant(1)
        taken = SMALL if other is None else int(other.max())
        return whole(Role.DATA, taken, min(taken + SMALL, most))
    if dtype.is_quantized:  # or it would be drawn over the whole of its type
        small = min(math.isqrt(most), SMALL)
        return whole(Role.DATA, -small, small)
    return ANY


def _carried(x: Operand, domain: Domain) -> Domain:
    """What an operand must hold for its op's result to be within a domain."""
    kind, is_first = x.operation.kind, x.place == 0
    if kind in RESHAPES:
        # A narrow type's own limits, or a bool's, say nothing of what is converted to it.
        is_lost = x.operation.outputs[0].dtype is DType.BOOL and x.edge.dtype is not DType.BOOL
        is_lost |= kind.upper() == "CAST" and domain.role is Role.DATA and domain.is_whole
        return domain if is_first and not is_lost else ANY
    if kind in _MOVES or kind == "SPLIT":
        return domain.anywhere() if x.place == (kind == "SPLIT") else ANY
    if kind in _JOINS:
        return _part(x, domain)
    if kind in _LOGIC:
        return domain
    if kind in _PICKS:
        is_value = is_first if kind.upper().startswith(("REDUCE", "CLIP")) else True
        is_value &= x.edge.dtype is not DType.BOOL
        # A clamp before a root is there to take values of either sign.
        return domain.anywhere() if is_value and domain.role is not Role.DATA else ANY
    return _computed(x, domain.anywhere() if _is_spread(x) else domain)


def _computed(x: Operand, domain: Domain) -> Domain:
    kind, is_data = x.operation.kind.upper(), domain.role is Role.DATA
    if not x.is_integer and domain.role in (Role.SIZE, Role.FACTOR) and not domain.choices:
        return _FACTOR if kind in _GROWING and "float" in x.edge.type else ANY
    if kind in _SUMS and x.place == 0 and domain.role is Role.SIZE:
        return whole(Role.SIZE, 1, 4)
    if kind in _ROUNDINGS and not is_data:
        return replace(domain, is_whole=False)
    if kind == "ABS" and not is_data:
        return (
            replace(domain, low=tuple(-n for n in domain.high)) if max(domain.low) <= 0 else domain
        )
    if kind in ("MOD", "FLOOR_MOD") and x.place == 0 and not is_data:
        return whole(domain.role, max(*domain.low, 0), 4 * min(domain.high) + 3)
    if kind not in _ARITHMETIC or (is_data and domain.is_whole):
        return ANY
    if not x.is_integer:
        # Rounding decides on which side of a threshold a computed value falls.
        sides = tuple((each[0], each[-1]) for each in domain.thresholds)
        domain = replace(domain, thresholds=sides, is_whole=False)
    return domain.mapped(lambda n: -n) if kind == "NEG" else _inverted(x, kind, domain)


def _inverted(x: Operand, kind: str, domain: Domain) -> Domain:
    """Through arithmetic on two operands."""
    values, count = x.constant(1 - x.place), x.positions(1 - x.place)
    if values is None and count:
        values = np.array([0, count - 1])
    if values is None:
        return _shared(kind, domain) if x.is_integer and domain.role is not Role.DATA else ANY
    if not np.isfinite(values).all() or (kind.endswith("DIV") and x.place):
        return ANY

    def inverse(constant: float) -> Domain:
        if kind == "SUB" and x.place:
            return domain.mapped(lambda n: constant - n)
        if kind in ("ADD", "SUB"):
            return domain.mapped(lambda n: n - constant if kind == "ADD" else n + constant)
        if not constant:
            return ANY
        return domain.mapped(lambda n: n / constant if kind == "MUL" else n * constant)

    return inverse(values.max().item()) & inverse(values.min().item())


def _shared(kind: str, domain: Domain) -> Domain:
    """Of each of two computed operands, so that their sum or product stays within a domain."""
    least, most = max(*domain.low, int(bool(domain.excluded))), min(domain.high)
    if kind == "ADD":
        return whole(domain.role, least / 2, most / 2)
    return whole(domain.role, least**0.5, abs(most) ** 0.5) if kind == "MUL" else ANY


def _is_spread(x: Operand) -> bool:
    return x.edge.shape != x.operation.outputs[0].shape


def _part(x: Operand, domain: Domain) -> Domain:
    """Of one of the tensors that are joined. Along the last axis, each has limits of its own."""
    count, is_packed = len(x.operation.inputs), x.operation.kind == "PACK"
    try:
        widths = [1 if is_packed else x.shape(place)[-1] for place in range(count)]
    except (UnknownError, IndexError):
        return domain.anywhere()
    if (x.operation.outputs[0].shape or ())[-1:] != (sum(widths),):
        return domain.anywhere()
    ends = np.cumsum([0, *widths]).tolist()
    parts = [slice(ends[place], ends[place + 1]) for place in range(count)]
    choices = list(domain.choices)
    for part, values in zip(parts, map(x.constant, range(count)), strict=True):
        if values is not None:  # in a shape, 0 and -1 stand for whatever fits
            pairs = [(n, value) for n, value in enumerate(values, part.start) if value > 0]
            choices = [y for y in choices if all(y[n : n + 1] == (value,) for n, value in pairs)]
    own = parts[x.place]
    low, high = (np.resize(each, ends[-1])[own].tolist() for each in (domain.low, domain.high))
    if not low:
        return ANY
    return replace(domain, low=tuple(low), high=tuple(high), choices=tuple(y[own] for y in choices))

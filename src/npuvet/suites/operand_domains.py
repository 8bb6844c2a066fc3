"""What each op of a real model asks of its own operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from npuvet.suites import size_domains as sizes
from npuvet.suites.domain import ANY, POSITIVE, SMALL, Domain, Role, one_of, whole
from npuvet.suites.operand import Operand

Rule = Callable[[Operand], Domain]

_MOST_COMPARED = 8  # values of one constant
_FLAG = Domain(Role.FLAG)
_FEW_TURNS = whole(Role.SIZE, 1, 4)


def asked(x: Operand) -> Domain:
    kind = x.operation.kind
    # With no trip count, any counter may be what ends a loop.
    may_end = kind == "WHILE" or (kind == "Loop" and (x.place == 0 or x.beside(0) is None))
    if may_end and x.is_integer and x.edge.size <= 1:
        return _FEW_TURNS
    role, rule = _RULES.get((kind, x.place), (Role.DATA, None))
    try:
        return rule(x) if rule else _unlisted(x)
    except (LookupError, ValueError, ArithmeticError):  # a shape is unknown, or does not fit the op
        return ANY if role is Role.DATA else whole(role, int(role is not Role.INDEX))


def _unlisted(x: Operand) -> Domain:
    """An integer beside an op's real operand is most likely a size, of which 1 is the safest."""
    first = x.beside(0)
    is_beside = first and ("float" in first.type or first.is_scaled) and not x.operation.has_body
    is_wide = x.is_integer and x.edge.type in ("int32", "int64")
    return whole(Role.SIZE, 1, 2) if is_beside and is_wide else ANY


def _index(table: int, axis: int | str = 0, *, distinct: bool = False) -> Rule:
    """An index into one axis of another operand. A word is the option that gives the axis."""

    def rule(x: Operand) -> Domain:
        shape = x.shape(table)
        number = (x.option(axis) if isinstance(axis, str) else axis) % len(shape)
        domain = whole(Role.INDEX, 0, shape[number] - 1)
        # The order of two writes to one place is undefined.
        return replace(domain, distinct_axis=number) if distinct else domain

    return rule


def _point(x: Operand) -> Domain:
    """An index into as many axes as its own last axis has values."""
    first, width = x.option("batch_dims"), x.shape(x.place)[-1]
    domain = whole(Role.INDEX, 0, [size - 1 for size in x.shape(0)[first : first + width]])
    return replace(domain, distinct_axis=0) if x.operation.kind == "ScatterND" else domain


def _below(place: int) -> Rule:
    """An index into the size, or the shape, that another operand gives."""

    def rule(x: Operand) -> Domain:
        given = x.constant(place)
        if given is None:
            result = x.declared() if x.operation.kind == "SCATTER_ND" else None
            given = np.array(result or [4])
        width = x.shape(x.place)[-1] if given.size > 1 else 1
        return whole(Role.INDEX, 0, (given[:width] - 1).tolist())

    return rule


def _depth(x: Operand) -> Domain:
    result = x.declared()
    return one_of([[result[x.option("axis", -1)]]]) if result else whole(Role.SIZE, 4, 8)


def _corner(x: Operand) -> Domain:
    return whole(Role.INDEX, 0, np.subtract(x.shape(0), x.shape(1)).tolist())


def _cache_row(x: Operand) -> Domain:
    axis = x.option("axis", -2)
    return whole(Role.INDEX, 0, x.shape(0)[axis] - x.shape(1)[axis])


def _rotary_position(x: Operand) -> Domain:
    """A lone one is that of the first token."""
    tokens = x.shape(0)[-2] if x.count == 1 else 1
    return whole(Role.INDEX, 0, x.shape(2)[0] - tokens)


def _unpooled(x: Operand) -> Domain:
    return replace(whole(Role.INDEX, 0, x.count - 1), distinct_axis=0)


def _segments(x: Operand) -> Domain:
    """They are sorted, and start at 0."""
    count, result = x.count, x.declared()
    last = (result[0] if result else (count + 1) // 2) - 1
    return one_of([[n * last // max(count - 1, 1) for n in range(count)]], Role.INDEX)


def _length(option: str) -> Rule:
    def rule(x: Operand) -> Domain:
        return whole(Role.LENGTH, 1, x.shape(0)[x.option(option)]) if x.is_integer else ANY

    return rule


def _attended(x: Operand) -> Domain:
    """The number of keys in all, or for each sequence that less one."""
    batch, new = x.shape(0)[:2]
    past = x.shape(3)[2] if x.beside(3) else 0
    present = x.declared(1) if len(x.operation.outputs) > 1 else None
    total = present[2] if present else past + new
    if batch > 1 and new > 1:  # only a first prompt may come in a batch
        total = new
    return whole(Role.LENGTH, *[total - (x.place == 5)] * 2)


def _keys(x: Operand) -> Domain:
    return whole(Role.LENGTH, x.shape(0)[-2], x.shape(1)[-2])


def _compared(x: Operand) -> Domain:
    other = 1 - x.place
    count, values = x.positions(other), x.constant(other)
    if count is not None and _is_counted(x):
        if x.operation.kind.upper() in ("EQUAL", "NOT_EQUAL"):
            return whole(Role.INDEX, 0, count - 1 if count else math.inf)
        return whole(Role.LENGTH, 1, count or math.inf)
    if values is None or values.dtype.kind == "b":
        return ANY
    constants = [c for c in np.unique(values).tolist() if abs(c) < 1e30][:_MOST_COMPARED]
    steps = [1 if x.is_integer else max(abs(c) / 32, 1 / 8) for c in constants]
    return Domain(
        thresholds=tuple((c - n, c, c + n) for c, n in zip(constants, steps, strict=True))
    )


def _is_counted(x: Operand) -> bool:
    """Whether it holds integers, and is spread along the positions that it is compared with."""
    origin, result = x.origin(x.place), x.operation.outputs[0]
    if not origin or "int" not in origin.type or origin.is_scaled:
        return False
    return not result.size or bool(result.free) or origin.size < result.size


def _divisor(x: Operand) -> Domain:
    if x.is_integer:
        return Domain(Role.ARGUMENT, is_whole=True, excluded=(0,))
    return Domain(excluded=(0,)) if x.edge.is_scaled else ANY


def _base(x: Operand) -> Domain:
    exponents, other = x.constant(1), x.beside(1)
    if exponents is not None:
        is_whole = bool((exponents == np.rint(exponents)).all())
    else:
        is_whole = bool(other and "int" in other.type)
    domain = ANY if is_whole else POSITIVE
    if x.is_integer and x.edge.dtype:
        greatest = 3 if exponents is None else max(float(exponents.max()), 1)
        most = min(int(x.edge.dtype.limits[1] ** (1 / greatest)), SMALL)
        return domain & whole(Role.DATA, -most, most)
    return domain


def _exponent(x: Operand) -> Domain:
    base = x.beside(0)
    return whole(Role.ARGUMENT, 0, 3) if x.is_integer or (base and "int" in base.type) else ANY


def _shift(x: Operand) -> Domain:
    """So far that a small integer still fits its type."""
    bits = x.edge.dtype.bits if x.edge.dtype else 8
    return whole(Role.ARGUMENT, 0, bits - 1 - SMALL.bit_length())


def _always(domain: Domain) -> Rule:
    return lambda _: domain


_REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD "
    "ARG_MAX ARG_MIN"
)
_COMPARISONS = (
    "Equal Greater GreaterOrEqual Less LessOrEqual "
    "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
)
_SEGMENTS = " ".join(f"UNSORTED_SEGMENT_{name}" for name in ("MAX", "MIN", "PROD", "SUM"))

# The kinds of op, as each format spells them, the places of the operands, and their rule.
_ROWS: dict[Role, list[tuple[str, tuple[int, ...], Rule]]] = {
    Role.INDEX: [
        ("Gather GATHER GatherElements", (1,), _index(0, "axis")),
        ("Scatter ScatterElements", (1,), _index(0, "axis", distinct=True)),
        ("GatherND GATHER_ND ScatterND", (1,), _point),
        ("SCATTER_ND", (0,), _below(2)),
        ("OneHot ONE_HOT", (0,), _below(1)),
        ("EMBEDDING_LOOKUP", (0,), _index(1)),
        ("com.microsoft.GatherBlockQuantized", (1,), _index(0, "gather_axis")),
        ("com.microsoft.EmbedLayerNormalization", (0,), _index(2)),
        ("com.microsoft.EmbedLayerNormalization", (1,), _index(4)),
        ("com.microsoft.EmbedLayerNormalization", (8,), _index(3)),
        ("com.microsoft.RotaryEmbedding", (1,), _rotary_position),
        ("RotaryEmbedding", (3,), _index(1)),
        ("ai.onnx.ml.ArrayFeatureExtractor", (1,), _index(0, -1)),
        ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", (1,), _index(0, 1)),
        ("RoiAlign", (2,), _index(0)),
        ("MaxUnpool", (1,), _unpooled),
        ("DYNAMIC_UPDATE_SLICE", (2,), _corner),
        ("TensorScatter", (2,), _cache_row),
        ("SEGMENT_SUM", (1,), _segments),
        (_SEGMENTS, (1,), _below(2)),
        ("Slice STRIDED_SLICE", (1, 2), sizes.slice_end),
        ("SLICE", (1,), sizes.box),
    ],
    Role.LENGTH: [
        ("ReverseSequence", (1,), _length("time_axis")),
        ("REVERSE_SEQUENCE", (1,), _length("seqDim")),
        ("LSTM GRU RNN", (4,), _length("layout")),
        ("com.microsoft.GroupQueryAttention", (5, 6), _attended),
        ("Attention", (6,), _keys),
    ],
    Role.SIZE: [
        ("TopK TOPK_V2", (1,), sizes.top_k),
        ("Tile TILE", (1,), sizes.repeats),
        ("Pad PAD PADV2 MIRROR_PAD", (1,), sizes.pads),
        ("Reshape RESHAPE", (1,), sizes.new_shape),
        ("Expand BROADCAST_TO", (1,), sizes.broadcast_shape),
        ("ConstantOfShape FILL RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", (0,), sizes.filled_shape),
        ("SCATTER_ND", (2,), sizes.filled_shape),
        ("Resize", (2, 3), sizes.resized),
        ("Upsample RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", (1,), sizes.resized),
        ("Range RANGE", (0, 1, 2), sizes.range_end),
        ("OneHot ONE_HOT", (1,), _depth),
        ("Slice Pad", (3,), sizes.slice_axes),
        ("Slice", (4,), sizes.slice_steps),
        ("STRIDED_SLICE", (3,), sizes.slice_steps),
        ("SLICE", (2,), sizes.box),
        ("Split SPLIT_V", (1,), sizes.split_sizes),
        ("SPLIT", (0,), sizes.split_axis),
        ("SPLIT_V", (2,), sizes.split_axis),
        (_REDUCTIONS, (1,), sizes.reduced_axes),
        ("CumProd CumSum CUMSUM REVERSE_V2", (1,), sizes.any_axes),
        ("DFT", (2,), sizes.transformed_axis),
        ("AffineGrid", (1,), sizes.grid_shape),
        ("Squeeze", (1,), sizes.squeezed_axes),
        ("Unsqueeze EXPAND_DIMS", (1,), sizes.new_axes),
        ("TRANSPOSE", (1,), sizes.permutation),
        (_SEGMENTS, (2,), _always(whole(Role.SIZE, 4, 8))),
        (
            "NonMaxSuppression NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5",
            (2,),
            _always(_FEW_TURNS),
        ),
        ("BlackmanWindow HammingWindow HannWindow", (0,), sizes.filled_shape),
    ],
    Role.DATA: [
        (_COMPARISONS, (0, 1), _compared),
        ("If IF", (0,), _always(_FLAG)),
        ("Trilu", (1,), _always(whole(Role.ARGUMENT, -2, 2))),
        ("Loop", (1,), _always(_FLAG)),
        ("Dropout", (2,), _always(one_of([[0]]))),  # in training it is random
        ("Div Mod DIV FLOOR_DIV FLOOR_MOD", (1,), _divisor),
        ("Pow POW", (0,), _base),
        ("Pow POW", (1,), _exponent),
        ("BitShift RIGHT_SHIFT", (1,), _shift),
        ("Log ReduceLogSum Sqrt LOG RSQRT SQRT", (0,), _always(POSITIVE)),
        ("BatchNormalization", (4,), _always(POSITIVE)),
        ("DequantizeLinear QuantizeLinear", (1,), _always(POSITIVE)),
        ("QLinearConv QLinearMatMul", (1, 4, 6), _always(POSITIVE)),
        ("Acos Asin Atanh", (0,), _always(Domain(low=(-1,), high=(1,)))),
        ("Acosh", (0,), _always(Domain(low=(1,)))),
        ("Bernoulli", (0,), _always(Domain(low=(0,), high=(1,)))),
        ("Dropout", (1,), _always(Domain(low=(0,), high=(1,)))),
        ("NonMaxSuppression", (3,), _always(Domain(low=(0,), high=(1,)))),
    ],
}
_RULES: dict[tuple[str, int], tuple[Role, Rule | None]] = {
    (kind, place): (role, rule)
    for role, rows in _ROWS.items()
    for kinds, places, rule in rows
    for kind in kinds.split()
    for place in places
}

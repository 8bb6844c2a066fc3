"""For each op, doubt is carried soundly, and one that only moves values has no allowance."""

import numpy as np
import pytest

from npuvet.bounds import Bounds
from npuvet.ops import SPECS, movement
from npuvet.ops.space import UNSCALED_DATA
from npuvet.precision import Arithmetic, OutOfRangeError, Precision
from npuvet.tensor import computable
from tests.suites.listed import quick_of

MOVING = [name for name, spec in SPECS.items() if issubclass(spec, movement.MovementSpec)]
MOVING = [name for name in MOVING if not name.startswith("scatter_")]  # which may add up


def some_cases(op):
    """One of each type, on data whose results are all defined."""
    usual = (x for x in quick_of(op) if x.spec.work < 10**5 and x.recipe.data not in UNSCALED_DATA)
    return {case.recipe.dtype: case for case in usual}.values()


@pytest.mark.parametrize("op", SPECS)
def test_wider_arithmetic_admits_all_that_fp32_does(op):
    for case in some_cases(op):
        built = case.build()
        tight = built.bounds(0, Arithmetic())
        for arithmetic in (Arithmetic(Precision.BF16), Arithmetic(via_float=True)):
            try:
                wide = built.bounds(0, arithmetic)
            except OutOfRangeError:  # which makes the case a skip
                continue
            for inner, outer in zip(tight, wide, strict=True):
                (low, high), (least, most) = inner.storable(), outer.storable()
                assert ((least <= low) & (high <= most)).all(), case.id


@pytest.mark.parametrize("op", SPECS)
def test_bounds_on_a_doubtful_input_hold_the_result_of_any_input_within_them(op):
    random = np.random.default_rng(0)
    for case in some_cases(op):
        built = case.build()
        node = built.graph.nodes[0]
        values = dict(zip(built.graph.inputs, built.runs[0], strict=True))
        operands = [x.holding(values.get(x, x.data)) for x in node.inputs]

        def doubtful(x):
            if x.is_whole or op in ("is_nan", "is_inf") or (x.dtype.bits == 8 and x.dtype.is_float):
                return Bounds.known(x)
            data = np.asarray(computable(x.data), float)
            spread = np.nan_to_num(np.abs(data), posinf=0) / 50.0 if x.dtype.is_float else 0.9
            below, above = random.random((2, *x.shape)) * spread
            return Bounds(x, np.asarray(data - below), np.asarray(data + above))

        ranges = [
            doubtful(x) if t in values else Bounds.known(x)
            for t, x in zip(node.inputs, operands, strict=True)
        ]
        with np.errstate(all="ignore"):
            every = node.op.bounds(ranges, node.outputs, node.precision(Precision.FP32))
            sure = node.op.bounds(
                list(map(Bounds.known, operands)), node.outputs, node.precision(Precision.FP32)
            )
            for bounds, narrow, real in zip(every, sure, node.op.exact(operands), strict=True):
                result = bounds.tensor.unrounded(real)
                # A cast's or a quantizer's bounds hold only what it can store.
                result = np.where(narrow.hold(result), result, narrow.low)
                near = (result * factor for factor in (1 - 1e-12, 1 + 1e-12))
                assert np.any([bounds.hold(x) for x in (result, *near)], 0).all(), case.id


@pytest.mark.parametrize("op", MOVING)
def test_data_movement_has_no_allowance(op):
    assert some_cases(op)
    for case in some_cases(op):
        for bounds in case.build().bounds(0, Arithmetic(via_float=True)):
            own = bounds.tensor.dtype.format  # a subnormal may be flushed
            assert (
                (bounds.low == bounds.high)
                | (np.abs(bounds.high - bounds.low) < own.tiny if own else False)
            ).all()


def test_the_ops_that_only_move_data_are_found():
    assert {"concatenation", "pad", "gather", "strided_slice", "space_to_depth"} <= set(MOVING)

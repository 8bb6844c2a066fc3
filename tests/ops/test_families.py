"""For each op, doubt is carried soundly, and one that only moves values has no allowance."""

import numpy as np
import pytest

from npuvet.bounds import Bounds
from npuvet.ops import SPECS, movement
from npuvet.precision import Arithmetic, Precision
from tests.suites.listed import quick_of

MOVING = [name for name, spec in SPECS.items() if issubclass(spec, movement.MovementSpec)]


def some_cases(op):
    return {case.recipe.dtype: case for case in quick_of(op) if case.spec.work < 10**5}.values()


@pytest.mark.parametrize("op", SPECS)
def test_wider_arithmetic_admits_all_that_fp32_does(op):
    for case in some_cases(op):
        built = case.build()
        tight = built.bounds(0, Arithmetic())
        for arithmetic in (Arithmetic(Precision.BF16), Arithmetic(via_float=True)):
            for inner, outer in zip(tight, built.bounds(0, arithmetic), strict=True):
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
            spread = np.abs(x.data) / 50.0 if x.dtype.is_float else 0.9
            below, above = random.random((2, *x.shape)) * spread
            return Bounds(x, np.asarray(x.data - below), np.asarray(x.data + above))

        ranges = [
            doubtful(x) if t in values else Bounds.known(x)
            for t, x in zip(node.inputs, operands, strict=True)
        ]
        every = node.op.bounds(ranges, node.outputs, Precision.FP32)
        for bounds, real in zip(every, node.op.exact(operands), strict=True):
            result = bounds.tensor.unrounded(real)
            noise = 1e-12 * np.abs(result)
            assert ((bounds.low <= result + noise) & (result - noise <= bounds.high)).all(), case.id


@pytest.mark.parametrize("op", MOVING)
def test_data_movement_has_no_allowance(op):
    assert some_cases(op)
    for case in some_cases(op):
        for bounds in case.build().bounds(0, Arithmetic(via_float=True)):
            assert np.array_equal(bounds.low, bounds.high)


def test_the_ops_that_only_move_data_are_found():
    assert {"concatenation", "pad", "gather", "strided_slice", "space_to_depth"} <= set(MOVING)

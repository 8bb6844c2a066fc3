"""Outputs are held to their bounds, and a mismatch says how far off they are."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from npuvet.bounds import Bounds
from npuvet.judge import compare
from npuvet.tensor import DType, Tensor


def expected(dtype, low, high):
    return [[Bounds(Tensor("y", (len(low),), dtype), np.array(low, float), np.array(high, float))]]


def judge(dtype, actual, low, high, tolerance=0):
    outputs = [[np.array(actual, dtype.numpy)]]
    middle = np.add(low, high) / 2
    return compare.wrong_values(outputs, expected(dtype, low, high), tolerance, lambda _: [middle])


def test_both_ends_of_the_bounds_pass():
    assert judge(DType.INT8, [1, 2], [1, 1], [2, 2]) is None


def test_mismatch_names_the_worst_element_and_the_share():
    mismatch = judge(DType.UINT8, [0, 9, 255, 5], [1, 9, 2.7, 5], [2, 9, 3, 5])
    assert (mismatch.index, mismatch.actual, mismatch.low, mismatch.high) == ((2,), 255, 3, 3)
    assert (mismatch.wrong, mismatch.total, mismatch.least_tolerance) == (2, 4, 252)
    assert "2 of 4 values are wrong (50%); --tolerance 252 would pass" in compare.describe(mismatch)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_no_tolerance_passes_nan_or_infinity(value):
    mismatch = judge(DType.FLOAT32, [1, value], [1, 0], [1, 2], tolerance=1e300)
    assert (mismatch.index, mismatch.least_tolerance) == ((1,), None)


def test_no_tolerance_is_suggested_for_missing_an_exact_zero():
    assert compare.describe(judge(DType.FLOAT32, [1], [0], [0])).endswith("no tolerance helps")


@given(st.floats(2, 2.0**100, width=32), st.sampled_from([0, 1e-6, 0.5]))
def test_the_least_tolerance_passes_and_a_little_less_does_not(actual, allowance):
    case = DType.FLOAT32, [actual], [1 - allowance], [1 + allowance]
    least = judge(*case).least_tolerance
    assert judge(*case, tolerance=float(f"{least:g}")) is None
    assert judge(*case, tolerance=least * 0.98) is not None


def test_a_tolerance_of_one_step_does_not_blind_the_float_cases():
    assert judge(DType.FLOAT32, [1.001], [1 - 1e-6], [1 + 1e-6], tolerance=1) is not None


@pytest.mark.parametrize(
    ("outputs", "complaint"),
    [
        ([np.zeros(2, np.uint8)], "is uint8[2], and should be int8[2]"),
        ([np.zeros((1, 2), np.int8)], "is int8[1, 2], and should be int8[2]"),
        ([], "gave 0 outputs"),
    ],
)
def test_wrong_type_shape_or_count_is_named(outputs, complaint):
    assert complaint in compare.wrong_form([outputs], expected(DType.INT8, [0, 0], [0, 0]))

"""The quick suite visits what its design promises."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, strategies as st

from npuvet.ops import SPECS
from npuvet.ops.broadcast import Operands
from npuvet.ops.space import ARITHMETIC_DATA
from npuvet.suites import design
from npuvet.suites.draw import Draw
from npuvet.suites.pairwise import pairwise
from npuvet.tensor import DType
from tests.suites.listed import quick, quick_of

CASE_TYPES = [DType.UINT8, DType.INT8, DType.FLOAT32]


def cases_of(op, dtype):
    return [case for case in quick_of(op) if case.recipe.dtype is dtype]


def around_powers_of_two(longest):
    return {2**bit + side for bit in range(1, longest.bit_length()) for side in (-1, 0, 1)}


def test_ids_are_many_and_distinct():
    assert len({case.id for case in quick()}) == len(quick())
    assert 15_000 <= len(quick()) <= 25_000


@pytest.mark.full
def test_another_seed_shares_no_case():
    assert not {case.id for case in quick()} & {case.id for case in design.quick(1)}


@pytest.mark.full
def test_full_has_far_more_cases_and_network_sizes():
    full = design.full(0)
    assert len(full) > 3 * len(quick())
    assert sum(case.spec.work > 10**7 for case in full) > 1000


@given(st.lists(st.integers(1, 6), min_size=2, max_size=6))
def test_pairwise_rows_hold_every_pair(sizes):
    factors = {f"factor{number}": range(size) for number, size in enumerate(sizes)}
    rows = list(pairwise(factors, Draw("test")))
    for a, b in itertools.combinations(factors, 2):
        assert {(row[a], row[b]) for row in rows} == set(itertools.product(factors[a], factors[b]))


@pytest.mark.parametrize("dtype", CASE_TYPES)
@pytest.mark.parametrize("op", ["conv2d", "depthwise_conv2d", "fully_connected", "add"])
def test_every_pair_of_attribute_values_occurs(op, dtype):
    cases = cases_of(op, dtype)
    attributes = SPECS[op].space().attributes
    factors = {name: values for name, values in attributes.items() if hasattr(cases[0].spec, name)}
    factors["data"] = ARITHMETIC_DATA
    if dtype is DType.INT8 and op != "add":
        factors["per_channel"] = [True, False]
    rows = [vars(case.spec) | vars(case.recipe) for case in cases]
    for a, b in itertools.combinations(factors, 2):
        assert set(itertools.product(factors[a], factors[b])) <= {(row[a], row[b]) for row in rows}


@pytest.mark.parametrize("dtype", CASE_TYPES)
@pytest.mark.parametrize(
    ("op", "size", "vector", "longest"),
    [
        ("conv2d", lambda spec: spec.input[0], 8, 64),
        ("conv2d", lambda spec: spec.input[1], 16, 1024),
        ("conv2d", lambda spec: spec.input[2], 16, 4096),
        ("conv2d", lambda spec: spec.input[3], 32, 4096),
        ("conv2d", lambda spec: spec.filters, 32, 2048),
        ("conv2d", lambda spec: spec.kernel[0], 8, 32),
        ("conv2d", lambda spec: spec.stride[1], 8, 16),
        ("depthwise_conv2d", lambda spec: spec.input[1], 16, 1024),
        ("depthwise_conv2d", lambda spec: spec.input[2], 16, 4096),
        ("depthwise_conv2d", lambda spec: spec.input[3], 32, 2048),
        ("depthwise_conv2d", lambda spec: spec.multiplier, 8, 64),
        ("fully_connected", lambda spec: spec.input[0], 16, 1024),
        ("fully_connected", lambda spec: spec.terms, 32, 32768),
        ("fully_connected", lambda spec: spec.units, 32, 4096),
        ("add", lambda spec: math.prod(spec.output), 32, 65536),
    ],
)
def test_dimension_visits_every_tail_and_both_sides_of_each_tile(op, dtype, size, vector, longest):
    visited = {size(case.spec) for case in cases_of(op, dtype)}
    assert set(range(1, vector + 2)) | around_powers_of_two(longest) <= visited


@pytest.mark.parametrize("dtype", CASE_TYPES)
def test_every_broadcast_of_four_axes_and_every_pair_of_ranks_occurs(dtype):
    specs = [case.spec for case in cases_of("add", dtype)]
    kinds = {
        tuple(np.sign(np.subtract(spec.a, spec.b)))
        for spec in specs
        if len(spec.a) == len(spec.b) == 4
    }
    assert len(kinds) == 3**4
    assert set(itertools.product(range(5), repeat=2)) <= {(len(x.a), len(x.b)) for x in specs}
    assert {spec.operands for spec in specs} == set(Operands)


@pytest.mark.full(but=["fully_connected-DType.INT8"])
@pytest.mark.parametrize("dtype", [DType.UINT8, DType.INT8])
@pytest.mark.parametrize("op", ["conv2d", "fully_connected"])
def test_values_reach_their_extremes_and_never_overflow(op, dtype):
    seen = defaultdict(list)
    for case in cases_of(op, dtype):
        built = case.build()
        (node,), (output,) = built.graph.nodes, built.graph.outputs
        x, weights, *bias = node.inputs
        sums = np.array([node.op.accumulate(x.holding(run[0]), weights) for run in built.runs])
        seen["sum"].append(np.abs(sums).max())
        seen["bias"] += [np.abs(term.data.astype(int)).max() for term in bias]
        seen["accumulator"] += [np.abs(sums + term.data).max() for term in bias]
        seen["input zero"].append(x.quantization.zero_point)
        seen["output zero"].append(output.quantization.zero_point)
        scale = x.quantization.scale * max(weights.quantization.scales)
        seen["multiplier"].append(scale / output.quantization.scale)
    assert 2**29 < max(seen["sum"]) < 2**31
    assert 2**30 < max(seen["bias"]) < 2**31
    assert max(seen["accumulator"]) < 2**31
    assert set(dtype.limits) <= set(seen["input zero"]) & set(seen["output zero"])
    assert min(seen["multiplier"]) < 2**-22
    assert 16 < max(seen["multiplier"]) < 256
    assert 1 in seen["multiplier"]


@pytest.mark.parametrize(
    "op", ["relu", "relu6", "leaky_relu", "logistic", "tanh", "hard_swish", "gelu", "dequantize"]
)
@pytest.mark.parametrize("dtype", [DType.UINT8, DType.INT8])
def test_an_8_bit_function_is_tried_on_all_256_inputs(op, dtype):
    assert max(len(np.unique(case.build().runs[0][0])) for case in cases_of(op, dtype)) == 256


def test_rsqrt_is_tried_on_every_positive_input():
    assert (
        max(len(np.unique(case.build().runs[0][0])) for case in cases_of("rsqrt", DType.INT8))
        == 255
    )


@pytest.mark.parametrize("dtype", CASE_TYPES)
def test_the_layers_that_networks_are_made_of_occur(dtype):
    for op in ("conv2d", "depthwise_conv2d"):
        specs = [case.spec for case in cases_of(op, dtype)]
        usual = [
            x for x in specs if (x.kernel, x.dilation, x.padding.value) == ((3, 3), (1, 1), "same")
        ]
        assert any(x.stride == (2, 2) and x.input[1] % 2 == 0 and x.input[3] == 3 for x in usual)
        assert any(x.stride == (1, 1) and x.input[2] > 64 and x.input[3] > 128 for x in usual)
        assert any(math.prod(x.input) > 2**20 for x in specs)
    adds = [case.spec for case in cases_of("add", dtype)]
    assert any(len(x.a) == 4 and x.a[0] == 1 and x.b == x.a[3:] and x.b[0] > 32 for x in adds)

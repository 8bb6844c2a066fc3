"""The teflon suite has Mesa's names and shapes, and folding changes no answer."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, strategies as st

from npuvet.ops.convolution import Conv
from npuvet.ops.summation import DOUBLE
from npuvet.ops.window import Padding, Slide
from npuvet.precision import Arithmetic
from npuvet.suites import teflon
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.catalog import find_case
from npuvet.suites.folding import Fold, FoldedCase


def name(family, size, kernel, stride, same, channels="input_channels_32_output_channels_1"):
    return (
        f"{family}.Op/input_size_{size}_weight_size_{kernel}_{channels}"
        f"_stride_{stride}_padding_same_{same}_is_signed_0"
    )


def test_the_grid_has_mesas_families_and_skips():
    cases = teflon.cases()
    assert Counter(case.op for case in cases) == {
        "Conv2D.Op": 1800,
        "DepthwiseConv2D.Op": 200,
        "Add.Op": 1800,
        "AddQuant.Op": 100,
        "FullyConnected.Op": 20,
    }
    assert sum(bool(case.impossible) for case in cases) == 260
    assert all(find_case(case.id) == case for case in [*cases, *teflon.cases(seed=7)])


@pytest.mark.parametrize(
    ("case_id", "input_shape", "output_shape", "ops"),
    [
        (name("Conv2D", 8, 3, 2, 0), (1, 8, 8, 32), (1, 3, 3, 1), ["Conv"]),
        (name("Add", 5, 5, 2, 1), (1, 5, 5, 32), (1, 3, 3, 1), ["Conv", "Conv", "Add"]),
        (
            name("DepthwiseConv2D", 3, 3, 1, 1, "channels_120"),
            (1, 3, 3, 120),
            (1, 3, 3, 120),
            ["DepthwiseConv"],
        ),
        ("AddQuant.Op/99", (1, 40, 40, 1), (1, 40, 40, 1), ["Conv", "Conv", "Add"]),
        (
            "FullyConnected.Op/input_size_128_output_channels_23_is_signed_0",
            (1, 128),
            (1, 23),
            ["FullyConnected"],
        ),
    ],
)
def test_a_name_gives_mesas_graph(case_id, input_shape, output_shape, ops):
    graph = find_case(case_id).build().graph
    assert [x.shape for x in graph.inputs + graph.outputs] == [input_shape, output_shape]
    assert [type(node.op).__name__ for node in graph.nodes] == ops


@pytest.mark.full(but=["80-3-2-1", "80-5-1-0", "112-1-2-0"])
@pytest.mark.parametrize("same", [0, 1])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [1, 3, 5])
@pytest.mark.parametrize("size", [80, 112])
def test_folded_bounds_equal_those_of_the_whole_input(size, kernel, stride, same):
    folded = find_case(
        name("Add", size, kernel, stride, same, "input_channels_32_output_channels_1")
    ).build()
    assert isinstance(folded, FoldedCase)
    assert math.lcm(*(fold.period for fold in folded.folds)) >= size
    whole = BuiltCase(folded.graph, folded.runs)
    for run in range(2):
        ours, theirs = (built.bounds(run, Arithmetic())[0] for built in (folded, whole))
        assert np.array_equal(ours.storable(), theirs.storable())
        assert np.array_equal(folded.exact(run), whole.exact(run))


@given(
    st.integers(7, 40),
    st.integers(1, 7),
    st.integers(1, 3),
    st.integers(1, 9),
    st.sampled_from(Padding),
)
def test_any_fold_unfolds_to_the_whole_output(size, kernel, stride, steps, padding):
    fold = Fold(Slide(size, kernel, stride, 1, padding), steps * stride)
    random = np.random.default_rng(size)
    place = np.arange(size) % fold.period
    x = random.integers(1, 999, (1, fold.period, fold.period, 1))[:, place][:, :, place]
    weights = random.integers(1, 999, (1, kernel, kernel, 1))
    op = Conv(stride=(stride, stride), padding=padding)
    short = op.contract(x[:, : fold.short, : fold.short], weights, DOUBLE)
    assert np.array_equal(fold.unfold(short), op.contract(x, weights, DOUBLE))

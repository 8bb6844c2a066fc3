"""A device that computes something else than was asked, or narrows its numbers, is told so."""

import numpy as np
import pytest

from npuvet.judge import compare
from npuvet.judge.diagnosis import explain
from npuvet.ops import SPECS
from npuvet.ops.logic import LessEqual
from npuvet.ops.norms import RmsNorm
from npuvet.precision import Arithmetic
from npuvet.suites import smaller
from npuvet.suites.catalog import find_case
from npuvet.suites.features import features
from tests.ops.test_wrong_versions import changed, right, simulate
from tests.suites.listed import quick_of
from tests.tiers import sample


def operand(place, change):
    def compute(node, x):
        return node.op.exact(
            [*x[:place], x[place].holding(change(x[place].values)), *x[place + 1 :]]
        )

    return compute


def swap_halves(weights):
    return weights.reshape(-1, 2)[:, ::-1].reshape(weights.shape)


CAUSES = {
    "cumsum/float32/input=3x9/exclusive=yes": (changed(exclusive=False), "exclusive is ignored"),
    "softmax/float32/input=4x5x6/axis=1": (changed(axis=-1), "axis is taken as -1"),
    "scaled_dot_product_attention/float32/query=1x2x5x4/keys=5/is_causal=yes": (
        changed(is_causal=False),
        "is_causal is ignored",
    ),
    "less/int32/a=200/b=200/data=ties": (
        lambda _, x: LessEqual().exact(x),
        "it computes less_equal",
    ),
    "layer_norm/float32/input=4x9/bias=no": (
        lambda node, x: RmsNorm.taking(node.op).exact(x),
        "it computes rms_norm",
    ),
    "round/float32/input=200/data=ties": (
        lambda _, x: [np.floor(x[0].real() + 0.5)],
        "a half is rounded up",
    ),
    "transpose/int64/input=5x7/order=1x0": (
        operand(0, lambda x: x.astype(np.int32).astype(np.int64)),
        "integers lose all but their low 32 bits",
    ),
    "gather/float32/input=9x4/axis=0/indices=20/negative=yes": (
        operand(1, lambda x: np.maximum(x, 0)),
        "a negative index is taken as 0",
    ),
    "matmul_nbits/float32/input=3x64/units=8": (
        operand(1, swap_halves),
        "the two halves of each byte of weights are swapped",
    ),
}


def explanation(case, compute, change=np.asarray):
    built = case.build()
    with np.errstate(all="ignore"):
        actual = [list(map(change, simulate(built.graph, x, compute))) for x in built.runs]
    expected = built.every_bounds(Arithmetic())
    if not (mismatch := compare.wrong_values(actual, expected, 0, built.exact)):
        return None

    def source(run):
        return built.graph, built.runs[run]

    return explain.explain(
        explain.gather(actual, expected, built.exact, source, mismatch, Arithmetic(), 0)
    )


@pytest.mark.parametrize("case_id", CAUSES)
def test_the_cause_is_named(case_id):
    compute, cause = CAUSES[case_id]
    assert explanation(find_case(case_id), compute).cause == cause


@pytest.mark.parametrize("op", SPECS)
def test_any_op_is_diagnosed_grouped_and_shrunk(op):
    cases = [x for x in quick_of(op) if 30 < x.spec.footprint < 1500 and x.spec.work < 20_000]
    for case in sample({x.recipe.dtype: x for x in cases}.values(), by=lambda _: op):
        found = explanation(case, right, lambda x: np.roll(x, 1))
        assert found is None or (found.where and found.how), case.id
        assert features(op, case.spec, case.recipe)["type"] == case.recipe.dtype.value
        least = next(smaller.candidates(case))
        assert smaller.size(least) < smaller.size(case)
        assert find_case(least.id).build().every_bounds(Arithmetic())

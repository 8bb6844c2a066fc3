"""A random op is cut out, so that it neither blinds the check nor raises a false alarm."""

import json

import numpy as np
import pytest

from tests.check.faulty import Wrong, checked, negated, soaked, told

NOISY = """(float[4, 8] x) => (float[4, 8] y)
{ a = MatMul(x, w) b = Relu(a) r = RandomNormalLike(b) y = Add(b, r) }"""


@pytest.mark.full(but=["onnxruntime"])
@pytest.mark.parametrize("target", ["onnxruntime", "onnx-ref", "openvino"])
def test_a_sound_device_passes(model, target):
    found = checked(model(NOISY, w=(8, 8)), target)
    assert {each.verdict for each in found.results} == {"pass"}, told(found)


@pytest.mark.full(but=["fused"])
@pytest.mark.parametrize(
    "fault",
    [
        Wrong("Relu", "$y = Neg($a)", fused=True),
        Wrong("Add", "$y = Div($right, #0)", fused=True),
        Wrong("RandomNormalLike", "$y = Div($right, #0)", fused=True),
        Wrong("RandomNormalLike", "$y = Add($right, #5)"),
    ],
    ids=["fused", "infinite", "infinite_in_place", "another_mean"],
)
def test_a_fault_beside_it_or_in_it_fails(model, plant, fault):
    plant(fault)
    assert checked(model(NOISY, w=(8, 8))).verdict == "fail"


@pytest.mark.full
@pytest.mark.parametrize("change", [lambda _: [], lambda y: [y[0] * np.nan]], ids=["none", "nan"])
def test_no_outputs_or_nan_fail(model, alter, change):
    alter(change)
    path = model(NOISY, w=(8, 8))
    assert (checked(path).verdict, soaked(path).verdict) == ("fail", "fail")


@pytest.mark.full
def test_soak_judges_the_rest(model, plant):
    path = model(NOISY, w=(8, 8))
    assert soaked(path).verdict == "pass"
    plant(negated("Relu", fused=True))
    assert soaked(path).verdict == "fail"


@pytest.mark.full
def test_a_model_that_is_refused_for_its_random_op_is_no_pass(model, plant):
    plant(Wrong("RandomNormalLike", "$y = NoSuchOp($a)"))
    path = model(NOISY, w=(8, 8))
    assert (checked(path).verdict, soaked(path).verdict) == ("unsupported", "unsupported")


IN_A_BRANCH = """(float[4, 8] x, bool c) => (float[4, 8] y)
{ y = If<then_branch = a () => (float[4, 8] p) { %s s = Tanh(x) p = Add(r, s) },
         else_branch = b () => (float[4, 8] q) { q = Abs(x) }>(c) }"""
IN_A_LOOP = """(float[4] x) => (float[3, 4] y) <int64 n = {3}, bool go = {1}>
{ y = Loop<body = g (int64 i, bool c) => (bool d, float[4] e)
    { d = Identity(c) r = RandomUniformLike(x) s = Tanh(x) e = Add(r, s) }>(n, go) }"""
INSIDE = {
    "like": IN_A_BRANCH % "r = RandomNormalLike(x)",
    "shaped": IN_A_BRANCH % "r = RandomUniform<shape = [4, 8], low = 2.0, high = 3.0>()",
    "bernoulli": IN_A_BRANCH % "t = Sigmoid(x) r = Bernoulli(t)",
    "loop": IN_A_LOOP,
}


@pytest.mark.full(but=["like"])
@pytest.mark.parametrize("name", INSIDE)
def test_one_inside_a_branch_or_a_loop_leaves_the_rest_of_it_judged(model, plant, name):
    path = model(INSIDE[name])
    found = checked(path)
    assert found.verdict == "pass", told(found)
    plant(negated("Tanh"))
    assert checked(path).verdict == "fail"


@pytest.mark.full
def test_a_branch_whose_draws_cannot_be_fixed_is_neither_a_pass_nor_a_failure(model):
    drawn = "k = Multinomial<sample_size = 8>(x) r = Cast<to = 1>(k)"
    assert checked(model(IN_A_BRANCH % drawn)).verdict == "skip"


@pytest.mark.full
def test_an_output_of_random_length_is_no_wrong_shape(model, command):
    path = model("""(float[64] x) => (float[n] y) <float half = {0.5}>
    { r = RandomUniformLike(x) kept = Less(r, half) y = Compress(x, kept) }""")
    assert checked(path).verdict == "pass"
    for words in (["soak", "--runs", 20], ["bench", "--nondeterministic", "--duration", "0.2s"]):
        done = command(*words, path, "--json")
        assert (done.returncode, json.loads(done.stdout)["counts"]["pass"]) == (0, 1), done.stderr

"""No runtime vouches for itself, and no device is blamed for what a reference gets wrong."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from tests import networks
from tests.check.faulty import Wrong, checked, negated, soaked, told
from tests.check.test_file_forms import DISPUTED

PACKED = np.random.default_rng(0).integers(0, 256, (8, 2, 16), np.uint8)
SCALES = np.linspace(0.01, 0.02, 16, dtype=np.float32)
OWN_OPS = {
    "BiasGelu": ("(float[4, 8] x) => (float[4, 8] y) { y = %s(x, b) }", {"b": (8,)}),
    "MatMulNBits": (
        """(float[4, 64] x) => (float[4, 8] y)
        { y = %s<K = 64, N = 8, bits = 4, block_size = 32>(x, w, s) }""",
        {"w": PACKED, "s": SCALES},
    ),
    "GroupQueryAttention": (
        """(float[1, 4, 32] q, float[1, 4, 16] k, float[1, 4, 16] v) => (float[1, 4, 32] y)
        <int32[1] last = {3}, int32 total = {4}>
        { y, keys, values = %s<num_heads = 2, kv_num_heads = 1>(q, k, v, , , last, total) }""",
        {},
    ),
}


@pytest.mark.full(but=["BiasGelu"])
@pytest.mark.parametrize("kind", OWN_OPS)
def test_onnx_runtimes_own_ops_are_judged_exactly(model, plant, kind):
    text, weights = OWN_OPS[kind]
    path = model(text % f"com.microsoft.{kind}", **weights)
    sound = checked(path)
    assert (sound.verdict, sound.reach.exact) == ("pass", 1), told(sound)
    plant(negated(kind), "onnxruntime*")
    assert checked(path).verdict == "fail"


def test_an_op_that_only_the_target_itself_knows_is_no_pass(model, plant, borrow, command):
    text, weights = OWN_OPS[kind := "BiasGelu"]
    borrow(f"com.microsoft.{kind}")
    plant(negated(kind), "onnxruntime*")
    path = model(text % f"com.microsoft.{kind}", **weights)
    found = checked(path)
    assert {each.verdict for each in found.results} == {"skip"}
    assert (found.verdict, found.reach.unjudged, found.reach.whole_resolution) == ("skip", 1, None)
    assert "cannot vouch for itself" in told(found)
    assert "only onnxruntime itself" in command("soak", path, "--runs", 20).stdout


def test_the_reference_kernels_do_not_vouch_for_their_own_lstm(tmp_path, warm_runtimes, borrow):
    borrow("UNIDIRECTIONAL_SEQUENCE_RNN")
    path = networks.recurrent(tmp_path)
    assert (checked(path, "litert-ref").verdict, checked(path, "litert-cpu").verdict) == (
        "skip",
        "pass",
    )


def test_a_borrowed_value_is_not_called_exact(model, plant, borrow):
    borrow("Exp")
    plant(negated("Exp"))
    (result,) = checked(model("(float[8] x) => (float[8] y) { y = Exp(x) }")).ops
    assert "onnx-ref has" in result.diagnosis
    assert "exact " not in result.diagnosis.replace("no exact reference", "")


@pytest.mark.full
def test_references_that_disagree_on_an_lstms_clip_are_told_of(model, borrow):
    borrow("LSTM")
    text = """(float[5, 2, 4] x) => (float[5, 1, 2, 3] y)
    { y = LSTM<hidden_size = 3, clip = 0.1>(x, w, r) }"""
    path = model(text, w=(1, 12, 4), r=(1, 12, 3))
    for target in ("onnxruntime", "openvino"):
        found = checked(path, target)
        assert found.verdict in ("pass", "skip")
        assert "disagree" in told(found)


@pytest.fixture
def four_bits(model):
    path = model(
        """(float[4, 64] x) => (float[4, 8] y)
        { w = DequantizeLinear<axis = 0, block_size = 32>(q, s) y = MatMul(x, w) }""",
        21,
        s=SCALES.reshape(2, 8),
    )
    whole = onnx.load(path)
    packed = onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [64, 8], PACKED.tobytes(), True)
    whole.graph.initializer.append(packed)
    onnx.save(whole, path)
    return path


def test_a_runtime_that_quantizes_activations_unasked_needs_the_users_word(four_bits):
    x = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32)
    (direct,) = onnxruntime.InferenceSession(four_bits).run(None, {"x": x})
    (right,) = ReferenceEvaluator(str(four_bits)).run(None, {"x": x})
    is_right = np.allclose(direct, right, atol=1e-5)
    found = checked(four_bits)
    assert found.verdict == ("pass" if is_right else "fail")
    assert is_right or "allow that with --hybrid" in told(found)
    assert checked(four_bits, hybrid=True).verdict == "pass"


@pytest.mark.full
def test_scales_that_are_slightly_off_fail(four_bits, plant):
    target = "onnxruntime:optimize=basic"
    assert checked(four_bits, target).verdict == "pass"
    plant(Wrong("MatMul", "$y = Mul($right, #1.002)"), target)
    assert checked(four_bits, target).verdict == "fail"


@pytest.mark.full(but=["Exp-onnxruntime"])
@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("kind", ["Exp", "Tanh", "Softmax"])
def test_a_folded_constant_has_an_allowance_and_no_more(model, plant, kind, target):
    text = f"(float[4, 64] x) => (float[4, 64] y) {{ k = {kind}(c) y = Mul(x, k) }}"
    path = model(text, c=(64,))
    found = checked(path, target)
    assert found.verdict == "pass", told(found)
    plant(Wrong(kind, "$y = Mul($right, #1.001)"), target)
    assert checked(path, target).verdict == "fail"


@pytest.mark.parametrize("curve", ["Erf", "Tanh"])
def test_a_curve_that_rounds_to_one_may_go_on_unrounded(model, curve):
    path = model(
        f"""(float16[64] x) => (float16[64] y)
        {{ curve = {curve}(x) gate = Add(curve, one) y = Mul(gate, x) }}""",
        one=np.ones((), np.float16),
    )
    found = checked(path, given=[np.linspace(-6, -2.5, 64, dtype=np.float16)])
    assert {each.verdict for each in found.ops} == {"pass"}
    assert found.verdict == "pass", told(found)


INEXACT = {
    "transform": (
        "(float[1, 200, 1] x) => (float[1, 200, 2] y) { t = Neg(x) y = DFT<axis = 1>(t) }",
        17,
    ),
    "swish": ("(float[3] x) => (float[3] y) { y = Swish(x) }", 24),
    "softplus": ("(float[64] x) => (float[64] y) { y = Softplus(x) }", 17),
    "in_a_branch": (
        """(float[4, 16] x, bool c) => (float[4, 16] y) <float k = {1000}>
        { y = If<then_branch = a () => (float[4, 16] p) { s = Sigmoid(x) t = Mul(s, k) p = Sin(t) },
                 else_branch = b () => (float[4, 16] q) { q = Neg(x) }>(c) }""",
        17,
    ),
}


@pytest.mark.full(but=["transform-onnx-ref"])
@pytest.mark.parametrize("target", ["onnxruntime", "onnx-ref", "openvino"])
@pytest.mark.parametrize("name", INEXACT)
def test_a_references_own_error_is_not_asked_of_the_device(model, name, target):
    found = checked(model(*INEXACT[name]), target)
    assert found.verdict == "pass", told(found)


def test_an_op_between_the_conversions_of_an_old_opset_has_a_second_reference(model, plant):
    text = """(uint8[16] x) => (uint8[16] y) <float s = {0.2}, uint8 z = {128}>
    { real = DequantizeLinear(x, s, z) e = Exp(real) y = QuantizeLinear(e, s, z) }"""
    assert checked(path := model(text, 13)).verdict == "pass"
    plant(negated("Exp"))
    assert checked(path).verdict == "fail"


@pytest.mark.full
def test_an_error_on_an_invalid_input_fails_neither_a_check_nor_a_soak(model):
    path = model("(int32[64] x, int32[64] z) => (int32[64] y) { d = Sub(x, z) y = Div(x, d) }")
    assert (checked(path).verdict, soaked(path).verdict) == ("skip", "skip")


def test_a_compiler_may_move_a_factor_inside_a_sum(model, plant):
    text = """(float[32, 512] x) => (float[32, 512] y) <float root = {1.4142135}>
    { sum = Add(x, b) y = Div(sum, root) }"""
    plant(Wrong("Div", "$t = Div(x, $b) $u = Div(b, $b) $y = Add($t, $u)", after="Add"))
    found = checked(model(text, b=(512,)))
    assert found.verdict == "pass", told(found)


@pytest.mark.full(but=["onnxruntime"])
@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_an_axis_that_the_evaluator_adds_to_a_loop_is_not_asked_for(model, target):
    path = model("""(int64 x) => (int64[3] y) <int64 n = {3}, bool go = {1}>
    { y = Loop<body = g (int64 i, bool c) => (bool d, int64 e)
        { d = Identity(c) e = Add(i, x) }>(n, go) }""")
    found = checked(path, target)
    assert found.verdict in (("pass",) if target == "openvino" else ("pass", "skip")), told(found)


@pytest.mark.full
def test_a_length_that_is_drawn_is_within_its_axis(model):
    path = model("""(float[4, 3] x, int64[3] lengths) => (float[4, 3] y)
    { y = ReverseSequence(x, lengths) }""")
    assert checked(path, "openvino").verdict == "pass"


@pytest.mark.full(but=["valid_and_ceil-onnxruntime"])
@pytest.mark.parametrize("target", ["onnxruntime", "onnx-ref", "openvino"])
@pytest.mark.parametrize("name", DISPUTED)
def test_no_reading_of_a_disputed_op_is_a_failure(model, name, target):
    found = checked(model(*DISPUTED[name]), target)
    assert found.verdict in ("pass", "skip", "unsupported"), told(found)
    assert found.verdict == "unsupported" or "disagree" in told(found)


@pytest.mark.full
def test_a_cache_whose_mask_is_as_long_as_past_and_present_is_judged(model):
    path = model("""(float[1, "past_sequence_length", 4] past, float[1, "sequence_length", 4] x,
        float[1, "past_sequence_length + sequence_length", 1] mask) => (float[1, n, 4] y)
    { every = Concat<axis = 1>(past, x) y = Mul(every, mask) }""")
    assert {each.verdict for each in checked(path).results} == {"pass"}

"""A fault that acts only among several ops fails, however wide the whole model's spread is."""

import json
import shlex

import numpy as np
import pytest

from tests.check.faulty import Wrong, checked, negated, soaked, told

TANH_FOR_ERF = Wrong("Erf", "$t = Mul($a, #1.2035) $y = Tanh($t)", after="Div")
GELU = """reduced = Div(wide, root) curve = Erf(reduced) gate = Add(curve, one)
    gated = Mul(wide, gate) gelu = Mul(gated, half)"""
NUMBERS = "float one = {1}, float half = {0.5}, float root = {1.4142135}"


def dense(x, weights, y):
    """As ONNX Runtime's dynamic quantizer writes a MatMul."""
    return f"""{y}_q, {y}_s, {y}_z = DynamicQuantizeLinear({x})
    {y}_scale = Mul({y}_s, step) {y}_sum = MatMulInteger({y}_q, {weights}, {y}_z, zero)
    {y}_real = Cast<to = 1>({y}_sum) {y} = Mul({y}_real, {y}_scale)"""


@pytest.fixture
def block(model):
    text = f"""(float[1, 8, 16] x) => (float[1, 8, 16] y)
    <{NUMBERS}, float step = {{0.004}}, int8 zero = {{0}}>
    {{ {dense("x", "up", "wide")} {GELU} {dense("gelu", "down", "narrow")} y = Add(narrow, x) }}"""
    up, down = np.random.default_rng(0).integers(-127, 128, (2, 16, 32), np.int8)
    return model(text, up=up, down=down.T)


# At bf16 a curve may be off by 1/16, and the first of these is nearer than that.
@pytest.mark.full(but=["fp32-*"])
@pytest.mark.parametrize(
    ("precision", "slope"), [("fp32", 1.2035), ("fp16", 1.2035), ("bf16", 0.6)]
)
def test_a_wrong_gelu_between_quantized_layers_fails(block, plant, precision, slope):
    sound = checked(block, precision=precision)
    assert sound.verdict == "pass", told(sound)
    plant(Wrong("Erf", f"$t = Mul($a, #{slope}) $y = Tanh($t)", after="Div"))
    found = checked(block, precision=precision)
    assert (found.verdict, found.window) == ("fail", (5, 6)), told(found)
    assert {each.verdict for each in found.ops} == {"pass"}


@pytest.mark.full
@pytest.mark.parametrize(
    "fault",
    [
        Wrong("Mul", "$y = Mul($right, #1.001)", after="Cast"),
        Wrong("Add", "$y = Add($right, #0.001)", after="Erf"),
    ],
    ids=["rescaling", "gate"],
)
def test_an_error_far_below_a_quantizers_step_fails(block, plant, fault):
    plant(fault)
    assert checked(block).verdict == "fail"


def test_an_error_that_the_next_op_drowns_is_pinned_on_its_own_op(model, plant):
    plant(Wrong("Exp", "$y = Mul($right, #1.001)", fused=True))
    found = checked(model("(float[4, 8] x) => (float[4, 8] y) { e = Exp(x) y = Floor(e) }"))
    assert (found.verdict, found.first_wrong_op, found.window) == ("fail", 0, (0, 1))
    assert "op 0 (Exp) is the first that is wrong, and only among other ops" in told(found)


def test_a_rounding_that_is_dropped_passes_and_is_told_of(model):
    path = model("""(float[64] x) => (float[64] y)
    <float coarse = {0.5}, float fine = {0.03125}, int8 z = {0}>
    { a = QuantizeLinear(x, coarse, z) b = DequantizeLinear(a, coarse, z)
      c = QuantizeLinear(b, fine, z) y = DequantizeLinear(c, fine, z) }""")
    assert checked(path, "onnxruntime:optimize=none").warnings == []
    found = checked(path)
    assert found.verdict == "pass"
    assert "more than 10% off what they give one by one" in found.warnings[0]


HEAD = """(float[6, 16] x) => (float[6, 84] y) <float size = {640}>
{ corners = MatMul(x, w) shares = Sigmoid(corners) boxes = Mul(shares, size)
  logits = MatMul(x, v) scores = Sigmoid(logits) y = Concat<axis = 1>(boxes, scores) }"""


@pytest.mark.full
def test_large_values_do_not_hide_small_ones_in_the_same_output(model, plant):
    path = model(HEAD, w=(16, 4), v=(16, 80))
    for factor, verdict in ((1, "pass"), (0, "fail"), (0.9, "fail")):
        plant(Wrong("Concat", f"$t = Mul($b, #{factor}) $y = Concat<axis = 1>($a, $t)", fused=True))
        assert checked(path, precision="fp16").verdict == verdict
        assert soaked(path, precision="fp16").verdict == verdict


@pytest.mark.full
@pytest.mark.parametrize(("fill", "precision"), [(-1e9, "fp32"), (-np.inf, "fp32"), (-1e9, "fp16")])
def test_a_masks_fill_does_not_hide_the_other_logits(model, plant, fill, precision):
    mask = np.where(np.arange(16) % 4, 0, fill).astype(np.float32)
    text = "(float[4, 8] x) => (float[4, 16] y) { logits = MatMul(x, w) y = Add(logits, m) }"
    path = model(text, w=(8, 16), m=mask)
    assert checked(path, precision=precision).verdict == "pass"
    plant(Wrong("Add", "$y = Sub($b, $a)", fused=True))
    assert checked(path, precision=precision).verdict == "fail"
    assert soaked(path, precision=precision).verdict == "fail"


ATTENTION = """(float[1, 8, 16] x, int64[1, 8] attention_mask) => (float[1, 8, 16] y)
<float one = {1}, float lowest = {-3.4028235e38}, float width = {4}>
{ kept = Cast<to = 1>(attention_mask) dropped = Sub(one, kept) fill = Mul(dropped, lowest)
  key = Transpose<perm = [0, 2, 1]>(x) query = MatMul(x, w) products = MatMul(query, key)
  scores = Div(products, width) masked = Add(scores, fill) shares = Softmax<axis = 2>(masked)
  y = MatMul(shares, x) }"""
IN_ATTENTION = {
    "softmax": Wrong("Softmax", "$t = Mul($a, #0.5) $y = Softmax<axis = 2>($t)"),
    "fused_softmax": Wrong("Softmax", "$t = Mul($a, #0.5) $y = Softmax<axis = 2>($t)", after="Add"),
    "no_mask": Wrong("Add", "$y = Identity($a)", after="Div"),
    "scores": negated("Div", after="MatMul"),
}


@pytest.mark.full
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_fill_past_the_range_leaves_no_op_of_attention_unjudged(model, precision):
    found = checked(model(ATTENTION, w=(16, 16)), precision=precision)
    assert {each.verdict for each in found.results} == {"pass"}, told(found)
    assert found.reach.unjudged == 0


@pytest.mark.full
@pytest.mark.parametrize("fault", IN_ATTENTION)
def test_a_fault_in_masked_attention_fails_at_bf16(model, plant, fault):
    plant(IN_ATTENTION[fault])
    found = checked(model(ATTENTION, w=(16, 16)), precision="bf16")
    assert found.verdict == "fail", told(found)


def test_a_wrong_window_is_named_and_saved_and_fails_again(model, plant, command, tmp_path):
    text = f"""(float[4, 8] x) => (float[4, 8] y) <{NUMBERS}>
    {{ wide = MatMul(x, w) {GELU} y = MatMul(gelu, w) }}"""
    plant(TANH_FOR_ERF)
    done = command("check", model(text, w=(8, 8)), "-n", 3, "--out", tmp_path / "run", "--json")
    (found,) = json.loads(done.stdout)["models"]
    assert (done.returncode, found["first_wrong_op"], found["window"]) == (1, 2, [1, 2])
    assert "the shortest wrong window: 1 (Div), 2 (Erf)" in done.stderr
    repeat = shlex.split(done.stderr.partition("repeat: ")[2].splitlines()[0])[1:]
    (again,) = json.loads(command(*repeat, "--json").stdout)["models"]
    assert (again["verdict"], again["window"]) == ("fail", [0, 1])
    plant(bytes)
    assert command(*repeat, "--expect", f"{found['culprit']}/expected").returncode == 0

"""Each op also meets the clamps, signs, zeros, infinities and branches that inputs may miss."""

import re

import numpy as np
import openvino
import pytest
from ai_edge_litert.interpreter import Interpreter

import npuvet
from npuvet import Inputs
from tests.check.faulty import Wrong, checked, negated, told
from tests.networks import schema
from tests.tflite_files import File

BRANCHES = """If<then_branch = a () => (float[4] p) { p = Relu(x) },
    else_branch = b () => (float[4] q) { q = Abs(x) }>"""
CONDITIONS = {
    "flag": ("bool c", ""),
    "compared": ("int64 n", "k = Constant<value = int64 {77}>() c = Equal(n, k)"),
    "computed": (
        "float[4] z",
        "k = Constant<value = float {1e6}>() s = ReduceSum<keepdims = 0>(z) c = Less(s, k)",
    ),
}


@pytest.mark.full(but=["flag"])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_both_branches_are_judged(model, plant, condition):
    given, made = CONDITIONS[condition]
    path = model(f"(float[4] x, {given}) => (float[4] y) {{ {made} y = {BRANCHES}(c) }}")
    sound = checked(path)
    assert (sound.verdict, sound.reach.not_run) == ("pass", ()), told(sound)
    for kind in ("Relu", "Abs"):
        plant(negated(kind))
        assert checked(path).ops[-1].verdict == "fail"


@pytest.mark.full
def test_a_branch_that_cannot_be_run_is_told_of(model, command):
    path = model(f"(float[4] x) => (float[4] y) <bool c = {{1}}> {{ y = {BRANCHES}(c) }}")
    assert "did not run: one branch of op 0 (If)" in command("check", path, "-n", 2).stdout
    # The other branch does not fit these shapes.
    path = model("""(float[2, n] x) => (float[] y) <int64[1] one = {1}>
    { sizes = Shape(x) columns = Gather(sizes, one) c = Equal(columns, one)
      y = If<then_branch = a () => (float[] p) { p = Squeeze(x, one) },
             else_branch = b () => (float[] q) { q = Abs(x) }>(c) }""")
    found = checked(path)
    assert (found.verdict, found.reach.not_run) == ("pass", ("the then branch of op 3 (If)",))


@pytest.mark.full
def test_a_branch_inside_a_loop_is_told_of(model):
    path = model(f"""(float[4] x) => (float[2, 4] y) <int64 n = {{2}}, bool go = {{1}}>
    {{ y = Loop<body = g (int64 i, bool c) => (bool d, float[4] e)
        {{ d = Identity(c) e = {BRANCHES}(c) }}>(n, go) }}""")
    assert checked(path).reach.not_run == ("perhaps a branch inside op 0 (Loop)",)


CLIPPED = """(float[4, 8] x) => (float[4, 8] y) <float low = {%d}, float high = {%d}>
{ sums = MatMul(x, w) %s }"""
CLAMPS = {
    "upper": ((0, 6, "y = Clip(sums, low, high)"), "Clip", "$y = Max($a, $b)"),
    "lower": ((-50, 50, "y = Clip(sums, low, high)"), "Clip", "$y = Min($a, $c)"),
    "minimum": ((0, 20, "t = Relu(sums) y = Min(t, high)"), "Min", "$y = Identity($a)"),
    "hard_swish": (
        (0, 0, "y = HardSwish(sums)"),
        "HardSwish",
        "$t = Add($a, #3) $u = Relu($t) wide = Mul($u, $a) $y = Div(wide, #6)",
    ),
}


@pytest.mark.full(but=["upper-*"])
@pytest.mark.parametrize("fused", [False, True], ids=["alone", "fused"])
@pytest.mark.parametrize("clamp", CLAMPS)
def test_a_missing_clamp_fails_though_no_activation_reaches_it(model, plant, clamp, fused):
    form, kind, nodes = CLAMPS[clamp]
    path = model(CLIPPED % form, w=(8, 8))
    assert fused or checked(path).verdict == "pass"
    plant(Wrong(kind, nodes, fused=fused))
    found = checked(path)
    assert (found.verdict, found.ops[-1].verdict) == ("fail", "pass" if fused else "fail")


ON_INTEGERS = {
    "abs": ("int32", "Abs(x)", "$y = Identity($a)"),
    "sign": ("int64", "Sign(x)", "$t = Abs($a) $y = Sign($t)"),
    "modulo": ("int32", "Mod(x, seven)", "$y = Mod<fmod = 1>($a, $b)"),
    "through_floats": (
        "int32",
        "Add(x, seven)",
        "$t = Cast<to = 1>($right) $y = Cast<to = 6>($t)",
    ),
    "through_int32": (
        "int64",
        "Add(x, seven)",
        "$t = Cast<to = 6>($right) $y = Cast<to = 7>($t)",
    ),
}


@pytest.mark.full(but=["abs"])
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_integers_are_negative_and_large_too(model, plant, name):
    type, node, nodes = ON_INTEGERS[name]
    path = model(f"({type}[8] x) => ({type}[8] y) <{type} seven = {{7}}> {{ y = {node} }}")
    assert checked(path).verdict == "pass"
    plant(Wrong(node.partition("(")[0], nodes))
    assert checked(path).verdict == "fail"


@pytest.mark.full
def test_openvino_fails_just_if_it_divides_large_integers_wrongly(model):
    path = model("(int32[8] x) => (int32[8] y) <int32 seven = {7}> { y = Div(x, seven) }")
    large = np.arange(8, dtype=np.int32) + 1_000_000_007
    (direct,) = openvino.compile_model(path, "CPU")([large]).values()
    is_right = np.array_equal(direct, large // 7)
    assert checked(path, "openvino").verdict == ("pass" if is_right else "fail")
    assert checked(path, "onnxruntime").verdict == "pass"


@pytest.mark.full(but=["0-*"])
@pytest.mark.parametrize("fused", [False, True], ids=["alone", "fused"])
@pytest.mark.parametrize("other", [0, np.nan, np.inf, -1e4])
def test_an_infinite_fill_must_come_out_as_one(model, plant, other, fused):
    text = "(float[8] x, bool[8] mask) => (float[8] y) { t = Neg(x) y = Where(mask, t, fill) }"
    path = model(text, fill=np.array(-np.inf, np.float32))
    assert other or fused or checked(path).verdict == "pass"
    filler = f"$t = Div(#{np.sign(other) if other > 0 else 0}, #0)"
    filler = f"$t = Identity(#{other})" if np.isfinite(other) else filler
    plant(Wrong("Where", f"{filler} $y = Where($a, $b, $t)", fused=fused))
    assert checked(path).verdict == "fail"


FLOATS = "(float[4, 16] x) => (%s y) "
UNREACHED = {
    "softmax_overflows": (
        FLOATS % "float[4, 16]" + "<int64[1] last = {-1}> { y = Softmax(x) }",
        "$t = Exp($a) axes = Constant<value = int64[1] {-1}>() $u = ReduceSum($t, axes) "
        "$y = Div($t, $u)",
    ),
    "softplus_overflows": (
        FLOATS % "float[4, 16]" + "{ y = Softplus(x) }",
        "$t = Exp($a) $u = Add($t, #1) $y = Log($u)",
    ),
    "quantizer_wraps": (
        FLOATS % "int8[4, 16]" + "<float s = {0.5}, int8 z = {0}> { y = QuantizeLinear(x, s, z) }",
        "$t = Div($a, $b) $u = Round($t) whole = Cast<to = 6>($u) $y = Cast<to = 3>(whole)",
    ),
    "never_nan": (FLOATS % "bool[4, 16]" + "{ y = IsNaN(x) }", "$y = Less($a, $a)"),
    "last_of_equals": (
        FLOATS % "int64[4, 1]" + "{ y = ArgMax<axis = 1>(x) }",
        "$y = ArgMax<axis = 1, select_last_index = 1>($a)",
    ),
    "narrow_cast": (
        "(int32[16] x) => (int16[16] y) { y = Cast<to = 5>(x) }",
        "$t = Cast<to = 3>($a) $y = Cast<to = 5>($t)",
    ),
    "shift": (
        "(uint32[16] x) => (uint32[16] y) <uint32 n = {8}> "
        '{ y = BitShift<direction = "RIGHT">(x, n) }',
        "$y = Sub($a, $a)",
    ),
    "negative_index": (
        "(int64[8] at) => (float[8] y) <float[3] t = {1, 2, 3}> { y = Gather(t, at) }",
        "$t = Abs($b) two = Constant<value = int64 {2}>() $u = Min($t, two) $y = Gather($a, $u)",
    ),
}


@pytest.mark.full(but=["softmax_overflows"])
@pytest.mark.parametrize("name", UNREACHED)
def test_what_ordinary_inputs_never_reach_is_judged(model, plant, name):
    text, nodes = UNREACHED[name]
    assert checked(path := model(text)).verdict == "pass"
    plant(Wrong(re.search(r"y = (\w+)", text)[1], nodes))
    assert checked(path).verdict == "fail"


IN_WINDOWS = {
    "integers": (
        "(int32[16] x) => (int32[16] y) <int32 k = {7}> { t = Add(x, k) y = Sub(t, k) }",
        Wrong("Add", "$t = Cast<to = 1>($right) $y = Cast<to = 6>($t)", fused=True),
    ),
    "choice": (
        FLOATS % "float[4, 16]"
        + "<float k = {50}> { is = Greater(x, k) n = Neg(x) y = Where(is, n, x) }",
        Wrong("Where", "$y = Identity($c)", fused=True),
    ),
    "in_a_loop": (
        FLOATS % "float[4, 16]"
        + """<int64 n = {2}, float most = {20}>
        { y = Loop<body = g (int64 i, bool c, float[4, 16] h) => (bool d, float[4, 16] o)
            { d = Identity(c) o = Min(h, most) }>(n, , x) }""",
        Wrong("Min", "$y = Identity($a)"),
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("name", IN_WINDOWS)
def test_it_is_reached_in_a_window_or_a_loop_too(model, plant, name):
    text, fault = IN_WINDOWS[name]
    assert checked(path := model(text)).verdict == "pass"
    plant(fault)
    assert checked(path).verdict == "fail"


@pytest.mark.full
def test_a_loop_that_never_turns_is_told_of(model):
    path = model("""(float[4] x) => (float[4] y) <int64 n = {0}, bool go = {1}>
    { y = Loop<body = g (int64 i, bool c, float[4] h) => (bool d, float[4] o)
        { d = Identity(c) o = Add(h, x) }>(n, go, x) }""")
    assert checked(path).reach.not_run == ("the body of op 0 (Loop)",)


@pytest.mark.full(but=["litert-ref"])
@pytest.mark.parametrize("target", ["litert-ref", "litert-cpu", "xnnpack"])
def test_tflite_may_clamp_an_infinite_fill(tmp_path, warm_runtimes, target):
    file = File()
    graph = file.subgraph()
    mask = graph.constant(np.float32([0, 0, -np.inf, 0] * 2))
    masked = graph.op("ADD", [graph.input([2, 8]), mask], [2, 8], options=schema.AddOptionsT())
    options = schema.SoftmaxOptionsT(beta=1)
    graph.gives(masked, graph.op("SOFTMAX", [masked], [2, 8], options=options))
    found = checked(file.save(tmp_path / "masked.tflite"), target)
    assert found.verdict == "pass", told(found)


def directly(path, *arrays):
    """The first output of LiteRT, with its default kernels and XNNPACK."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.full
def test_xnnpack_fails_just_if_its_root_of_zero_is_no_infinity(tmp_path, warm_runtimes):
    file = File()
    graph = file.subgraph()
    graph.gives(graph.op("RSQRT", [graph.input([16])], [16]))
    path = file.save(tmp_path / "root.tflite")
    is_right = (directly(path, np.zeros(16, np.float32)) == np.inf).all()
    assert checked(path, "xnnpack").verdict == ("pass" if is_right else "fail")
    assert checked(path, "litert-cpu").verdict == "pass"


@pytest.mark.full
@pytest.mark.parametrize("kind", ["Log", "Reciprocal"])
def test_a_pole_must_be_an_infinity(model, alter, kind):
    path = model(f"(float[16] x) => (float[16] y) {{ y = {kind}(x) }}")
    assert checked(path).verdict == "pass"
    alter(lambda outputs: [np.where(np.isinf(y), np.float32(np.nan), y) for y in outputs])
    assert checked(path).verdict == "fail"


@pytest.mark.full
def test_an_op_that_falls_back_and_is_wrong_there_is_said_to_be_so(tmp_path, warm_runtimes):
    def scaled(scale):
        return {"quantization": schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])}

    file = File()
    graph = file.subgraph()
    x, w = (graph.input([1, 16], "uint8", **scaled(0.02)) for _ in range(2))
    total = graph.op("ADD", [x, w], [1, 16], "uint8", schema.AddOptionsT())
    graph.gives(product := graph.op("MUL", [total, w], [1, 16], "uint8", schema.MulOptionsT()))
    vars(graph.table.tensors[total]).update(scaled(0.04))
    vars(graph.table.tensors[product]).update(scaled(3e-35))
    path = file.save(tmp_path / "tiny_scale.tflite")
    values = np.arange(1, 17, dtype=np.uint8)[None]
    is_right = (directly(path, values, values) == 255).all()
    (found,) = npuvet.check_models([path], Inputs(count=4), target="xnnpack").models
    assert found.verdict == ("pass" if is_right else "fail"), told(found)
    assert is_right or "op 1 (MUL) is wrong alone, on the CPU" in told(found)
    assert "only after the ops before it" not in told(found)

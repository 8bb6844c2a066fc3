"""`check` neither alarms nor goes blind on the rarer things that converters write."""

import numpy as np
import pytest

import npuvet
from npuvet import NpuvetError, Verdict
from npuvet.bounds import Bounds
from npuvet.formats import reading
from npuvet.formats.steps import Plan
from npuvet.link.device import Device
from npuvet.ops.integer_products import DynamicQuantize
from npuvet.precision import Precision
from npuvet.tensor import DType, Tensor
from tests import networks
from tests.check import faulty
from tests.networks import schema

pytestmark = pytest.mark.usefixtures("warm_runtimes")


@pytest.fixture
def model(model):
    return lambda text, opset=21, **weights: model(text, opset, **weights)


@pytest.fixture
def altered(alter):
    """Changes the first output of ONNX Runtime as a target, and not as a reference."""
    return lambda change: alter(lambda outputs: [change(outputs[0]), *outputs[1:]])


def checked(path, *arrays):
    return faulty.checked(path, given=arrays)


def verdicts(result):
    return [each.verdict for each in result.results]


def test_nodes_may_be_out_of_order_and_keep_their_indices(model):
    path = model("(float[4] x) => (float[4] z) { z = Tanh(y) y = Relu(x) }")
    assert [(op.index, op.kind) for op in reading.read(path).operations] == [
        (1, "Relu"),
        (0, "Tanh"),
    ]
    assert verdicts(checked(path)) == ["pass"] * 3


def test_nodes_in_a_cycle_are_refused(model):
    with pytest.raises(npuvet.NpuvetError, match="no earlier op makes"):
        reading.read(model("(float[4] x) => (float[4] z) { z = Add(x, y) y = Relu(z) }"))


def test_onnx_runtimes_own_conversions_go_with_their_op(model):
    text = """(uint8[8] x) => (uint8[8] y) <float s = {0.02}, uint8 z = {99}> {
        a = com.microsoft.DequantizeLinear(x, s, z)
        b = Tanh(a)
        y = com.microsoft.QuantizeLinear(b, s, z) }"""
    result = checked(model(text, opset=17))
    assert [(r.op, r.verdict, r.reference) for r in result.ops] == [("Tanh", "pass", "")]


QLINEAR = """(uint8[1, 2, 4, 4] x) => (uint8[1, 2, 4, 4] y)
<float s = {0.02}, uint8 z = {128}, uint8[2, 2, 1, 1] w = {140, 99, 160, 120},
 float[2] ws = {0.02, 0.01}, uint8[2] wz = {128, 128}, int32[2] b = {900, -700}>
{ a = QLinearConv(x, s, z, w, ws, wz, s, z, b)
  y = com.microsoft.QLinearAdd(a, s, z, x, s, z, s, z) }"""


def test_qlinear_ops_have_exact_references(model):
    assert {(r.verdict, r.reference) for r in checked(model(QLINEAR)).results} == {("pass", "")}


@pytest.mark.parametrize("change", [lambda y: y & 254, lambda y: y | 1])
def test_a_qlinear_op_that_is_a_step_off_fails(model, altered, change):
    altered(change)
    assert checked(model(QLINEAR)).first_wrong_op == 0


@pytest.mark.full
@pytest.mark.parametrize("op", ["Clip(q, low, high)", "Pad(q, pads)", "Identity(q)"])
def test_an_op_on_stored_integers_ignores_their_scale(model, op):
    text = f"""(float[8] x) => (float[n] y)
    <float s = {{0.02}}, float t = {{0.05}}, int8 z = {{9}}, int8 low = {{0}}, int8 high = {{6}},
     int64[2] pads = {{1, 1}}>
    {{ q = QuantizeLinear(x, s, z) r = {op} y = DequantizeLinear(r, t, z) }}"""
    assert checked(model(text)).verdict is Verdict.PASS


def test_a_whole_number_may_be_a_last_place_off(model, altered):
    altered(lambda y: np.nextafter(y, np.float32(0)))
    path = model("(float[2, 2] x) => (float y) { y = Det(x) }")
    assert verdicts(checked(path, np.float32([[1, 2], [3, 4]]))) == ["pass"] * 2


def test_erf_is_right_to_roundings_of_its_range(model, altered):
    altered(lambda y: y + np.float32(3e-7))
    path = model("(float[9] x) => (float[9] y) { y = Erf(x) }")
    assert verdicts(checked(path, np.linspace(0.01, 0.02, 9, dtype=np.float32))) == ["pass"] * 2


def test_dynamic_quantization_may_round_a_tie_either_way(model, altered):
    altered(lambda q: q + (np.arange(64) == 5).astype(np.uint8))
    path = model(
        "(float[64] x) => (uint8[64] q, float s, uint8 z) { q, s, z = DynamicQuantizeLinear(x) }"
    )
    x = np.linspace(0, 255, 64, dtype=np.float32)
    assert checked(path, x).ops[0].verdict == "fail"
    x[5] = 20.5
    assert checked(path, x).wholes[0].verdict == "pass"
    tensors = [Tensor("", (), dtype) for dtype in (DType.UINT8, DType.FLOAT32, DType.UINT8)]
    operand = Bounds.known(tensors[1].holding(x))
    q, *_ = DynamicQuantize().bounds([operand], tensors, Precision.FP32)
    assert (q.low[4:6].tolist(), q.high[4:6].tolist()) == ([16, 20], [16, 21])


def test_an_error_on_operands_outside_an_ops_domain_is_no_failure(model):
    path = model("(float[4] x, float ratio) => (float[4] y) { y = Dropout(x, ratio) }")
    assert checked(path, np.ones(4, np.float32), np.float32(-3)).verdict is Verdict.SKIP


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(uint8[2] y) <float s = {0.1}> { y = QuantizeLinear(x, s) }", np.nan),
        ("(float[1] y) { y = ReduceMax(x) }", np.nan),
    ],
)
def test_what_no_format_defines_is_not_judged(model, text, value):
    result = checked(model(f"(float[2] x) => {text}"), np.float32([1, value]))
    assert (result.wholes[0].verdict, result.ops[0].unexpected) == ("skip", False)


def test_an_output_with_no_values_is_not_judged(tmp_path):
    def add_output(model):
        graph = model.subgraphs[0]
        graph.tensors.append(schema.TensorT(name="nothing", shape=[2]))
        graph.outputs = [*graph.outputs, len(graph.tensors) - 1]

    result = checked(networks.edited(networks.classifier(tmp_path), add_output))
    assert result.wholes[0].verdict in ("skip", "unsupported")


@pytest.mark.parametrize("fields", [{"zeroPoint": [300]}, {"scale": [0.1, 0.2]}])
def test_a_quantization_that_does_not_fit_its_tensor_is_refused(tmp_path, fields):
    def change(model):
        graph = model.subgraphs[0]
        vars(graph.tensors[graph.outputs[0]].quantization).update(fields)

    with pytest.raises(npuvet.NpuvetError, match="does not fit"):
        reading.read(networks.edited(networks.classifier(tmp_path), change))


def test_a_runtime_that_the_evaluator_disputes_does_not_pass_on_its_own_word(
    model, monkeypatch, borrow
):
    borrow("Exp")
    collect = Device.collect

    def scaled(device):
        outcome = collect(device)
        if str(device.connection.target).startswith("onnxruntime"):
            outcome.runs = [[y * np.float32(factor)] for (y,) in outcome.runs]
        return outcome

    monkeypatch.setattr(Device, "collect", scaled)
    path = model("(float[8] x) => (float[8] y) { y = Exp(x) }")
    for factor, verdict in ((1.01, "skip"), (1.00001, "pass")):  # noqa: B007
        assert checked(path).verdict == verdict


def test_sizes_that_are_inputs_are_not_batched(model):
    path = model("(float[3, 1] x, int64[3] sizes) => (float[2, 3, 6] y) { y = Expand(x, sizes) }")
    assert checked(path, np.float32([[1], [2], [3]]), np.int64([2, 1, 6])).verdict is Verdict.PASS


def test_generated_indices_stay_within_the_axis_that_they_pick_from(model):
    path = model("(int64[4] at) => (float[50, 4] y) { y = Gather<axis = 1>(t, at) }", t=(50, 3))
    assert checked(path).verdict is Verdict.PASS


def test_one_input_may_be_empty(model):
    path = model(
        "(float[1, n] past, float[1, 2] x) => (float[1, m] y) { y = Concat<axis = 1>(past, x) }"
    )
    empty, x = np.zeros((1, 0), np.float32), np.float32([[0.3, 0.4]])
    assert checked(path, empty, x).verdict is Verdict.PASS


def test_only_ops_with_state_are_cut_out_with_the_setup(tmp_path):
    def add_setup(model):
        code = schema.BuiltinOperator.CALL_ONCE
        model.operatorCodes.append(
            schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=127)
        )
        setup = schema.OperatorT(opcodeIndex=len(model.operatorCodes) - 1, inputs=[], outputs=[])
        model.subgraphs[0].operators.insert(0, setup)

    plan = Plan(reading.read(networks.edited(networks.classifier(tmp_path), add_setup)))
    part = plan.part(plan.steps[:1], plan.steps[0].outputs, {})
    (tmp_path / "part").write_bytes(part.content)
    assert [op.kind for op in reading.read(tmp_path / "part").operations] == ["CONV_2D"]


def test_a_constant_that_is_an_output_is_left_as_it_is(tmp_path):
    def weights_too(model):
        model.subgraphs[0].outputs = [*model.subgraphs[0].outputs, 1]

    path = networks.of_case(tmp_path, "fully_connected/float32/input=2x8/units=4")
    assert npuvet.check_models([networks.edited(path, weights_too)], target="litert-cpu").ok


def test_a_name_that_is_not_text_is_damage(model):
    path = model("(float[4] x) => (float[4] y) { inner = Neg(x) y = Abs(inner) }")
    path.write_bytes(path.read_bytes().replace(b"inner", b"inn\xffr"))
    with pytest.raises(NpuvetError, match="damaged"):
        checked(path)

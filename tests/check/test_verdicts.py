"""`check` passes sound devices, and pins each fault on the op that has it."""

import sys
from pathlib import Path

import numpy as np
import pytest

import npuvet
from npuvet import Criteria, Inputs, Verdict
from npuvet.link.device import Device
from tests import networks

WRONG_RUNTIME = str(Path(__file__).parents[1] / "wrong_runtime")


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifiers")
    return {dtype: networks.classifier(folder, dtype) for dtype in ("int8", "uint8", "float32")}


def checked(path, target=None, inputs=None, **criteria):
    (model,) = npuvet.check_models([path], inputs, Criteria(**criteria), target=target).models
    return model


def wrong(model):
    return [result.op_index for result in model.ops if result.verdict is Verdict.FAIL]


@pytest.mark.full(but=["xnnpack"])
@pytest.mark.parametrize("target", ["xnnpack", "litert-ref", "litert-cpu", "openvino"])
def test_runtimes_pass(classifiers, target):
    paths = [classifiers["float32"]] if target == "openvino" else list(classifiers.values())
    for model in npuvet.check_models(paths, target=target).models:
        assert (model.verdict, model.wholes[0].verdict) == ("pass", "pass")
        assert [result.op for result in model.ops] == networks.CLASSIFIER_OPS
        assert model.warnings == []


@pytest.mark.full(but=["fused"])
@pytest.mark.parametrize("rounding", ["twice_away", "twice_up", "once_up", "multiplier16", "fused"])
def test_sound_rounding_passes(classifiers, delegate, rounding):
    model = checked(classifiers["int8"], delegate(rounding=rounding), Inputs(count=40))
    assert model.verdict is Verdict.PASS
    assert [result.op for result in model.fallen_back] == ["SOFTMAX"]


@pytest.mark.full(but=["fp16"])
@pytest.mark.parametrize("precision", ["fp16", "bf16", "tf32"])
def test_reduced_precision_passes_only_where_it_is_stated(classifiers, delegate, precision):
    path, target = classifiers["float32"], delegate(precision=precision)
    model = checked(path, target, precision=precision)
    assert (model.verdict, model.wholes[0].verdict) == ("pass", "pass")
    assert checked(path, target).first_wrong_op == 0


@pytest.mark.full(but=["add_truncate-*", "bias_tail-float32-*"])
@pytest.mark.parametrize(
    ("fault", "dtype", "culprits"),
    [
        ("uneven_same_edge", "int8", [0]),
        ("three_input_channels", "uint8", [0]),
        ("pointwise_tf32", "float32", [2, 3]),
        ("add_truncate", "int8", [4]),
        ("bias_tail", "int8", [5]),
        ("bias_tail", "float32", [5]),
        ("dense_bf16_weights", "float32", [6]),
        ("stale_output", "uint8", [0, 1, 2, 3, 4, 5, 6]),
    ],
)
def test_a_fault_is_pinned_on_its_ops_and_no_later_one(
    classifiers, delegate, fault, dtype, culprits
):
    model = checked(classifiers[dtype], delegate(fault=fault))
    assert (model.verdict, model.first_wrong_op, wrong(model)) == ("fail", culprits[0], culprits)


@pytest.mark.full(but=["twin_weights-3-int8"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    ("fault", "culprit"), [("inner_last_row", 1), ("twin_weights", 3), ("fused_add_halves", 4)]
)
def test_a_fault_that_needs_two_ops_is_found_by_cutting(
    classifiers, delegate, fault, culprit, dtype
):
    model = checked(classifiers[dtype], delegate(fault=fault))
    assert (model.verdict, model.first_wrong_op, wrong(model)) == ("fail", culprit, [])


@pytest.mark.full
@pytest.mark.parametrize("kept", [4, 1], ids=["kept cuts", "too few kept"])
def test_an_arg_max_does_not_hide_a_fault_that_needs_two_ops(delegate, tmp_path, monkeypatch, kept):
    def pick_best(model):
        graph, schema = model.subgraphs[0], networks.schema
        model.buffers.append(schema.BufferT(data=np.int32([1]).view(np.uint8)))
        whole = {"shape": [1], "type": schema.TensorType.INT32}
        graph.tensors.append(schema.TensorT(name="axis", buffer=len(model.buffers) - 1, **whole))
        graph.tensors[graph.outputs[0]] = schema.TensorT(name="best", **whole)
        last = graph.operators[-1]
        last.inputs = [last.inputs[0], len(graph.tensors) - 1]
        last.builtinOptionsType = schema.BuiltinOptions.ArgMaxOptions
        last.builtinOptions = schema.ArgMaxOptionsT(outputType=schema.TensorType.INT32)

    path = networks.with_operator(networks.classifier(tmp_path), 7, "ARG_MAX")
    monkeypatch.setattr("npuvet.reference.whole_reference._INPUTS_OF_CUTS", kept)
    model = checked(networks.edited(path, pick_best), delegate(fault="inner_last_row"))
    assert (model.verdict, model.first_wrong_op) == ("fail", 1)
    assert "a tensor on the way" in model.wholes[0].diagnosis


def test_a_context_fault_shows_under_reduced_precision(classifiers, delegate):
    target = delegate(fault="inner_last_row", precision="fp16")
    assert checked(classifiers["float32"], target, precision="fp16").first_wrong_op == 1


@pytest.mark.full
def test_a_long_model_is_cut_ever_closer(classifiers, delegate, monkeypatch):
    monkeypatch.setattr("npuvet.jobs.check.cuts._CUTS", 2)
    assert checked(classifiers["int8"], delegate(fault="fused_add_halves")).first_wrong_op == 4


@pytest.mark.full
def test_a_fault_that_vanishes_when_the_model_is_cut(classifiers, delegate, tmp_path):
    """Here the fault hangs on the description in the file, which no cut has."""
    path = tmp_path / "model.tflite"
    path.write_bytes(classifiers["int8"].read_bytes())
    networks.edited(path, lambda model: setattr(model, "description", "original"))
    real = Device.submit

    def submit(device, model, runs, **options):
        real(device, model, runs[::-1] if b"original" in model else runs, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Device, "submit", submit)
        model = checked(path, delegate())
    assert (model.verdict, model.first_wrong_op) == ("fail", None)
    assert "vanishes when the model is cut" in model.wholes[0].diagnosis


@pytest.mark.full
def test_an_op_is_not_blamed_for_what_the_device_ran_before(classifiers, delegate, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.tflite").write_bytes(classifiers["float32"].read_bytes())
    check = npuvet.check_models([tmp_path], target=delegate(fault="nan_after_compiles"))
    assert check.exit_status == 1
    # The fault starts at a process's 20th graph, and a failure is tried again in a fresh process.
    assert [(m.verdict, m.first_wrong_op) for m in check.models] == [("flake", None)] * 3


@pytest.mark.full(but=["crash_at-*"])
@pytest.mark.parametrize(("option", "verdict"), [("crash_at", "crash"), ("error_at", "fail")])
def test_a_crash_or_an_error_has_a_culprit_too(classifiers, delegate, option, verdict):
    model = checked(classifiers["int8"], delegate(**{option: 19}))
    assert (model.verdict, model.first_wrong_op) == (verdict, 5)


@pytest.mark.full
def test_a_fallback_fails_the_model_only_on_request(classifiers, delegate):
    path = classifiers["int8"]
    model = checked(path, delegate(take="conv2d"), no_fallback=True)
    assert (model.verdict, model.first_wrong_op) == ("fail", None)
    assert [result.op_index for result in model.fallen_back] == [1, 4, 6, 7]
    assert checked(path, delegate(take="conv2d")).verdict is Verdict.PASS
    assert npuvet.check_models([path], target=delegate(take="none")).exit_status == 2


@pytest.mark.full
def test_a_tolerance_widens_each_op_and_the_whole(classifiers, delegate):
    path, target = classifiers["int8"], delegate(fault="truncate")
    assert checked(path, target).first_wrong_op == 0
    assert checked(path, target, tolerance=1).verdict is Verdict.PASS


@pytest.mark.full
def test_inputs_in_several_batches_give_the_same_verdicts(classifiers, delegate, monkeypatch):
    path, target = classifiers["int8"], delegate(fault="add_truncate")
    whole = checked(path, target)
    monkeypatch.setattr("npuvet.reference.reference_pass._MEMORY", 1)
    batched = checked(path, target)
    assert wrong(batched) == wrong(whole) == [4]
    assert batched.wholes[0].agreements == whole.wholes[0].agreements


def test_a_constant_answer_gets_a_warning(classifiers, tmp_path):
    np.save(tmp_path / "grey.npy", np.full((4, 12, 12, 3), 9, np.int8))
    model = checked(classifiers["int8"], inputs=Inputs(files=[tmp_path / "grey.npy"]))
    assert model.verdict is Verdict.PASS
    assert "constant answer" in model.warnings[0]


def test_an_op_with_state_is_judged_exactly_or_else_by_the_reference_kernels(tmp_path, borrow):
    model = checked(networks.recurrent(tmp_path), "litert-ref")
    assert (model.verdict, model.reach.exact) == ("pass", 1)
    borrow("UNIDIRECTIONAL_SEQUENCE_RNN")
    model = checked(networks.recurrent(tmp_path), "litert-cpu")
    assert [(r.verdict, r.reference) for r in model.results] == [
        ("pass", "litert-ref"),
        ("pass", ""),
    ]


def test_a_hybrid_kernel_is_judged_exactly(tmp_path):
    def quantize_weights(model):
        tensor = model.subgraphs[0].tensors[1]
        values = model.buffers[tensor.buffer].data.view(np.float32)
        scale = np.abs(values).max() / 127
        model.buffers[tensor.buffer].data = np.int8(np.rint(values / scale)).view(np.uint8)
        tensor.type = networks.schema.TensorType.INT8
        tensor.quantization = networks.schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])

    path = networks.of_case(tmp_path, "fully_connected/float32/input=4x64/units=32")
    model = checked(networks.edited(path, quantize_weights), "xnnpack")
    assert (model.verdict, model.ops[0].reference) == ("pass", "")


def test_an_op_that_nothing_can_judge_is_no_pass(tmp_path):
    path = networks.with_operator(networks.classifier(tmp_path), 7, "CUSTOM", "vendor op")
    check = npuvet.check_models([path])
    assert [result.verdict for result in check.models[0].ops[:7]] == ["pass"] * 7
    assert check.exit_status == 2


@pytest.mark.full
def test_a_transformer_passes_and_its_mask_does_not_blind_the_whole(tmp_path):
    model = checked(networks.encoder(tmp_path))
    (agreement,) = model.wholes[0].agreements
    assert model.verdict is Verdict.PASS
    assert agreement.error < agreement.limit < 1e-5
    assert model.reach.exact == 1


def test_a_wrong_onnx_op_is_named_and_a_runtime_does_not_vouch_for_itself(
    tmp_path, monkeypatch, borrow
):
    borrow("Elu")
    monkeypatch.setenv("PYTHONPATH", WRONG_RUNTIME, prepend=":")
    model = checked(networks.encoder(tmp_path))
    assert (model.first_wrong_op, wrong(model)) == (12, [12])
    assert (model.ops[11].verdict, model.ops[11].op) == ("skip", "Elu")


@pytest.mark.full
def test_an_op_with_no_exact_reference_can_fail(tmp_path, borrow):
    borrow("Elu")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={WRONG_RUNTIME} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    (model,) = npuvet.check_models([networks.encoder(tmp_path)], python=python).models
    assert (wrong(model), model.ops[11].reference) == ([11, 12], "onnx-ref")


def test_a_quantized_onnx_op_is_one_step_with_its_conversions(tmp_path):
    path = networks.classifier(tmp_path, "uint8", "onnx")
    model = checked(path, "onnxruntime:optimize=none")
    assert [result.op for result in model.ops] == ["Conv"] * 4 + ["Add", "Conv", "ReduceMean"]
    assert {(r.verdict, r.reference) for r in model.results} == {("pass", "")}


LISTS = """
<ir_version: 8, opset_import: ["" : 17]>
lists (float[2, 6] x) => (float[6, 2] out, float[2, 6] dice)
<int64 last = {-1}, bool yes = {1}>
{
    parts = SplitToSequence(x)
    row = SequenceAt(parts, last)
    y = If(yes) <
        then_branch = one () => (float[2, 6] a) { a = Mul(x, row) },
        else_branch = other () => (float[2, 6] b) { b = Neg(x) }>
    out = Transpose(y)
    dice = RandomNormalLike(x)
}
"""


@pytest.mark.full
def test_lists_branches_and_random_numbers_raise_no_alarm(tmp_path):
    model = checked(networks.onnx_model(tmp_path / "lists.onnx", LISTS))
    verdicts = [(result.op_index, result.verdict) for result in model.results]
    assert verdicts == [(0, "pass"), (2, "pass"), (3, "pass"), (4, "pass"), (None, "pass")]

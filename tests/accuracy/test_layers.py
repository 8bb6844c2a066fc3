"""Layers are matched, and each one's loss is what other means find it to be."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, qdq_loss_debug
from onnxruntime.transformers.float16 import convert_float_to_float16

from npuvet import Inputs, measure_accuracy
from npuvet.judge.losses import LOSSLESS_DB
from tests.accuracy import models
from tests.check.faulty import written
from tests.source.quantized import Calibration

MLP = """(float[1, rows, 32] x) => (float[1, rows, 8] y) {
    a = MatMul(x, w1)
    b = Add(a, bias)
    c = Tanh(b)
    d = MatMul(c, w2)
    e = Relu(d)
    y = MatMul(e, w3)
}"""
UNFUSED = "onnxruntime:optimize=none"


def measured(model="qdq.onnx", source="cnn.onnx", inputs="images.npy", **options):
    return measure_accuracy(model, source, Inputs(files=[inputs]), **options)


def by_name(run):
    return {layer.name: layer for layer in run.losses.layers}


def mlp(folder):
    (folder / "rows").mkdir()
    for number, rows in enumerate((3, 9, 5, 9)):
        np.save(f"rows/{number}.npy", models.images(rows + number, (32,))[None, -rows:])
    weights = {"w1": (32, 48), "bias": (48,), "w2": (48, 40), "w3": (40, 8)}
    return models.named(written(folder / "mlp.onnx", MLP, **weights))


def test_figures_are_those_of_onnx_runtimes_debugger():
    activations = []
    for path in ("qdq.onnx", "cnn.onnx"):
        qdq_loss_debug.modify_model_output_intermediate_tensors(path, "shown.onnx")
        data = Calibration("image", models.images(24)[:, None])
        activations.append(qdq_loss_debug.collect_activations("shown.onnx", data))
    matched = qdq_loss_debug.create_activation_matching(*activations)
    theirs = qdq_loss_debug.compute_activation_error(matched)
    ours = by_name(measured())
    for name in ("c", "d", "logits"):
        assert ours[name].so_far_db == pytest.approx(theirs[name]["xmodel_err"], abs=0.05)
        assert ours[name].activations_db == pytest.approx(theirs[name]["qdq_err"], abs=0.05)


@pytest.mark.parametrize("form", ["qdq", "nameless", "operators"])
def test_a_folded_norm_and_a_dropped_relu_belong_to_their_layer(form, folder):
    path = folder / "qdq.onnx"
    if form == "operators":
        options = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
        models.static(Path("cnn.onnx"), path, models.images(24), **options)
    if form != "qdq":
        models.nameless(path, path)
    losses = measured(target=UNFUSED).losses
    found = [list(layer.float_ops) for layer in losses.layers if layer.float_ops]
    # In the form with operators, nothing gives the pool's result a scale.
    pool = [[7, 8]] if form == "operators" else [[7], [8]]
    assert sorted(found) == [[0, 1, 2], [3], [4], [5, 6], *pool, [9]]
    assert {x.matched_by for x in losses.layers if x.float_ops} == {
        "name" if form == "qdq" else "structure"
    }
    assert (losses.unmatched, losses.unmatched_float) == ([], [])
    assert max(layer.clipped or 0 for layer in losses.layers) < 1e-3
    assert min(min(x.own_db, x.weights_db, x.activations_db) for x in losses.layers) > 30


@pytest.mark.full(but=["3"])
@pytest.mark.parametrize("index", [0, 1, 2, 3, 5, 6])
def test_a_layer_with_coarse_weights_is_first_and_the_device_is_not_blamed(index, folder):
    bad = models.with_weights(folder / "int8.tflite", folder / "bad.tflite", index, models.coarse)
    run = measured(bad, "float.tflite", "real.npy")
    assert (run.worst_op, run.device_at_fault, run.exit_status) == (index, False, 0)
    worst = run.losses.costliest[0]
    assert worst.index == index
    assert worst.weights_db + 6 < worst.activations_db
    assert worst.win_back_db > 3


def test_a_layer_that_is_like_no_other_is_matched_by_its_place(folder):
    def shuffled(values):
        return np.random.default_rng(0).permutation(values)

    bad = models.with_weights(folder / "int8.tflite", folder / "bad.tflite", 2, shuffled)
    run = measured(bad, "float.tflite", "real.npy")
    assert [list(layer.float_ops) for layer in run.losses.layers] == [[n] for n in range(7)]
    assert run.worst_op == 2


@pytest.mark.parametrize("factor", [1 / 8, 16])
def test_a_bad_range_is_laid_to_the_activations_of_its_own_layer(factor, folder):
    bad = models.with_range(folder / "int8.tflite", folder / "bad.tflite", 2, factor)
    run = measured(bad, "float.tflite", "real.npy")
    worst = run.losses.costliest[0]
    assert (run.worst_op, worst.index, run.device_at_fault) == (2, 2, False)
    assert worst.activations_db + 10 < worst.weights_db
    assert (worst.clipped > 0.05) if factor < 1 else (worst.range_used < 0.1)
    assert worst.win_back_db > 3


def test_a_layer_wins_back_what_leaving_it_out_of_the_quantizing_does(folder):
    source = mlp(folder)
    run = measured(models.dynamic(source, folder / "all.onnx"), source, "rows", target=UNFUSED)
    assert [x.op for x in sorted(run.losses.lossy, key=lambda x: x.index)] == ["MatMulInteger"] * 3
    assert all(max(x.weights_db, x.activations_db) < 60 for x in run.losses.lossy)
    inputs = [np.load(path) for path in sorted(Path("rows").iterdir())]

    def outputs(path):
        session = onnxruntime.InferenceSession(path)
        return [session.run(None, {"x": x})[0].ravel() for x in inputs]

    snr = qdq_loss_debug.compute_signal_to_quantization_noice_ratio
    models.dynamic(source, "two.onnx", nodes_to_exclude=["d"])
    before, after = (snr(outputs(source), outputs(path)) for path in ("all.onnx", "two.onnx"))
    assert run.losses.quantization.snr_db == pytest.approx(before, abs=0.05)
    assert by_name(run)["d_quant"].win_back_db == pytest.approx(after - before, abs=0.05)


def test_float16_has_both_losses_and_an_overflow_is_told(folder):
    source = mlp(folder)
    onnx.save(convert_float_to_float16(onnx.load(source)), "half.onnx")
    run = measured("half.onnx", source, "rows")
    first = by_name(run)["a"]
    assert min(first.weights_db, first.activations_db) > 65
    assert max(first.weights_db, first.activations_db) < 80
    assert (run.device_at_fault, first.clipped, run.results[-1].warnings) == (False, 0, ())
    np.save("large.npy", models.images(4, (3, 32)) * 6e4)
    run = measured("half.onnx", source, "large.npy")
    assert (run.worst_op, by_name(run)["a"].clipped > 0) == (by_name(run)["a"].index, True)
    assert "passes the range of its type" in run.results[-1].warnings[0]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_layers_are_matched_across_formats_with_files_in_either_layout(layout, folder):
    quantized = models.residual(folder / "int8.onnx")
    if layout == "NCHW":
        np.save("real.npy", np.load("real.npy").transpose(0, 3, 1, 2))
    losses = measured(quantized, "float.tflite", "real.npy", target=UNFUSED).losses
    assert [list(x.float_ops) for x in losses.layers if x.float_ops] == [[n] for n in range(7)]
    assert losses.quantization.snr_db > 25


def test_ops_with_no_twin_are_listed_and_a_changed_one_loses_most(folder):
    source = mlp(folder)
    other = models.edited(source, "other.onnx", lambda x: setattr(x.node[2], "op_type", "Cos"))
    losses = measured(models.dynamic(other, "q.onnx"), source, "rows", target=UNFUSED).losses
    worst = losses.lossy[0]
    assert (worst.op, worst.matched_by) == ("Cos", "name")

    def lengthened(graph):
        graph.output[0].name = "z"
        graph.node.append(onnx.helper.make_node("Cos", ["y"], ["z"]))

    losses = measured(source, models.edited(source, "longer.onnx", lengthened), "rows").losses
    assert [(x.index, x.op) for x in losses.unmatched_float] == [(6, "Cos")]
    losses = measured("longer.onnx", source, "rows").losses
    assert [(x.index, x.op) for x in losses.unmatched] == [(6, "Cos")]


def test_a_model_against_itself_loses_nothing():
    run = measured("cnn.onnx")
    assert (run.worst_op, run.top1_agreement, run.device_at_fault) == (None, 1, False)
    assert run.losses.quantization.snr_db > LOSSLESS_DB


def test_a_black_first_input_and_a_single_logit_mislead_no_match(folder):
    text = "(float[1, 32] x) => (float[1, 1] y) { a = MatMul(x, w1) b = Relu(a) y = MatMul(b, w2) }"
    source = written(folder / "logit.onnx", text, w1=(32, 32), w2=(32, 1))
    path = models.nameless(models.dynamic(source, "q.onnx"), "q.onnx")
    np.save("x.npy", models.images(6, (32,)) * np.float32([0, 0, 1, 1, 1, 1])[:, None])
    lossy = measured(path, source, "x.npy", target=UNFUSED).losses.lossy
    assert sorted((x.op, *x.float_ops) for x in lossy) == [("MatMulInteger", n) for n in (0, 2)]
    assert lossy[0].own_db > 30


def test_swapped_and_unrelated_models_get_a_warning(folder):
    assert "changed places" in measured("cnn.onnx", "qdq.onnx").results[-1].warnings[-1]

    def negate(graph):
        for tensor in (x for x in graph.initializer if x.name.startswith("w")):
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(tensor), tensor.name)
            )

    other = models.edited("cnn.onnx", "other.onnx", negate)
    assert "this model's source?" in measured(source=other).results[-1].warnings[-1]

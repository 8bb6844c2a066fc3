"""Large weights stay in their files, on the way to a target too."""

import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import npuvet
from npuvet import Criteria, Inputs, Lab, NpuvetError, Schedule, Verdict
from npuvet.bounds import Bounds
from npuvet.formats import reading
from npuvet.formats.content import ModelFiles
from npuvet.ops import fully_connected
from npuvet.precision import Precision
from npuvet.tensor import UNQUANTIZED, DType, Quantization, Tensor
from tests.lab.conftest import boards, rack  # noqa: F401
from tests.large_models import onnx_stack, tflite_stack

STACKS = pytest.mark.parametrize("stack", [onnx_stack, tflite_stack])
# It reads the last layer's last weight as 100.
WRONG = """
import numpy as np, onnx, onnxruntime
FORMATS = ["onnx"]
TAKES_FILES = True
class Model:
    def __init__(self, content, options):
        model = onnx.load(content) if isinstance(content, str) else onnx.load_from_string(content)
        for each in (x for x in model.graph.initializer if x.name == options["layer"]):
            each.raw_data = each.raw_data[:-4] + np.float32(100).tobytes()
        self.session = onnxruntime.InferenceSession(model.SerializeToString())
    def run(self, inputs):
        names = [each.name for each in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, inputs)))
"""


@pytest.fixture
def shrink_limits(monkeypatch):
    """Makes a model of some hundred kilobytes count as large, or as past 2 GiB too."""

    def shrink(*, past_bytes):
        for module in ("formats.onnx.weights", "formats.tflite.reader", "formats.tflite.buffers"):
            monkeypatch.setattr(f"npuvet.{module}.MOST_COPIED_BYTES", 1 << 15)
        for module in ("formats.content", "formats.tflite.buffers", "jobs.check.entries"):
            monkeypatch.setattr(
                f"npuvet.{module}.MOST_MODEL_BYTES", 1 << (17 if past_bytes else 31)
            )

    return shrink


@STACKS
@pytest.mark.parametrize("past_bytes", [False, True])
@pytest.mark.full(but=["True-*"])
def test_a_model_and_its_cuts_go_as_files(stack, past_bytes, shrink_limits, tmp_path):
    shrink_limits(past_bytes=past_bytes)
    path = stack(tmp_path, 12, 128)
    assert isinstance(reading.read(path).content, ModelFiles)
    (model,) = npuvet.check_models([path], Inputs(count=2)).models
    assert (model.verdict, len(model.ops)) == (Verdict.PASS, 9 if past_bytes else 24)
    assert any("only 9 of its 24 ops" in each for each in model.warnings) is past_bytes
    first, *_ = npuvet.split_model(path, tmp_path / "split")
    assert npuvet.check_models([first], Inputs(count=2)).ok


@pytest.mark.full
@pytest.mark.parametrize("layer", [0, 3])
def test_a_fault_is_found_in_a_layer_that_is_sampled_and_in_one_that_is_not(
    layer, shrink_limits, tmp_path
):
    shrink_limits(past_bytes=True)
    (tmp_path / "wrong.py").write_text(WRONG)
    path, target = onnx_stack(tmp_path, 12, 128), f"{tmp_path}/wrong.py:layer=w{layer}"
    (model,) = npuvet.check_models([path], target=target, out=tmp_path / "out").models
    assert (model.verdict, model.first_wrong_op) == (Verdict.FAIL, 2 * layer)
    (tmp_path / "weights").unlink()
    inputs = Inputs(files=[Path(model.culprit, "inputs")])
    assert not npuvet.check_models([model.culprit], inputs, target=target).ok


@pytest.mark.full
@pytest.mark.parametrize(("past_bytes", "verdict"), [(False, "pass"), (True, "unsupported")])
def test_a_target_that_takes_only_bytes_gets_what_fits_in_them(
    past_bytes, verdict, shrink_limits, tmp_path
):
    shrink_limits(past_bytes=past_bytes)
    path = onnx_stack(tmp_path, 3, 128, batch="rows")
    (model,) = npuvet.check_models([path], Inputs(shapes={"": (2, 128)}), target="onnx-ref").models
    assert (model.verdict, "2 GiB" in model.wholes[0].diagnosis) == (verdict, past_bytes)


@pytest.mark.full
@STACKS
def test_the_files_are_sent_to_a_board(stack, shrink_limits, tmp_path, boards):  # noqa: F811
    shrink_limits(past_bytes=True)
    lab = Lab(on=[boards[0].address])
    assert npuvet.check_models(
        [stack(tmp_path, 3, 128)], Inputs(count=2), lab=lab, python=sys.executable
    ).ok


@pytest.mark.full
def test_a_baseline_from_when_weights_were_copied_still_fits(shrink_limits, tmp_path):
    path, schedule = onnx_stack(tmp_path, 3, 128), Schedule(duration=0.1, warmup=0, workers=[1])
    npuvet.bench_model(path, schedule=schedule, out=tmp_path / "old")
    shrink_limits(past_bytes=False)
    bench = npuvet.bench_model(path, None, Criteria(baseline=tmp_path / "old"), schedule)
    assert bench.tracks[0].timing.baseline_p50_ms


@STACKS
def test_a_model_of_16_gibibytes_opens_with_no_copy(stack, tmp_path):
    path = stack(tmp_path, 16, 16384, is_sparse=True)
    tracemalloc.start()
    network = reading.read(path)
    weights = network.constant(network.operations[-2].inputs[1])
    sizes = network.content.nbytes, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sizes[0] >= 16 << 30, sizes[1] < 1 << 26) == (True, True)
    assert (weights[:16].all(), weights[16].any()) == (True, False)


@STACKS
def test_weights_past_the_limit_are_refused(stack, tmp_path):
    with pytest.raises(NpuvetError, match="the limit is 256 GiB"):
        reading.read(stack(tmp_path, 65, 32768, is_sparse=True))


@pytest.mark.parametrize(
    ("dtype", "quantization"),
    [
        (DType.FLOAT32, UNQUANTIZED),
        (DType.INT8, Quantization.of(np.linspace(0.01, 0.02, 7), np.arange(7))),
        (DType.UINT8, Quantization.of(np.linspace(0.01, 0.02, 14), np.arange(14), 1, 8)),
    ],
)
def test_a_dense_layer_gives_the_same_in_stretches_of_its_units(dtype, quantization, monkeypatch):
    random, op = np.random.default_rng(0), fully_connected.FullyConnected()
    x, bias = (
        Tensor("", shape, DType.FLOAT32, data=random.normal(size=shape).astype(np.float32))
        for shape in ((3, 16), (7,))
    )
    weights = Tensor(
        "", (7, 16), dtype, quantization, random.uniform(0, 99, (7, 16)).astype(dtype.numpy)
    )

    def results():
        inputs, output = [x, weights, bias], replace(x, shape=(3, 7), data=None)
        (bounds,) = op.bounds(list(map(Bounds.known, inputs)), [output], Precision.FP32)
        return np.stack([*op.exact(inputs), bounds.low, bounds.high])

    whole = results()
    monkeypatch.setattr(fully_connected, "_MOST_WEIGHTS", 48)
    assert len(list(op.by_channels([x, weights]))) == 3
    np.testing.assert_allclose(results(), whole, rtol=1e-12)

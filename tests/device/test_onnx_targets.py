"""The options, placement and privacy of the ONNX Runtime and OpenVINO targets."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from npuvet import Verdict, formats
from npuvet.device.target import Placement, RefusedError, UnavailableError
from npuvet.device.targets import onnx_runtime, open_vino
from npuvet.device.targets.onnx_runtime import OnnxRuntime
from npuvet.device.targets.open_vino import OpenVino
from npuvet.errors import NpuvetError
from npuvet.link.spec import TargetSpec
from npuvet.precision import Arithmetic
from npuvet.runner.config import RunConfig
from npuvet.runner.trial import CaseTrial
from npuvet.suites.catalog import find_case
from tests.programs import device

# No case here has int8 weights, whose results depend on the processor.
ADD = "add/uint8/a=2x9/b=9"
CASES = (ADD, "several_outputs/float32/input=1x5x6x4", "max_pool2d/int8/input=1x4x5x3/kernel=2x2")


def model(case_id=ADD):
    return formats.write(find_case(case_id).build().graph, "onnx").content


def verdicts(target, case_ids=CASES):
    spec = TargetSpec.parse(target)
    config = RunConfig(spec.format, Arithmetic(via_float=spec.via_float))
    with device(target) as tested:
        return {CaseTrial(find_case(name), config).attempt(tested).verdict for name in case_ids}


@pytest.mark.parametrize("target", ["onnxruntime", "openvino", "openvino:format=tflite"])
def test_images_and_several_outputs_come_back_in_the_graphs_order(target):
    assert verdicts(target) == {Verdict.PASS}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (OnnxRuntime, {"provider": "abacus"}, "no provider abacus. It has .*CPUExecutionProvider"),
        (OnnxRuntime, {"optimize": "most"}, "optimize is one of none, basic, extended, all"),
        (OnnxRuntime, {"device_id": "0"}, "the CPU provider has no option 'device_id'"),
        (OpenVino, {"device": "abacus"}, "no device ABACUS. It has CPU"),
        (OpenVino, {"device": "AUTO"}, "no device AUTO"),
        (OpenVino, {"COLOUR": "red"}, "COLOUR"),
        (OpenVino, {"INFERENCE_NUM_THREADS": "many"}, "INFERENCE_NUM_THREADS"),
    ],
)
def test_a_bad_option_is_named(kind, options, message):
    with pytest.raises(UnavailableError, match=message):
        kind(options)


def test_openvino_takes_only_its_two_formats():
    with pytest.raises(NpuvetError, match="format=onnx or tflite"):
        TargetSpec.parse("openvino:format=xmodel")


@pytest.mark.parametrize(
    ("kind", "options"), [(OnnxRuntime, {}), (OpenVino, {}), (OpenVino, {"format": "tflite"})]
)
def test_what_is_no_model_is_refused(kind, options):
    with pytest.raises(RefusedError):
        kind(options).load(b"no model at all")


@pytest.mark.parametrize(
    ("level", "name"), [("none", "ORT_DISABLE_ALL"), ("all", "ORT_ENABLE_ALL")]
)
def test_onnxruntime_optimizes_as_far_as_it_is_told(level, name):
    session = OnnxRuntime({"provider": "CPUExecutionProvider", "optimize": level}).load(model())
    settings = session._session.get_session_options()
    assert settings.graph_optimization_level.name == name


def test_session_keys_reach_onnxruntime():
    session = OnnxRuntime({"session.x64quantprecision": "1"}).load(model())
    settings = session._session.get_session_options()
    assert settings.get_session_config_entry("session.x64quantprecision") == "1"


def test_a_provider_that_takes_no_node_gives_unsupported():
    """This provider only stores its options. Its remote ops are in a package of their own."""
    if "AzureExecutionProvider" not in onnx_runtime._runtime().get_available_providers():
        pytest.skip("this ONNX Runtime has no idle provider")
    assert verdicts("onnxruntime:provider=azure") == {Verdict.UNSUPPORTED}


EDGES = ["DequantizeLinear", "QuantizeLinear"]


@pytest.mark.parametrize(
    ("on_npu", "on_cpu", "placement"),
    [
        (["Conv"], EDGES, Placement(["Conv"], [], EDGES)),
        (["DequantizeLinear", "QuantizeLinear"], ["Conv"], Placement([], ["Conv"], [])),
        (["Conv"], ["Relu"], Placement(["Conv"], ["Relu"], [])),
        ([], ["QuantizeLinear"], Placement([], ["QuantizeLinear"], [])),
    ],
)
def test_conversions_count_in_placement_only_if_they_are_all_there_is(on_npu, on_cpu, placement):
    def part(provider, ops):
        nodes = [SimpleNamespace(op_type=op) for op in ops]
        return SimpleNamespace(ep_name=provider, get_nodes=lambda: nodes)

    session = SimpleNamespace(
        get_inputs=lambda: [SimpleNamespace(name="x", type="tensor(float)")],
        get_outputs=lambda: [SimpleNamespace(name="y", type="tensor(float)")],
        get_providers=lambda: ["NPU", "CPU"],
        get_provider_graph_assignment_info=lambda: [part("NPU", on_npu), part("CPU", on_cpu)],
    )
    assert onnx_runtime._Session(session, "NPU").placement() == placement


@pytest.mark.parametrize(
    ("options", "threads"), [({}, 1), ({"device": "cpu", "INFERENCE_NUM_THREADS": "2"}, 2)]
)
def test_openvino_computes_in_float32_on_one_thread_unless_told(options, threads):
    core = OpenVino(options)._core
    assert core.get_property("CPU", "INFERENCE_PRECISION_HINT") == open_vino._runtime().Type.f32
    assert core.get_property("CPU", "INFERENCE_NUM_THREADS") == threads


@pytest.mark.parametrize(
    ("package", "is_off"),
    [
        ("onnxruntime", "os.environ['ORT_DISABLE_TELEMETRY'] == '1'"),
        ("openvino", "sys.modules['openvino_telemetry'] is None"),
    ],
)
def test_telemetry_is_off_before_the_runtime_is_imported(package, is_off, tmp_path, monkeypatch):
    """A stand-in is imported, so that nothing would be sent even if this failed."""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    (tmp_path / f"{package}.py").write_text(
        f"import os, sys\nassert {is_off}\n"
        "__version__ = 'stand-in'\ndisable_telemetry_events = list\n"
    )
    script = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
        "from npuvet.device.targets import built_in\n"
        f"assert built_in({package!r}).versions() == {{{package!r}: 'stand-in'}}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

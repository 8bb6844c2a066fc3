"""`npuvet shrink`, and the reproducers that it and `ops` write."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings, strategies as st

from npuvet.link.spec import TargetSpec
from npuvet.runner import reproducer
from npuvet.runner.config import RunConfig
from npuvet.runner.runner import Runner
from npuvet.runner.shrinker import Failure
from npuvet.runner.trial import CaseTrial
from npuvet.suites import smaller
from npuvet.suites.catalog import find_case
from tests import networks
from tests.programs import dense, device, npuvet
from tests.suites.listed import quick

LARGE = "conv2d/int8/input=2x19x23x12/kernel=4x7/padding=same/activation=relu6/filters=43/zero=max"
QUICK = quick()


def shrunk(*arguments):
    done = npuvet("shrink", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["case"]


def reproduce(folder, *arguments):
    """With npuvet out of reach."""
    program = "import runpy, sys; sys.modules['npuvet'] = None; del sys.argv[0]; "
    program += "runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-c", program, folder / "reproduce.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.full
@settings(max_examples=60)
@given(st.sampled_from(QUICK))
def test_every_candidate_is_a_smaller_case_with_an_id(case):
    for candidate in smaller.candidates(case):
        assert smaller.size(candidate) < smaller.size(case)
        assert find_case(candidate.id) == candidate


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "smallest"),
    [
        ("bias_tail", "conv2d/int8/input=1x1x1x1/kernel=1x1/filters=17"),
        ("even_kernel_padding", "conv2d/int8/input=1x1x1x1/kernel=2x1/padding=same/filters=1"),
    ],
)
def test_it_keeps_to_its_own_fault_and_ends_at_the_trigger(delegate, fault, smallest):
    assert shrunk(LARGE, "-t", delegate(fault=fault)).partition("/runs")[0] == smallest
    assert npuvet("ops", smallest, "-t", delegate(fault=fault), "--shrink", 0).returncode == 1


def test_a_crash_is_shrunk_and_reproduced(delegate, tmp_path):
    case = shrunk(
        "fully_connected/int8/input=3x40/units=9", "-t", delegate(crash_at=9), "--out", tmp_path
    )
    assert case.startswith("fully_connected/int8/input=1x1/units=9")
    assert reproduce(tmp_path).returncode == -11
    asked, mistaken = reproduce(tmp_path, "--help"), reproduce(tmp_path, "libdriver.so")
    assert (asked.returncode, mistaken.returncode, "path=" in asked.stdout) == (0, 2, True)


def test_a_test_of_mesas_is_spelled_out(delegate):
    name = "DepthwiseConv2D.Op/input_size_8_weight_size_5_channels_32"
    name += "_stride_1_padding_same_1_is_signed_0"
    case = find_case(shrunk(name, "-t", delegate(fault="pad_with_zero")))
    assert (case.op, smaller.input_values(case)) == ("depthwise_conv2d", 1)


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "start"), [("bias_tail", "conv2d/int8/input=1x1x1x1"), ("twin_weights", "")]
)
def test_a_culprit_is_explained_and_shrunk(delegate, tmp_path, fault, start):
    target = delegate(fault=fault)
    done = npuvet("check", networks.classifier(tmp_path), "-t", target, "--out", tmp_path / "run")
    assert ("get the first ones' bias" in done.stdout) == bool(start)
    case = shrunk(tmp_path / "run/culprits/classifier_int8.tflite", "-t", target)
    assert case.startswith(start)
    assert npuvet("ops", case, "-t", target, "--shrink", 0).returncode == 1


@pytest.mark.full
def test_ops_shows_groups_and_leaves_a_reproducer_for_each(delegate, tmp_path):
    target = delegate(fault="dense_per_channel", crash_at=7)
    cases = [f"{dense(units)}/per_channel=yes" for units in range(3, 30)] + [dense(4)]
    done = npuvet("ops", *cases, "-t", target, "--out", tmp_path)
    assert "FAIL 26 cases: every channel gets the first one's scale" in done.stdout
    assert len(done.stdout.splitlines()) < 25
    wrong, crash = json.loads((tmp_path / "summary.json").read_text())["groups"]
    assert (wrong["verdict"], crash["verdict"]) == ("fail", "crash")
    assert smaller.input_values(find_case(wrong["shrunk"])) == 1
    assert reproduce(tmp_path / wrong["reproducer"]).returncode == 1
    assert (
        reproduce(tmp_path / wrong["reproducer"], "fault=add_tail").stdout == "0 values are wrong\n"
    )


@pytest.mark.full(but=["xnnpack"])
@pytest.mark.parametrize(
    "target", ["xnnpack", "litert-gpu", "tflite-micro", "onnx-ref", "onnxruntime", "openvino"]
)
def test_each_runtimes_script_runs(target, tmp_path, request):
    """The runtime is right, so the second run is given the wrong inputs."""
    if target == "litert-gpu":
        request.getfixturevalue("lavapipe")
    spec = TargetSpec(target)
    config = RunConfig(spec.format)
    trial = CaseTrial(find_case("conv2d/float32/input=1x3x4x2/kernel=2x2/filters=3"), config)
    with device(target) as tested:
        runner = Runner(tested, config)
        reproducer.write(tmp_path, Failure(trial, runner.attempt(trial)), runner)
    (tmp_path / "inputs-2.npz").write_bytes((tmp_path / "inputs-1.npz").read_bytes())
    done = reproduce(tmp_path)
    assert "run 1" not in done.stdout
    assert done.stdout.endswith("18 values are wrong\n"), done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([dense(4)], "it does not fail"), (["."], "is not a culprit"), (["conv2d"], "not a case id")],
)
def test_nothing_to_shrink(arguments, message):
    done = npuvet("shrink", *arguments)
    assert done.returncode == 2
    assert message in done.stderr

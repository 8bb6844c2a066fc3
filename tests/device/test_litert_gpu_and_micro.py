"""LiteRT's GPU accelerator, on lavapipe, and TFLite Micro."""

import pytest

from npuvet import Verdict
from npuvet.errors import NpuvetError
from npuvet.runner.config import RunConfig
from npuvet.runner.trial import CaseTrial
from npuvet.suites.catalog import find_case
from tests.programs import dense, device, journal, npuvet

SOUND = [
    dense(5),
    "conv2d/float32/input=1x5x5x4/kernel=3x3/filters=4",
    "reshape/int16/input=3x7/shape=21",
]


@pytest.fixture
def no_gpu(monkeypatch, tmp_path):
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(tmp_path / "no_driver.json"))


def run(target, cases, folder):
    done = npuvet("ops", *cases, "--target", target, "--jobs", 1, "--out", folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return {result["case"]: result for result in journal(folder)}


def assert_passes_and_refuses(target, refusals, folder):
    """`refusals` has the words that each refused case's diagnosis holds."""
    results = run(target, [*SOUND, *refusals], folder)
    assert [results[case]["verdict"] for case in SOUND] == ["pass"] * len(SOUND)
    for case, words in refusals.items():
        assert results[case]["verdict"] == "unsupported"
        assert words in results[case]["diagnosis"]


@pytest.mark.full
def test_the_gpu_passes_what_it_runs_and_not_what_xnnpack_would_run_for_it(lavapipe, tmp_path):
    six_axes = "add/float32/a=2x2x2x2x2x2/b=2x2x2x2x2x2"
    assert run("xnnpack", [six_axes], tmp_path / "cpu")[six_axes]["verdict"] == "pass"
    assert_passes_and_refuses("litert-gpu", {six_axes: "fell back"}, tmp_path / "gpu")


@pytest.mark.full
def test_micro_refuses_a_type_whether_it_looks_when_loading_or_when_running(tmp_path):
    refusals = {"softmax/uint8/input=2x9": "while loading", dense(5, "uint8"): "in run 1"}
    assert_passes_and_refuses("tflite-micro", refusals, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", ["litert-gpu", "tflite-micro"])
def test_target_tells_placement(name, request):
    if name == "litert-gpu":
        request.getfixturevalue("lavapipe")
    with device(name) as tested:
        trial = CaseTrial(find_case("add/float32/a=1x2x3x4/b=1x2x3x4"), RunConfig())
        assert trial.attempt(tested).verdict is Verdict.PASS
    assert (trial.outcome.on_device, trial.outcome.fallen_back) == (["the model"], [])


@pytest.mark.full
def test_with_no_gpu_the_target_does_not_start_and_says_what_to_install(no_gpu):
    done = npuvet("ops", dense(5), "--target", "litert-gpu")
    assert done.returncode == 2
    assert "found no GPU" in done.stderr
    assert "Vulkan" in done.stderr


@pytest.mark.full
def test_with_no_gpu_the_target_is_not_listed_as_ready(no_gpu):
    with device("litert-gpu") as tested, pytest.raises(NpuvetError, match="found no GPU"):
        tested.start(only_probe=True)

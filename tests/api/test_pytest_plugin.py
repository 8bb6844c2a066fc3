"""The plug-in, in a pytest of its own."""

import re
import shutil
import subprocess
import sys

import pytest

from tests import networks
from tests.lab.boards import STAND_IN
from tests.programs import dense

CASES = f"""
import pytest

@pytest.mark.npuvet_cases(*{[dense(units) for units in (3, 4, 5)]!r}, "neg/float32/input=4")
def test_case(npuvet_device, case):
    npuvet_device.test_case(case)
"""
MODELS = """
import pytest

@pytest.mark.npuvet_models("models")
def test_model(npuvet_device, model):
    npuvet_device.test_model(model, npuvet.Inputs(count=2))

import npuvet
"""


@pytest.fixture
def session(tmp_path):
    def run(source, *options):
        (tmp_path / "test_it.py").write_text(source)
        words = [sys.executable, "-m", "pytest", "-q", "-rA", "--strict-markers", *options]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
        counts = re.findall(r"(\d+) (\w+)", done.stdout.splitlines()[-1].partition(" in ")[0])
        return done.returncode, {word: int(count) for count, word in counts}, done.stdout

    return run


@pytest.mark.full(but=["0"])
@pytest.mark.parametrize("workers", ["0", "2"])
def test_each_verdict_becomes_an_outcome(workers, session, delegate, tmp_path):
    (tmp_path / "fails.txt").write_text(f"{dense(4)},Fail\n")
    (tmp_path / "pytest.ini").write_text("[pytest]\nnpuvet_baseline = fails.txt\n")
    target = delegate(wrong_at=4, crash_at=5)
    status, counts, said = session(CASES, "--npuvet-target", target, "-n", workers)
    assert (status, counts) == (1, {"failed": 1, "passed": 1, "skipped": 1, "xfailed": 1})
    assert re.search(rf"FAILED test_it.py::test_case\[{dense(5)}\]", said)
    assert "crash: the agent died" in said


@pytest.mark.full(but=["0"])
@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_device_that_ran_nothing_fails_the_session(workers, session, delegate):
    status, counts, said = session(CASES, "--npuvet-target", delegate(), "-k", "neg", "-n", workers)
    assert (status, counts["skipped"], "the device ran nothing" in said) == (1, 1, True)


@pytest.mark.full
def test_each_model_is_a_test(session, delegate, tmp_path):
    (folder := tmp_path / "models").mkdir()
    networks.classifier(folder)
    networks.of_case(folder, dense(4))
    networks.of_case(folder, "neg/float32/input=4")
    status, counts, said = session(MODELS, "--npuvet-target", delegate(fault="bias_tail"))
    assert (status, counts) == (1, {"failed": 1, "passed": 1, "skipped": 1})
    assert "classifier_int8.tflite/5/CONV_2D: fail" in said


@pytest.mark.full
def test_the_summary_names_a_target_that_nobody_asked_for(session):
    assert "npuvet tested xnnpack." in session(CASES, "-k", "neg")[2]


@pytest.mark.full
def test_a_plug_in_in_the_settings_is_found_from_any_folder(session, tmp_path):
    (folder := tmp_path / "settings").mkdir()
    shutil.copy(STAND_IN, folder / "own.py")
    (folder / "pytest.ini").write_text("[pytest]\nnpuvet_target = own.py:sleep=0\n")
    status, counts, _ = session(CASES, "-c", "settings/pytest.ini", "test_it.py")
    assert (status, counts) == (0, {"passed": 4})


@pytest.mark.full
def test_a_mistake_is_one_line_and_no_traceback(session):
    status, _, said = session(CASES, "--npuvet-target", "nope")
    assert (status, "\nnpuvet: there is no target 'nope'" in said) == (2, True)
    assert "spec.py" not in said


def test_another_projects_tests_load_nothing_more_of_npuvet(session):
    source = """
import sys

def test_it():
    own = {name for name in sys.modules if name.startswith(("npuvet", "numpy"))}
    assert own == {"npuvet", "npuvet.version", "npuvet.pytest_plugin"}
"""
    assert session(source)[:2] == (0, {"passed": 1})

"""The sample leaves out just what is marked, and the full tier nothing."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest
from tests.tiers import sample

def test_plain(): ...

@pytest.mark.full
def test_slow(): ...

@pytest.mark.full(but=["b*"])
@pytest.mark.parametrize("word", ["a/1", "b/1"])
def test_some(word): ...

@pytest.mark.parametrize("n", [0, pytest.param(1, marks=pytest.mark.full)])
def test_one(n): ...

@pytest.mark.parametrize("n", sample(range(3), by=lambda n: n % 2))
def test_sweep(n): ...
"""
SAMPLE = {"plain", "some[b/1]", "one[0]", "sweep[0]", "sweep[1]"}


def run(folder, *words, tests=TESTS, full=""):
    (folder / "test_example.py").write_text(tests)
    variables = {"NPUVET_ALL_TESTS": full, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.tiers", "-v", *words],
        cwd=folder,
        env={**os.environ, **variables, "PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )


def passed(done):
    return set(re.findall(r"::test_(\S+) PASSED", done.stdout))


def test_what_is_outside_the_sample_is_deselected(tmp_path):
    done = run(tmp_path)
    assert passed(done) == SAMPLE
    assert "5 passed, 3 deselected" in done.stdout


def test_the_full_tier_has_everything(tmp_path):
    assert passed(run(tmp_path, full="1")) == SAMPLE | {"slow", "some[a/1]", "one[1]", "sweep[2]"}


def test_a_test_that_is_named_runs(tmp_path):
    done = run(tmp_path, "test_example.py::test_slow", "./test_example.py::test_some[a/1]")
    assert passed(done) == {"slow", "some[a/1]"}


@pytest.mark.full
def test_a_pattern_that_matches_no_parameter_is_an_error(tmp_path):
    done = run(tmp_path, tests=TESTS.replace("b*", "c*"))
    assert (done.returncode, "no parameter of test_some matches 'c*'" in done.stderr) == (4, True)

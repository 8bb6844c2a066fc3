"""npuvet under pytest: the device stays open, and each case is a test."""

import os

import pytest

import npuvet

TARGET = os.environ.get("TARGET", "xnnpack")
LAB = npuvet.Lab(on=os.environ.get("BOARDS", "").split()[:1])
CASES = npuvet.list_cases(npuvet.Selection(pattern="^softmax/int8/"))


@pytest.fixture(scope="module")
def runner():
    with npuvet.open_runner(TARGET, lab=LAB) as runner:
        yield runner


@pytest.mark.parametrize("case", CASES)
def test_case(runner, case):
    result = runner.run(case)
    assert not result.unexpected, result.diagnosis
    if result.verdict is not npuvet.Verdict.PASS:
        pytest.skip(f"{result.verdict}: {result.diagnosis}")


def test_the_device_ran_something_and_survived(runner):
    """Or a device that left every case to the CPU would only be skipped."""
    assert any(runner.run(case).verdict is npuvet.Verdict.PASS for case in CASES)

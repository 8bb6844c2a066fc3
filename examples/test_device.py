"""npuvet under pytest: one run of the device, and a test for each case."""

import os

import pytest

import npuvet

TARGET = os.environ.get("TARGET", "xnnpack")
LAB = npuvet.Lab(on=os.environ.get("BOARDS", "").split())
CASES = npuvet.list_cases(npuvet.Selection(pattern="^softmax/int8/"))


@pytest.fixture(scope="module")
def run(request):
    """Of the cases that are left after pytest's own -k."""
    chosen = (getattr(item, "callspec", None) for item in request.session.items)
    ids = [each.params["case"] for each in chosen if each and "case" in each.params]
    return npuvet.run_ops(npuvet.Selection(ids=ids or CASES), target=TARGET, lab=LAB, shrink=0)


@pytest.mark.parametrize("case", CASES)
def test_case(run, case):
    result = next((each for each in run.results if each.case == case), None)
    assert result, f"the run stopped: {run.stopped}"
    assert not result.unexpected, result.diagnosis
    if result.verdict is not npuvet.Verdict.PASS:
        pytest.skip(f"{result.verdict}: {result.diagnosis}")


def test_the_device_ran_something_and_survived(run):
    assert run.ok

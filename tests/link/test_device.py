"""A crash, a hang or an error costs one case, and keeps the driver's output."""

import pytest

from npuvet import NpuvetError, Verdict
from npuvet.runner.config import RunConfig
from npuvet.runner.trial import CaseTrial
from npuvet.suites.catalog import find_case
from tests.programs import dense, device


def attempt(tested, units):
    return CaseTrial(find_case(dense(units)), RunConfig()).attempt(tested)


@pytest.mark.full(but=["crash_at-*", "hang_at-*", "error_at-*"])
@pytest.mark.parametrize(
    ("behaviour", "verdict", "diagnosis", "prints"),
    [
        ("crash_at", "crash", "died of SIGSEGV in run 1", True),
        ("abort_at", "crash", "died of SIGABRT while loading", True),
        ("crash_free_at", "crash", "died of SIGSEGV while closing", False),
        ("hang_at", "timeout", "no answer in 2 s in run 1", True),
        ("hang_load_at", "timeout", "no answer in 2 s while loading", False),
        ("error_at", "fail", "reported an error in run 1", False),
        ("prepare_error_at", "fail", "reported an error while loading", False),
    ],
)
def test_trouble_costs_one_case(delegate, behaviour, verdict, diagnosis, prints):
    with device(delegate(**{behaviour: 5}), timeout=2) as tested:
        before, troubled, after = (attempt(tested, units) for units in (4, 5, 6))
    assert before.verdict is after.verdict is Verdict.PASS
    assert troubled.verdict.value == verdict
    assert diagnosis in troubled.diagnosis
    assert troubled.log or not prints


def test_each_case_gets_only_its_own_output(delegate):
    with device(delegate(chatter=1, fault="truncate")) as tested:
        first, second = attempt(tested, 8), attempt(tested, 9)
    assert "[ RUN      ] driver" in first.log
    assert first.log == second.log


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("echo Welcome to the board; cat >/dev/null", "broke the link"),
        ("echo no such module >&2; exit 3", r"exited with status 3.\s+\| no such module"),
    ],
)
def test_a_python_that_is_no_agent_cannot_start(tmp_path, script, complaint):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    with (
        device("xnnpack", python=str(python)) as tested,
        pytest.raises(NpuvetError, match=complaint),
    ):
        tested.start()

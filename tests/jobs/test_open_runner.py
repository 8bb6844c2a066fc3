"""A runner keeps one device open, and gives each case the result that `ops` would."""

import pytest

import npuvet
from npuvet import Criteria, NpuvetError, Reason, Selection, Verdict
from tests.programs import dense, marked_processes


def test_cases_share_one_process_which_ends_with_the_runner(tmp_path):
    with npuvet.open_runner(lab=npuvet.Lab(env={"MARK": str(tmp_path)})) as runner:
        assert runner.run(dense(3)).verdict is Verdict.PASS
        processes = marked_processes(str(tmp_path))
        assert runner.run(dense(4)).verdict is Verdict.PASS
        assert marked_processes(str(tmp_path)) == processes != []
        with pytest.raises(NpuvetError, match="no_such_op"):
            runner.run("no_such_op/int8")
    assert marked_processes(str(tmp_path)) == []


def test_it_gives_what_a_run_gives_under_the_same_criteria(delegate, tmp_path):
    (tmp_path / "skips").write_text("units=6$")
    (tmp_path / "fails").write_text(f"{dense(5)}/seed=0,Fail\n")
    criteria = Criteria(skips=tmp_path / "skips", baseline=tmp_path / "fails")
    target, ids = (
        delegate(fault="truncate", crash_at=3),
        [*map(dense, (3, 4, 5, 6)), "tanh/int8/input=9"],
    )
    with npuvet.open_runner(target, criteria) as runner:
        found = [(x.case, x.verdict, x.reason) for x in map(runner.run, ids)]
    run = npuvet.run_ops(Selection(ids=ids), criteria, target=target, jobs=1, shrink=0)
    assert found == [(x.case, x.verdict, x.reason) for x in run.results]
    assert [each[1:] for each in found] == [
        (Verdict.CRASH, Reason.CRASH),
        (Verdict.FAIL, Reason.WRONG_VALUES),
        (Verdict.EXPECTED_FAIL, Reason.WRONG_VALUES),
        (Verdict.SKIP, Reason.LISTED),
        (Verdict.UNSUPPORTED, Reason.FALLBACK),
    ]


def test_a_dead_device_is_an_error_and_no_case_is_blamed(delegate, tmp_path):
    with npuvet.open_runner(
        delegate(dead_file=tmp_path / "dead", dead="error", die_after=2)
    ) as runner:
        verdicts = []
        with pytest.raises(npuvet.DeviceError, match="the device is dead"):
            verdicts.extend(runner.run(dense(units)).verdict for units in range(3, 9))
    assert set(verdicts) == {Verdict.PASS}

"""Several boards in one run."""

import signal
import sys
import threading

import pytest

import npuvet
from npuvet import Lab, Selection, Stress, Verdict
from npuvet.reports.notices import notices
from tests import programs
from tests.lab.boards import STAND_IN
from tests.programs import dense, eventually

CASES = [dense(units) for units in range(2, 42)]
SLOW = f"{STAND_IN}:sleep=0.005"


def there(boards, **lab):
    lab = Lab(on=[board.address for board in boards], **{"patience": 0.2, **lab})
    return {"target": SLOW, "python": sys.executable, "lab": lab}


def once(condition, action):
    threading.Thread(target=lambda: (eventually(condition), action()), daemon=True).start()


def test_killing_one_of_three_loses_and_repeats_no_result(boards, tmp_path):
    victim = boards[1]

    def stall(result, *_):
        if result.board == victim.address:
            (victim.home / "stall").write_text("any")

    once((victim.home / "stalled").exists, victim.power_off)
    run = npuvet.run_ops(Selection(ids=CASES), out=tmp_path, progress=stall, **there(boards))
    lines = programs.journal(tmp_path)
    assert sorted(line["case"] for line in lines) == sorted(CASES)
    assert {line["board"] for line in lines} == {board.address for board in boards}
    assert run.ok
    assert [board.name for board in run.boards if board.lost] == [victim.address]


@pytest.mark.full
def test_a_failure_of_one_board_is_pointed_out_and_a_missing_board_named(boards, tmp_path):
    (boards[1].home / "wrong").touch()
    boards[2].power_off()
    on = [word for board in boards for word in ("--on", board.address)]
    options = ["-t", SLOW, "--python", sys.executable, "--shrink", "1s", "--out", tmp_path]
    done = programs.npuvet("ops", *CASES[:10], *on, *options)
    assert done.returncode == 1
    lines = programs.journal(tmp_path)
    assert sorted(line["case"] for line in lines) == sorted(CASES[:10])
    assert {(x["board"], x["verdict"], x.get("passes_on")) for x in lines} == {
        ("ssh://a", "pass", None),
        ("ssh://b", "fail", "ssh://a"),
    }
    for said in ("only on ssh://b: it passes on ssh://a", "--on ssh://b", "cannot reach ssh://c"):
        assert said in done.stdout
    npuvet.write_report(tmp_path)
    assert "ONLY THIS BOARD" in (tmp_path / "report.html").read_text()


@pytest.mark.full
def test_a_board_that_is_up_but_cannot_start_the_target_is_an_error(boards):
    lab = Lab(on=[boards[0].address, f"{boards[1].address}/no/python"])
    with pytest.raises(npuvet.NpuvetError, match="cannot start on ssh://b"):
        npuvet.run_ops(Selection(ids=CASES), python=sys.executable, lab=lab)


@pytest.mark.full
def test_a_failure_of_all_boards_is_no_one_board_s(boards):
    for board in boards:
        (board.home / "wrong").touch()
    run = npuvet.run_ops(Selection(ids=CASES[:6]), shrink=0, **there(boards[:2]))
    assert [(x.verdict, x.passes_on) for x in run.results] == [(Verdict.FAIL, "")] * 6


@pytest.mark.full
def test_a_case_that_kills_devices_is_kept_from_the_third(boards):
    for board in boards:
        (board.home / "fatal").write_text("20")
    run = npuvet.run_ops(Selection(ids=CASES), **there(boards))
    assert sorted(result.case for result in run.results) == sorted(CASES)
    assert [(x.case, x.verdict) for x in run.unexpected] == [(dense(20), Verdict.CRASH)]
    assert sum((board.home / "dead").exists() for board in boards) == 2
    assert (run.exit_status, run.device_lost, run.stopped) == (1, True, None)


@pytest.mark.full
def test_check_shares_its_models(boards, tmp_path):
    for units in range(3, 7):
        npuvet.write_case(dense(units), tmp_path / str(units))
    (boards[1].home / "wrong").touch()
    (boards[2].home / "stall").write_text("any")
    once((boards[2].home / "stalled").exists, boards[2].power_off)
    check = npuvet.check_models([tmp_path], npuvet.Inputs(count=2), **there(boards))
    assert len(check.results) == len({result.case for result in check.results}) == 8
    assert {(x.board, x.verdict.value, x.passes_on) for x in check.results} == {
        ("ssh://a", "pass", ""),
        ("ssh://b", "fail", "ssh://a"),
    }


@pytest.mark.full
def test_a_soak_runs_on_all_and_outlives_a_dropped_link_and_a_bad_board(boards):
    (boards[1].home / "wrong").touch()
    dropped = []

    def drop(soak):
        if soak.tracks[2].runs > 20 and not dropped:
            dropped.append(boards[2].drop(signal.SIGKILL))

    soak = npuvet.soak_models([dense(9)], stress=Stress(runs=400), progress=drop, **there(boards))
    assert [(x.result.verdict.value, x.runs) for x in soak.tracks[::2]] == [("pass", 400)] * 2
    assert (soak.verdict, soak.tracks[1].result.passes_on[:6]) == (Verdict.FAIL, "ssh://")
    assert "ssh://c: the link dropped" in list(notices(soak))
    seconds = [point.seconds for point in soak.tracks[2].timeline]
    assert seconds == sorted(seconds)


@pytest.mark.full
def test_a_soak_does_not_pass_a_board_that_is_lost_under_load(boards, tmp_path):
    def lose(soak):
        for board in boards[1:] if all(x.runs > 20 for x in soak.tracks) and not lost else ():
            lost.append(board.power_off())

    lost, asked = [], tmp_path / "c"
    once(asked.exists, boards[2].power_on)
    lab = there(boards, recover=f"test {{host}} = c && touch {asked}")
    soak = npuvet.soak_models([dense(9)], stress=Stress(runs=600), progress=lose, **lab)
    assert [x.result.verdict.value for x in soak.tracks] == ["pass", "skip", "crash"]
    assert [bool(board.lost) for board in soak.boards] == [False, True, False]
    assert soak.cut_off


@pytest.mark.full
def test_random_graphs_are_shared_out_and_a_wrong_board_is_pointed_out(boards):
    (boards[1].home / "wrong").touch()
    graphs = npuvet.Graphs(ops=["add", "tanh"], types=["float32"], size=(2, 4))
    run = npuvet.fuzz_graphs(graphs, count=40, shrink=1, **there(boards[:2]))
    assert {(x.board, x.verdict, x.passes_on) for x in run.results} == {
        ("ssh://a", Verdict.PASS, ""),
        ("ssh://b", Verdict.FAIL, "ssh://a"),
    }

"""One board over a real ssh: each job, what reaches its shell, and what is no device's fault."""

import json
import os
import shlex
import shutil
import signal
import sys
import threading

import pytest

import npuvet
from npuvet import Lab, NpuvetError, Selection, Verdict
from tests import programs
from tests.lab.boards import STAND_IN
from tests.programs import dense, eventually, marked_processes

CASES = [dense(units) for units in range(3, 9)]


def run_on(board, target=STAND_IN, ids=CASES, lab=None, **options):
    lab = Lab(on=[board.address], **lab or {})
    options = {"python": sys.executable, "shrink": 0, **options}
    return npuvet.run_ops(Selection(ids=ids), target=target, lab=lab, **options)


def when_stalled(board, *actions):
    """Does the next of these each time that the board waits, in the case of 5 units."""

    def act():
        for action in actions:
            eventually((board.home / "stalled").exists)
            action()

    (board.home / "stall").write_text("5")
    threading.Thread(target=act, daemon=True).start()


def cut(board, how=signal.SIGKILL):
    board.drop(how)
    (board.home / "stall").unlink()


@pytest.mark.full
def test_a_suite_runs_on_an_old_board_that_greets_each_login(boards, board_python, tmp_path):
    board = boards[0]
    (board.home / ".bashrc").write_text("echo Welcome to the board\n")
    arguments = ["-k", "^(conv2d/int8|add/float32)/", "--shard", "1/20", "--out", tmp_path]
    done = programs.npuvet("ops", *arguments, "--on", board.address, "--python", board_python)
    assert done.returncode == 0, done.stdout + done.stderr
    versions = json.loads((tmp_path / "run.json").read_text())["versions"]
    assert (versions["python"][:4], versions["numpy"][:5]) == ("3.8.", "1.21.")
    assert "tflite_runtime" in versions
    assert {result["board"] for result in programs.journal(tmp_path)} == {board.address}
    assert not any((board.home / "tmp").iterdir())
    assert not marked_processes(f"HOME={board.home}")


@pytest.mark.full
def test_a_driver_s_output_stays_with_its_own_case(boards, tmp_path, monkeypatch):
    """This ssh lets the replies overtake it, as a real one does now and then."""
    late = "import os, time\nwhile said := os.read(0, 9999): time.sleep(0.1); os.write(2, said)"
    real, relay = shlex.quote(shutil.which("ssh")), shlex.join([sys.executable, "-c", late])
    (tmp_path / "ssh").write_text(f'#!/bin/bash\nexec {real} "$@" 2> >({relay} >/dev/null)\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in ("chatty", "wrong"):
        (boards[0].home / name).touch()
    logs = [result.log.strip() for result in run_on(boards[0]).results]
    assert logs == [f"{units} units" for units in range(3, 9)]


@pytest.mark.full
@pytest.mark.parametrize(
    ("command", "kept"), [(["ops", *CASES], CASES[:2]), (["soak", dense(5)], [])]
)
def test_ctrl_c_keeps_the_results_and_leaves_nothing_on_the_board(command, kept, boards, tmp_path):
    home = boards[0].home
    (home / "stall").write_text("5")
    there = ["--on", boards[0].address, "--python", sys.executable, "-t", STAND_IN]

    def is_waiting():
        return (home / "stalled").exists() and (not kept or len(programs.journal(tmp_path)) == 2)

    status, said = programs.interrupted(*command, *there, "--out", tmp_path, when=is_waiting)
    assert (status, said.strip()) == (130, "")
    assert [x["case"] for x in programs.journal(tmp_path) if x["verdict"] == "pass"] == kept
    eventually(lambda: not marked_processes(f"HOME={home}"))
    assert not any((home / "tmp").iterdir())


def test_every_job_runs_on_a_board(boards, board_python, tmp_path):
    npuvet.write_case(dense(4, "float32"), tmp_path / "case")
    model, inputs = tmp_path / "case/model.tflite", [tmp_path / "case/inputs-1.npz"]
    there = {"lab": Lab(on=[f"{boards[0].address}{board_python}"])}
    runs = [
        npuvet.check_models([model], **there),
        npuvet.soak_models([model], stress=npuvet.Stress(runs=50, lock=True), **there),
        npuvet.bench_model(model, schedule=npuvet.Schedule(duration=0.1, warmup=0), **there),
    ]
    assert all(run.ok and "tflite_runtime" in run.versions for run in runs)
    ran = npuvet.run_model(model, npuvet.Inputs(files=inputs), **there)
    assert "tflite_runtime" in ran.versions
    assert npuvet.inspect_model(model, target="xnnpack", **there).delegation.ending == "done"


@pytest.mark.full
def test_paths_and_variables_reach_the_board_as_text(boards):
    board, odd = boards[0], "a b'\"; echo spoilt $(echo spoilt) `echo spoilt` * é"
    python = board.home / odd
    real = shlex.quote(sys.executable)
    python.write_text(f'#!/bin/sh\nprintf %s "$ODD" > "$HOME/seen"\nexec {real} "$@"\n')
    python.chmod(0o755)
    assert run_on(board, ids=CASES[:1], python=python, lab={"env": {"ODD": odd}}).ok
    assert (board.home / "seen").read_text() == odd


@pytest.mark.parametrize(
    "address",
    ["board", "ssh://-oProxyCommand=x", "ssh://a;b", "ssh://$(x)@a", "ssh://u:pw@a", "ssh://a:0"],
)
def test_an_address_that_is_not_plain_is_refused(address):
    with pytest.raises(NpuvetError, match="is not a board's address"):
        Lab(on=[address])


@pytest.mark.full
def test_a_wrong_host_key_is_refused_and_no_reason_for_a_power_cycle(boards, tmp_path):
    lab = Lab(on=["ssh://impostor"], recover=f"touch {tmp_path}/cycled")
    with pytest.raises(NpuvetError, match=r"(?s)cannot reach.*Host key verification failed"):
        npuvet.run_ops(Selection(ids=CASES), lab=lab)
    assert not (tmp_path / "cycled").exists()


@pytest.mark.full
def test_a_board_without_that_python_says_so(boards):
    with pytest.raises(NpuvetError, match=r"cannot start on ssh://a: python9 .* status 127"):
        run_on(boards[0], python="python9")


@pytest.mark.full
def test_a_crash_a_hang_and_ssh_s_own_exit_status_are_the_device_s(boards, delegate, tmp_path):
    run = run_on(boards[0], delegate(crash_at=4, hang_at=5), CASES[:4], timeout=2)
    assert list(programs.verdicts(run).values()) == ["pass", "crash", "timeout", "pass"]
    assert "died of SIGSEGV" in run.results[1].diagnosis
    assert "npuvet" not in run.results[1].log
    (target := tmp_path / "exits.py").write_text(
        "import os\nFORMATS = ['tflite']\nclass Model:\n"
        "    def __init__(self, *_): os._exit(255)\n    run = None\n"
    )
    (result,) = run_on(boards[0], str(target), CASES[:1]).results
    assert (result.verdict, result.incidents) == (Verdict.CRASH, ())
    assert "status 255" in result.diagnosis


@pytest.mark.full
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["closed", "silent"])
def test_a_dropped_link_is_no_wrong_answer(boards, how):
    when_stalled(boards[0], lambda: cut(boards[0], how))
    run = run_on(boards[0], timeout=2)
    assert run.ok
    assert [result.case for result in run.results] == CASES
    assert [x.incidents for x in run.results if x.incidents] == [("the link dropped",)]


@pytest.mark.full
def test_a_board_that_stays_away_leaves_the_run_unfinished_and_resumable(boards, tmp_path):
    board = boards[0]
    when_stalled(board, board.power_off)
    run = run_on(board, lab={"patience": 0.3}, out=tmp_path)
    assert (run.exit_status, len(run.results), run.unexpected) == (2, 2, [])
    assert "cannot reach ssh://a" in run.stopped
    assert "<error" in (tmp_path / "junit.xml").read_text()
    board.reset()
    assert run_on(board, out=tmp_path, resume=True).counts[Verdict.PASS] == len(CASES)


def power_switch(board, tmp_path, times=1):
    """A command that has the board powered on."""
    asked = tmp_path / board.name

    def serve():
        for _ in range(times):
            eventually(asked.exists)
            (board.home / "stalled").unlink()
            board.power_on()
            asked.unlink()

    threading.Thread(target=serve, daemon=True).start()
    file = shlex.quote(str(tmp_path)) + "/{host}"
    return {"patience": 0.2, "recover": f"touch {file}; while test -e {file}; do sleep 0.05; done"}


@pytest.mark.full
def test_a_hung_board_is_power_cycled_and_the_run_goes_on(boards, tmp_path):
    board = boards[0]
    when_stalled(board, lambda: (board.power_off(), (board.home / "stall").unlink()))
    run = run_on(board, lab=power_switch(board, tmp_path), jobs=2)
    assert run.ok
    assert sorted(result.case for result in run.results) == CASES
    assert any("--recover" in x for result in run.results for x in result.incidents)


@pytest.mark.full
def test_a_case_that_takes_the_board_down_each_time_is_a_crash(boards, tmp_path):
    board = boards[0]

    def fall():
        board.power_off()
        eventually(lambda: board.is_on)

    when_stalled(board, fall, fall)
    run = run_on(board, lab=power_switch(board, tmp_path, 2), shrink=5)
    assert [(x.case, x.verdict) for x in run.unexpected] == [(dense(5), Verdict.CRASH)]
    assert "took the whole board down" in run.unexpected[0].diagnosis
    assert (len(run.results), run.groups[0].shrunk) == (len(CASES), None)


@pytest.mark.full
def test_a_dead_device_is_recovered_and_its_crash_stands(tmp_path):
    (tmp_path / "fatal").write_text("5")
    recover = f"rm {shlex.quote(str(tmp_path / 'dead'))}"
    lab = Lab(env={"STAND_IN_HOME": str(tmp_path)}, recover=recover)
    run = npuvet.run_ops(Selection(ids=CASES), target=STAND_IN, lab=lab, shrink=0)
    assert [(x.case, x.verdict) for x in run.unexpected] == [(dense(5), Verdict.CRASH)]
    assert (len(run.results), run.stopped) == (len(CASES), None)


@pytest.mark.full
def test_a_recovery_that_fails_is_quoted(tmp_path):
    (tmp_path / "fatal").write_text("5")
    lab = Lab(env={"STAND_IN_HOME": str(tmp_path)}, recover="echo no relay; exit 4")
    run = npuvet.run_ops(Selection(ids=CASES), target=STAND_IN, lab=lab, shrink=0)
    assert (run.exit_status, run.device_lost) == (1, True)
    assert "status 4: no relay" in run.stopped

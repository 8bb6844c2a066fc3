"""Signals at the moments that are hardest for a run: as it writes, ends and clears up."""

import contextlib
import functools
import json
import os
import subprocess
from signal import SIGINT, SIGTERM

import pytest

from tests.programs import NPUVET, dense, eventually, journal, marked_processes
from tests.stress.forks import npuvet, signalled

CHECK = "check m.tflite --count 2"
SOAK = "soak m.tflite --runs 20 --threads 2 --no-reference"
BENCH = "bench m.tflite --duration 0.05 --no-reference"


def at(*moment, **more):
    return functools.partial(signalled, *moment, **more)


@pytest.mark.parametrize(
    ("command", "moment", "results", "stopped"),
    [
        (CHECK, (SIGINT, "folder.append", 3), 3, "interrupted."),
        (CHECK, (SIGTERM, "junit.junit_xml"), 9, None),
        (CHECK, (SIGINT, "board_pool.close"), 9, None),
        (SOAK, (SIGTERM, "load_client._poll"), 1, "interrupted."),
        (SOAK, (SIGINT, "process.stop"), 1, None),
        (BENCH, (SIGINT, "load_client._poll", 2), 1, "interrupted."),
    ],
)
def test_all_that_has_ended_is_reported_and_kept(home, command, moment, results, stopped):
    ending = npuvet(*command.split(), "--out", "out", "--json", cwd=home, before=at(*moment))
    report = json.loads(ending.stdout)
    summary = json.loads((home / "out/summary.json").read_text())
    assert ending.status == 128 + moment[0]
    assert (report["stopped"], summary["stopped"]) == (stopped, stopped)
    assert sum(report["counts"].values()) == summary["cases"] == results
    assert len(journal(home / "out")) == results
    assert not list(home.glob("out/.*"))


def test_a_result_that_a_worker_has_handed_in_is_kept(home):
    command = "ops", dense(3), dense(4), "--jobs", 1, "--out", "out"
    moment = at(SIGINT, "worker_pool.feed", 4)  # after the three batches that a worker starts with
    assert npuvet(*command, cwd=home, before=moment).status == 130
    assert [result["case"] for result in journal(home / "out")] == [dense(3)]


@pytest.mark.full
def test_half_a_reproducer_does_not_stay(home, delegate):
    target = delegate(fault="truncate")
    command = "ops", dense(3), "--target", target, "--shrink", "0.1", "--out", "out"
    assert npuvet(*command, cwd=home, before=at(SIGINT, "case_files.case_files")).status == 130
    assert not list(home.glob("out/reproducers/*"))


def test_an_interrupted_split_leaves_nothing(home):
    moment = at(SIGTERM, "answer.cut_out", 3)
    assert npuvet("split", "m.tflite", "--out", "out", cwd=home, before=moment).status == 143
    assert not (home / "out").exists()


@pytest.mark.full
def test_a_signal_to_every_process_leaves_no_temporary_file(home, delegate, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = "ops", dense(4), dense(5), "-j1", "--target", delegate(hang_at=5), "--out", "out"
    env, results = {**os.environ, "TMPDIR": str(scratch)}, home / "out/results.jsonl"
    with subprocess.Popen([*NPUVET, *command], cwd=home, env=env, stdout=subprocess.DEVNULL) as run:
        try:
            eventually(lambda: results.exists() and results.read_text())
        finally:
            for process in sorted(marked_processes(str(scratch)), key=lambda x: x != run.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, SIGTERM)
    assert run.returncode == 143
    eventually(lambda: not marked_processes(str(scratch)))
    assert not list(scratch.iterdir())

"""`npuvet soak` and `npuvet bench` as programs, and the folders that they leave."""

import json
import os
import signal
import subprocess
import uuid

import pytest

from npuvet import write_report
from tests.programs import NPUVET, dense, eventually, journal, marked_processes, npuvet

CASE = dense(16)


@pytest.mark.full
def test_soak_prints_its_keys_and_exits_1_on_a_mismatch(delegate, tmp_path):
    words = ("soak", CASE, "--runs", 400, "--threads", 4, "--json", "--out", tmp_path)
    done = npuvet(*words, "--target", delegate(flip_every=100))
    record = json.loads(done.stdout)
    assert (done.returncode, record["verdict"]) == (1, "fail")
    assert (record["runs"], record["mismatches"]) == (400, 4)
    assert record["runs_per_second"] > 0
    assert "batch slot 3: 1 flipped bit" in done.stderr
    assert [(x["case"], x["verdict"]) for x in journal(tmp_path)] == [(CASE, "fail")]
    again = npuvet(*words)
    assert (again.returncode, "--resume" in again.stderr) == (2, False)


@pytest.mark.full
def test_bench_prints_its_keys():
    done = npuvet("bench", CASE, "--duration", "0.1s", "--warmup", 0, "--threads", 1, "--json")
    record = json.loads(done.stdout)
    assert done.returncode == 0
    assert min(record[key] for key in ("load_ms", "first_run_ms", "p50_ms", "p99_ms")) > 0


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["soak", "missing.tflite"], "No such file"),
        (["soak", "conv2d/int7"], "not a case id"),
        (["soak", CASE, "--duration", "soon"], "not a length of time"),
        (["bench", CASE, "--threads", "many"], "not numbers of workers"),
        (["bench", CASE, "--baseline", "nowhere"], "does not exist"),
    ],
)
def test_bad_usage_is_exit_2(words, said):
    done = npuvet(*words)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


@pytest.mark.full(but=["2"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_summary_so_far_and_no_process(delegate, tmp_path, number):
    mark, target = uuid.uuid4().hex, delegate(flip_every=1000)
    command = [*NPUVET, "soak", CASE, "--duration", "1h", "--json", "--out", tmp_path, "-t", target]
    soak = subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "MARK": mark})
    tracks = tmp_path / "tracks.json"
    eventually(lambda: tracks.exists() and "flipped" in tracks.read_text())
    soak.send_signal(number)
    output = soak.communicate(timeout=60)[0]
    eventually(lambda: not marked_processes(mark))
    saved = write_report(tmp_path).saved
    assert (saved.verdict, saved.run.mismatches > 0) == ("failed", True)
    assert saved.run.stopped
    if number != signal.SIGKILL:
        assert soak.returncode == 128 + number
        assert json.loads(output)["mismatches"] == saved.run.mismatches

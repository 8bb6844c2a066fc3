"""What the command prints and returns when its streams, its disk or its own code give way."""

import functools
import json
import os
import signal
import subprocess
import time
import weakref
from signal import SIGHUP, SIGINT

import numpy as np
import pytest

import npuvet as package
from tests import networks
from tests.programs import NPUVET, dense
from tests.stress.forks import full_disk, npuvet, signalled

CHECK = ("check", "m.tflite", "--count", 2, "--out", "out", "--json")


@pytest.mark.full(but=["-ops *1 >&*", "-inspect*"])
@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("--help >&{pipe}", 141),
        ("ops add/int8/a=4/b=4 --jobs 1 >&{pipe}", 141),
        ("ops add/int8/a=4/b=4 --jobs 1 --json 2>&{pipe}", 141),
        ("--version >/dev/full", 2),
        ("ops --no-such-option 2>&{pipe}", 2),
        ("inspect no-such-file 2>/dev/full", 2),
        ("run m.tflite --input x.npy <&- >&- 2>&-", 0),
    ],
)
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_broken_stream_is_not_a_wrong_target(home, line, status, unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reader, pipe = os.pipe()
    os.close(reader)
    command = ["bash", "-c", f'exec "$@" {line.format(pipe=pipe)}', "bash", *NPUVET]
    done = subprocess.run(command, cwd=home, pass_fds=[pipe], capture_output=True, timeout=120)
    os.close(pipe)
    assert done.returncode == status
    assert b"Traceback" not in done.stderr


def full_stderr():
    os.dup2(os.open("/dev/full", os.O_WRONLY), 2)


@pytest.mark.full
def test_json_is_printed_though_stderr_is_full(home):
    ending = npuvet(*CHECK, cwd=home, before=full_stderr)
    assert (ending.status, json.loads(ending.stdout)["ok"]) == (2, True)


@pytest.mark.parametrize(
    ("error", "said"), [("MemoryError", "out of memory"), ("KeyError", "a defect of npuvet")]
)
def test_npuvets_own_trouble_is_not_a_wrong_target(error, said):
    program = f"""import npuvet, npuvet.cli.main
def fail(*_, **__): raise {error}
npuvet.write_case = fail
npuvet.cli.main.main()"""
    done = subprocess.run([NPUVET[0], "-c", program, "case", "id"], capture_output=True, text=True)
    assert (done.returncode, said in done.stderr) == (2, True)


@pytest.mark.full
def test_a_soak_that_cannot_be_written_is_still_reported(home):
    command = "soak", "m.tflite", "--runs", 500, "--no-reference", "--out", "out", "--json"
    ending = npuvet(*command, cwd=home, before=functools.partial(full_disk, 1000))
    assert (ending.status, "cannot write to out" in ending.stderr) == (2, True)
    assert json.loads(ending.stdout)["runs"] >= 500


def test_a_run_that_cannot_write_leaves_no_part(home):
    command = "run", "m.tflite", "--input", "x.npy", "--out", "out"
    ending = npuvet(*command, cwd=home, before=functools.partial(full_disk, 100))
    assert (ending.status, "cannot write to out" in ending.stderr) == (2, True)
    assert not (home / "out").exists()


def test_a_second_signal_does_not_cut_the_ending_short(home):
    twice = functools.partial(signalled, SIGHUP, "folder.append", 2, again="junit.junit_xml")
    ending = npuvet(*CHECK, cwd=home, before=twice)
    assert (ending.status, json.loads(ending.stdout)["stopped"]) == (129, "interrupted.")
    assert len((home / "out/results.csv").read_text().splitlines()) == 2


def signalled_in_a_finalizer():
    def write_case(*_, **__):
        weakref.finalize(set(), signal.raise_signal, SIGINT)
        time.sleep(3600)

    package.write_case = write_case


def test_a_signal_is_not_lost_in_a_finalizer(tmp_path):
    assert npuvet("case", "id", cwd=tmp_path, before=signalled_in_a_finalizer).status == 130


def nohup():
    signal.signal(SIGHUP, signal.SIG_IGN)
    signalled(SIGHUP, "answer.cut_out")


def test_nohup_is_obeyed(home):
    assert npuvet("split", "m.tflite", "--out", "out", cwd=home, before=nohup).status == 0


def test_an_interrupted_shrink_gives_its_smallest_case_so_far(home, delegate):
    command = "shrink", dense(9), "--target", delegate(fault="truncate"), "--out", "out", "--json"
    moment = functools.partial(signalled, SIGINT, "shrinker.first", 2)
    ending = npuvet(*command, cwd=home, before=moment)
    shrunk = json.loads(ending.stdout)
    assert (ending.status, shrunk["is_finished"], shrunk["case"] != dense(9)) == (130, False, True)
    assert json.loads((home / "out/reproducer.json").read_text())["case"] == shrunk["case"]


def test_a_first_spec_that_cannot_be_written_leaves_no_part(tmp_path):
    for name in ("k.cl", os.fsdecode(b"\xff.cl")):
        (tmp_path / name).write_text("kernel void k(global float *y) {}")
        disk = functools.partial(full_disk, 100) if name == "k.cl" else None
        assert npuvet("kernel", name, "--init", cwd=tmp_path, before=disk).status == 2
    assert not list(tmp_path.glob("*.toml"))


def test_inputs_that_do_not_fit_on_the_disk_are_not_the_devices_fault(tmp_path):
    model = networks.of_case(tmp_path, "fully_connected/int8/input=400x8/units=1")
    np.save(tmp_path / "x.npy", np.zeros((400, 8), np.int8))
    target = "command:run=true {model} {inputs} {outputs},format=tflite"
    command, disk = ("run", model, "--input", "x.npy"), functools.partial(full_disk, 2000)
    ending = npuvet(*command, "--target", target, cwd=tmp_path, before=disk)
    assert (ending.status, "cannot write a temporary file" in ending.stderr) == (2, True)

"""Each command that writes, on a folder that is odd, read-only or full, or is a file."""

import functools
import json
import os

import pytest

from npuvet import Inputs, check_models
from npuvet.store import folder
from npuvet.store.recorder import RunAbandonedError
from tests.programs import dense, journal
from tests.stress.forks import full_disk, npuvet, unprivileged

ODD = os.fsdecode("é ü'\"$x".encode() + b"\xff")
CHECK = "check m.tflite --count 2"
COMMANDS = {
    "case": f"case {dense(3)} --out out",
    "check": f"{CHECK} --out out",
    "split": "split m.tflite --out out",
    "soak": "soak m.tflite --runs 20 --no-reference --out out",
    "bench": "bench m.tflite --duration 0.05 --no-reference --out out",
    "report": "report check --out out/page.html",
}


def disk_of(size):
    return functools.partial(full_disk, size)


@pytest.mark.full(but=["case", "check"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_folder_that_is_read_only_or_a_file_is_refused(home, name):
    (home / "out").mkdir(0o555)
    ending = npuvet(*COMMANDS[name].split(), cwd=home, before=unprivileged)
    assert (ending.status, "Permission denied" in ending.stderr) == (2, True)
    assert "--resume" not in ending.stderr
    (home / "out").rmdir()
    (home / "out").write_text("mine")
    ending = npuvet(*COMMANDS[name].split(), cwd=home)
    assert (ending.status, "--out" in ending.stderr) == (2, True)
    assert (home / "out").read_text() == "mine"


@pytest.mark.parametrize("name", ["case", "split", "report"])
def test_a_full_disk_leaves_no_part_and_the_command_can_be_repeated(home, name):
    ending = npuvet(*COMMANDS[name].split(), cwd=home, before=disk_of(600))
    assert (ending.status, "cannot write" in ending.stderr) == (2, True)
    assert not list(home.glob("out/*"))
    assert npuvet(*COMMANDS[name].split(), cwd=home).status == 0


def test_a_shrink_that_cannot_write_still_tells_its_case(home, delegate):
    command = "shrink", dense(3), "--target", delegate(fault="truncate"), "--for", "0.1"
    ending = npuvet(*command, "--out", "out", cwd=home, before=disk_of(600))
    assert ending.status == 2
    assert "The smallest case is fully_connected/int8/" in ending.stderr
    assert not (home / "out").exists()


def test_a_culprit_that_cannot_be_saved_does_not_cost_the_failure(home, delegate):
    (home / "out").mkdir()
    (home / "out/culprits").touch()
    target = delegate(fault="truncate")
    check = check_models([home / "m.tflite"], Inputs(count=2), target=target, out=home / "out")
    assert (check.exit_status, check.models[0].culprit) == (1, None)
    assert "no culprit is saved: cannot write to" in journal(home / "out")[0]["diagnosis"]


def test_a_full_disk_leaves_the_results_with_its_error(home, monkeypatch):
    def fill_the_disk(*_):
        monkeypatch.setattr(folder.os, "fsync", lambda _: os.write(full.fileno(), b"x"))

    with open("/dev/full", "wb") as full, pytest.raises(RunAbandonedError, match="No sp") as raised:
        check_models([home / "m.tflite"], Inputs(count=2), out=home / "out", progress=fill_the_disk)
    assert (len(raised.value.run.results), raised.value.run.ok) == (2, False)
    assert not list(home.glob("out/.*"))


def test_a_full_temporary_folder_is_not_the_devices_fault(home):
    target = "command:run=true {model} {inputs} {outputs},format=tflite"
    ending = npuvet(
        "run", "m.tflite", "--input", "x.npy", "--target", target, cwd=home, before=disk_of(600)
    )
    assert ending.status == 2
    assert "cannot write a temporary file" in ending.stderr


def test_paths_may_have_spaces_accents_and_bytes_that_are_no_text(home, delegate):
    (home / "m.tflite").rename(home / f"{ODD}.tflite")
    (home / f"{ODD}.so").symlink_to(delegate.library)
    target, out = f"delegate:path=./{ODD}.so,fault=truncate", f"{ODD} out"
    run = functools.partial(npuvet, cwd=home, temporary=ODD)
    checked = run(
        "check", f"{ODD}.tflite", "--count", 2, "--target", target, "--out", out, "--json"
    )
    (model,) = json.loads(checked.stdout)["models"]
    assert (checked.status, model["path"], model["first_wrong_op"]) == (1, f"{ODD}.tflite", 0)
    culprit = f"{model['culprit']}/model.tflite", "--input", f"{model['culprit']}/inputs"
    assert run("run", *culprit, "--out", ODD).status == 0
    assert run("report", out).status == 0

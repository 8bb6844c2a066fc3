"""The command starts with few imports, and Ctrl-C is clean even among them."""

import signal
import subprocess
import sys

import pytest

import npuvet
from tests.programs import dense

# Runs the command, which gets a signal as it comes to import a module.
INTERRUPTED = """
import os, sys
def interrupt(event, arguments):
    if event == "import" and arguments[0] == sys.argv[-1]:
        os.kill(os.getpid(), {number})
sys.addaudithook(interrupt)
from npuvet.cli.main import main
main()
"""


@pytest.mark.parametrize(
    ("module", "number"), [("typer", signal.SIGINT), ("numpy._core", signal.SIGTERM)]
)
def test_a_signal_among_the_imports_gives_its_status_and_no_traceback(module, number):
    command = [sys.executable, "-c", INTERRUPTED.format(number=int(number)), "inspect", module]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.strip()) == (128 + number, "")


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "npuvet", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_and_inspect_import_only_what_they_need(tmp_path):
    npuvet.write_case(dense(4), tmp_path)
    helping, inspecting = imported_by("--help"), imported_by("inspect", tmp_path / "model.tflite")
    assert "numpy" in inspecting - helping
    assert not {"npuvet.ops", "npuvet.link.device", "pydantic", "rich"} & (helping | inspecting)

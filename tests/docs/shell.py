"""Runs the manual's commands. Every way in which they differ from the page is in this file."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from npuvet.cli.app import application

NOT_RUN = ("make ", "pip ", "apt-get ", "git clone ", "gtest-runner ")
NOT_RUN += (  # tests/lab/test_own_targets.py runs these two, and asks more of them
    "npuvet conform examples/my_target.py",
    "pytest examples/test_device.py",
)
PROGRAMS = ("cp", "emx-onnx-cgen", "mkdir", "python", "touch")

_ONE_TEST = (
    "Conv2D.Op/input_size_5_weight_size_3_input_channels_1_output_channels_1_stride_1_*_0_*_0"
)
# An option that is given twice has its last value.
CUT_SHORT = {
    "ops": "--shard 1/999 --shrink 0",
    "fuzz": "--count 8 --ops add,relu --types float32",
    "kernel": "--shard 1/999",
    "soak": "--duration 0.1s",
    "bench": "--duration 0.05s --warmup 0 --threads 1",
    "compat teflon": f"--gtest_filter={_ONE_TEST}",
}
_ON_THIS_MACHINE = {
    r"\.venv/bin/": "",
    r"/usr/lib/(?=lib\w+\.so)": "{folder}/",
    r"/usr/bin/python3": "{python}",
    r"ssh://(?:\w+@)?(\w+)": r"ssh://\1{python}",
    r"tcp://[\w:]+": "$SCHEDULER",
    r"SLEEP_MS=\d+": "SLEEP_MS=100",
    r"path=old\.so": "path=old.so,delay_ms=50",  # so that no noise can make new.so the slower
}
_OF_A_WRONG_DRIVER = ("ci.md", "failures.md")


def npuvet(*words):
    """The exit status. It runs in this process, since imports are most of a short command."""
    with pytest.raises(SystemExit) as ending:
        application(*words[:1])(list(words), prog_name="npuvet")
    return ending.value.code


def expanded(line):
    """Its words, as a shell gives them to a program."""
    listed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True)
    return listed.split("\0")[:-1]


def run(block, monkeypatch, stack):
    """Each command must exit with 0, unless its comment says "exits 1"."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for line in block.commands:
        if line.startswith(NOT_RUN):
            continue
        words = expanded(_adapted(line, block.page))
        with monkeypatch.context() as for_one_command:
            scope = monkeypatch if words[0] == "export" else for_one_command
            words = words[words[0] == "export" :]
            while words and re.match(r"\w+=", words[0]):
                scope.setenv(*words.pop(0).split("=", 1))
            status = _status(words, stack) if words else 0
        assert status == ("exits 1" in line.partition(" #")[2]), f"{block}: {line}"


def _adapted(line, page):
    for pattern, replacement in _ON_THIS_MACHINE.items():
        line = re.sub(pattern, replacement.format(folder=Path.cwd(), python=sys.executable), line)
    if page in _OF_A_WRONG_DRIVER:
        line = re.sub(r"delegate:path=\S+", r"\g<0>,fault=truncate", line)
    return line


def _status(words, stack):
    program, *arguments = words
    if program == "npuvet":
        name = " ".join(arguments[: 1 + (arguments[0] == "compat")])
        one_job = "--jobs 1" * (name in ("ops", "fuzz", "kernel") and "--cluster" not in arguments)
        return npuvet(*arguments, *shlex.split(f"{CUT_SHORT.get(name, '')} {one_job}"))
    if words[:2] == ["dask", "worker"]:  # it serves until the block ends
        quiet = ["--host", "127.0.0.1", "--no-dashboard", "--no-nanny"]
        stack.callback(stack.enter_context(subprocess.Popen([*words, *quiet])).terminate)
        return 0
    assert program in PROGRAMS, f"no test covers {program}: add it to PROGRAMS or NOT_RUN"
    return subprocess.run(words, stdin=subprocess.DEVNULL).returncode

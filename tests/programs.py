"""Runs the npuvet command, and names the test delegate's targets."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from npuvet.link.device import Connection, Device
from npuvet.link.site import Site
from npuvet.link.spec import TargetSpec

NPUVET = [sys.executable, "-m", "npuvet"]


@dataclass(frozen=True)
class Delegate:
    library: Path

    def __call__(self, **options):
        pairs = (f"{key}={value}" for key, value in {"path": self.library, **options}.items())
        return f"delegate:{','.join(pairs)}"


def dense(units, dtype="int8"):
    """A quick case that the test delegate's `*_at` options pick by its number of units."""
    return f"fully_connected/{dtype}/input=4x8/units={units}"


def device(target, python=None, **connection):
    return closing(Device(Connection(TargetSpec.parse(target), Site(python), **connection)))


def npuvet(*arguments, env=None, **options):
    return subprocess.run(
        [*NPUVET, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        env={**os.environ, **(env or {})},
        **options,
    )


def interrupted(*arguments, when):
    """Its exit status and stderr, after a Ctrl-C as a terminal sends it: to the whole group."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    command = [*NPUVET, *map(str, arguments)]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            eventually(when)
            os.killpg(process.pid, signal.SIGINT)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    return process.returncode, said


def journal(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def verdicts(run):
    return {result.case: result.verdict.value for result in run.results}


def marked_processes(mark):
    """The live processes with `mark` in their environment."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark.encode() in environment.read_bytes():
                found.append(int(environment.parent.name))
    return found


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)

"""Runs the npuvet command, and names the test delegate's targets."""

import fcntl
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

from npuvet.cli.main import main
from npuvet.link.device import Connection, Device
from npuvet.link.site import Site
from npuvet.link.spec import TargetSpec

NPUVET = [sys.executable, "-m", "npuvet"]
STREAMS = ("stdout", "stderr")

_SECONDS = 300
# Whichever test needs it first, the server gets neither that test's folder nor its LD_PRELOAD.
_SERVER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    **os.environ,
    "PYTHONPATH": os.pathsep.join(sys.path),
}
_FORKS = multiprocessing.get_context("forkserver")
# Each fork imports the main script again, which is pytest's.
_FORKS.set_forkserver_preload(["pytest", __name__, "tests.preloaded"])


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


def npuvet(*arguments, env=None, cwd=None):
    """Runs the command in a fork that has its imports done, since they are most of a short one."""
    with tempfile.TemporaryDirectory() as folder:
        fork = forked(arguments, cwd or Path.cwd(), {**os.environ, **(env or {})}, folder)
        try:
            fork.join(_SECONDS)
            assert fork.exitcode is not None, "it hangs"
        finally:
            fork.kill()
        said = (Path(folder, name).read_text() for name in STREAMS)
        return subprocess.CompletedProcess(arguments, fork.exitcode, *said)


def forked(arguments, cwd, env, folder, before=None):
    """The command, under way. It calls `before`, and writes to the `STREAMS` in `folder`."""
    with mock.patch.dict(os.environ, _SERVER_ENVIRONMENT, clear=True):
        forkserver.ensure_running()
    words = list(map(str, arguments))
    fork = _FORKS.Process(target=_run, args=(words, cwd, env, folder, before))
    fork.start()
    return fork


def _run(words, cwd, env, folder, before):
    assert "tests.preloaded" in sys.modules, "it failed to import, which the server does not tell"
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir, sys.argv = None, ["npuvet", *words]
    for descriptor, name in enumerate(STREAMS, start=1):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
        setattr(sys, name, open(descriptor, "w", errors="backslashreplace", closefd=False))  # noqa: SIM115
    if before:
        before()
    main()


def fresh_npuvet(*arguments, env=None, **options):
    """Runs the command in a new interpreter, as a user does."""
    return subprocess.run(
        [*NPUVET, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_SECONDS,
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


def built_once(tmp_path_factory, name, build):
    """A folder that `build` has filled, in whichever of pytest's processes came first."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            build(folder)
            (folder / "built").touch()
    return folder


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

"""Runs the npuvet command under a cap on memory and time, in a fork that has its imports done."""

import ctypes
import fcntl
import functools
import os
import resource
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.programs import STREAMS, eventually, forked, marked_processes

_SECONDS = 120
_SPARE_BYTES = 3 << 29  # less than a file of 2 GiB, and more than the threads of any runtime map


@dataclass(frozen=True)
class Ending:
    status: int
    stdout: str
    stderr: str


def npuvet(*words, cwd, before=None, temporary="tmp", env=None):
    """`before` is called in the fork. Whatever happens, it must leave no traceback, no process and
    no temporary file."""
    with tempfile.TemporaryDirectory() as own:
        scratch = Path(own, temporary)
        scratch.mkdir()
        env = {**os.environ, "TMPDIR": str(scratch), **(env or {})}
        pipes = [_pipe(Path(own, name)) for name in STREAMS]
        fork = forked(words, cwd, env, own, functools.partial(_capped, before))
        try:
            fork.join(_SECONDS)
            assert fork.exitcode is not None, "it hangs"
            eventually(lambda: not marked_processes(own), _SECONDS)
        finally:
            fork.kill()
            for process in marked_processes(own):
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
        ending = Ending(fork.exitcode, *map(_said, pipes))
        assert "Traceback" not in ending.stderr, ending.stderr
        assert not (left := os.listdir(scratch)), left
    return ending


def full_disk(size):
    """No file can grow past this size."""
    os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "1", True  # or it would be cut
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def signalled(number, function, call=1, *, again=None):
    """The process group gets the signal as this function is entered for the `call`th time, and once
    more at the function `again`. Each is named as `module.function`."""
    moments = [function] * call + [again] * bool(again)

    def trace(frame, event, _):
        module = frame.f_globals.get("__name__", "").rpartition(".")[2]
        if moments and f"{module}.{frame.f_code.co_name}" == moments[0]:
            del moments[0]
            if len(moments) <= bool(again):
                # Python drops a tracer or a profiler that raises, so the other one goes on.
                sys.setprofile(trace if moments else None)
                os.killpg(0, number)

    sys.settrace(trace)


def unprivileged():
    """Drops the capabilities by which root writes to a read-only folder."""
    version_3 = (ctypes.c_uint32 * 2)(0x20080522, 0)
    assert ctypes.CDLL(None).capset(version_3, (ctypes.c_uint32 * 6)()) == 0


def _pipe(path):
    os.mkfifo(path)
    pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
    return pipe


def _said(pipe):
    with open(pipe, "rb") as file:
        return (file.read() or b"").decode()


def _capped(before):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + _SPARE_BYTES,) * 2)
    if before:
        before()

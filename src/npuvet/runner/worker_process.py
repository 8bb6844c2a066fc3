"""A worker process, from both sides.

It is a plain subprocess. `multiprocessing` would either fork a process that has threads, or import
the caller's main script again.
"""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection as Link
from typing import Any

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.link.site import Site
from npuvet.reference.computing import computing

# Imports and cases make many objects and next to no cycles, so garbage is collected seldom.
_PROGRAM = "import gc, sys; gc.set_threshold(20000); sys.path[:] = sys.argv[2:]; "
_PROGRAM += f"from {__name__} import main; main()"
_SCRATCH = contextlib.ExitStack()


class WorkerProcess:
    def __init__(self, serve: Callable[[Any], None]) -> None:
        """It calls `serve` with its end of the link."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,  # it exits when this closes, however we end
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for us alone
            )
        self.link: Any = Link(ours.detach())
        self.send(serve)

    def receive(self, at: str = "") -> Any:
        """Raises the error that it sends. `at` says where it may have ended."""
        try:
            message = self.link.recv()
        except (EOFError, ConnectionError):
            raise NpuvetError(
                f"one of npuvet's own workers ended with status {self._process.wait()}{at}. "
                "If memory ran out, use fewer --jobs."
            ) from None
        if isinstance(message, Exception):
            raise message
        return message

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will tell why
            self.link.send(message)

    def cut_off(self) -> None:
        """Closing the link only ends one that is idle, which then closes its device in order."""
        assert self._process.stdin is not None
        self._process.stdin.close()

    def join(self) -> None:
        with self._process, contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(3)


def taking_turns(site: Site, files: contextlib.ExitStack) -> Site:
    """For several processes, of which only one at a time may recover the board."""
    if not site.recover:
        return site
    file = files.enter_context(tempfile.NamedTemporaryFile(prefix="npuvet-"))  # noqa: SIM115
    return replace(site, turn_file=file.name)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    link = Link(int(sys.argv[1]))
    with _SCRATCH, computing(), contextlib.suppress(EOFError, ConnectionError):
        try:
            link.recv()(link)
        except (NpuvetError, DeviceLostError) as error:
            link.send(error)
        except MemoryError:
            link.send(NpuvetError("a worker ran out of memory. Use fewer --jobs."))


def use_scratch_folder() -> None:
    """For a compiler's files, so that even a worker that is cut off clears them up."""
    tempfile.tempdir = _SCRATCH.enter_context(
        tempfile.TemporaryDirectory(prefix="npuvet-", ignore_cleanup_errors=True)
    )


def _exit_with_parent() -> None:
    """Leaving closes the agent's link, which ends the agent."""
    os.read(0, 1)
    _SCRATCH.close()
    os._exit(1)

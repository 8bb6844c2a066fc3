"""The first code in an agent's process: it loads the rest from memory and watches over it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import resource
import select
import shutil
import signal
import sys
import tempfile
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "npuvet_device"

# Over ssh, only these tell the host that the link is whole. A login may print all sorts before the
# first, and ssh's own exit status may just as well be the agent's.
GREETING = b"\0npuvet begins\0"
FAREWELL = b"\0npuvet ends %d\0"
# ssh carries the driver's output apart from the replies, so a reply can overtake it. This ends a
# trial's share of it.
FULL_STOP = b"\0npuvet has said all\0"


class _SourceImporter:
    """Imports modules from their text, so that nothing is installed or written on a board."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_package = f"{name}.__init__" in self._sources
        if not is_package and name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        source = self._sources[name if name in self._sources else f"{name}.__init__"]
        exec(compile(source, name, "exec"), module.__dict__)


def main(sources: dict[str, str], is_remote: bool, package: str = PACKAGE) -> None:
    # `python -c` looks for modules in the current folder first, where users keep all sorts.
    sys.path[:] = [entry for entry in sys.path if entry]
    sys.meta_path.insert(0, _SourceImporter(sources))

    # The link keeps the two pipes to itself. What a driver prints to stdout joins stderr.
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Crashes are routine here, and a core dump can take longer than a whole suite.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))

    if is_remote:
        os.write(replies, GREETING)
    scratch = None
    with contextlib.suppress(OSError):  # a board may have nowhere to write, and few targets need to
        scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="npuvet-")

    child = os.fork()
    if child:
        os.close(replies)
        # A service manager signals every process, and this one must stay to clear up.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _supervise(child, requests, scratch, is_remote)
    os.setpgid(0, 0)
    log = os.dup(2)  # which a driver cannot close or redirect
    end_log = functools.partial(os.write, log, FULL_STOP) if is_remote else None
    importlib.import_module(f"{package}.agent").serve(requests, replies, end_log)


def _supervise(child: int, requests: int, scratch: str | None, is_remote: bool) -> None:
    """Exit as the child does, and kill it and all it started when the host closes the link.

    This is a process of its own because a hung driver can keep every Python thread from running.
    """

    def end(status: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.write(2, FAREWELL % status if is_remote else b"")

    def end_on_hangup() -> None:
        link = select.poll()
        # An ssh server may give a socket, of which it closes only one direction.
        link.register(requests, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
        link.poll()
        end(128 + signal.SIGKILL)  # at once, since a child that is stuck in the kernel never ends

    with contextlib.suppress(OSError):  # the child may have got there first
        os.setpgid(child, child)
    threading.Thread(target=end_on_hangup, daemon=True).start()
    status = os.waitpid(child, 0)[1]
    status = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    end(status)
    os._exit(status)

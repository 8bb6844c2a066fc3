"""Where an agent runs: under which Python, on which board, and how to bring that board back."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from npuvet.errors import NpuvetError
from npuvet.link import emulator

PATIENCE = 10.0
TIMEOUT = 60.0
COMPILE_CACHE_MEGABYTES = 2048.0
_RECOVER_SECONDS = 300

# ssh puts the user and the host into a ProxyCommand's shell, so they hold only plain characters.
_ADDRESS = re.compile(
    r"(?i:ssh)://(?:(?P<user>\w[\w.@-]*)@)?"
    r"(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F:.]+(?:%[\w.]+)?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<python>/[^#\0]*)?(?:#[\w.-]+)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    host: str
    user: str | None
    port: str | None
    python: str | None

    @classmethod
    def parse(cls, text: str) -> Address:
        found = _ADDRESS.fullmatch(text)
        if not found or not 0 < int(found["port"] or 22) < 1 << 16:
            raise NpuvetError(
                f"{text[:200]!r} is not a board's address. Write it as ssh://[USER@]HOST[:PORT], "
                "with no password."
            )
        python = (found["python"] or "").rstrip("/")
        python = python[1:] if python.startswith("/~/") else python
        return cls(found["host"] or found["ipv6"], found["user"], found["port"], python or None)


@dataclass(frozen=True)
class Compiling:
    """How the compile stage runs, which is always on this machine."""

    python: str | None = None
    timeout: float | None = None
    cache_megabytes: float = COMPILE_CACHE_MEGABYTES


@dataclass(frozen=True)
class Site:
    python: str | None = None
    board: str = ""
    """Its address, which is also its name in reports. Empty for this machine."""
    variables: tuple[tuple[str, str], ...] = ()
    recover: str = ""
    patience: float = PATIENCE
    """For how many seconds a lost link is tried again."""
    turn_file: str = field(default="", compare=False)
    """What is locked during a recovery, if several processes use the board."""
    emulate: str = ""
    """The Arm core as which QEMU runs its Python, if it does."""
    compiling: Compiling = Compiling()
    has_npuvet: bool = False
    """Whether the agent imports npuvet itself, in place of the part that is sent to it."""
    has_huge_pages: bool = False
    """Whether glibc is to ask for those, in an agent on this machine. A runtime copies each model
    that it loads several times, and in small pages that can take most of its time."""

    @property
    def of_compiler(self) -> Site:
        """A Python and variables that are meant for another machine do not serve it."""
        if self.board or self.emulate:
            return Site(self.compiling.python)
        return Site(self.compiling.python or self.python, variables=self.variables)

    @property
    def interpreter(self) -> str:
        if self.emulate:
            return self.python or str(emulator.python())
        if not self.board:
            return self.python or sys.executable
        path = Address.parse(self.board).python or self.python or "python3"
        # A login starts in the home folder, and no shell would expand a quoted tilde.
        return "./" + path.removeprefix("~/") if path.startswith(("~/", "-")) else path

    @property
    def settings(self) -> dict[str, object]:
        """What a resumed run must share with its start. Its boards may change."""
        return {
            "python": self.python,
            "env": dict(self.variables),
            "emulate": self.emulate or None,
            "compiler_python": self.compiling.python,
        }

    def command(
        self, arguments: Sequence[str], variables: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """The words and the environment that run its Python. The user's variables prevail."""
        words, variables = [self.interpreter, *arguments], {**variables, **dict(self.variables)}
        if self.emulate:
            words = [*emulator.command(self.emulate), *words]
        if not self.board:
            tunables = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"} if self.has_huge_pages else {}
            return words, {**tunables, **os.environ, **variables}
        if variables:
            words = ["env", *map("=".join, variables.items()), *words]
        address, ssh = Address.parse(self.board), ["ssh", "-T"]  # a terminal would alter bytes
        ssh += ["-p", address.port] if address.port else []
        login = f"{address.user}@{address.host}" if address.user else address.host
        return [*ssh, "--", login, f"exec {shlex.join(words)}"], dict(os.environ)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """One process at a time finds out whether the board needs a recovery, and makes it."""
        with contextlib.ExitStack() as stack:
            if self.turn_file:
                fcntl.lockf(stack.enter_context(open(self.turn_file, "wb")), fcntl.LOCK_EX)
            yield

    def run_recovery(self) -> str:
        """Runs the user's command. Returns what went wrong with it, if anything did."""
        host = Address.parse(self.board).host if self.board else "localhost"
        command = self.recover.replace("{host}", shlex.quote(host))
        with tempfile.TemporaryFile() as output:  # a pipe would wait for any daemon that it starts
            process = subprocess.Popen(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status = process.wait(_RECOVER_SECONDS)
            except subprocess.TimeoutExpired:
                return f"--recover did not end in {_RECOVER_SECONDS} s"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            output.seek(max(output.seek(0, os.SEEK_END) - 300, 0))
            said = " ".join(output.read().decode(errors="replace").split())
        return f"--recover exited with status {status}: {said or 'no output'}" if status else ""

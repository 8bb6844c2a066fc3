"""What a compiler is: it turns a model, on the host, into what its target loads."""

from __future__ import annotations

import abc
import hashlib
import os
import re
import shlex
import signal
import subprocess
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from .target import RefusedError

LOG, COMMANDS = "compiler.log", "commands.txt"

# Open compilers have no status or exception for "no", so their words must tell it from a defect.
_REFUSAL = re.compile(
    r"not (?:yet |currently )?(?:supported|implemented)|un(?:supported|implemented)"
    r"|only support|n[o']t (?:yet |currently )?support|(?:failed to|could not) legalize"
    r"|requires the input [\w ]+ to have|should be one of|only applies to",
    re.IGNORECASE,
)


class CrashedError(Exception):
    """A program that the compiler started died of a signal."""

    @classmethod
    def of(cls, program: str, status: int) -> CrashedError:
        name = next((x.name for x in signal.Signals if x == -status), f"signal {-status}")
        return cls(f"{os.path.basename(program)} died of {name}")


@dataclass(frozen=True)
class Processor:
    """That which will run the compiled model."""

    machine: str
    """As `uname -m` prints it."""
    core: str
    """`host` for this very one, an emulated core's name, or nothing for a board's."""


@dataclass(frozen=True)
class PlacedOp:
    index: int
    """In the model's file."""
    op: str
    on_device: bool
    name: str = ""
    cycles: int = 0
    reason: str = ""
    """Why it is left to the CPU."""


@dataclass(frozen=True)
class Compiled:
    content: bytes
    ops: Sequence[PlacedOp] = ()
    """If the compiler tells where each runs."""
    estimates: Mapping[str, float] = field(default_factory=dict)


class Workspace:
    """The folder of one compilation. A failed case keeps all that is in it."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def write(self, name: str, content: bytes) -> str:
        with open(self.path(name), "wb") as file:
            file.write(content)
        return self.path(name)

    def read(self, name: str) -> bytes:
        with open(self.path(name), "rb") as file:
            return file.read()

    def said(self) -> str:
        """All that has been printed during this compilation."""
        return self.read(LOG).decode(errors="replace")

    def status_of(self, *words: str) -> int:
        """Runs a program, whose output joins the log. Raises CrashedError."""
        with open(self.path(COMMANDS), "a", errors="replace") as file:
            print(shlex.join(words).replace(self.folder, "."), file=file)
        status = subprocess.run(words).returncode
        if status < 0:
            raise CrashedError.of(words[0], status)
        return status

    def call(self, *words: str) -> None:
        """As `status_of`. A program that fails has refused the model, if it says so."""
        if status := self.status_of(*words):
            raise self.failure(f"{os.path.basename(words[0])} exited with status {status}")

    def failure(self, otherwise: str) -> Exception:
        """By the first error in the log. MLIR and C compilers put a place before it."""
        found = re.search(r"(?i)\berror\]?: *(?:loc\(.*?\): )?(.+)", self.said())
        return failure(found[1] if found else otherwise)


def failure(words: str) -> Exception:
    return (RefusedError if _REFUSAL.search(words) else RuntimeError)(words)


class Compiler(abc.ABC):
    """It lives in an agent of its own on the host, which may have another Python."""

    def __init__(self, options: dict[str, str], processor: Processor) -> None:  # noqa: B027
        """Start, or raise UnavailableError."""

    @classmethod
    def versions(cls) -> dict[str, str]:
        """Its packages and their versions. Raises UnavailableError if it is missing."""
        return {}

    def build(self) -> dict[str, str]:
        """What changes whenever the compiler does. Without it, no later run reuses its results,
        since those of an earlier build would pass for this one's."""
        return {}

    @abc.abstractmethod
    def compile(self, model: bytes, work: Workspace) -> Compiled:
        """Raises RefusedError or CrashedError. Any other exception is an internal error."""


def fingerprint(*packages: Any) -> dict[str, str]:
    """A `build` by the size and time of each file, since a rebuilt compiler keeps its version."""
    digest = hashlib.sha256()
    for root in (x for each in packages for x in getattr(each, "__path__", [each])):
        found = (
            os.path.join(parent, name)
            for parent, _, names in os.walk(root)
            for name in names
            if not name.endswith(".pyc")
        )
        for path in sorted(filter(os.path.isfile, [root, *found])):
            status = os.stat(path)
            digest.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}"))
    return {"compiler_sha256": digest.hexdigest()}

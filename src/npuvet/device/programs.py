"""The programs that a user names in a target's options, with fields such as `{model}` in them."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
from typing import Mapping, Sequence

from .compiler import Workspace
from .target import RefusedError, UnavailableError

FIELD = re.compile(r"\{(\w*)\}")


def words_of(options: Mapping[str, str], key: str, known: str, example: str) -> list[str]:
    """`known` is a pattern of the fields that it may have."""
    try:
        words = shlex.split(options[key])
    except ValueError as error:
        raise UnavailableError(f"cannot split {key}= into words: {error}") from None
    for field in FIELD.findall(options[key]):
        if not re.fullmatch(known, field):
            raise UnavailableError(f"{key}= has no field {{{field}}}. Write it as {example}")
    if not words:
        raise UnavailableError(f"{key}= names no program. Write it as {example}")
    return words if FIELD.search(words[0]) else [found(words[0]), *words[1:]]


def found(name: str) -> str:
    program = shutil.which(os.path.expanduser(name))
    if not program:
        raise UnavailableError(f"there is no program {name!r} that can be run")
    return program


def digest(paths: Sequence[str]) -> str:
    """Of those that are files."""
    whole = hashlib.sha256()
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            whole.update(file.read())
    return whole.hexdigest()


def refusing_status(options: Mapping[str, str]) -> int | None:
    refused = options.get("refused")
    if refused is not None and not (refused.isdecimal() and 0 < int(refused) < 256):
        raise UnavailableError("refused= takes an exit status from 1 to 255")
    return None if refused is None else int(refused)


def run(words: Sequence[str], refused: int | None = None) -> None:
    """For one inference. The program's crash is the agent's."""
    status = subprocess.run(words).returncode
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    _require_success(words[0], status, refused)


class CompileProgram:
    """The options `compile=`, `version=` and `refused=`."""

    def __init__(self, options: Mapping[str, str], known: str, example: str) -> None:
        self.words, self._options = words_of(options, "compile", known, example), options
        self.fields = set(FIELD.findall(options["compile"]))
        if "model" not in self.fields or len(self.fields) < 2:
            raise UnavailableError(
                f"compile= must pass the model, and a place for the result. Write it as {example}"
            )
        self._refused = refusing_status(options)

    def build(self) -> dict[str, str]:
        """The program may be a mere wrapper, so its own bytes do not tell the compiler's build."""
        if "version" not in self._options:
            return {}
        words = words_of(self._options, "version", "(?!)", "version=tool --version")
        done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        said = done.stdout.decode(errors="replace").strip()
        if done.returncode or not said:
            raise UnavailableError(f"version= gave status {done.returncode} and {said[:200]!r}")
        whole = hashlib.sha256(f"{said} {digest(self.words)}".encode()).hexdigest()
        return {"compiler": said.splitlines()[0][:80], "compiler_sha256": whole}

    def run(self, model: bytes, work: Workspace, format: str, **paths: str) -> None:
        paths["model"] = work.write(f"model.{format}", model)
        words = [FIELD.sub(lambda field: paths[field[1]], word) for word in self.words]
        _require_success(words[0], work.status_of(*words), self._refused)


def _require_success(program: str, status: int, refused: int | None) -> None:
    if status:
        error = RefusedError if status == refused else RuntimeError
        raise error(f"{os.path.basename(program)} exited with status {status}")

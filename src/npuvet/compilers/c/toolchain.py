"""The user's compiler and flags, and the tools that go with it."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from npuvet.compilers.c.machines import Machine
from npuvet.errors import NpuvetError, quoted_lines

_ARM_GCC = "arm-none-eabi-gcc"
_ARM_CURE = "`apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi`"
_SANITIZERS = {"yes": "address+undefined", "no": ""}
_SECTIONS = ("-ffunction-sections", "-fdata-sections")  # so that what is never called is dropped
_MOST_LINES = 24
_TOOL_SECONDS = 1800


class ToolError(NpuvetError):
    """A compiler or linker said no."""

    def __init__(self, task: str, said: str, cure: str = "") -> None:
        lines = said.strip().splitlines()
        first = next((n for n, line in enumerate(lines) if "error" in line), 0)
        # Warnings may be many. Linkers give the cause before the word, and compilers after it.
        start = max(min(first - 2, len(lines) - _MOST_LINES), 0)
        shown = quoted_lines(lines[start : start + _MOST_LINES])
        super().__init__(f"cannot {task}:{shown}{cure and chr(10)}{cure}")
        self.task, self.said = task, said


@dataclass(frozen=True)
class Symbol:
    name: str
    kind: str
    """nm's letter."""
    address: int
    size: int


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    compiler: Sequence[str]
    flags: Sequence[str]
    link_flags: Sequence[str]
    checks_addresses: bool

    @classmethod
    def chosen(cls, options: Mapping[str, str], machine: Machine | None) -> Toolchain:
        variables: Mapping[str, str] = os.environ
        if machine and "eabi" not in variables.get("CC", _ARM_GCC):
            variables = {}  # they are another machine's compiler, and its flags
        named = options.get("cc") or variables.get("CC", "")
        compiler = _words("cc", named) or [_ARM_GCC if machine else "cc"]
        if not shutil.which(compiler[0]):
            cure = _ARM_CURE if machine else "`apt-get install gcc`"
            raise NpuvetError(
                f"the compiler {compiler[0]} is not there. Install it, as with {cure}, "
                "or name another with cc= in --target."
            )
        own = _words("CFLAGS", variables.get("CFLAGS", ""))
        own += _words("cflags", options.get("cflags", ""))
        flags = ["-O2", *_SECTIONS, *(_chip_flags(machine, own) if machine else ())]
        asked = options.get("sanitize", "")
        if sanitizers := _SANITIZERS.get(asked, asked).replace("+", ","):
            flags += [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g"]
        flags += own
        return cls(
            compiler=compiler,
            flags=flags,
            link_flags=[x for n in ("LDFLAGS", "LDLIBS") for x in _words(n, variables.get(n, ""))],
            checks_addresses=any(x.startswith("-fsanitize=") and "address" in x for x in flags),
        )

    def call(self, task: str, *words: str | Path) -> bytes:
        return _output(task, [*self.compiler, *map(str, words)])

    @cached_property
    def version(self) -> str:
        said = self.call(f"run {self.compiler[0]}", "--version").decode(errors="replace")
        return said.strip().partition("\n")[0]

    def tool(self, name: str, task: str, *words: str | Path) -> str:
        """Runs one of the binutils that belong to this compiler."""
        found = self.call(task, f"-print-prog-name={name}").decode(errors="replace").strip()
        return _output(task, [found or name, *map(str, words)]).decode(errors="replace")

    def symbols(self, file: Path, *options: str) -> list[Symbol]:
        listed = self.tool(
            "nm", f"read the symbols of {file.name}", "-P", *options, file.absolute()
        )
        rows = (line.split() for line in listed.splitlines())
        return [
            Symbol(name.partition("@")[0], kind, *(int(x, 16) for x in [*rest, "0", "0"][:2]))
            for name, kind, *rest in rows
        ]


def _chip_flags(machine: Machine, own: Sequence[str]) -> list[str]:
    """None that the user gives too: with both, gcc links a C library for another CPU."""
    given = {flag.partition("=")[0] for flag in own}
    usual = {"-mcpu": machine.cpu, "-mfloat-abi": "hard", "-mfpu": machine.fpu}
    if given & {"-mcpu", "-march"}:
        usual = {}
    flags = ["-mthumb", *(f"{key}={value}" for key, value in usual.items() if key not in given)]
    return flags + ["--specs=nano.specs"] * (not any("nano.specs" in flag for flag in own))


def _words(what: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise NpuvetError(f"cannot read {what}: {str(error).lower()}.") from None


def _output(task: str, command: Sequence[str]) -> bytes:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "LC_ALL": "C"},
            timeout=_TOOL_SECONDS,
        )
    except OSError as error:
        raise NpuvetError(f"cannot {task}: {command[0]}: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise NpuvetError(f"cannot {task}: {command[0]} took over 30 minutes.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace") or f"{command[0]} gave status {done.returncode}"
        lacks_newlib = "nano.specs" in said and "cannot read spec" in said
        raise ToolError(task, said, f"Install newlib, as with {_ARM_CURE}." * lacks_newlib)
    return done.stdout

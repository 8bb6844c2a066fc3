"""Where a job's agents run."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from npuvet import arguments
from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.link import emulator
from npuvet.link.site import COMPILE_CACHE_MEGABYTES, PATIENCE, Address, Compiling, Site

MOST_BOARDS = 256


@arguments.options
@dataclass(frozen=True, kw_only=True)
class Lab:
    on: Sequence[str] = ()
    """The boards, each as `ssh://[USER@]HOST[:PORT][/PYTHON]`. With none, this machine."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables for each agent."""
    recover: str | None = None
    """A shell command that power-cycles a hung board. `{host}` in it stands for the board's."""
    patience: float = PATIENCE
    """Seconds for which a lost link is tried again. After `recover` it is twelve times as long."""
    emulate: str | None = None
    """An Arm core, such as `cortex-a53`, as which QEMU runs the Python of `npuvet emulator`."""
    compiler_python: StrPath | None = None
    """The Python that holds the target's compiler. It is that of the runtime, if that is on this
    machine and not emulated, and otherwise npuvet's own."""
    compile_timeout: float | None = None
    """Seconds for one compilation. It is ten times the timeout unless it is given."""
    compile_cache_megabytes: float = COMPILE_CACHE_MEGABYTES
    """The limit for the compiled models that are kept between runs. With 0 there are none."""

    def __post_init__(self) -> None:
        if len(self.on) > MOST_BOARDS:
            raise NpuvetError(f"there can be up to {MOST_BOARDS} boards.")
        hosts = {Address.parse(board.strip()).host for board in self.on}
        for name, value in self.env.items():
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
                raise NpuvetError(f"{name[:80]!r} cannot be set. Write --env NAME=VALUE.")
        if self.recover and len(hosts) > 1 and "{host}" not in self.recover:
            raise NpuvetError("with several boards, --recover needs {host} to tell which one.")
        if not 0 <= self.patience < math.inf:
            raise NpuvetError("patience is a number of seconds from 0 up.")
        if self.emulate and self.on:
            raise NpuvetError("--emulate runs on this machine, and so takes no --on.")
        if self.compile_timeout is not None and not self.compile_timeout > 0:
            raise NpuvetError("a timeout must be above 0 seconds.")
        if not 0 <= self.compile_cache_megabytes < math.inf:
            raise NpuvetError("the size of the compile cache is a number from 0 up.")


def sites(python: StrPath | None, lab: Lab | None) -> list[Site]:
    """An address that is given again is another agent there, and gets a number."""
    lab, seen, found = lab or Lab(), Counter[str](), list[Site]()
    path, variables = os.fspath(python) if python else None, tuple(lab.env.items())
    compiler = os.fspath(lab.compiler_python) if lab.compiler_python else None
    compiling = Compiling(compiler, lab.compile_timeout, lab.compile_cache_megabytes)
    if core := (lab.emulate or "").strip().lower():
        emulator.require_core(core)
    for board in map(str.strip, lab.on or [""]):
        name = board
        while name in (site.board for site in found):
            seen[board] += 1
            name = f"{board.partition('#')[0]}#{seen[board] + 1}"
        found.append(
            Site(path, name, variables, lab.recover or "", lab.patience, "", core, compiling)
        )
    return found


def sole_site(python: StrPath | None, lab: Lab | None) -> Site:
    first, *others = sites(python, lab)
    if others:
        raise NpuvetError("this command has no work to share between boards. Give one --on.")
    return first

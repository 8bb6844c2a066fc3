"""Where a job's agents run."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.link.site import PATIENCE, Address, Site

MOST_BOARDS = 256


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

    def __post_init__(self) -> None:
        if isinstance(self.on, str) or len(self.on) > MOST_BOARDS:
            raise NpuvetError(f"boards are given as a list of up to {MOST_BOARDS} addresses.")
        hosts = {Address.parse(board.strip()).host for board in self.on}
        for name, value in self.env.items():
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
                raise NpuvetError(f"{name[:80]!r} cannot be set. Write --env NAME=VALUE.")
        if self.recover and len(hosts) > 1 and "{host}" not in self.recover:
            raise NpuvetError("with several boards, --recover needs {host} to tell which one.")
        if not 0 <= self.patience < math.inf:
            raise NpuvetError("patience is a number of seconds from 0 up.")


def sites(python: StrPath | None, lab: Lab | None) -> list[Site]:
    """An address that is given again is another agent there, and gets a number."""
    lab, seen, found = lab or Lab(), Counter[str](), list[Site]()
    path, variables = os.fspath(python) if python else None, tuple(lab.env.items())
    for board in map(str.strip, lab.on or [""]):
        name = board
        while name in (site.board for site in found):
            seen[board] += 1
            name = f"{board.partition('#')[0]}#{seen[board] + 1}"
        found.append(Site(path, name, variables, lab.recover or "", lab.patience))
    return found


def sole_site(python: StrPath | None, lab: Lab | None) -> Site:
    first, *others = sites(python, lab)
    if others:
        raise NpuvetError("this command has no work to share between boards. Give one --on.")
    return first

"""The `targets` job: what can run here."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from npuvet.device.targets import TARGETS
from npuvet.errors import NpuvetError
from npuvet.jobs.criteria import StrPath
from npuvet.link.device import Connection, Device
from npuvet.link.spec import TargetSpec, usage


@dataclass(frozen=True, kw_only=True)
class TargetStatus:
    name: str
    usage: str
    summary: str
    formats: tuple[str, ...]
    available: bool
    versions: Mapping[str, str]
    problem: str
    """Why it is not available, and how to get it."""


def list_targets(*, python: StrPath | None = None) -> list[TargetStatus]:
    """Look for each target's runtime, in an agent under `python` or else this interpreter."""

    def probe(name: str) -> TargetStatus:
        kind, versions, problem = TARGETS[name], {}, ""
        connection = Connection(TargetSpec(name), os.fspath(python) if python else None)
        try:
            with contextlib.closing(Device(connection)) as device:
                versions = device.start(only_probe=True).versions
        except NpuvetError as error:
            problem = str(error).partition("\n  | ")[0]  # without the runtime's own output
        return TargetStatus(
            name=name,
            usage=usage(kind),
            summary=kind.summary,
            formats=kind.formats,
            available=not problem,
            versions=versions,
            problem=problem,
        )

    with ThreadPoolExecutor() as threads:
        return list(threads.map(probe, TARGETS))

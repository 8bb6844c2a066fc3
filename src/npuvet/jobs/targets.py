"""The `targets` job: what can run here."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from npuvet.errors import NpuvetError, StartError
from npuvet.files import StrPath
from npuvet.jobs import given
from npuvet.link.device import Connection, Device, LinkLostError
from npuvet.link.lab import Lab, sole_site
from npuvet.link.spec import TargetSpec, names, usage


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


@given.public
def list_targets(*, python: StrPath | None = None, lab: Lab | None = None) -> list[TargetStatus]:
    """Look for each target's runtime, in an agent under `python` or else this interpreter."""
    site = sole_site(python, lab)

    def probe(name: str) -> TargetStatus:
        status = TargetStatus(
            name=name, usage=name, summary="", formats=(), available=False, versions={}, problem=""
        )
        try:
            kind = (spec := TargetSpec.named(name)).kind
            status = replace(status, usage=usage(kind), summary=kind.summary, formats=kind.formats)
            with contextlib.closing(Device(Connection(spec, site))) as device:
                versions = device.start(only_probe=True).versions
            return replace(status, available=True, versions=versions)
        except LinkLostError:
            raise
        except NpuvetError as error:
            said = error.finding if isinstance(error, StartError) else str(error)
            return replace(status, problem=said)

    # An ssh server turns away more than ten logins at a time, and a board has little memory.
    with ThreadPoolExecutor(2 if site.board else None) as threads:
        return list(threads.map(probe, names()))

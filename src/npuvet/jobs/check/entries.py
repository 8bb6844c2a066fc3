"""The models of a check, all read and found usable before any is run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.formats.steps import Plan
from npuvet.jobs.models import Opener
from npuvet.judge.check import EXPECT, WHOLE, part_name, result_ids
from npuvet.link.device import Connection
from npuvet.link.matching import connection_for, parts_of, sole_part
from npuvet.reference import preparation
from npuvet.reference.inputs import sources
from npuvet.reference.inputs.options import Inputs, require_plain


@dataclass(frozen=True)
class Entry:
    """A file, or one of the parts that it has for the device."""

    path: str
    connection: Connection
    ids: Sequence[str]
    fingerprint: str
    read: Callable[[], ModelFile]


def list_entries(
    files: Mapping[str, Path], opener: Opener, inputs: Inputs, expect: Sequence[StrPath]
) -> dict[str, Entry]:
    """By name. Only the last file that was read stays in memory."""
    opened, entries = functools.lru_cache(maxsize=1)(opener.open), {}

    def read(path: Path, place: int) -> ModelFile:
        return parts_of(opened(path), opener.target)[place]

    for file_name, path in files.items():
        whole = opened(path)
        try:
            parts = parts_of(whole, opener.target)
            if inputs.files:  # they are one part's
                parts = [sole_part(whole, opener.target)]
            for place, part in enumerate(parts):
                require_plain(part)
                name = part_name(file_name, part)
                ids = (
                    [f"{name}/{WHOLE}"]
                    if isinstance(part, Compiled)
                    else result_ids(name, Plan(part))
                )
                entries[name] = Entry(
                    part_name(str(path), part) if len(parts) > 1 else str(path),
                    connection_for(part, opener.target, opener.site, opener.timeout),
                    ids + [f"{name}/{EXPECT}"] * bool(expect),
                    preparation.fingerprint(part, inputs),
                    functools.partial(read, path, place),
                )
                if expect:
                    list(sources.rows(expect, part.outputs, "output"))
        except NpuvetError as error:
            raise NpuvetError(f"{path}: {error}") from None
    return entries

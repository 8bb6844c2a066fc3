"""Reads the folder of a run, be it finished, killed or still going."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from npuvet.errors import NpuvetError
from npuvet.judge import fuzz
from npuvet.judge.accuracy import Accuracy
from npuvet.judge.check import WHOLES, Check
from npuvet.judge.grouping import groups
from npuvet.judge.load import Bench, Soak, Track
from npuvet.judge.run import Board, Group, Manifest, Run, SavedRun
from npuvet.store.folder import JOURNAL, MANIFEST, SUMMARY, TRACKS, culprit_folder
from npuvet.store.json_files import read_results, reading, versioned
from npuvet.store.records import read_as, read_track

_LOADS = {kind.command: kind for kind in (Soak, Bench)}
_CHECKS = {kind.command: kind for kind in (Check, Accuracy)}
_COMMANDS = (Run.command, fuzz.Fuzz.command, *_CHECKS, *_LOADS)
# A track without one of these would be read as one with no mismatch, no fallback or no runs.
_FIGURES = ("kinds", "fallen_back", "workers", "compared_runs", "runs_per_second", "latency")
_NOT_OF_EVERY_RUN = ("cases", "paths", "coverage")
_UNFINISHED = f"it was killed or is still going, as it has no {SUMMARY}."


@dataclass(frozen=True, kw_only=True)
class _Summary:
    seconds: float
    stopped: str | None
    cases: int = 0
    device_lost: bool = False
    cut_off: bool = False
    boards: Sequence[Board] = ()
    stale_baseline: Sequence[str] = ()
    groups: Sequence[Group] = ()
    rounding: Mapping[str, Sequence[str]] = field(default_factory=dict)
    paths: Mapping[str, str] = field(default_factory=dict)
    coverage: fuzz.Coverage = field(default_factory=fuzz.Coverage)


def read_run(folder: Path) -> SavedRun:
    """Raises NpuvetError for a folder that holds no run, or a damaged one."""
    manifest = _manifest(folder)
    # Before the results: the other way round, a run that ended meanwhile would seem whole.
    with reading(path := folder / SUMMARY):
        summary = read_as(_Summary, versioned(path)) if path.exists() else None
    is_begun = summary is not None or os.path.exists(folder / JOURNAL)
    results = read_results(folder / JOURNAL) if is_begun else []
    if summary is None:
        summary = _Summary(seconds=0, stopped=_UNFINISHED)
        if manifest.command == Run.command:
            with contextlib.suppress(NpuvetError):  # a later release has ids that this one has not
                summary = replace(summary, groups=groups(results))
        elif manifest.command == fuzz.Fuzz.command:
            summary = replace(summary, groups=fuzz.groups(results))
    elif len(results) < summary.cases:
        lost = f"its {JOURNAL} holds only {len(results):,} of its {summary.cases:,} results."
        summary = replace(summary, stopped=lost)

    fields: dict[str, Any] = {
        "target": manifest.target,
        "precision": manifest.settings.precision,
        "tolerance": manifest.settings.tolerance,
        "versions": manifest.versions,
        "results": results,
        **{key: value for key, value in vars(summary).items() if key not in _NOT_OF_EVERY_RUN},
    }
    if manifest.command in _LOADS:
        tracks = _tracks(folder / TRACKS)
        fields["results"] = results or [track.result for track in tracks]
        run: Run = _LOADS[manifest.command](**fields, tracks=tracks)
    elif manifest.command in _CHECKS:
        run = _check(_CHECKS[manifest.command], folder, summary.paths, fields)
    elif manifest.command == fuzz.Fuzz.command:
        run = fuzz.Fuzz(**fields, coverage=summary.coverage)
    else:
        run = Run(**fields)
    return SavedRun(folder=folder, manifest=manifest, run=run)


def _tracks(path: Path) -> list[Track]:
    with reading(path):
        tracks = versioned(path).get("tracks") if path.exists() else []
        records = read_as(list[dict[str, Any]], tracks)
        for key in (key for record in records for key in _FIGURES if key not in record):
            raise ValueError(f"a track has no `{key}`")
        return list(map(read_track, records))


def _check(
    kind: type[Check], folder: Path, paths: Mapping[str, str], fields: Mapping[str, Any]
) -> Check:
    paths = dict(paths)
    for result in fields["results"]:
        name = result.case.rsplit("/", 1 if result.op in WHOLES else 2)[0]
        paths.setdefault(name, name)
    saved = {name: str(culprit_folder(folder, name)) for name in paths}
    culprits = {name: path for name, path in saved.items() if os.path.isdir(path)}
    return kind(**fields, paths=paths, culprits=culprits)


def _manifest(folder: Path) -> Manifest:
    advice = (
        "Give the --out folder of `npuvet ops`, `fuzz`, `check`, `accuracy`, `soak` or `bench`."
    )
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise NpuvetError(f"{folder} {problem}. {advice}")
    path = folder / MANIFEST
    with reading(path):
        if not path.exists():
            raise NpuvetError(f"{folder} is not a run: it has no {MANIFEST}. {advice}")
        record = versioned(path)
        command = record.get("command")
        if isinstance(command, str) and command not in _COMMANDS:
            raise NpuvetError(
                f"{folder} is from `npuvet {command[:40]}`, which has no report. {advice}"
            )
        return read_as(Manifest, record)

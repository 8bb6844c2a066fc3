"""The `report` job: one saved run as a page, or what changed between two."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.files import StrPath, write_whole
from npuvet.jobs import given
from npuvet.judge.changes import changes
from npuvet.judge.run import SavedRun
from npuvet.reports.comparison import Comparison
from npuvet.reports.page.render import comparison_page, run_page
from npuvet.store.folder import JOURNAL, MANIFEST, SUMMARY, TRACKS
from npuvet.store.reading import read_run


@dataclass(frozen=True)
class Report:
    saved: SavedRun
    page: Path


@given.public
def write_report(folder: StrPath, *, out: StrPath | None = None) -> Report:
    """Write a run's page, as `npuvet report DIR` does: to `report.html` in it, or to `out`."""
    saved = read_run(Path(folder))
    page = Path(folder, "report.html") if out is None else Path(out)
    _write(page, run_page(saved), saved)
    return Report(saved, page)


@given.public
def compare_runs(old: StrPath, new: StrPath, *, out: StrPath | None = None) -> Comparison:
    """Compare two runs, as `npuvet report OLD NEW` does. With `out`, write the page there."""
    before, after = read_run(Path(old)), read_run(Path(new))
    if before.run.command != after.run.command:
        raise NpuvetError(
            f"{old} is from `npuvet {before.run.command}` and {new} from "
            f"`npuvet {after.run.command}`. Compare two runs of the same command."
        )
    comparison = Comparison(before, after, changes(before.run.results, after.run.results))
    if out is not None:
        _write(Path(out), comparison_page(comparison), before, after)
    return comparison


def _write(page: Path, html: str, *runs: SavedRun) -> None:
    sources = [
        saved.folder / name for saved in runs for name in (MANIFEST, JOURNAL, SUMMARY, TRACKS)
    ]
    if os.path.realpath(page) in map(os.path.realpath, sources):
        raise NpuvetError(f"{page} is one of the run's own files. Name another with --out FILE.")
    with contextlib.suppress(OSError):  # the write will tell
        page.parent.mkdir(parents=True, exist_ok=True)
    write_whole(page, html.encode(), cure=" Name another file with --out FILE.")

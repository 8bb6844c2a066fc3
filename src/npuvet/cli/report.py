"""`npuvet report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import options
from npuvet.printable import printable


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out folder of a run.")],
    new: Annotated[
        Path | None, typer.Argument(metavar="[NEW]", help="A later run, to compare with it.")
    ] = None,
    out: Annotated[
        Path | None,
        options.option(
            metavar="FILE", help="The page to write, if not DIR/report.html or NEW/changes.html."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a run as an HTML page, or compare two runs.

    With two, the exit status is 1 if a case broke or began to fall back.

    \b
    Example:
      npuvet report yesterday today
    """
    if new is None:
        _describe(folder, out, as_json)
    else:
        _compare(folder, new, out or new / "changes.html", as_json)


def _describe(folder: Path, out: Path | None, as_json: bool) -> None:
    from npuvet.reports.notices import untested

    written = npuvet.write_report(folder, out=out)
    run, verdict = written.saved.run, written.saved.verdict
    if as_json:
        about = {"command": run.command, "target": run.target, "stopped": run.stopped}
        options.print_json(
            {"page": str(written.page), "verdict": verdict, "counts": run.counts, **about}
        )
        return
    if run.stopped:
        _say(f"The run is incomplete: {run.stopped}")
    word = untested(run) if run.exit_status == 2 and not (run.stopped or run.cut_off) else verdict
    _say(f"{word.upper()}: {run.tally or 'no results'} on {run.target}", f"Wrote {written.page}")


def _compare(old: Path, new: Path, page: Path, as_json: bool) -> None:
    from npuvet.reports.comparison import comparison_lines, comparison_record

    comparison = npuvet.compare_runs(old, new, out=page)
    if as_json:
        options.print_json({"page": str(page), **comparison_record(comparison)})
    else:
        _say(*comparison_lines(comparison))
        _say(f"{comparison.verdict.upper()}: {comparison.tally}", f"Wrote {page}")
    sys.exit(comparison.exit_status)


def _say(*lines: str) -> None:
    for line in lines:
        print(printable(line, one_line=True))

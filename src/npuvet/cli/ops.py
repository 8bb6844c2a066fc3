"""`npuvet ops`."""

import functools
import gc
import re
from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import options
from npuvet.cli.ending import see_through
from npuvet.cli.options import option
from npuvet.errors import NpuvetError

_TARGET = "xnnpack"


def ops(
    *,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID...", help="Cases to run, in place of a suite.")
    ] = None,
    target: options.Target = _TARGET,
    suite: Annotated[
        str | None, option(metavar="NAME", help="quick (the default), full, teflon or opencl.")
    ] = None,
    pattern: Annotated[
        str | None, option("-k", metavar="REGEX", help="Only the cases whose id has a match.")
    ] = None,
    shard: Annotated[str, option(metavar="K/N", help="Only the Kth of N parts.")] = "1/1",
    seed: Annotated[int, option(metavar="N", help="Draw other cases to the same plan.")] = 0,
    duration: Annotated[
        str | None,
        option("--duration", "--for", metavar="TIME", help="Draw fresh cases this long: 10m."),
    ] = None,
    list_only: Annotated[bool, option("--list", help="Print the ids and run nothing.")] = False,
    criteria: options.Criteria,
    jobs: Annotated[
        int | None,
        option(
            "--jobs", "-j", metavar="N", help="Cases at a time: one a core up to 8, or one a board."
        ),
    ] = None,
    fail_fast: options.FailFast = False,
    shrink: Annotated[
        str, typer.Option(metavar="TIME", help="Time to spend on shrinking failures.")
    ] = "10s",
    where: options.Boards,
    cluster: Annotated[
        str | None, option(metavar="ADDRESS", help="Run the cases on this Dask cluster.")
    ] = None,
    cache: Annotated[
        Path | None, option(metavar="DIR", help="Keep expected values here, for a slow host.")
    ] = None,
    cache_size: Annotated[float, typer.Option(metavar="MB", help="The cache's limit.")] = 4096,
    matrix: Annotated[
        bool, option("--matrix", help="Show what the target takes, refuses and gets wrong.")
    ] = False,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Judge generated cases against exact arithmetic.

    \b
    Example:
      npuvet ops --target delegate:path=libteflon.so -k conv2d/int8
    """
    gc.set_threshold(20000)  # as in the workers: a suite is many objects, and next to no cycles
    from npuvet.reports.terminal import TerminalReport, plain_console
    from npuvet.store.records import run_record

    selection = npuvet.Selection(
        ids=ids or (), suite=suite, pattern=pattern, shard=_shard(shard), seed=seed
    )
    if list_only:
        listed = npuvet.list_cases(selection, target=target)
        if as_json:
            options.print_json({"cases": listed})
        else:
            print("\n".join(listed))
        return
    named = None if target == _TARGET else target
    repeat = where.to_repeat(named, criteria)
    report = TerminalReport(plain_console(stderr=as_json), repeat)
    job = functools.partial(
        npuvet.run_ops,
        selection,
        criteria,
        target=target,
        **where.keywords,
        cluster=cluster,
        jobs=jobs,
        duration=None if duration is None else options.seconds(duration),
        fail_fast=fail_fast,
        shrink=options.seconds(shrink),
        cache=cache,
        cache_megabytes=cache_size,
        out=out,
        resume=resume,
    )
    conclude = functools.partial(report.conclude, out=out, support=matrix)
    see_through(job, conclude, run_record if as_json else None, _untested, report.following())


def _untested(run: "npuvet.Run") -> str:
    reason = f" For one: {run.results[0].diagnosis}." if run.results else ""
    return f"nothing was tested, since the target ran no case itself.{reason}"


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found:
        raise NpuvetError(f"{text!r} is not a shard. Write it as K/N, such as 2/4.")
    return int(found[1]), int(found[2])

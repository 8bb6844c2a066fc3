"""`npuvet bench`."""

import functools
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.cli.ending import see_through
from npuvet.cli.options import option
from npuvet.errors import NpuvetError


def _limit(what: str) -> Any:
    return option(metavar="PERCENT", help=f"The same for {what}, or off.", under="With --baseline")


def bench(
    *,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file, or a case id.")],
    targets: Annotated[
        list[str] | None,
        options.target_option("What to time: see `npuvet targets`. Repeat it to compare."),
    ] = None,
    duration: Annotated[
        str, typer.Option(metavar="TIME", help="Time each target for this long.")
    ] = "3s",
    warmup: Annotated[
        str, typer.Option(metavar="TIME", help="Run this long before the timing.")
    ] = "0.5s",
    threads: Annotated[
        str, typer.Option(metavar="N[,N...]", help="Workers: throughput is timed for each number.")
    ] = "1,2",
    processes: model_options.Processes = False,
    baseline: Annotated[
        Path | None, option(metavar="DIR", help="Known times: an earlier --out.")
    ] = None,
    max_slowdown: Annotated[
        str, typer.Option(metavar="PERCENT", help="By how much p50 may pass the baseline's.")
    ] = "10%",
    max_tail_slowdown: Annotated[str | None, _limit("p99: 50%")] = None,
    max_load_slowdown: Annotated[str | None, _limit("the load: 50%")] = None,
    max_memory_growth: Annotated[str | None, _limit("peak memory: 10%")] = None,
    profile: Annotated[bool, option("--profile", help="Also tell the time of each op.")] = False,
    nondeterministic: model_options.Nondeterministic = False,
    inputs: model_options.Inputs,
    reference: model_options.Reference,
    no_reference: model_options.NoReference = False,
    criteria: options.LoadCriteria,
    where: options.Boards,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure load time, latency and throughput.

    The outputs are checked meanwhile, so a fast wrong answer fails.

    \b
    Example:
      npuvet bench model.tflite -t xnnpack -t delegate:path=libteflon.so
    """
    from npuvet.reports.load_terminal import LoadReport
    from npuvet.reports.terminal import plain_console
    from npuvet.store.records import bench_record

    schedule = npuvet.Schedule(
        duration=options.seconds(duration),
        warmup=options.seconds(warmup),
        workers=_counts(threads),
        processes=processes,
    )
    report = LoadReport(plain_console(stderr=as_json), out)
    job = functools.partial(
        npuvet.bench_model,
        model,
        inputs,
        replace(criteria, baseline=baseline),
        schedule,
        targets=targets or (),
        max_slowdown=options.percent(max_slowdown),
        max_tail_slowdown=_percent(max_tail_slowdown),
        max_load_slowdown=_percent(max_load_slowdown),
        max_memory_growth=_percent(max_memory_growth),
        profile=profile,
        nondeterministic=nondeterministic,
        reference=reference,
        use_reference=not no_reference,
        **where.keywords,
        out=out,
    )
    see_through(
        job,
        report.conclude,
        bench_record if as_json else None,
        model_options.untested,
        report.following(),
    )


def _counts(text: str) -> list[int]:
    if not re.fullmatch(r"\s*[0-9]{1,9}(\s*,\s*[0-9]{1,9})*\s*", text):
        raise NpuvetError(f"{text!r} is not numbers of workers. Write them as 4, or as 1,2,4.")
    return list(map(int, text.split(",")))


def _percent(text: str | None) -> float | None:
    if text is None:
        return None
    return math.inf if text.strip().lower() == "off" else options.percent(text)

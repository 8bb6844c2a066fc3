"""`npuvet soak`."""

import functools
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.cli.ending import see_through
from npuvet.cli.options import option


def soak(
    *,
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", help="Files, folders or case ids, run at once."),
    ],
    target: model_options.Target = None,
    threads: Annotated[int, typer.Option(metavar="N", help="Workers for each model.")] = 2,
    duration: Annotated[
        str | None,
        option(metavar="TIME", help="Run for this long, such as 8h. Without --runs, 60s."),
    ] = None,
    runs: Annotated[
        int | None, option(metavar="N", help="Stop after so many runs of each model.")
    ] = None,
    processes: model_options.Processes = False,
    lock: Annotated[
        bool, option("--lock", help="Let one worker into the device at a time.")
    ] = False,
    reload: Annotated[int, option(metavar="N", help="Load the model anew every N runs.")] = 0,
    nondeterministic: model_options.Nondeterministic = False,
    fail_fast: options.FailFast = False,
    fail_on_leak: Annotated[
        bool, option("--fail-on-leak", help="Fail if memory or open files grow steadily.")
    ] = False,
    inputs: model_options.Inputs,
    reference: model_options.Reference,
    no_reference: model_options.NoReference = False,
    criteria: options.LoadCriteria,
    where: options.Boards,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Run models under load, and check every output.

    \b
    Example:
      npuvet soak model.tflite -t delegate:path=libteflon.so --duration 8h
    """
    from npuvet.reports.load_terminal import LoadReport
    from npuvet.reports.terminal import plain_console
    from npuvet.store.records import soak_record

    stress = npuvet.Stress(
        workers=threads,
        duration=None if duration is None else options.seconds(duration),
        runs=runs,
        processes=processes,
        lock=lock,
        reload=reload,
        nondeterministic=nondeterministic,
        fail_fast=fail_fast,
        fail_on_leak=fail_on_leak,
    )
    report = LoadReport(plain_console(stderr=as_json), out)
    job = functools.partial(
        npuvet.soak_models,
        models,
        inputs,
        criteria,
        stress,
        reference=reference,
        use_reference=not no_reference,
        target=target,
        **where.keywords,
        out=out,
    )
    see_through(
        job,
        report.conclude,
        soak_record if as_json else None,
        model_options.untested,
        report.following(),
    )

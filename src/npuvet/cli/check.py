"""`npuvet check`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.cli.ending import see_through

_UNTESTED = (
    "no model was tested whole: the target did not run it, or nothing could judge some of it."
)


def check(
    *,
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="Model files, or folders of them.")
    ],
    target: model_options.Target = None,
    inputs: model_options.CheckedInputs,
    expect: Annotated[
        list[str] | None,
        options.option(metavar="FILE", help="Saved outputs to compare with, given as --input is."),
    ] = None,
    ops: Annotated[
        list[str] | None,
        options.option(metavar="LIST", help="Only these ops: indices, ranges, types or names."),
    ] = None,
    gates: model_options.Gates,
    reference: model_options.Reference,
    criteria: options.ModelCriteria,
    jobs: Annotated[
        int | None,
        options.option(
            "--jobs", "-j", metavar="N", help="Workers on each device: 1, or up to 4 on a CPU."
        ),
    ] = None,
    fail_fast: options.FailFast = False,
    where: options.Boards,
    cluster: options.Cluster = None,
    cache: options.Cache = None,
    cache_size: options.CacheSize = options.CACHE_MEGABYTES,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Judge real models, and name the first wrong op.

    \b
    Example:
      npuvet check model.tflite -t delegate:path=libteflon.so --out checked
    """
    from npuvet.reports.terminal import TerminalReport, plain_console
    from npuvet.store.records import check_record

    repeat = where.to_repeat(target, criteria)
    report = TerminalReport(plain_console(stderr=as_json), repeat)
    job = functools.partial(
        npuvet.check_models,
        models,
        inputs,
        criteria,
        expect=expect or (),
        ops=[word.strip() for each in ops or () for word in each.split(",")],
        gates=gates,
        reference=reference,
        target=target,
        **where.keywords,
        cluster=cluster,
        jobs=jobs,
        fail_fast=fail_fast,
        cache=cache,
        cache_megabytes=cache_size,
        out=out,
        resume=resume,
    )
    see_through(
        job,
        report.conclude_check,
        check_record if as_json else None,
        lambda _: _UNTESTED,
        report.following(),
    )

"""`npuvet check`."""

from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.cli.ending import see_through

_UNTESTED = "no model was tested whole: the target did not run it, or nothing could judge it."


def check(
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="Model files, or folders of them.")
    ],
    target: model_options.Target = None,
    files: model_options.Files = None,
    count: model_options.Count = None,
    seed: model_options.Seed = 0,
    shapes: model_options.Shapes = None,
    mean: model_options.Mean = None,
    std: model_options.Std = None,
    expect: Annotated[
        list[str] | None,
        options.option(metavar="FILE", help="Saved outputs to compare with, given as --input is."),
    ] = None,
    source: model_options.Source = None,
    matches: model_options.Matches = None,
    bits: model_options.Bits = None,
    precision: options.Precision = options.PRECISION,
    tolerance: options.Tolerance = 0,
    no_fallback: options.NoFallback = False,
    baseline: options.Baseline = None,
    skips: options.Skips = None,
    flakes: options.Flakes = None,
    fail_fast: options.FailFast = False,
    timeout: options.Timeout = options.TIMEOUT,
    python: options.Python = None,
    on: options.On = None,
    env: options.Env = None,
    recover: options.Recover = None,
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

    inputs = model_options.inputs(files, shapes, mean, std, count, seed)
    criteria = npuvet.Criteria(
        precision=precision,
        tolerance=tolerance,
        no_fallback=no_fallback,
        baseline=baseline,
        skips=skips,
        flakes=flakes,
    )
    repeat = options.to_repeat(target, python, env, precision, tolerance, timeout)
    report = TerminalReport(plain_console(stderr=as_json), repeat)

    def job() -> npuvet.Check:
        with report.following() as progress:
            return npuvet.check_models(
                models,
                inputs,
                criteria,
                expect=expect or (),
                reference=model_options.reference(source, matches, bits),
                target=target,
                python=python,
                lab=options.lab(on, env, recover),
                timeout=timeout,
                fail_fast=fail_fast,
                out=out,
                resume=resume,
                progress=progress,
            )

    see_through(job, report.conclude_check, check_record if as_json else None, lambda _: _UNTESTED)

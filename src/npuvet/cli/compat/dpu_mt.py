"""`npuvet compat dpu-mt`: the command line of Vitis AI's `test_dpu_runner_mt`."""

import contextlib
import functools
import os
import re
from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.cli.ending import see_through
from npuvet.errors import NpuvetError

_STEPS = ("COPY_INPUT", "COPY_OUTPUT", "ENABLE_MEMCMP")


def dpu_mt(
    *,
    xmodel: Annotated[Path, typer.Argument(metavar="XMODEL", help="A compiled model.")],
    subgraph: Annotated[
        str, typer.Argument(metavar="SUBGRAPH", help="A name, or k_0 for an index.")
    ],
    threads: Annotated[int, typer.Argument(metavar="THREADS", help="How many runners.")],
    reference: model_options.Source,
    where: options.Boards,
) -> None:
    """Stand in for Vitis AI's test_dpu_runner_mt.

    It reads SLEEP_MS, NUM_OF_REF, SAME_INPUT, COPY_INPUT, COPY_OUTPUT, ENABLE_MEMCMP,
    THREAD_ADD_LOCK, SAVE_INPUT_TO_FILE, SAVE_ERROR_OUTPUT_TO_FILE and DEBUG_TEST.

    \b
    Example:
      SLEEP_MS=10000 npuvet compat dpu-mt resnet50.xmodel k_0 4
    """
    from npuvet.jobs.compat import dpu
    from npuvet.jobs.models import Opener
    from npuvet.link.lab import sole_site
    from npuvet.reports.load import progress_line
    from npuvet.reports.load_terminal import LoadReport
    from npuvet.reports.terminal import plain_console

    duration = max(_number("SLEEP_MS", 60_000), 1) / 1000
    settings = dpu.Settings(
        stress=npuvet.Stress(workers=threads, duration=duration, lock=_is_on("THREAD_ADD_LOCK")),
        inputs=_number("NUM_OF_REF", 4),
        same_input=_is_on("SAME_INPUT"),
        compares=all(_number(name, 1) for name in _STEPS),
        saves_inputs=_is_on("SAVE_INPUT_TO_FILE"),
        saves_errors=_is_on("SAVE_ERROR_OUTPUT_TO_FILE"),
    )
    if not settings.inputs:
        raise NpuvetError("NUM_OF_REF must be 1 or more.")
    console, is_verbose = plain_console(stderr=True), _is_on("DEBUG_TEST")
    report = LoadReport(console, None, offers_out=False)
    site = sole_site(where.python, where.lab)
    opener = Opener(None, reference, site, where.timeout)
    if not settings.compares:
        console.print(f"Only the first outputs are checked: that takes {', '.join(_STEPS)}.")
    if is_verbose:
        console.print(settings)
    every_line = contextlib.nullcontext(lambda run: console.print(progress_line(run)))

    def conclude(soak: npuvet.Soak) -> None:
        report.conclude(soak)
        (track,) = soak.tracks
        frames = sum(point.runs for point in track.timeline) * track.batch
        rate = track.runs_per_second * track.batch
        console.print(f"FPS= {rate:g} number_of_frames= {frames} time= {track.seconds:g} seconds.")

    job = functools.partial(dpu.soak_subgraph, xmodel, subgraph, settings, opener)
    following = every_line if is_verbose else report.following()
    see_through(job, conclude, None, model_options.untested, following)


def _number(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not re.fullmatch("[0-9]{1,12}", text):
        raise NpuvetError(f"{name} is {text[:40]!r}, and must be a whole number from 0 up.")
    return int(text)


def _is_on(name: str) -> bool:
    return bool(_number(name, 0))

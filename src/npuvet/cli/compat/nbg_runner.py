"""`npuvet compat nbg-runner`: the command line of TIM-VX's `nbg_runner`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.cli.ending import see_through


def nbg_runner(
    *,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A Network Binary Graph.")],
    target: model_options.Target = None,
    reference: model_options.Source,
    where: options.BoardsWithoutRecovery,
) -> None:
    """Stand in for TIM-VX's nbg_runner.

    Run Time is the median of warm, checked runs.

    \b
    Example:
      npuvet compat nbg-runner network_binary.nb
    """
    from npuvet.formats import reading
    from npuvet.reports.load_terminal import LoadReport
    from npuvet.reports.nbg_listing import listing, times
    from npuvet.reports.terminal import plain_console

    print("\n".join(listing(reading.read_any(file))), flush=True)
    job = functools.partial(
        npuvet.bench_model,
        file,
        npuvet.Inputs(count=2),
        schedule=npuvet.Schedule(duration=0.5, warmup=0, workers=[1]),
        targets=[target],
        reference=reference,
        **where.keywords,
    )

    def conclude(bench: npuvet.Bench) -> None:
        for line in times(bench.tracks[0]):
            print(line, flush=True)
        LoadReport(plain_console(stderr=True), None, offers_out=False).verdicts(bench)

    see_through(job, conclude, None, model_options.untested)

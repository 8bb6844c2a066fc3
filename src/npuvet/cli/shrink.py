"""`npuvet shrink`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.printable import printable


def shrink(
    *,
    case: Annotated[
        str, typer.Argument(metavar="ID", help="A case that fails, or a culprit's folder.")
    ],
    target: model_options.Target = None,
    criteria: options.Allowance,
    duration: Annotated[
        str, typer.Option("--duration", "--for", metavar="TIME", help="Run for at most this long.")
    ] = "60s",
    where: options.Boards,
    out: Annotated[
        Path | None, options.option(metavar="DIR", help="Write a reproducer to this folder.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Find the smallest case that fails the same way.

    \b
    Example:
      npuvet shrink relu6/int8/input=70 --target tflite-micro
    """
    from npuvet.jobs.culprit_cases import BLOCKS
    from npuvet.jobs.shrink import ShrinkInterrupted
    from npuvet.reports.graphs import graph_lines
    from npuvet.reports.notices import on_board
    from npuvet.store.records import result_record

    try:
        shrunk = npuvet.shrink_case(
            case,
            criteria,
            target=target,
            **where.keywords,
            duration=options.seconds(duration),
            out=out,
        )
    except ShrinkInterrupted as interrupted:  # `main` gives the exit status
        shrunk = interrupted.shrunk
    if as_json:
        results = {"result": result_record(shrunk.result), "start": result_record(shrunk.start)}
        options.print_json({**vars(shrunk), **results})
        return
    lines = [*graph_lines(shrunk.case), *shrunk.result.diagnosis.splitlines()]
    found, own = shrunk.start.explanation, shrunk.result.explanation
    if found and found.cause and own and not own.cause:
        lines.append(f"cause, reproduced on the larger case: {found.cause}")
    if os.path.exists(case) and shrunk.result.op in BLOCKS:
        lines.append("this is a stock block that fails too. It need not have the culprit's cause.")
    ending = "" if shrunk.is_finished else "; a longer --duration may find a smaller one"
    lines.append(
        f"{shrunk.result.verdict} after {shrunk.tries:,} tries in {shrunk.seconds:.1f} s{ending}"
    )
    board = on_board(shrunk.result)
    words = where.to_repeat(target, criteria)
    lines.append(f"repeat: {shlex.join(['npuvet', 'ops', shrunk.case, *words, *board])}")
    if out:
        lines.append(f"reproducer: {out}")
    print(printable("\n  ".join([shrunk.case, *lines])))

"""`npuvet conform`."""

import sys
from typing import Annotated

import typer

import npuvet
from npuvet.cli import options
from npuvet.printable import printable


def conform(
    *,
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="As --target takes it: a name or a .py file.")
    ],
    criteria: options.Allowance,
    where: options.BoardsWithoutRecovery,
    as_json: options.Json = False,
) -> None:
    """Check that a target of your own does what npuvet counts on.

    \b
    Example:
      npuvet conform my_target.py
    """
    from npuvet.judge.verdict import FAILURES
    from npuvet.reports.check import details
    from npuvet.store.records import result_record

    found = npuvet.conform(target, criteria, **where.keywords)
    if as_json:
        options.print_json({"promises": {key: result_record(x) for key, x in found.items()}})
    for promise, result in () if as_json else found.items():
        print(printable("\n".join([f"{result.verdict.upper()} {promise}", *details(result)])))
    sys.exit(int(any(result.verdict in FAILURES for result in found.values())))

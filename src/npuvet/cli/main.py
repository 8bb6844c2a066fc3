"""The `npuvet` command: its subcommands, and how it ends."""

import functools
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from npuvet.cli.bench import bench
from npuvet.cli.case import case
from npuvet.cli.check import check
from npuvet.cli.compat.dpu_mt import dpu_mt
from npuvet.cli.compat.nbg_runner import nbg_runner
from npuvet.cli.compat.stm32 import stm32
from npuvet.cli.compat.teflon import teflon
from npuvet.cli.conform import conform
from npuvet.cli.inspect import inspect
from npuvet.cli.kernel import kernel
from npuvet.cli.ops import ops
from npuvet.cli.report import report
from npuvet.cli.run import run
from npuvet.cli.shrink import shrink
from npuvet.cli.simulator import simulator
from npuvet.cli.soak import soak
from npuvet.cli.split import split
from npuvet.cli.targets import targets
from npuvet.errors import NpuvetError
from npuvet.reports.text import printable
from npuvet.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _printing(command: Callable[..., None]) -> Callable[..., None]:
    """Gives trouble with stdout its own exit status. Typer's would be 1: "the target was wrong"."""

    @functools.wraps(command)
    def guarded(**options: object) -> None:
        try:
            try:
                command(**options)
            finally:
                sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush it again
            if isinstance(error, BrokenPipeError):
                sys.exit(128 + signal.SIGPIPE)
            raise NpuvetError(f"{error.filename or 'cannot go on'}: {error.strerror}.") from None

    return guarded


for command in (
    ops,
    case,
    shrink,
    inspect,
    run,
    check,
    split,
    soak,
    bench,
    kernel,
    report,
    targets,
    conform,
    simulator,
):
    app.command()(_printing(command))
compat = typer.Typer(no_args_is_help=True, help="Stand in for a program that npuvet replaces.")
compat.command(context_settings={"ignore_unknown_options": True})(_printing(teflon))
for front in (dpu_mt, nbg_runner, stm32):
    compat.command()(_printing(front))
app.add_typer(compat, name="compat")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"npuvet {__version__}")
        raise typer.Exit


@app.callback()
def _npuvet(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Prove a neural-network accelerator right or wrong against exact arithmetic.

    Exit status: 0 if all was as expected; 1 if the target was wrong, crashed, hung or changed;
    2 for bad usage or input, a target that cannot start, or nothing tested.
    """


def main() -> None:
    received: list[int] = []

    def interrupt(number: int, _: object) -> NoReturn:
        received.append(number)
        raise KeyboardInterrupt

    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be outside the locale's alphabet
        sys.stdout.reconfigure(errors="backslashreplace")
    # A CI runner ends a job with SIGTERM, and should get the same files as from Ctrl-C.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    try:
        app(prog_name="npuvet")
    except NpuvetError as error:
        print(f"npuvet: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    finally:
        if received:
            sys.exit(128 + received[0])

"""`npuvet compat stm32`: the variables, files and lines of TVM's STM32 test program."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.errors import NpuvetError
from npuvet.printable import printable


def _folder(variable: str, help: str) -> Any:
    return typer.Option(envvar=variable, metavar="DIR", help=help, show_default=False)


def stm32(
    *,
    model: Annotated[
        Path | None,
        typer.Argument(envvar="MODEL_PATH", metavar="MODEL", help="A folder of C, or a library."),
    ] = None,
    images: Annotated[Path | None, _folder("IMAGE_PATH", "Where 00.raw to 09.raw are.")] = None,
    build: Annotated[Path | None, _folder("BUILD_PATH", "Where tvm_results.txt goes.")] = None,
    tvm: Annotated[Path | None, _folder("TVM_PATH", "TVM's sources, for their headers.")] = None,
    target: options.Target = "c",
    reference: model_options.Source,
    where: options.BoardsWithoutRecovery,
) -> None:
    """Stand in for TVM's STM32 test program and its Makefile.

    It judges nothing.

    \b
    Example:
      IMAGE_PATH=images BUILD_PATH=build npuvet compat stm32 mnist_gen
    """
    from npuvet.jobs.compat import stm32 as job
    from npuvet.jobs.models import Opener
    from npuvet.link.lab import sole_site
    from npuvet.link.matching import connection_for

    if model is None or images is None or build is None:
        given = {"MODEL_PATH": model, "IMAGE_PATH": images, "BUILD_PATH": build}
        unset = " and ".join(name for name, value in given.items() if value is None)
        raise NpuvetError(f"set {unset}, or see --help for the arguments that do the same.")

    def say(line: str) -> None:
        print(printable(line, one_line=True), flush=True)

    job.clear(build)
    site = sole_site(where.python, where.lab)
    opener = Opener(target, reference, site, where.timeout)
    network = opener.open_c(model, job.header_folders(tvm))
    for line in job.listing(network):
        say(line)
    try:
        job.run_images(
            network, connection_for(network, target, site, where.timeout), images, build, say
        )
    except npuvet.DeviceError as error:
        say(f"E: AI error: ai_run - {error}")
        say("Error running.")
        sys.exit(1)
    say("Releasing the network(s)...")

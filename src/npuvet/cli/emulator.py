"""`npuvet emulator`."""

from typing import Annotated

import typer

from npuvet.cli import options
from npuvet.printable import printable


def emulator(
    packages: Annotated[
        list[str] | None,
        typer.Argument(metavar="PACKAGE...", help="More runtimes for pip, as in onnxruntime."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Set up QEMU and an aarch64 Python, to test Arm kernels.

    It needs micromamba, mamba or conda, and downloads about 1 GB from conda-forge and PyPI into
    your data folder, or into $NPUVET_EMULATOR. LiteRT is always installed. Afterwards, any command
    takes --emulate CORE.

    \b
    Example:
      npuvet emulator iree-base-runtime
    """
    from npuvet.jobs.emulator import set_up_emulator
    from npuvet.link.emulator import cores

    folder = set_up_emulator(packages or ())
    if as_json:
        options.print_json({"folder": str(folder), "cores": cores()})
    else:
        print(printable(f"The emulator is in {folder}. --emulate takes {', '.join(cores())}."))

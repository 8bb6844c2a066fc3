"""`npuvet simulator`."""

from pathlib import Path
from typing import Annotated

import typer

from npuvet.cli import options
from npuvet.printable import printable


def simulator(
    wheel: Annotated[Path, typer.Argument(metavar="WHEEL", help="VeriSilicon's acuitylite wheel.")],
    as_json: options.Json = False,
) -> None:
    """Unpack VeriSilicon's simulator, to run .nb graphs on x86-64.

    It is the vendor's closed software, and no part of npuvet. It goes to your data folder, or to
    $NPUVET_SIMULATOR. Fetch the wheel with:

    \b
    pip download --no-deps --only-binary :all: --python-version 3.10 \\
      acuitylite==6.57.1

    \b
    Example:
      npuvet simulator acuitylite-*.whl
    """
    from npuvet.jobs.simulator import unpack_simulator

    folder = unpack_simulator(wheel)
    if as_json:
        options.print_json({"folder": str(folder)})
    else:
        print(printable(f"The simulator is in {folder}. The openvx target will find it there."))

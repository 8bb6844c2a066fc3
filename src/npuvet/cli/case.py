"""`npuvet case`."""

from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import options
from npuvet.printable import printable


def case(
    case_id: Annotated[str, typer.Argument(metavar="ID", help="As `npuvet ops --list` prints it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("case"),
    precision: options.Precision = options.PRECISION,
    format: Annotated[str, typer.Option(metavar="NAME", help="tflite or onnx.")] = "tflite",
    as_json: options.Json = False,
) -> None:
    """Write one case: its model, inputs and expected values.

    \b
    Example:
      npuvet case add/int8/a=1x8x8x3/b=3 --out add
    """
    files = [
        str(path) for path in npuvet.write_case(case_id, out, precision=precision, format=format)
    ]
    if as_json:
        options.print_json({"files": files})
    else:
        print(printable("\n".join(files)))

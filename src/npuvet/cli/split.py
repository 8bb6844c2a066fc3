"""`npuvet split`."""

from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.reports.text import printable


def split(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite or .onnx file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    shapes: model_options.Shapes = None,
    as_json: options.Json = False,
) -> None:
    """Write each op of a model as a model of its own.

    \b
    Example:
      npuvet split mobilenet.tflite --out models/mobilenet
    """
    files = npuvet.split_model(model, out, shapes=model_options.read_shapes(shapes))
    if as_json:
        options.print_json({"files": list(map(str, files))})
    else:
        print(printable(f"Wrote {len(files):,} models to {out}."))

"""`npuvet split`."""

from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.printable import printable


def split(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite or .onnx file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    shapes: model_options.Shapes = None,
    mesa: Annotated[
        str, typer.Option(metavar="AGE", help="old, or new for present Mesa's layout.")
    ] = "old",
    as_json: options.Json = False,
) -> None:
    """Write each op of a model as a model of its own.

    \b
    Example:
      npuvet split mobilenet.tflite --out models/mobilenet
    """
    sizes = model_options.read_shapes(shapes)
    files = npuvet.split_model(model, out, shapes=sizes, new_mesa=options.is_new_mesa(mesa))
    if as_json:
        options.print_json({"files": list(map(str, files))})
    else:
        print(printable(f"Wrote {len(files):,} models to {out}."))

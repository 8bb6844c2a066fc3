"""`npuvet inspect`."""

import sys
from typing import Annotated

import npuvet
from npuvet.cli import model_options, options
from npuvet.printable import printable


def inspect(
    *,
    model: model_options.Model,
    shapes: model_options.Shapes = None,
    target: Annotated[
        str | None, options.target_option("Also show what this target takes.")
    ] = None,
    reference: model_options.Source,
    where: options.BoardsWithoutRecovery,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, quantization, ops and memory.

    \b
    Example:
      npuvet inspect model.tflite --target delegate:path=libteflon.so
    """
    from npuvet.reports.inspection import lines, record

    sizes = model_options.read_shapes(shapes)
    found = npuvet.inspect_model(
        model, shapes=sizes, reference=reference, target=target, **where.keywords
    )
    if as_json:
        options.print_json(record(found))
    else:
        sys.stdout.writelines(f"{printable(line, one_line=True)}\n" for line in lines(found))
    if found.delegation and found.delegation.ending not in ("done", "refused"):
        sys.exit(1)

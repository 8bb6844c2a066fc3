"""`npuvet accuracy`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import model_options, options
from npuvet.cli.ending import see_through
from npuvet.cli.options import option


def accuracy(
    *,
    model: Annotated[Path, typer.Argument(metavar="QUANTIZED", help="A TFLite or ONNX model.")],
    source: Annotated[
        Path, option("--reference", metavar="SOURCE", help="The float model that it was made from.")
    ],
    matches: Annotated[
        list[str] | None,
        option("--match", metavar="COMPILED=SOURCE", help="Pair two tensors, if need be."),
    ] = None,
    target: model_options.Target = None,
    inputs: model_options.LabelledFiles,
    gates: model_options.Gates,
    layers: Annotated[bool, option("--layers", help="List every layer.")] = False,
    criteria: options.LoadCriteria,
    where: options.Boards,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Tell what quantization and the device each lose.

    It compares the float model, the quantized one in exact arithmetic and the device, by layer.

    \b
    Example:
      npuvet accuracy int8.tflite --reference float.tflite --input images
    """
    from npuvet.reports import accuracy_terminal
    from npuvet.reports.terminal import TerminalReport, plain_console
    from npuvet.store.records import accuracy_record

    console, repeat = plain_console(stderr=as_json), where.to_repeat(target, criteria)
    pairs = model_options.pairs_of(matches, "--match", "COMPILED=SOURCE")

    def job(progress: Callable[[None, int, int], None]) -> "npuvet.Accuracy":
        return npuvet.measure_accuracy(
            model,
            npuvet.Reference(source, matches=pairs),
            inputs,
            criteria,
            gates,
            target=target,
            **where.keywords,
            out=out,
            progress=functools.partial(progress, None),
        )

    see_through(
        job,
        functools.partial(accuracy_terminal.conclude, console, repeat, in_full=layers),
        accuracy_record if as_json else None,
        lambda _: "the device was not judged: it did not run the model, or nothing could judge it.",
        TerminalReport(console, repeat).following(),
    )

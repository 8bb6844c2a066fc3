"""`npuvet run`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import npuvet
from npuvet.cli import model_options, options
from npuvet.errors import NpuvetError
from npuvet.printable import printable


def run(
    *,
    model: model_options.Model,
    inputs: model_options.Files,
    target: model_options.Target = None,
    raw: Annotated[bool, options.option("--raw", help="Leave outputs quantized.")] = False,
    top: Annotated[
        int | None, options.option(metavar="K", help="Show the K greatest scores.")
    ] = None,
    labels: Annotated[
        Path | None, options.option(metavar="FILE", help="The classes' names, one on each line.")
    ] = None,
    out: Annotated[
        Path | None, options.option(metavar="DIR", help="Write an .npz here for each input.")
    ] = None,
    text: Annotated[bool, options.option("--text", help="Write text, and not .npz.")] = False,
    reference: model_options.Source,
    where: options.Boards,
    as_json: options.Json = False,
) -> None:
    """Run a model on your files, and show or save its outputs.

    It judges nothing.

    \b
    Example:
      npuvet run mobilenet.tflite --input cat.jpg --labels labels.txt
    """
    from npuvet.files import require_empty
    from npuvet.reports import outputs, scores
    from npuvet.reports.load import counter
    from npuvet.reports.steps import feeding_facts

    if top is not None and top < 1:
        raise NpuvetError("--top takes a number from 1 up.")
    if text and out is None:
        raise NpuvetError("--text needs an --out folder to write to.")
    names = scores.Labels.read(labels) if labels else None
    if out:
        require_empty(out)
    try:
        inference = npuvet.run_model(
            model, inputs, raw=raw, reference=reference, target=target, **where.keywords
        )
    except npuvet.DeviceError as error:
        print(f"npuvet: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    written = outputs.write(inference, out, as_text=text) if out else []

    records = [(each.name, scores.records(each, top, names)) for each in inference.outputs]
    if inference.fallen_back:
        kinds = ", ".join(Counter(inference.fallen_back))
        print(printable(f"npuvet: {kinds} fell back to the CPU."), file=sys.stderr)
    if inference.left_out:
        print(printable(f"npuvet: not run: {', '.join(inference.left_out)}."), file=sys.stderr)
    if inference.stepping and not as_json:
        for heading, said in feeding_facts(inference.stepping):
            print(printable(f"npuvet: {heading}: {said}", one_line=True), file=sys.stderr)
    if inference.counters and not as_json:
        said = ", ".join(" ".join(counter(*each)) for each in inference.counters.items())
        print(printable(f"npuvet: measured: {said}"), file=sys.stderr)
    if as_json:
        each = [{"input": name, "outputs": listed} for name, listed in records]
        options.print_json(
            {**inference.record(), "outputs": each, "files": list(map(str, written))}
        )
    elif inference.tokens and not (top or names):
        print(printable(inference.text or " ".join(map(str, inference.tokens))))
    else:
        lines = (line for name, listed in records for line in scores.lines(name, listed))
        sys.stdout.writelines(f"{printable(line, one_line=True)}\n" for line in lines)

"""The options of the commands that take a real model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Optional

import typer

import npuvet
from npuvet.cli.groups import OptionGroup
from npuvet.cli.options import option, percent, target_option
from npuvet.errors import NpuvetError

_STEPS, _GATES = "With --steps", "Accuracy"

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model, or a compiled one.")]
Target = Annotated[
    str | None, target_option("What to test: see `npuvet targets`. By default the format's own.")
]
Shapes = Annotated[
    list[str] | None,
    option("--shape", metavar="[NAME=]1x128", help="The shape of an input that has free axes."),
]


def pairs_of(words: Sequence[str] | None, flag: str, form: str) -> dict[str, str]:
    pairs = {}
    for word in words or ():
        left, equals, right = (part.strip() for part in word.partition("="))
        if not equals or left in pairs:
            raise NpuvetError(f"{flag} takes {form}, once for each, and not {word!r}.")
        pairs[left] = right
    return pairs


def _reference(
    source: Annotated[
        Path | None,
        option("--reference", metavar="SOURCE", help="What a compiled model was made from."),
    ] = None,
    matches: Annotated[
        list[str] | None,
        option(
            "--match", metavar="COMPILED=SOURCE", help="Pair two tensors, where that is ambiguous."
        ),
    ] = None,
    bits: Annotated[
        int | None, option(metavar="N", help="The width to which a float source was quantized.")
    ] = None,
) -> "npuvet.Reference | None":
    pairs = pairs_of(matches, "--match", "COMPILED=SOURCE")
    if source is None and (pairs or bits is not None):
        raise NpuvetError("--match and --bits need a --reference.")
    return npuvet.Reference(source, matches=pairs, bits=bits) if source else None


def _inputs(
    files: Annotated[
        list[str] | None,
        option(
            "--input",
            "-i",
            metavar="[NAME=]FILE",
            help="A .npy, .npz, .pb, raw or image file, or a folder of them. May be repeated.",
        ),
    ] = None,
    count: Annotated[
        int | None,
        option(
            "--count", "-n", metavar="N", help="How many inputs: the first of --input, or drawn."
        ),
    ] = None,
    seed: Annotated[int, option(metavar="N", help="Draw other inputs.")] = 0,
    shapes: Shapes = None,
    mean: Annotated[
        str | None, option(metavar="N[,N...]", help="Subtract this from each value, or by channel.")
    ] = None,
    std: Annotated[str | None, option(metavar="N[,N...]", help="And then divide by this.")] = None,
    steps: Annotated[
        int | None, option(metavar="N", help="Feed a model its own state: a prefill, then N steps.")
    ] = None,
    carry: Annotated[
        list[str] | None,
        option(
            metavar="OUTPUT=INPUT",
            help="Pair state, where its names do not. May be repeated.",
            under=_STEPS,
        ),
    ] = None,
    prompt: Annotated[
        str | None,
        option(
            metavar="TEXT", help="Start from this, by the model's tokenizer.json.", under=_STEPS
        ),
    ] = None,
    context: Annotated[
        int | None,
        option(metavar="N", help="Keep a growing cache at N positions, as NPUs do.", under=_STEPS),
    ] = None,
    truth: Annotated[
        Path | None,
        option(metavar="FILE", help="Each input's class, if not its folder.", under=_GATES),
    ] = None,
    labels: Annotated[
        Path | None,
        option(metavar="FILE", help="The classes' names, one on each line.", under=_GATES),
    ] = None,
    scores: Annotated[
        str | None, option(metavar="OUTPUT", help="The one that scores the classes.", under=_GATES)
    ] = None,
) -> "npuvet.Inputs":
    return npuvet.Inputs(
        files=files or (),
        shapes=read_shapes(shapes),
        mean=_numbers(mean),
        std=_numbers(std),
        count=count,
        seed=seed,
        steps=steps,
        carry=pairs_of(carry, "--carry", "OUTPUT=INPUT"),
        prompt=prompt,
        context=context,
        truth=truth,
        labels=labels,
        scores=scores,
    )


def _least(what: str, metavar: str = "PERCENT") -> Any:
    return option(metavar=metavar, help=f"Fail below this {what}.", under=_GATES)


def _gates(
    min_snr: Annotated[float | None, _least("SNR", "DB")] = None,
    min_cosine: Annotated[float | None, _least("cosine", "N")] = None,
    min_top1: Annotated[str | None, _least("top-1 agreement")] = None,
    min_top5: Annotated[str | None, _least("top-5 agreement")] = None,
    min_accuracy: Annotated[str | None, _least("accuracy")] = None,
    max_flipped: Annotated[
        int | None, option(metavar="N", help="Fail if more inputs change class.", under=_GATES)
    ] = None,
) -> "npuvet.Gates":
    return npuvet.Gates(
        min_snr=min_snr,
        min_cosine=min_cosine,
        min_top1=_share(min_top1),
        min_top5=_share(min_top5),
        min_accuracy=_share(min_accuracy),
        max_flipped=max_flipped,
    )


def _share(text: str | None) -> float | None:
    """With no sign, 0.99 is 99%: nobody means a gate of less than 1%."""
    if text is None:
        return None
    number = percent(text)
    return number if number <= 1 and "%" not in text else round(number / 100, 12)


_CLASSES, _SEQUENCE = ("truth", "labels", "scores"), ("steps", "carry", "prompt", "context")
CheckedInputs = Annotated["npuvet.Inputs", OptionGroup(_inputs)]
Inputs = Annotated["npuvet.Inputs", OptionGroup(_inputs, without=_CLASSES)]
Files = Annotated["npuvet.Inputs", OptionGroup(_inputs, without=["seed", *_CLASSES])]
LabelledFiles = Annotated["npuvet.Inputs", OptionGroup(_inputs, without=["seed", *_SEQUENCE])]
Gates = Annotated["npuvet.Gates", OptionGroup(_gates)]
Reference = Annotated[Optional["npuvet.Reference"], OptionGroup(_reference)]
Source = Annotated[
    Optional["npuvet.Reference"], OptionGroup(_reference, without=["matches", "bits"])
]


def read_shapes(words: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for word in words or ():
        name, _, sizes = word.rpartition("=")
        parts = re.split(r"\s*[x,]\s*", sizes.lower().strip(" []()"))
        if not all(re.fullmatch("[0-9]{1,10}", part) for part in parts):
            raise NpuvetError(f"{word!r} is not a shape. Write it as 1x128, or as NAME=1x128.")
        if name in shapes:
            raise NpuvetError(f"two shapes are given for {name or 'all inputs'}. Use NAME=SHAPE.")
        shapes[name] = tuple(map(int, parts))
    return shapes


def _numbers(text: str | None) -> list[float]:
    try:
        return [] if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise NpuvetError(f"{text!r} is not a number, or numbers joined by commas.") from None


# What `soak` and `bench` share.
Processes = Annotated[
    bool, option("--processes", help="A process for each worker, even where threads would do.")
]
Nondeterministic = Annotated[
    bool, option("--nondeterministic", help="Hold outputs to the allowance, not bit for bit.")
]
NoReference = Annotated[
    bool, option("--no-reference", help="Trust the first outputs, and so start sooner.")
]


def untested(run: "npuvet.Run") -> str:
    return f"nothing was tested: {run.results[0].diagnosis.rstrip('.')}."

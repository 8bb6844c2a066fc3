"""Counts the ops of real models that npuvet computes itself, of all that compute values."""

import argparse
import contextlib
from collections import Counter
from pathlib import Path

import npuvet
from benchmarks.power_models import MissingError, minilm, piper
from npuvet.formats import reading
from npuvet.reference.answer import ReferenceOptions
from npuvet.reference.preparation import prepare
from npuvet.reference.reference_pass import ReferencePass
from npuvet.reference.runtimes import ReferenceRuntimes


def downloaded():
    files = ("model.onnx", "model_quantized.onnx", "model_q4.onnx")
    for fetch in (*(lambda name=name: minilm(name) for name in files), piper):
        try:
            yield fetch()
        except MissingError as error:
            print(f"Left out, since {error}.")


def measure(path, runtimes):
    """An op that only computes shapes or constants is left out, and so is a random draw."""
    model = prepare(path.name, reading.read(path), npuvet.Inputs(count=1), runtimes)
    exact, others = 0, Counter()
    for answer in ReferencePass(
        model.plan, model.samples, ReferenceOptions(bounded=True), runtimes
    ):
        step = answer.step
        if not (step.is_shape or step.is_constant or step.is_random):
            is_exact = not (answer.reference or answer.unjudged)
            exact += is_exact
            others.update([] if is_exact else [step.operation.kind])
    total = exact + others.total()
    print(
        f"{path.name}: {exact} of {total}, {exact / total:.1%}; others: {dict(others)}", flush=True
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exact_share", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="in place of MiniLM and Piper")
    with contextlib.closing(ReferenceRuntimes()) as runtimes:
        for path in parser.parse_args().models or downloaded():
            measure(path, runtimes)


if __name__ == "__main__":
    main()

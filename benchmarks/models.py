"""Checks real models on sound runtimes and over several seeds, and lists every failure.

The TFLite models are those in $NPUVET_MODELS. The ONNX ones are there too, or on Hugging Face.
"""

import argparse
import os
from collections import Counter
from pathlib import Path

import npuvet
from benchmarks.power_models import MissingError, minilm, piper

FOR_ONNX = ("onnxruntime", "onnx-ref", "openvino")
FOR_TFLITE = ("xnnpack", "litert-ref", "litert-cpu", "litert-gpu", "tflite-micro", "openvino")


def pairs():
    folder = os.environ.get("NPUVET_MODELS")
    for path in sorted(Path(folder).glob("*.tflite")) if folder else ():
        yield from ((path, target) for target in FOR_TFLITE)
    for fetch in (minilm, lambda: minilm("model_quantized.onnx"), piper):
        try:
            yield from ((fetch(), target) for target in FOR_ONNX)
        except MissingError as error:
            print(f"Left out, since {error}.")


def measure(path, target, seeds):
    verdicts, failures, seconds = Counter(), Counter(), 0
    for seed in seeds:
        check = npuvet.check_models([path], npuvet.Inputs(seed=seed), target=target)
        verdicts.update(model.verdict.value for model in check.models)
        failures.update(f"{x.case} {x.window or ''}" for x in check.results if x.unexpected)
        seconds += check.seconds / len(seeds)
    print(f"{path.name} on {target}: {dict(verdicts)}, {seconds:.0f} s each", flush=True)
    for case, count in failures.items():
        print(f"  {count} of {len(seeds)}: {case}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("words", nargs="*", help="only models or targets with all of these")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5), metavar="SEED")
    given = parser.parse_args()
    for path, target in pairs():
        if all(word in f"{path.name} {target}" for word in given.words):
            try:
                measure(path, target, given.seeds)
            except npuvet.NpuvetError as error:
                print(f"{path.name} on {target}: left out, since {error}")


if __name__ == "__main__":
    main()

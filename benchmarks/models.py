"""Checks each TFLite model in $NPUVET_MODELS on sound runtimes, where any alarm is a false one."""

import os
import sys
from collections import Counter

import npuvet

TARGETS = ("xnnpack", "litert-ref", "litert-cpu", "tflite-micro")


def main(folder):
    for target in TARGETS:
        check = npuvet.check_models([folder], npuvet.Inputs(count=100), target=target)
        assert check.ok
        verdicts = Counter(model.verdict.value for model in check.models)
        agreements = (each for result in check.results for each in result.agreements)
        worst = max(each.error / each.spread for each in agreements if each.spread)
        print(f"{target}: {dict(verdicts)} in {check.seconds:.0f} s, at worst {worst:.2f} spreads")


if __name__ == "__main__":
    if "NPUVET_MODELS" in os.environ:
        sys.exit(main(os.environ["NPUVET_MODELS"]))
    print("Left out, since NPUVET_MODELS names no folder of models.")

"""Quantizes one layer of a real model badly at a time, and compares with `qdq_loss_debug`."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import qdq_loss_debug

import npuvet
from benchmarks.power_models import MissingError, at_hand, download, minilm
from benchmarks.timing import compare
from npuvet.formats import reading
from npuvet.judge.losses import LOSSLESS_DB
from npuvet.reference.sequence.text import Tokenizer
from npuvet.suites import stimuli
from tests.accuracy import models

SENTENCES, MINILM_LAYERS = 64, 12
WEIGHTS = {"3 bits": models.coarse, "clipped weights": models.clipped}


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, folder, count=SENTENCES):
        self._feeds = (dict(np.load(Path(folder, f"{n}.npz"))) for n in range(count))

    def get_next(self):
        return next(self._feeds, None)


def sentences(folder):
    """From this project's manual."""
    fetch = partial(download, "Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    (folder / "tokenizer.json").write_bytes(at_hand("minilm_tokenizer.json", fetch).read_bytes())
    tokenizer, manual = Tokenizer(folder / "model.onnx"), Path(__file__).parents[1] / "docs"
    every = re.split(r"(?<=\.)\s+", (manual / "verdicts.md").read_text())
    (folder / "sentences").mkdir()
    for number, text in enumerate([x for x in every if 60 < len(x) < 200][:SENTENCES]):
        ids = np.array([list(filter(None, tokenizer.tokens(text)))])  # without its padding
        arrays = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        np.savez(folder / f"sentences/{number}.npz", **arrays)
    return folder / "sentences"


def trials(title, spoilt, source, inputs, targets):
    first = costliest = blamed = count = 0
    for count, (what, index, path) in enumerate(spoilt, 1):
        run = npuvet.measure_accuracy(path, source, inputs, target=targets[count % len(targets)])
        first += run.worst_op == index
        costliest += run.losses.costliest[0].index == index
        blamed += run.device_at_fault is not False
        if run.worst_op != index or run.device_at_fault is not False:
            print(f"  {what} in op {index}: {run.worst_op=}, {run.device_at_fault=}")
    print(
        f"{title}: of {count}, {first} lose most and {costliest} win most back; the goal is 95%. "
        f"The device was not cleared {blamed} times.",
        flush=True,
    )


def resnet(folder):
    path, source = at_hand("pretrainedResnet_quant.tflite"), at_hand("pretrainedResnet.tflite")
    network, bad = reading.read_any(path), folder / "bad.tflite"
    drawn = stimuli.generate(network, [network.inputs[0].shape], 32, 0, None)
    np.save(folder / "images.npy", np.concatenate([image for (image,) in drawn]))

    def spoilt():
        for index in (op.index for op in network.operations if op.macs):
            for what, change in WEIGHTS.items():
                yield what, index, models.with_weights(path, bad, index, change)
            for factor in (1 / 8, 16):
                yield (
                    f"{factor} times the range",
                    index,
                    models.with_range(path, bad, index, factor),
                )

    inputs = npuvet.Inputs(files=[folder / "images.npy"])
    trials("ResNet-8", spoilt(), source, inputs, ["xnnpack", "litert-cpu", "litert-ref"])


def transformer(folder):
    path = minilm("model_quantized.onnx")
    products = [n for n, x in enumerate(onnx.load(path).graph.node) if x.op_type == "MatMulInteger"]
    chosen = np.random.default_rng(0).choice(products, MINILM_LAYERS, replace=False).tolist()
    spoilt = (
        (what, index, models.with_weights(path, folder / "bad.onnx", index, WEIGHTS[what]))
        for what, index in zip([*WEIGHTS] * MINILM_LAYERS, chosen, strict=False)
    )
    trials("MiniLM", spoilt, minilm(), npuvet.Inputs(files=[sentences(folder)], count=4), [None])


def debugger(quantized, source, inputs, scratch):
    """As ONNX Runtime's own example uses it. It has no device to judge."""
    activations = []
    for path in (quantized, source):
        qdq_loss_debug.modify_model_output_intermediate_tensors(path, scratch)
        activations.append(qdq_loss_debug.collect_activations(scratch, Feeds(inputs)))
    qdq_loss_debug.compute_weight_error(qdq_loss_debug.create_weight_matching(source, quantized))
    matched = qdq_loss_debug.create_activation_matching(*activations)
    print(json.dumps(qdq_loss_debug.compute_activation_error(matched)))


def against_debugger(folder):
    source, inputs, path = minilm(), sentences(folder), folder / "qdq.onnx"
    quantization.quantize_static(source, path, Feeds(inputs, 16), op_types_to_quantize=["MatMul"])
    found = {}

    def timed(name, *words):
        started = time.perf_counter()
        done = subprocess.run([sys.executable, *words], capture_output=True, check=True)
        found[name] = json.loads(done.stdout)
        return time.perf_counter() - started

    own = ["-m", "npuvet", "accuracy", path, "--reference", source, "-i", inputs, "--json"]
    program = "import sys; from benchmarks.accuracy import debugger; debugger(*sys.argv[1:])"
    compare(
        f"seconds on {SENTENCES} sentences, of npuvet and of the debugger",
        partial(timed, "ours", *own),
        partial(timed, "theirs", "-c", program, path, source, inputs, folder / "shown.onnx"),
        "the goal is at most 1",
        rounds=3,
    )
    nodes, gaps = onnx.load(path).graph.node, []
    for layer in (x for x in found["ours"]["layers"] if x["range_used"] is not None):
        node = nodes[layer["index"]]
        name = node.input[0] if node.op_type == "QuantizeLinear" else node.output[0]
        if theirs := found["theirs"].get(name):
            pairs = (("activations_db", "qdq_err"), ("so_far_db", "xmodel_err"))
            gaps.append(
                [
                    abs(min(layer[ours], LOSSLESS_DB) - min(theirs[key], LOSSLESS_DB))
                    for ours, key in pairs
                ]
            )
    for what, each in zip(
        ("its activations' loss", "the loss so far"), np.transpose(gaps), strict=True
    ):
        apart = f"{np.median(each):.3f} dB apart, and at most {each.max():.3f}"
        print(f"{what}, in {len(each)} tensors: {apart}")


def main():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parts = {"resnet": resnet, "minilm": transformer, "debugger": against_debugger}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(parts))
    for name in parser.parse_args().names or parts:
        try:
            with tempfile.TemporaryDirectory() as folder:
                parts[name](Path(folder))
        except MissingError as error:
            print(f"{name}: left out, since {error}.")


if __name__ == "__main__":
    main()

"""Checks real models with state over 64 steps, and compares `bench` with a bare decode loop."""

import argparse
import os
import time

import numpy as np

import npuvet
from benchmarks import exports
from benchmarks.power_models import MissingError, at_hand
from benchmarks.timing import compare
from npuvet.reports.steps import error_facts

STEPS, PROMPT, SECONDS = 64, 8, 4
MODELS = {
    "distilgpt2": (exports.distilgpt2, "onnxruntime"),
    "whisper": (exports.whisper, "onnxruntime"),
    "smollm2-int4": (exports.smollm2_int4, "onnxruntime"),
    "smollm2-litert": (exports.smollm2_litert, "xnnpack"),
    "lstm": (lambda: at_hand("keras_lstm_mnist_ptq.tflite"), "litert-cpu"),
}


def check(name):
    fetch, target = MODELS[name]
    done = npuvet.check_models([fetch()], npuvet.Inputs(steps=STEPS), target=target)
    (model,) = done.models
    print(f"{name} on {target}: {model.verdict} in {done.seconds:.0f} s")
    for heading, said in error_facts(model.stepping):
        print(f"  {heading}: {said}", flush=True)


def bare_loop(session, least_seconds=SECONDS):
    """Steps a second of a greedy decode, as one writes it by hand."""
    inputs, outputs = session.get_inputs(), [each.name for each in session.get_outputs()]
    pasts = [name.replace("present", "past_key_values") for name in outputs[1:]]
    empty = {
        x.name: np.zeros((1, x.shape[1], 0, 64), np.float32) for x in inputs if x.name in pasts
    }
    has_positions, seconds, steps = any(x.name == "position_ids" for x in inputs), 0, 0
    while seconds < least_seconds:
        tokens, past, length = np.arange(100, 100 + PROMPT)[None], empty, 0
        for step in range(STEPS + 1):
            started, end = time.perf_counter(), length + tokens.size
            fed = {"input_ids": tokens, "attention_mask": np.ones((1, end), np.int64), **past}
            if has_positions:
                fed["position_ids"] = np.arange(length, end)[None]
            logits, *present = session.run(None, fed)
            tokens, past, length = (
                logits[:, -1:].argmax(-1),
                dict(zip(pasts, present, strict=True)),
                end,
            )
            seconds += (time.perf_counter() - started) * bool(step)
        steps += STEPS
    return steps / seconds


def warmed(session):
    """As in `bench`, the first run at each shape is not timed."""
    bare_loop(session, 1e-9)
    return session


def bench(path):
    inputs, schedule = npuvet.Inputs(steps=STEPS), npuvet.Schedule(duration=SECONDS, workers=[1])
    done = npuvet.bench_model(path, inputs, schedule=schedule, use_reference=False)
    assert done.ok
    return done.tracks[0].timing.steps_per_second


def speed():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    for name in ("distilgpt2", "smollm2-int4"):
        path = MODELS[name][0]()
        compare(
            f"{name}, steps a second of bench and of the bare loop",
            lambda path=path: bench(path),
            lambda path=path: bare_loop(warmed(onnxruntime.InferenceSession(path, settings))),
            "the goal is from 0.95 to 1.05",
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*MODELS, "speed"]))
    for name in parser.parse_args().names or [*MODELS, "speed"]:
        try:
            speed() if name == "speed" else check(name)
        except MissingError as error:
            print(f"{name}: left out, since {error}.")


if __name__ == "__main__":
    main()

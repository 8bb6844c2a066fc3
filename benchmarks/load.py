"""Compares `soak` and `bench` with a bare loop that sets an input, invokes and takes the output."""

import statistics
import time

import npuvet
from benchmarks.timing import XNNPACK, compare, load
from npuvet import formats
from npuvet.suites.catalog import find_case

SECONDS = 2
MODELS = {
    "1 ms": ("conv2d/int8/input=1x32x32x64/kernel=3x3/padding=same/filters=64", 0.95),
    "0.1 ms": ("conv2d/int8/input=1x10x10x64/kernel=3x3/padding=same/filters=64", 0.80),
}


def bare_loop(case, *, timed):
    """Runs a second or, if each run is `timed`, the median in milliseconds."""
    built = find_case(case).build()
    interpreter = load(formats.write(built.graph, "tflite").content, XNNPACK)
    source, result = (
        details[0]["index"]
        for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    (values,), clock, marks = built.runs[0], time.perf_counter, []
    started = now = clock()
    while now < started + SECONDS:
        before = clock() if timed else now
        interpreter.set_tensor(source, values)
        interpreter.invoke()
        interpreter.get_tensor(result)
        marks.append((now := clock()) - before)
    return 1000 * statistics.median(marks) if timed else len(marks) / (now - started)


def soak(case, workers=1):
    done = npuvet.soak_models([case], stress=npuvet.Stress(workers=workers, duration=SECONDS))
    assert done.ok
    return done.runs_per_second


def bench(case):
    done = npuvet.bench_model(case, schedule=npuvet.Schedule(duration=SECONDS, workers=[1]))
    assert done.ok
    return done.tracks[0].latency.p50_ms


def main():
    for name, (case, goal) in MODELS.items():
        compare(
            f"{name}, runs a second of soak and of the bare loop",
            lambda case=case: soak(case),
            lambda case=case: bare_loop(case, timed=False),
            f"the goal is at least {goal}",
        )
        compare(
            f"{name}, median ms of bench and of the bare loop",
            lambda case=case: bench(case),
            lambda case=case: bare_loop(case, timed=True),
            "the goal is from 0.97 to 1.03",
        )
    case = MODELS["1 ms"][0]
    compare(
        "1 ms, runs a second of soak on two threads and on one",
        lambda: soak(case, 2),
        lambda: soak(case),
        "the goal is at least 1.8",
    )


if __name__ == "__main__":
    main()

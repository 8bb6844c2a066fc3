"""Compares `soak` and `bench` with a bare loop that sets an input, invokes and takes the output."""

import math
import statistics
import time

import npuvet
from benchmarks.timing import XNNPACK, compare, load
from npuvet import formats
from npuvet.suites.catalog import find_case

SECONDS = 2
CHANNELS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
GOALS = {1: 0.95, 0.1: 0.80}  # by a model's milliseconds
SIDES = {1: 32, 0.1: 10}


def bare_loop(case, *, timed, seconds=SECONDS):
    """Runs a second or, if each run is `timed`, the median in milliseconds."""
    built = find_case(case).build()
    interpreter = load(formats.write(built.graph, "tflite").content, XNNPACK)
    source, result = (
        details[0]["index"]
        for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    (values,), clock, marks = built.runs[0], time.perf_counter, []
    started = now = clock()
    while now < started + seconds:
        before = clock() if timed else now
        interpreter.set_tensor(source, values)
        interpreter.invoke()
        interpreter.get_tensor(result)
        marks.append((now := clock()) - before)
    return 1000 * statistics.median(marks) if timed else len(marks) / (now - started)


def taking(milliseconds):
    """A convolution of about that time. Processors differ tenfold in how deep that is."""
    image = "1x{0}x{0}".format(SIDES[milliseconds])
    cases = [f"conv2d/int8/input={image}x{n}/kernel=3x3/padding=same/filters=64" for n in CHANNELS]
    times = {case: bare_loop(case, timed=True, seconds=0.1) for case in cases}
    return min(times, key=lambda case: abs(math.log(times[case] / milliseconds)))


def soak(case, workers=1):
    done = npuvet.soak_models([case], stress=npuvet.Stress(workers=workers, duration=SECONDS))
    assert done.ok
    return done.runs_per_second


def bench(case):
    done = npuvet.bench_model(case, schedule=npuvet.Schedule(duration=SECONDS, workers=[1]))
    assert done.ok
    return done.tracks[0].latency.p50_ms


def main():
    cases = {milliseconds: taking(milliseconds) for milliseconds in GOALS}
    for milliseconds, goal in GOALS.items():
        name, case = f"{milliseconds} ms", cases[milliseconds]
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
    case = cases[1]
    compare(
        "1 ms, runs a second of soak on two threads and on one",
        lambda: soak(case, 2),
        lambda: soak(case),
        "the goal is at least 1.8",
    )


if __name__ == "__main__":
    main()

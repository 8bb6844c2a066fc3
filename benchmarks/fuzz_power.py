"""Counts the planted faults of a compiler that five minutes of `npuvet fuzz` catch."""

import argparse
import contextlib
import itertools
import statistics
import time

import npuvet
from npuvet import formats
from npuvet.suites.catalog import find_case
from tests.graphs import faults, more_faults
from tests.graphs.faulty_compiler import acting_in, target

EVERY = [each.__name__ for each in (*faults.FAULTS, *more_faults.FAULTS)]


def fuzzed(planted, seed, seconds):
    """Each result, with the second at which it came."""
    started, timed = time.monotonic(), []
    run = npuvet.fuzz_graphs(
        npuvet.Graphs(seed=seed),
        target=target(planted),
        duration=seconds,
        progress=lambda result, *_: timed.append((result, time.monotonic() - started)),
    )
    print(f"{len(timed):,} graphs, {len(run.unexpected):,} failures, {len(run.groups)} groups")
    return timed


def first_failures(cases):
    """For each fault the first case that fails with it alone, and passes with no fault."""
    left, runners = list(EVERY), {}
    with contextlib.ExitStack() as stack:

        def fails(planted, case):
            if planted not in runners:
                runners[planted] = stack.enter_context(npuvet.open_runner(target(planted)))
            return runners[planted].run(case).unexpected

        for case, second in itertools.takewhile(lambda _: left, cases):
            content = formats.writable("onnx").write(find_case(case).build().graph).content
            for fault in acting_in(content, left):
                if fails(fault, case) and not fails("", case):
                    left.remove(fault)
                    runners[fault].close()
                    yield fault, case, second


def each_alone(seed, seconds):
    """Until its first failure, a compiler with one fault gets the graphs that a sound one gets."""
    passed = [(x.case, at) for x, at in fuzzed("", seed, seconds) if x.verdict.value == "pass"]
    for fault, case, second in first_failures(passed):
        yield fault, npuvet.shrink_case(case, target=target(fault)).case, second


def all_at_once(seed, seconds):
    """Faults hide each other, and most of the time goes to shrinking."""
    found = {}
    for result, second in fuzzed("all", seed, seconds):
        if result.unexpected and result.smallest:
            found.setdefault(result.smallest, second)
    return first_failures(found.items())


def main():
    ways = {each.__name__: each for each in (each_alone, all_at_once)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz_power", description=__doc__)
    parser.add_argument("--way", choices=ways)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=300)
    given = parser.parse_args()
    for way in [given.way] if given.way else ways:
        sizes = {}
        for fault, case, second in ways[way](given.seed, given.seconds):
            sizes[fault] = len(find_case(case).graph.ops)
            print(f"{fault:45} {second:4.0f} s  {case}", flush=True)
        print("missed:", ", ".join(x for x in EVERY if x not in sizes) or "none")
        median = statistics.median(sizes.values())
        print(f"{way}: caught {len(sizes)} of {len(EVERY)}, at a median of {median:g} ops")


if __name__ == "__main__":
    main()

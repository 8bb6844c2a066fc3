"""Fuzzes a compiler that has all of the tests' planted faults at once, for five minutes.

A fault is caught once a shrunk graph fails with that fault alone, and passes with none.
"""

import statistics
import sys
import time

import npuvet
from npuvet import formats
from npuvet.suites.catalog import find_case
from tests.graphs import faulty_compiler

SECONDS = 300


def target(faults):
    return f"{faulty_compiler.__file__}:faults={faults}"


def fails(faults, cases):
    run = npuvet.run_ops(npuvet.Selection(ids=cases), target=target(faults), shrink=0, jobs=1)
    return {result.case for result in run.unexpected}


def main(seed=0, seconds=SECONDS):
    started, found = time.monotonic(), {}

    def note(result, *_):
        if result.unexpected and result.smallest:
            found.setdefault(result.smallest, time.monotonic() - started)

    graphs = npuvet.Graphs(seed=seed)
    run = npuvet.fuzz_graphs(graphs, target=target("all"), duration=seconds, progress=note)
    print(
        f"{len(run.results):,} graphs, {len(run.unexpected):,} failures, {len(run.groups)} groups"
    )
    others = fails("", list(found))
    print(f"{len(others)} groups are ONNX Runtime's own")
    acting = {
        case: faulty_compiler.acting_in(
            formats.writable("onnx").write(find_case(case).build().graph).content
        )
        for case in found
        if case not in others
    }
    sizes = []
    for fault in faulty_compiler.FAULTS:
        cases = [case for case in acting if fault in acting[case]]
        failing = sorted(fails(fault, cases) if cases else (), key=found.get)
        if not failing:
            print(f"{fault:40} missed")
            continue
        sizes.append(len(find_case(failing[0]).graph.ops))
        print(
            f"{fault:40} {found[failing[0]]:4.0f} s  {len(cases):2} groups  {failing[0]}",
            flush=True,
        )
    total = len(faulty_compiler.FAULTS)
    print(f"caught {len(sizes)} of {total}, at a median of {statistics.median(sizes):g} ops")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

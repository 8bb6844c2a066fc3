"""Times `npuvet ops --suite teflon` against the recipe of Mesa's test_teflon, on XNNPACK.

Mesa's recipe is one process that builds each model, runs it on the CPU's kernels and on the device,
and compares. It uses one input where npuvet uses two, so both totals are given: the steps that
an input takes count once, or twice.

Usage: python -m benchmarks.teflon [--shard K/N]
Most of its time goes to the reference kernels.
"""

import argparse
import contextlib
import time
from collections import Counter

import numpy as np

from benchmarks.timing import (
    OPTIMIZED,
    REFERENCE,
    XNNPACK,
    infer,
    largest_child_megabytes,
    load,
    time_npuvet,
)
from npuvet import formats
from npuvet.graph import Graph, Node
from npuvet.ops.add import Add
from npuvet.suites import teflon
from npuvet.tensor import DType, Quantization, Tensor

RANDOM = np.random.default_rng(4)


def noise(shape):
    return np.frombuffer(RANDOM.bytes(int(np.prod(shape))), np.uint8).reshape(shape)


def tensor(name, shape, scale, data=None):
    return Tensor(name, shape, DType.UINT8, Quantization((scale,), 120), data)


def unfitted_graph(case):
    """The case's shapes with noise and fixed scales, so that the recipe pays for no fitting."""
    spec = case.spec
    x, nodes = tensor("x", spec.input, 2.0**-6), []
    shape = getattr(spec, "weights", (case.filters, case.size))
    for branch in range(2 if case.op.startswith("Add") else 1):
        weights = tensor(f"weights{branch}", shape, 2.0**-7, noise(shape))
        bias = spec.op.bias(f"bias{branch}", x, weights, noise((case.filters,)))
        nodes.append(Node(spec.op, (x, weights, bias), (tensor(f"y{branch}", spec.output, 1.0),)))
    if len(nodes) == 2:
        branches = nodes[0].outputs + nodes[1].outputs
        nodes.append(Node(Add(), branches, (tensor("sum", spec.output, 2.0),)))
    return Graph((x,), nodes[-1].outputs, tuple(nodes))


def mesa_recipe(cases, cpu_kernels):
    """The seconds that each step takes, over all cases."""
    seconds = Counter()

    @contextlib.contextmanager
    def timed(step):
        # The recipe has one thread. Its CPU time is never more than the clock's, however busy
        # the machine is, so this can only count against npuvet.
        started = time.process_time()
        yield
        seconds[step] += time.process_time() - started

    for case in cases:
        with timed("build"):
            graph = unfitted_graph(case)
            model, inputs = formats.write(graph, "tflite").content, [noise(graph.inputs[0].shape)]
        outputs = {}
        for name, resolver in (("cpu", cpu_kernels), ("device", XNNPACK)):
            with timed(f"{name} load"):
                interpreter = load(model, resolver)
            with timed(name):
                (outputs[name],) = infer(interpreter, inputs)
        with timed("compare"):
            assert np.abs(outputs["device"].astype(np.int16) - outputs["cpu"]).max() <= 8
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shard", default="1/1")
    shard = parser.parse_args().shard
    part, parts = map(int, shard.split("/"))
    cases = [case for case in teflon.cases()[part - 1 :: parts] if not case.impossible]

    ours, counts = time_npuvet("--suite", "teflon", "--shard", shard)
    print(f"npuvet: {ours:.1f} s, {counts}, largest process {largest_child_megabytes():.0f} MB")
    for name, kernels, goal in (("optimized", OPTIMIZED, 2), ("reference", REFERENCE, 5)):
        seconds = mesa_recipe(cases, kernels)
        one = seconds.total()
        two = one + seconds["cpu"] + seconds["device"] + seconds["compare"]
        print(f"the recipe on the {name} kernels (the goal is {goal} times as fast):")
        print(f"  two inputs: {two:.1f} s, npuvet is {two / ours:.2f} times as fast")
        print(f"  one input: {one:.1f} s, npuvet is {one / ours:.2f} times as fast")
        floor = (seconds["device load"] + 2 * seconds["device"]) / 2
        print(f"  the device alone, on two cores: {floor:.1f} s, npuvet takes {ours / floor:.2f}x")


if __name__ == "__main__":
    main()

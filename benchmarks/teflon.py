"""Times `npuvet ops --suite teflon` against the recipe of Mesa's test_teflon, on XNNPACK.

Mesa's recipe is one process that builds each model, runs it on the CPU's kernels and on the device,
and compares. It uses one input, where npuvet uses two, so it is timed both ways.

Usage: python benchmarks/teflon.py [--shard K/N]
The whole grid takes about half an hour, most of it on the reference kernels.
"""

import argparse
import contextlib
import time
from collections import Counter

import numpy as np
from timing import OPTIMIZED, REFERENCE, XNNPACK, infer, largest_child_megabytes, load, time_npuvet

from npuvet.formats import tflite
from npuvet.graph import Graph, Node
from npuvet.ops.add import Add
from npuvet.suites import teflon
from npuvet.tensor import DType, Quantization, Tensor

RANDOM = np.random.default_rng(4)
SECONDS = Counter()


@contextlib.contextmanager
def timed(name):
    started = time.perf_counter()
    yield
    SECONDS[name] += time.perf_counter() - started


def noise(shape):
    return np.frombuffer(RANDOM.bytes(int(np.prod(shape))), np.uint8).reshape(shape)


def tensor(name, shape, scale, data=None):
    return Tensor(name, shape, DType.UINT8, Quantization((scale,), 120), data)


def unfitted_graph(case):
    """The case's shapes with noise and fixed scales, so that the recipe pays for no fitting."""
    layer = case.layer
    x, nodes = tensor("x", layer.input, 2.0**-6), []
    shape = getattr(layer, "weights", (case.filters, case.size))
    for branch in range(2 if case.op.startswith("Add") else 1):
        weights = tensor(f"weights{branch}", shape, 2.0**-7, noise(shape))
        bias = layer.op.bias(f"bias{branch}", x, weights, noise((case.filters,)))
        nodes.append(Node(layer.op, (x, weights, bias), (tensor(f"y{branch}", layer.output, 1.0),)))
    if len(nodes) == 2:
        branches = nodes[0].outputs + nodes[1].outputs
        nodes.append(Node(Add(), branches, (tensor("sum", layer.output, 2.0),)))
    return Graph((x,), nodes[-1].outputs, tuple(nodes))


def mesa_recipe(case):
    """One pass serves both recipes: each is the sum of the steps that it would take."""
    with timed("build"):
        graph = unfitted_graph(case)
        model, inputs = tflite.write(graph), [noise(graph.inputs[0].shape)]
    outputs = {}
    for name, resolver in (("reference", REFERENCE), ("optimized", OPTIMIZED), ("device", XNNPACK)):
        with timed(f"{name} load"):
            interpreter = load(model, resolver)
        with timed(name):
            (outputs[name],) = infer(interpreter, inputs)
    with timed("compare"):
        assert np.abs(outputs["device"].astype(np.int16) - outputs["optimized"]).max() <= 8


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shard", default="1/1")
    shard = parser.parse_args().shard
    part, parts = map(int, shard.split("/"))

    ours, counts = time_npuvet("--suite", "teflon", "--shard", shard)
    print(f"npuvet: {ours:.1f} s, {counts}, largest process {largest_child_megabytes():.0f} MB")
    for case in teflon.cases()[part - 1 :: parts]:
        if not case.impossible:
            mesa_recipe(case)

    once = SECONDS["build"] + SECONDS["device load"]
    each = SECONDS["device"] + SECONDS["compare"]
    for kernels, goal in (("reference", 5), ("optimized", 2)):
        for inputs in (1, 2):
            theirs = once + SECONDS[f"{kernels} load"] + inputs * (each + SECONDS[kernels])
            print(
                f"recipe on the {kernels} kernels, {inputs} input(s): {theirs:.1f} s, "
                f"npuvet is {theirs / ours:.2f} times as fast (goal {goal})"
            )
    floor = (SECONDS["device load"] + 2 * SECONDS["device"]) / 2
    print(
        f"the device alone, two inputs shared between two cores: {floor:.1f} s, "
        f"npuvet takes {ours / floor:.2f} times that"
    )


if __name__ == "__main__":
    main()

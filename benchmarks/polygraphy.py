"""Times `inspect` and `check` beside Polygraphy, on an ONNX model with one wrong op."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

BIN = Path(sys.executable).parent
# With this on the path, the real ONNX Runtime ignores a leaky ReLU's slope, for both tools.
WRONG = {"PYTHONPATH": str(Path(__file__).resolve().parents[1] / "tests/wrong_runtime")}


def write_model(path, depth):
    """3×3 convolutions of 32×32×8, each with an activation. Returns the leaky one's index."""
    random, nodes, weights = np.random.default_rng(0), [], []
    culprit = depth * 2 // 3 | 1
    for index in range(depth):
        x, y = f"t{index}", f"t{index + 1}"
        if index % 2 == 0:
            values = random.normal(size=(8, 8, 3, 3)).astype(np.float32) / 6
            weights.append(numpy_helper.from_array(values, f"w{index}"))
            nodes.append(helper.make_node("Conv", [x, f"w{index}"], [y], pads=[1] * 4))
        elif index == culprit:
            nodes.append(helper.make_node("LeakyRelu", [x], [y], alpha=0.3))
        else:
            nodes.append(helper.make_node("Relu", [x], [y]))
    ends = [helper.make_tensor_value_info(f"t{n}", 1, [1, 8, 32, 32]) for n in (0, depth)]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return culprit


def timed(command, env=None):
    """Seconds, the peak megabytes of its largest process, and its output."""
    program, *arguments = command.split()
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **(env or {})}
    environment["PATH"] = f"{BIN}{os.pathsep}{environment['PATH']}"
    started = time.perf_counter()
    process = subprocess.Popen(
        [BIN / program, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
    )
    with process.stdout:
        output = process.stdout.read()
    _, _, usage = os.wait4(process.pid, 0)
    process.returncode = 0
    return time.perf_counter() - started, usage.ru_maxrss / 1024, output


def median(command):
    return statistics.median(timed(command)[0] for _ in range(5))


def check(path, culprit):
    seconds, megabytes, output = timed(f"npuvet check {path} --json", WRONG)
    assert json.loads(output)["models"][0]["first_wrong_op"] == culprit
    return seconds, megabytes


def reduce():
    """Polygraphy's recipe. Saving the right values of every layer first is not timed."""
    timed(
        "polygraphy run 30.onnx --onnxrt --onnx-outputs mark all "
        "--save-inputs inputs.json --save-outputs golden.json"
    )
    timed("polygraphy data merge inputs.json golden.json -o layers.json")
    seconds, _, _ = timed(
        "polygraphy debug reduce 30.onnx -o reduced.onnx --mode=bisect --load-inputs layers.json "
        "--check polygraphy run polygraphy_debug.onnx --onnxrt "
        "--load-inputs layers.json --load-outputs golden.json",
        WRONG,
    )
    left = [node.op_type for node in onnx.load("reduced.onnx").graph.node]
    assert "LeakyRelu" in left
    return seconds, left


def main():
    culprits = {depth: write_model(f"{depth}.onnx", depth) for depth in (30, 300)}
    ours, theirs = median("npuvet inspect 30.onnx"), median("polygraphy inspect model 30.onnx")
    print(f"inspect: npuvet {ours:.2f} s, Polygraphy {theirs:.2f} s: ratio {ours / theirs:.2f}")
    (ours, memory), (theirs, left) = check("30.onnx", culprits[30]), reduce()
    print(f"culprit: npuvet {ours:.1f} s, Polygraphy {theirs:.1f} s: ratio {ours / theirs:.3f}")
    print(f"  Polygraphy was left with {', '.join(left)}")
    deep, deep_memory = check("300.onnx", culprits[300])
    print(
        f"300 ops: {deep:.1f} s, which is {deep / ours:.1f} times as long; "
        f"{deep_memory:.0f} MB against {memory:.0f} MB"
    )
    importing = median("python -c __import__('onnx')")
    print(f"`import onnx` alone: {importing:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()

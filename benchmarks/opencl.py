"""Times npuvet's dense kernel at 512³ beside a naive kernel, CLBlast and NumPy.

Usage: python -m benchmarks.opencl [PLATFORM]. CLBlast is Debian's libclblast1. It exits with 1 if
the dense kernel is not 20 times as fast as the naive one. Every result is held to its allowance.
"""

import ctypes
import ctypes.util
import statistics
import sys
import time

import numpy as np

from npuvet import formats
from npuvet.device.opencl import driver
from npuvet.device.opencl.launch import Launch
from npuvet.device.opencl.plan import Argument, Plan, Stage
from npuvet.formats.opencl.layout import Pattern
from npuvet.formats.opencl.operands import Operands
from npuvet.precision import Arithmetic, Precision
from npuvet.suites.catalog import find_case

SIZE, RUNS, GOAL = 512, 15, 20
NAIVE = """
kernel void naive(global const float *x, global const float *w, global const float *bias,
                  global float *y, int N, int K) {
  const int row = get_global_id(0), column = get_global_id(1);
  float sum = bias[column];
  for (int k = 0; k < K; k++) sum += x[row * K + k] * w[k * N + column];
  y[row * N + column] = sum;
}
"""


def by_event(device, model, x):
    launch = Launch(device, Plan.decode(model.content))

    def run():
        (y,) = launch.run([x])
        return y, launch.counters()["device_ms"]

    return run


def naive_model(graph):
    """One work-item for each output, on weights of [K][N]."""
    operands, (x, weights, bias) = Operands(graph), graph.nodes[0].inputs
    arguments = {
        "x": operands.tensor("x", x),
        "w": operands.tensor("w", weights, layout=Pattern.parse("n k -> k n").of(weights.shape)),
        "bias": operands.tensor("bias", bias),
        "y": operands.tensor("y", graph.outputs[0]),
        **dict.fromkeys("NK", Argument("value", SIZE)),
    }
    stage = Stage("naive", "naive", "", arguments, [SIZE, SIZE], None)
    return operands.model(NAIVE, [stage], Precision.FP32)


def clblast(device, x, weights, bias):
    """By the clock, since its event covers only the last of its kernels."""
    cl, library = device.cl, ctypes.CDLL(ctypes.util.find_library("clblast"))
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    a, b, c = (cl.Buffer(device.context, flags, hostbuf=each) for each in (x, weights, x))
    size, zero, queue = ctypes.c_size_t(SIZE), ctypes.c_size_t(0), device.queue
    row_major, as_it_is = 101, 111

    def run():
        a_, b_, c_ = ((ctypes.c_void_p(each.int_ptr), zero, size) for each in (a, b, c))
        started = time.perf_counter()
        status = library.CLBlastSgemm(
            *(row_major, as_it_is, as_it_is, size, size, size),
            *(ctypes.c_float(1), *a_, *b_, ctypes.c_float(0), *c_),
            *(ctypes.byref(ctypes.c_void_p(queue.int_ptr)), None),
        )
        queue.finish()
        spent, y = time.perf_counter() - started, np.empty_like(x)
        assert status == 0, status
        cl.enqueue_copy(queue, y, c)
        return y + bias, 1000 * spent

    return run


def numpy(x, weights, bias):
    def run():
        started = time.perf_counter()
        y = x @ weights
        spent = time.perf_counter() - started
        return y + bias, 1000 * spent

    return run


def main(platform="Portable"):
    cl = driver.library()
    device = driver.Driver(cl, driver.choose(cl, platform, ""))
    built = find_case(f"fully_connected/float32/input={SIZE}x{SIZE}/units={SIZE}").build()
    graph, (x,), (bounds,) = built.graph, built.runs[0], built.bounds(0, Arithmetic())
    weights, bias = (tensor.values for tensor in graph.nodes[0].inputs[1:])
    weights = np.ascontiguousarray(weights.T)
    rivals = {
        "npuvet": by_event(device, formats.write(graph, "opencl"), x),
        "naive": by_event(device, naive_model(graph), x),
    }
    if ctypes.util.find_library("clblast"):
        rivals["CLBlast"] = clblast(device, x, weights, bias)
    else:
        print("There is no CLBlast here.")
    rivals["NumPy"] = numpy(x, weights, bias)  # last, since its threads spin on after a call

    print(f"{device.device.name}, {device.device.max_compute_units} units; median of {RUNS} runs")
    medians = {}
    for name, run in rivals.items():
        y, _ = run()  # which also compiles
        assert ((bounds.low <= y) & (y <= bounds.high)).all(), f"{name} is wrong"
        ms = medians[name] = statistics.median(run()[1] for _ in range(RUNS))
        ratio = f"npuvet is {ms / medians['npuvet']:.2f} times as fast" * (name != "npuvet")
        print(f"{name:8} {ms:8.2f} ms {2 * SIZE**3 / ms / 1e6:7.1f} GFLOP/s  {ratio}")
    print(f"the goal is at least {GOAL} times as fast as naive")
    return int(medians["naive"] < GOAL * medians["npuvet"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

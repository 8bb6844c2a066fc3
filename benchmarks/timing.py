"""What the benchmarks share: running a model directly, timing npuvet, and comparing by turns."""

import contextlib
import json
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType

REFERENCE = OpResolverType.BUILTIN_REF
OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = OpResolverType.BUILTIN


def load(model, resolver):
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return interpreter


def infer(interpreter, inputs):
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def time_npuvet(*arguments):
    """Seconds for `npuvet ops` on two jobs, start-up included, and its counts. It must pass."""
    command = [sys.executable, "-m", "npuvet", "ops", "--jobs", "2", "--json", *arguments]
    started = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True).stdout
    counts = {verdict: count for verdict, count in json.loads(output)["counts"].items() if count}
    return time.perf_counter() - started, counts


def largest_child_megabytes():
    """The peak memory of the largest process that has been waited for, at any depth."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def compare(title, ours, theirs, goal, rounds=15):
    """By turns, since the machine's speed drifts."""
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    low, middle, high = statistics.quantiles((a / b for a, b in pairs), n=4)
    a, b = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"{title}: {a:.5g} and {b:.5g}, ratio {middle:.3f} ({low:.3f} to {high:.3f}); {goal}")


def private_megabytes(command):
    """Runs `npuvet check`. Gives the most memory that no file backs, of its largest process and of
    all together, with its last line. Agents are left out."""
    largest = together = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            sizes = list(_own_megabytes(process.pid))
            largest, together = max([largest, *sizes]), max(together, sum(sizes))
            time.sleep(0.005)
        return largest, together, process.stdout.read().splitlines()[-1]


def _own_megabytes(number):
    with contextlib.suppress(OSError):
        folder = Path(f"/proc/{number}")
        if b"sys.stdin.buffer.read" not in (folder / "cmdline").read_bytes():
            status = (folder / "status").read_text()
            yield sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status))) / 1024
            for child in (folder / f"task/{number}/children").read_text().split():
                yield from _own_megabytes(child)

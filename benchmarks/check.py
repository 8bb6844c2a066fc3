"""Times `check` of MiniLM against another revision, by turns, and measures its memory."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.power_models import minilm
from benchmarks.revision import checked_out, parser_for, python_of
from benchmarks.timing import private_megabytes

SECOND = "onnxruntime:optimize=basic"


def seconds(python, *words):
    started = time.perf_counter()
    subprocess.run([python, "-m", "npuvet", "check", *words], capture_output=True, check=True)
    return time.perf_counter() - started


def compare(path, python, rounds):
    with tempfile.TemporaryDirectory() as cache:
        filling = seconds(sys.executable, path, "--cache", cache)
        size = sum(entry.stat().st_size for entry in Path(cache).iterdir()) / 2**20
        ways = {
            "no cache, goal 0.5": (),
            "a second target, goal 0.25": ("--cache", cache, "--target", SECOND),
            "no cache, one job": ("--jobs", "1"),
        }
        every = [
            (seconds(python, path), *(seconds(sys.executable, path, *x) for x in ways.values()))
            for _ in range(rounds)
        ]
    theirs, *ours = zip(*every, strict=True)
    print(f"{path.name}: {statistics.median(theirs):.1f} s at the other revision")
    for way, times in zip(ways, ours, strict=True):
        ratios = [a / b for a, b in zip(times, theirs, strict=True)]
        print(
            f"  {way}: {statistics.median(times):.1f} s, ratio {statistics.median(ratios):.2f} "
            f"({min(ratios):.2f} to {max(ratios):.2f})"
        )
    print(f"  filling a cache of {size:.0f} MB: {filling:.1f} s")


def measure_memory(path):
    print(f"  the goal for memory is {2 * path.stat().st_size / 2**20 + 300:.0f} MB")
    for jobs in "12":
        command = [sys.executable, "-m", "npuvet", "check", path, "--jobs", jobs]
        largest, together, _ = private_megabytes(command)
        print(f"  --jobs {jobs}: {together:.0f} MB, and {largest:.0f} in one process", flush=True)


def main():
    parser = parser_for("check", __doc__)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each side: 5")
    options = parser.parse_args()
    with checked_out(options.revision) as other:
        for path in (minilm(), minilm("model_quantized.onnx")):
            compare(path, python_of(other), options.rounds)
            measure_memory(path)


if __name__ == "__main__":
    main()

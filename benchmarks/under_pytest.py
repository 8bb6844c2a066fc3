"""Times the same cases as tests of the pytest plug-in, and through `npuvet ops --jobs 1`."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import npuvet
from benchmarks.timing import compare

CASES = 1000
TEST = """import pytest


@pytest.mark.npuvet_cases(*{ids!r})
def test_case(case, npuvet_device):
    npuvet_device.test_case(case)
"""


def seconds(folder, *words):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *words], cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - started


def main():
    # XNNPACK has real faults on unusual floats.
    ids = npuvet.list_cases(npuvet.Selection(pattern="^(?!.*data=(special|wide|ties))"))[:CASES]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_device.py").write_text(TEST.format(ids=list(ids)))
        compare(
            f"seconds for {len(ids):,} cases, of pytest and of npuvet ops",
            partial(seconds, folder, "pytest", "--quiet"),
            partial(seconds, folder, "npuvet", "ops", "--jobs", "1", *ids),
            "the goal is at most 3",
            rounds=5,
        )


if __name__ == "__main__":
    main()

"""Compares four boards with one, over a real sshd on loopback. The device sleeps 20 ms a run."""

import contextlib
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import npuvet
from tests.lab.boards import STAND_IN, Rack

SELECTION = npuvet.Selection(shard=(1, 6))


def host_seconds():
    """Of this process, its workers and their ssh. An agent is its sshd's child, and not ours."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def run_on(boards):
    """Cases a second once the first result is in, seconds in all, and the host's CPU seconds."""
    marks, before = [], host_seconds()
    run = npuvet.run_ops(
        SELECTION,
        target=f"{STAND_IN}:sleep=0.02",
        python=sys.executable,
        lab=npuvet.Lab(on=[board.address for board in boards]),
        shrink=0,
        progress=lambda *_: marks.append(time.monotonic()),
    )
    assert not run.stopped
    rate, used = (len(marks) - 1) / (marks[-1] - marks[0]), host_seconds() - before
    print(
        f"{len(boards)} boards: {len(marks)} cases in {run.seconds:.1f} s, {rate:.1f} a second "
        f"after the first, {1000 * used / len(marks):.1f} ms of the host's CPU for each"
    )
    return rate, run.seconds, used / len(marks)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Rack(Path(folder), "abcd")) as rack,
    ):
        os.environ["PATH"] = f"{rack.bin}{os.pathsep}{os.environ['PATH']}"
        for board in rack.boards:
            board.reset()
        one, four = run_on(rack.boards[:1]), run_on(rack.boards)
    print(f"ratio {four[0] / one[0]:.2f}, or {one[1] / four[1]:.2f} with start-up; the goal is 3.5")
    print(f"one core of the host can feed {1 / (four[2] * one[0]):.1f} such boards")


if __name__ == "__main__":
    main()

"""What the jobs that run generated cases share: their workers, and the limits of their options."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Sequence

from npuvet.errors import NpuvetError
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Connection
from npuvet.runner.cluster import Cluster
from npuvet.runner.worker_pool import WorkerPool

MOST_JOBS = 256
SHRINK_SECONDS = 10
_MOST_DEFAULT_JOBS = 8


def open_pool(
    connections: Sequence[Connection], cluster: str | None, jobs: int | None, cases: int
) -> WorkerPool | Cluster:
    site = connections[0].site
    if cluster is not None:
        if connections[0].target.is_in_process:
            raise NpuvetError("a function runs only in this process. For a cluster, use a file.")
        if site.board or jobs:
            raise NpuvetError("--cluster takes no --on or --jobs: its workers are the boards.")
        return Cluster(cluster, connections[0])
    count = min(jobs or (1 if site.board or site.recover else _default_jobs()), cases)
    if count * len(connections) > MOST_JOBS:
        raise NpuvetError(f"the jobs of all boards together are at most {MOST_JOBS}.")
    return WorkerPool(count, connections)


def canary_among(results: list[Result]) -> str | None:
    """The quickest case that the device has passed."""
    passes = (result for result in results if result.verdict is Verdict.PASS)
    quickest = min(passes, key=lambda result: result.seconds, default=None)
    return quickest.case if quickest else None


def require_sense(jobs: int | None, duration: float | None, shrink: float) -> None:
    if not 0 <= shrink < math.inf:
        raise NpuvetError("the time for shrinking is from 0 up.")
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise NpuvetError(f"the number of jobs is from 1 to {MOST_JOBS}.")
    if duration is not None and not 0 < duration < math.inf:
        raise NpuvetError("a time budget must be above 0.")


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_JOBS)

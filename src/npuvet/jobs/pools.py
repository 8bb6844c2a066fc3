"""The workers of a job, and the limits of the options that ask for them."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Sequence

from npuvet.errors import NpuvetError
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Connection
from npuvet.link.site import Site
from npuvet.runner.board_pool import BoardPool
from npuvet.runner.board_runners import BoardTerms
from npuvet.runner.case_cluster import CaseCluster
from npuvet.runner.model_cluster import ModelCluster
from npuvet.runner.worker_pool import WorkerPool

MOST_JOBS = 256
SHRINK_SECONDS = 10
_MOST_DEFAULT_JOBS = 8
_MOST_DEFAULT_MODEL_JOBS = 4  # each holds the model, and the whole is a quarter of the work


def open_pool(
    connections: Sequence[Connection], cluster: str | None, jobs: int | None, cases: int
) -> WorkerPool | CaseCluster:
    site = connections[0].site
    if cluster is not None:
        _require_fit_for_cluster(connections[0], jobs)
        return CaseCluster(cluster, connections[0])
    count = min(jobs or (1 if site.board or site.recover else _default_jobs()), cases)
    _require_room(count, len(connections))
    return WorkerPool(count, connections)


def open_model_pool(
    sites: Sequence[Site], terms: BoardTerms, cluster: str | None, jobs: int | None, is_long: bool
) -> BoardPool | ModelCluster:
    """Unasked, only a check that `is_long` gets workers, and only where no device is shared."""
    first, targets = terms.connections[0], [each.target for each in terms.connections]
    if cluster is not None:
        _require_fit_for_cluster(first, jobs)
        return ModelCluster(cluster, terms)
    if is_long and not (first.site.board or first.site.recover) and all(x.is_cpu for x in targets):
        jobs = jobs or min(_default_jobs(), _MOST_DEFAULT_MODEL_JOBS)
    count = 1 if first.target.is_in_process else jobs or 1
    _require_room(count, len(sites))
    return BoardPool(sites, terms, count)


def _require_fit_for_cluster(connection: Connection, jobs: int | None) -> None:
    if connection.target.is_in_process:
        raise NpuvetError("a function runs only in this process. For a cluster, use a file.")
    if connection.site.board or jobs:
        raise NpuvetError("--cluster takes no --on or --jobs: its workers are the boards.")


def _require_room(jobs: int, boards: int) -> None:
    if jobs * boards > MOST_JOBS:
        raise NpuvetError(f"the jobs of all boards together are at most {MOST_JOBS}.")


def canary_among(results: list[Result]) -> str | None:
    """The quickest case that the device has passed."""
    passes = (result for result in results if result.verdict is Verdict.PASS)
    quickest = min(passes, key=lambda result: result.seconds, default=None)
    return quickest.case if quickest else None


def require_sense(jobs: int | None, duration: float | None = None, shrink: float = 0) -> None:
    if not 0 <= shrink < math.inf:
        raise NpuvetError("the time for shrinking is from 0 up.")
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise NpuvetError(f"the number of jobs is from 1 to {MOST_JOBS}.")
    if duration is not None and not 0 < duration < math.inf:
        raise NpuvetError("a time budget must be above 0.")


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_JOBS)

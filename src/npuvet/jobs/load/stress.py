"""How hard a soak is, and which inputs each of its workers gets."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npuvet import arguments
from npuvet.errors import NpuvetError

MOST_WORKERS = 256

_SECONDS = 60
_OWN, _SHARED = 3, 2  # inputs


@arguments.options
@dataclass(frozen=True, kw_only=True)
class Stress:
    workers: int = 2
    """For each model."""
    duration: float | None = None
    """In seconds. It is 60 unless there are `runs`."""
    runs: int | None = None
    """For each model, over all its workers."""
    processes: bool = False
    """Whether each worker has a process, even where the runtime allows threads."""
    lock: bool = False
    """Whether only one worker is in the runtime at a time."""
    reload: int = 0
    """After how many of its runs a worker loads the model anew. 0 is never."""
    nondeterministic: bool = False
    """Whether outputs are held to the reference's allowance, and not bit for bit."""
    fail_fast: bool = False
    fail_on_leak: bool = False

    def __post_init__(self) -> None:
        require_workers(self.workers)
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise NpuvetError("a duration must be above 0.")
        if (self.runs is not None and self.runs < 1) or self.reload < 0:
            raise NpuvetError("a number of runs must be above 0.")

    @property
    def seconds(self) -> float:
        return self.duration or (math.inf if self.runs else _SECONDS)

    @property
    def inputs(self) -> int:
        """How many different ones its workers would like."""
        return self.inputs_for(_OWN + _SHARED)

    def inputs_for(self, each: int) -> int:
        """How many it takes for each worker's cycle to be so long."""
        shared = min(_SHARED, max(each - 1, 1))
        return (each - shared) * self.workers + shared

    def cycles(self, inputs: int) -> list[list[int]]:
        """Each worker's own inputs, which show a result that crosses over, and then the shared
        ones, which compare the workers. With too few for that, each starts at another."""
        workers = range(self.workers)
        if inputs <= self.workers:
            return [rotated(inputs, worker) for worker in workers]
        shared = min(_SHARED, inputs - self.workers)
        return [[*range(shared + n, inputs, self.workers), *range(shared)] for n in workers]


def rotated(inputs: int, start: int) -> list[int]:
    return [(start + step) % inputs for step in range(inputs)]


def require_workers(count: int) -> None:
    if not 1 <= count <= MOST_WORKERS:
        raise NpuvetError(f"the number of workers is from 1 to {MOST_WORKERS}.")

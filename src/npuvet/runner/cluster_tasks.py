"""What runs on a Dask worker: it builds, runs and judges cases from their ids."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.judge.expectations import Expectations
from npuvet.judge.run import Group
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device, Environment
from npuvet.reference.computing import computing
from npuvet.runner import shrink_groups
from npuvet.runner.config import RunConfig
from npuvet.runner.runner import Runner
from npuvet.runner.scheduler import Loss
from npuvet.suites.catalog import find_case
from npuvet.version import __version__

_IDLE_SECONDS = 60  # after which an agent ends, in case its run was killed


@dataclass(frozen=True)
class TaskConfig:
    """All that is the same for each task of a run."""

    token: str
    version: str
    connection: Connection
    config: RunConfig
    canary: str | None


@dataclass
class BatchResults:
    worker: str
    environment: Environment | None = None
    results: list[Result] = field(default_factory=list)
    loss: Loss | None = None
    """Why there are no more results, and will be none from this worker."""


# Runners are kept from task to task, each with the timer that would close it.
_idle: dict[str, list[tuple[Runner, threading.Timer]]] = defaultdict(list)
_losses: dict[str, Loss] = {}  # or the next task would blame its cases for a dead device
_ended: set[str] = set()
_lock = threading.Lock()


def run_batch(task: TaskConfig, ids: Sequence[str], expectations: Expectations) -> BatchResults:
    from distributed import get_worker

    done = BatchResults(get_worker().address, loss=_losses.get(task.token))
    if done.loss:
        return done
    runner = _taken(task.token)
    with contextlib.ExitStack() as unless_kept, computing():
        try:
            if task.version != __version__:
                raise NpuvetError(f"it has npuvet {__version__}, and the run {task.version}.")
            runner = runner or Runner(Device(task.connection), task.config, canary=task.canary)
            unless_kept.enter_context(runner)
            done.environment, runner.expectations = runner.environment, expectations
            for result in runner.run_all(list(map(find_case, ids))):
                done.results.append(replace(result, board=done.worker))
        except (DeviceLostError, NpuvetError) as loss:
            done.loss = _losses[task.token] = loss.with_traceback(None)
        else:
            unless_kept.pop_all()
            _keep(task.token, runner)
    return done


def shrink(
    task: TaskConfig, groups: Sequence[Group], examples: Sequence[Result], seconds: float
) -> list[Group]:
    boards = {example.board: task.connection for example in examples}
    return shrink_groups.shrunk(groups, examples, boards, task.config, seconds, None)


def end(token: str) -> None:
    """Dask cannot cancel a task that has begun, so such a task will close its own agent."""
    _ended.add(token)
    _release(token)


def _release(token: str) -> None:
    while runner := _taken(token):
        runner.close()


def _taken(token: str) -> Runner | None:
    with _lock:
        if not _idle[token]:
            del _idle[token]
            return None
        runner, timer = _idle[token].pop()
    timer.cancel()
    return runner


def _keep(token: str, runner: Runner) -> None:
    timer = threading.Timer(_IDLE_SECONDS, _release, [token])
    timer.daemon = True
    with _lock:
        timer.start()
        _idle[token].append((runner, timer))
    if token in _ended:
        _release(token)

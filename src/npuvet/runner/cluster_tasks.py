"""What runs on a Dask worker: it keeps its agents from task to task."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.link.device import Environment
from npuvet.reference.computing import computing
from npuvet.runner.scheduler import Loss
from npuvet.version import __version__

_IDLE_SECONDS = 60  # after which an agent ends, in case its run was killed


class Held(Protocol):
    """The runners of a worker's thread."""

    environment: Environment

    def close(self) -> None: ...


@dataclass(frozen=True)
class TaskConfig:
    """All that is the same for each task of a run."""

    token: str
    version: str
    opened: Callable[[str], Held]


@dataclass
class Done:
    worker: str
    environment: Environment | None = None
    results: list[Any] = field(default_factory=list)
    loss: Loss | None = None
    """Why there are no more results, and will be none from this worker."""


# Runners are kept from task to task, each with the timer that would close it.
_idle: dict[str, list[tuple[Held, threading.Timer]]] = defaultdict(list)
_losses: dict[str, Loss] = {}  # or the next task would blame its cases for a dead device
_ended: set[str] = set()
_lock = threading.Lock()


def run(config: TaskConfig, task: Callable[[Any], Iterable[Any]] | None) -> Done:
    from distributed import get_worker

    done = Done(get_worker().address, loss=_losses.get(config.token))
    if done.loss:
        return done
    runner = _taken(config.token)
    with contextlib.ExitStack() as unless_kept, computing():
        try:
            if config.version != __version__:
                raise NpuvetError(f"it has npuvet {__version__}, and the run {config.version}.")
            runner = runner or config.opened(done.worker)
            unless_kept.callback(runner.close)
            done.environment = runner.environment
            for result in task(runner) if task else ():
                done.results.append(result)
        except (DeviceLostError, NpuvetError) as loss:
            done.loss = _losses[config.token] = loss.with_traceback(None)
        else:
            unless_kept.pop_all()
            _keep(config.token, runner)
    return done


def end(token: str) -> None:
    """Dask cannot cancel a task that has begun, so such a task will close its own agent."""
    _ended.add(token)
    _release(token)


def _release(token: str) -> None:
    while runner := _taken(token):
        runner.close()


def _taken(token: str) -> Held | None:
    with _lock:
        if not _idle[token]:
            del _idle[token]
            return None
        runner, timer = _idle[token].pop()
    timer.cancel()
    return runner


def _keep(token: str, runner: Held) -> None:
    timer = threading.Timer(_IDLE_SECONDS, _release, [token])
    timer.daemon = True
    with _lock:
        timer.start()
        _idle[token].append((runner, timer))
    if token in _ended:
        _release(token)

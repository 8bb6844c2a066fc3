"""Runs tasks on a Dask cluster, which places them and repeats those of a worker that dies."""

from __future__ import annotations

import contextlib
import math
import queue
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from npuvet.device.extras import how_to_add
from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.link.device import Environment, LinkLostError
from npuvet.runner import cluster_tasks
from npuvet.runner.cluster_tasks import Done, Held, TaskConfig
from npuvet.runner.scheduler import Boards
from npuvet.version import __version__

_LOOK_SECONDS = 1
_CONNECT_SECONDS = 10


class Cluster:
    def __init__(self, address: str, timeout: float) -> None:
        try:
            import distributed
        except ImportError:
            raise NpuvetError(f"--cluster needs Dask. {how_to_add('cluster')}.") from None
        self._dask: Any = distributed
        try:  # Dask would start a cluster of its own for no address, and hang on a bad one
            self._dask.comm.get_address_host_port(address.strip())
        except (ValueError, TypeError, NotImplementedError):
            raise NpuvetError(
                f"{address[:200]!r} is not a scheduler's address. Write it as tcp://HOST:8786."
            ) from None
        self._address, self._timeout, self.boards = address.strip(), timeout, Boards(())
        seconds = min(timeout, _CONNECT_SECONDS)
        try:
            self._client = self._dask.Client(self._address, timeout=seconds, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise NpuvetError(f"cannot reach the cluster at {address}: {error}") from None
        self._config: TaskConfig | None = None
        self.pending: dict[Any, Any] = {}
        """For each task that has not finished, what it was submitted with."""
        self._finished = queue.SimpleQueue[Any]()
        self._threads: dict[str, int] = {}
        self._looked, self._had_workers = -math.inf, time.monotonic()

    def start(self, opened: Callable[[str], Held]) -> Environment:
        """Each worker's tasks are given what it has `opened` under its address.

        Returns when the target is up on one worker.
        """
        self._config = TaskConfig(uuid.uuid4().hex, __version__, opened)
        with self.reaching():
            while not self.boards.live:
                if not self.usable() and self._threads:
                    break
                if not self.pending:
                    self.submit(None, None)
                for done, _ in self.finished():
                    if done.loss:
                        self.boards.losses[done.worker] = done.loss
        return self.boards.first_environment()

    def call_alone(self, function: Callable[[], Any], worker: str, seconds: float) -> Any:
        """On that worker if it is still there, once all agents have ended."""
        with self.reaching():
            self._release()
            where = {"workers": [worker], "allow_other_workers": True}
            future = self._client.submit(function, pure=False, **where)
            return future.result(seconds + self._timeout)

    def require_one(self) -> None:
        """Raises an error if there are workers, and none of them can run a task."""
        if not self.usable() and self._threads:
            self.boards.require_one()

    def close(self) -> None:
        with contextlib.suppress(NpuvetError), self.reaching():
            self._release()
        with contextlib.suppress(NpuvetError), self.reaching():
            self._client.close(timeout=_CONNECT_SECONDS)

    def submit(self, task: Callable[[Any], Iterable[Any]] | None, tag: Any) -> None:
        # As a wish and not a rule, or the task would wait for ever if those workers left.
        where = {"workers": list(self.usable()), "allow_other_workers": True}
        key = f"npuvet-{uuid.uuid4().hex}"
        is_picky = self.boards.losses and where["workers"]
        future = self._client.submit(
            cluster_tasks.run, self._config, task, key=key, **(where if is_picky else {})
        )
        self.pending[future] = tag
        future.add_done_callback(self._finished.put)  # `distributed.wait` needs a default client

    def finished(self) -> Iterator[tuple[Done, Any]]:
        """The next, if one comes within a second or so."""
        try:
            future = self._finished.get(timeout=_LOOK_SECONDS)
            done: Done = future.result(_CONNECT_SECONDS)
        except queue.Empty:
            return
        except self._dask.TimeoutError:  # its worker has died since, and Dask computes it again
            self._finished.put(future)
            return
        self.boards.add(done.worker, done.environment)
        yield done, self.pending.pop(future)

    def usable(self) -> dict[str, int]:
        """Each worker's threads. Raises LinkLostError if there has been none for the timeout."""
        if (now := time.monotonic()) - self._looked >= _LOOK_SECONDS:
            if self._client.status != "running":
                raise LinkLostError(f"the cluster at {self._address} is lost.")
            self._threads, self._looked = self._client.nthreads(), now
            for gone in set(self.boards.live) - set(self._threads):
                self.boards.losses[gone] = LinkLostError("it left the cluster.")
        usable = {x: count for x, count in self._threads.items() if x not in self.boards.losses}
        self._had_workers = now if usable else self._had_workers
        if now - self._had_workers > self._timeout:
            raise LinkLostError(
                f"the cluster at {self._address} has had no worker that can run cases for "
                f"{self._timeout:g} s."
            )
        return usable

    def _release(self) -> None:
        if self._config and self._client.status == "running":
            futures, self.pending = list(self.pending), {}
            self._client.cancel(futures)
            how = {"on_error": "ignore", "callback_timeout": _CONNECT_SECONDS}
            self._client.run(cluster_tasks.end, self._config.token, **how)

    @contextlib.contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (NpuvetError, DeviceLostError):
            raise
        except Exception as error:  # Dask's errors, and its workers', have no common base
            said = f"{type(error).__name__}: {str(error)[:500]}"
            if not isinstance(error, OSError):
                said += "\nIts scheduler and workers need this release of npuvet."
            raise LinkLostError(f"the cluster at {self._address} failed: {said}") from None

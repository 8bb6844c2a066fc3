"""Runs cases on a Dask cluster, which places them and repeats those of a worker that dies."""

from __future__ import annotations

import contextlib
import math
import queue
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npuvet.device.extras import how_to_add
from npuvet.errors import DeviceLostError, NpuvetError, SpecError
from npuvet.judge.expectations import Expectations
from npuvet.judge.run import Group
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Environment, LinkLostError
from npuvet.runner import cluster_tasks
from npuvet.runner.cluster_tasks import BatchResults, TaskConfig
from npuvet.runner.config import RunConfig
from npuvet.runner.scheduler import Boards, Extent, Scheduler
from npuvet.runner.trial import named
from npuvet.suites.case import Case
from npuvet.version import __version__

_BATCH_SECONDS, _LARGEST_BATCH = 0.5, 64  # a task costs milliseconds, and a lost one its results
_AHEAD = 3  # tasks for each thread
_LOOK_SECONDS = 1
_CONNECT_SECONDS = 10


class Cluster:
    """It serves as a Pool does."""

    def __init__(self, address: str, connection: Connection) -> None:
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
        self._address, self._connection, self.boards = address.strip(), connection, Boards(())
        seconds = min(connection.timeout, _CONNECT_SECONDS)
        try:
            self._client = self._dask.Client(self._address, timeout=seconds, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise NpuvetError(f"cannot reach the cluster at {address}: {error}") from None
        self._config: TaskConfig | None = None
        self._expectations = Expectations()
        self._batches: dict[Any, list[Case]] = {}
        self._finished = queue.SimpleQueue[Any]()
        self._threads: dict[str, int] = {}
        self._looked, self._had_workers = -math.inf, time.monotonic()

    def start(
        self, config: RunConfig, expectations: Expectations, canary: str | None
    ) -> Environment:
        """Returns when the target is up on one worker."""
        self._config = TaskConfig(uuid.uuid4().hex, __version__, self._connection, config, canary)
        self._expectations = expectations
        with self._reaching():
            while not self.boards.live:
                if not self._usable() and self._threads:
                    break
                if not self._batches:
                    self._submit([])
                for done, _ in self._finished_batches():
                    if done.loss:
                        self.boards.losses[done.worker] = done.loss
        return self.boards.first_environment()

    def results(
        self, cases: Iterator[Case], extent: Extent | None = None
    ) -> Iterator[list[Result]]:
        scheduler, size = Scheduler(self.boards, cases, named, self._expectations), 1
        pack, rate = self._config.config.pack if self._config else 1, 0.0
        with self._reaching():
            while True:
                threads = max(sum(self._usable().values()), 1)
                if pack > 1:
                    size = (extent or Extent()).batch(pack, _AHEAD * threads, rate / _AHEAD)
                while len(self._batches) < _AHEAD * threads and (batch := scheduler.take("", size)):
                    self._submit(batch)
                if not self._batches:
                    return
                for done, batch in self._finished_batches():
                    if isinstance(done.loss, SpecError):  # no other worker would do better
                        raise done.loss
                    results = done.results
                    if seconds := sum(result.seconds for result in results):
                        rate = len(results) / seconds
                        size = max(min(int(rate * _BATCH_SECONDS), 2 * size, _LARGEST_BATCH), 1)
                    if done.loss:
                        ended = {result.case for result in results}
                        left = [case for case in batch if case.id not in ended]
                        loss = self.boards.losses.get(done.worker)
                        at_hand = None if loss else next(iter(left), None)
                        results += scheduler.lose(done.worker, loss or done.loss, left, at_hand)
                    yield results
                if not self._usable() and self._threads:  # those that are there cannot run cases
                    self.boards.require_one()

    def shrunk(
        self, groups: Sequence[Group], failures: Sequence[Result], seconds: float, out: Path | None
    ) -> list[Group]:
        """On the worker of the first example. A reproducer would stay there, so none is written."""
        firsts = {group.cases[0] for group in groups}
        examples = [result for result in failures if result.case in firsts]
        if examples and seconds:
            with contextlib.suppress(NpuvetError), self._reaching():  # the verdicts stand anyway
                self._release()
                task = cluster_tasks.shrink, self._config, groups, examples, seconds
                where = {"workers": [examples[0].board], "allow_other_workers": True}
                future = self._client.submit(*task, pure=False, **where)
                return list(future.result(seconds + self._connection.timeout))
        return list(groups)

    def close(self) -> None:
        with contextlib.suppress(NpuvetError), self._reaching():
            self._release()
        with contextlib.suppress(NpuvetError), self._reaching():
            self._client.close(timeout=_CONNECT_SECONDS)

    def _submit(self, batch: list[Case]) -> None:
        ids, baseline = [case.id for case in batch], self._expectations.baseline
        own = replace(self._expectations, baseline={x: baseline[x] for x in ids if x in baseline})
        # As a wish and not a rule, or the task would wait for ever if those workers left.
        where = {"workers": list(self._usable()), "allow_other_workers": True}
        task = cluster_tasks.run_batch, self._config, tuple(ids), own
        key = f"npuvet-{uuid.uuid4().hex}"
        is_picky = self.boards.losses and where["workers"]
        future = self._client.submit(*task, key=key, **(where if is_picky else {}))
        self._batches[future] = batch
        future.add_done_callback(self._finished.put)  # `distributed.wait` needs a default client

    def _finished_batches(self) -> Iterator[tuple[BatchResults, list[Case]]]:
        """The next, if one comes within a second or so."""
        try:
            future = self._finished.get(timeout=_LOOK_SECONDS)
            done: BatchResults = future.result(_CONNECT_SECONDS)
        except queue.Empty:
            return
        except self._dask.TimeoutError:  # its worker has died since, and Dask computes it again
            self._finished.put(future)
            return
        self.boards.add(done.worker, done.environment)
        yield done, self._batches.pop(future)

    def _usable(self) -> dict[str, int]:
        """Each worker's threads. Raises LinkLostError if there has been none for the timeout."""
        if (now := time.monotonic()) - self._looked >= _LOOK_SECONDS:
            if self._client.status != "running":
                raise LinkLostError(f"the cluster at {self._address} is lost.")
            self._threads, self._looked = self._client.nthreads(), now
            for gone in set(self.boards.live) - set(self._threads):
                self.boards.losses[gone] = LinkLostError("it left the cluster.")
        usable = {x: count for x, count in self._threads.items() if x not in self.boards.losses}
        self._had_workers = now if usable else self._had_workers
        if now - self._had_workers > self._connection.timeout:
            raise LinkLostError(
                f"the cluster at {self._address} has had no worker that can run cases for "
                f"{self._connection.timeout:g} s."
            )
        return usable

    def _release(self) -> None:
        if self._config and self._client.status == "running":
            batches, self._batches = list(self._batches), {}
            self._client.cancel(batches)
            how = {"on_error": "ignore", "callback_timeout": _CONNECT_SECONDS}
            self._client.run(cluster_tasks.end, self._config.token, **how)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (NpuvetError, DeviceLostError):
            raise
        except Exception as error:  # Dask's errors, and its workers', have no common base
            said = f"{type(error).__name__}: {str(error)[:500]}"
            if not isinstance(error, OSError):
                said += "\nIts scheduler and workers need this release of npuvet."
            raise LinkLostError(f"the cluster at {self._address} failed: {said}") from None

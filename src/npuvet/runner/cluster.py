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
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Connection, Environment, LinkLostError
from npuvet.runner import cluster_tasks
from npuvet.runner.cluster_tasks import Delivery, Order
from npuvet.runner.config import Standard
from npuvet.runner.scheduler import Roster, Rota
from npuvet.runner.trial import result_for
from npuvet.suites.case import Case
from npuvet.version import __version__

_LOT_SECONDS, _LARGEST_LOT = 0.5, 64  # a task costs milliseconds, and a lost one its results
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
        self._address, self._connection, self.roster = address.strip(), connection, Roster(())
        seconds = min(connection.timeout, _CONNECT_SECONDS)
        try:
            self._client = self._dask.Client(self._address, timeout=seconds, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise NpuvetError(f"cannot reach the cluster at {address}: {error}") from None
        self._order: Order | None = None
        self._expectations = Expectations()
        self._lots: dict[Any, list[Case]] = {}
        self._finished = queue.SimpleQueue[Any]()
        self._threads: dict[str, int] = {}
        self._looked, self._staffed = -math.inf, time.monotonic()

    def start(
        self, standard: Standard, expectations: Expectations, witness: str | None
    ) -> Environment:
        """Returns when the target is up on one worker."""
        self._order = Order(uuid.uuid4().hex, __version__, self._connection, standard, witness)
        self._expectations = expectations
        with self._reaching():
            while not self.roster.live:
                if not self._usable() and self._threads:
                    break
                if not self._lots:
                    self._submit([])
                for delivery, _ in self._deliveries():
                    if delivery.loss:
                        self.roster.losses[delivery.worker] = delivery.loss
        return self.roster.first_environment()

    def results(self, cases: Iterator[Case]) -> Iterator[list[Result]]:
        rota, size = Rota(self.roster, cases, lambda case: case.id, self._condemn), 1
        with self._reaching():
            while True:
                threads = max(sum(self._usable().values()), 1)
                while len(self._lots) < _AHEAD * threads and (lot := rota.take("", size)):
                    self._submit(lot)
                if not self._lots:
                    return
                for delivery, lot in self._deliveries():
                    if isinstance(delivery.loss, SpecError):  # no other worker would do better
                        raise delivery.loss
                    results = delivery.results
                    if seconds := sum(result.seconds for result in results):
                        paced = int(len(results) * _LOT_SECONDS / seconds)
                        size = max(min(paced, 2 * size, _LARGEST_LOT), 1)
                    if delivery.loss:
                        left = lot[len(results) :]
                        loss = self.roster.losses.get(delivery.worker)
                        at_hand = None if loss else next(iter(left), None)
                        results += rota.lose(delivery.worker, loss or delivery.loss, left, at_hand)
                    yield results
                if not self._usable() and self._threads:  # those that are there cannot run cases
                    self.roster.require_one()

    def shrunk(
        self,
        groups: Sequence[Group],
        failures: Sequence[Result],
        standard: Standard,
        seconds: float,
        out: Path | None,
    ) -> list[Group]:
        """On the worker of the first example. A reproducer would stay there, so none is written."""
        firsts = {group.cases[0] for group in groups}
        examples = [result for result in failures if result.case in firsts]
        if examples and seconds:
            with contextlib.suppress(NpuvetError), self._reaching():  # the verdicts stand anyway
                self._release()
                task = cluster_tasks.shrink, self._order, groups, examples, seconds
                where = {"workers": [examples[0].board], "allow_other_workers": True}
                future = self._client.submit(*task, pure=False, **where)
                return list(future.result(seconds + self._connection.timeout))
        return list(groups)

    def close(self) -> None:
        with contextlib.suppress(NpuvetError), self._reaching():
            self._release()
        with contextlib.suppress(NpuvetError), self._reaching():
            self._client.close(timeout=_CONNECT_SECONDS)

    def _submit(self, lot: list[Case]) -> None:
        ids, baseline = [case.id for case in lot], self._expectations.baseline
        own = replace(self._expectations, baseline={x: baseline[x] for x in ids if x in baseline})
        # As a wish and not a rule, or the task would wait for ever if those workers left.
        where = {"workers": list(self._usable()), "allow_other_workers": True}
        task = cluster_tasks.examine_lot, self._order, tuple(ids), own
        key = f"npuvet-{uuid.uuid4().hex}"
        is_picky = self.roster.losses and where["workers"]
        future = self._client.submit(*task, key=key, **(where if is_picky else {}))
        self._lots[future] = lot
        future.add_done_callback(self._finished.put)  # `distributed.wait` needs a default client

    def _deliveries(self) -> Iterator[tuple[Delivery, list[Case]]]:
        """The next, if one comes within a second or so."""
        try:
            future = self._finished.get(timeout=_LOOK_SECONDS)
            delivery: Delivery = future.result(_CONNECT_SECONDS)
        except queue.Empty:
            return
        except self._dask.TimeoutError:  # its worker has died since, and Dask computes it again
            self._finished.put(future)
            return
        self.roster.add(delivery.worker, delivery.environment)
        yield delivery, self._lots.pop(future)

    def _usable(self) -> dict[str, int]:
        """Each worker's threads. Raises LinkLostError if there has been none for the timeout."""
        if (now := time.monotonic()) - self._looked >= _LOOK_SECONDS:
            if self._client.status != "running":
                raise LinkLostError(f"the cluster at {self._address} is lost.")
            self._threads, self._looked = self._client.nthreads(), now
            for gone in set(self.roster.live) - set(self._threads):
                self.roster.losses[gone] = LinkLostError("it left the cluster.")
        usable = {x: count for x, count in self._threads.items() if x not in self.roster.losses}
        self._staffed = now if usable else self._staffed
        if now - self._staffed > self._connection.timeout:
            raise LinkLostError(
                f"the cluster at {self._address} has had no worker that can run cases for "
                f"{self._connection.timeout:g} s."
            )
        return usable

    def _release(self) -> None:
        if self._order and self._client.status == "running":
            lots, self._lots = list(self._lots), {}
            self._client.cancel(lots)
            how = {"on_error": "ignore", "callback_timeout": _CONNECT_SECONDS}
            self._client.run(cluster_tasks.end, self._order.token, **how)

    def _condemn(self, case: Case, reason: str) -> Result:
        return self._expectations.settle(result_for(case, Verdict.CRASH, reason))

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

"""Runs generated cases on a Dask cluster, whose workers build and judge them from their ids."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from npuvet.errors import NpuvetError, SpecError
from npuvet.judge.expectations import Expectations
from npuvet.judge.run import Group
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device, Environment
from npuvet.runner import shrink_groups
from npuvet.runner.cluster import Cluster
from npuvet.runner.config import RunConfig
from npuvet.runner.runner import Runner
from npuvet.runner.scheduler import Extent, Scheduler
from npuvet.runner.trial import named
from npuvet.suites.case import Case
from npuvet.suites.catalog import find_case

_BATCH_SECONDS, _LARGEST_BATCH = 0.5, 64  # a task costs milliseconds, and a lost one its results
_AHEAD = 3  # tasks for each thread


class CaseCluster:
    """It serves as a `WorkerPool` does."""

    def __init__(self, address: str, connection: Connection) -> None:
        self._cluster, self._connection = Cluster(address, connection.timeout), connection
        self.boards, self.close = self._cluster.boards, self._cluster.close
        self._config, self._expectations = RunConfig(), Expectations()

    def start(
        self, config: RunConfig, expectations: Expectations, canary: str | None
    ) -> Environment:
        self._config, self._expectations = config, expectations
        return self._cluster.start(functools.partial(_runner, self._connection, config, canary))

    def results(
        self, cases: Iterator[Case], extent: Extent | None = None
    ) -> Iterator[list[Result]]:
        scheduler, size = Scheduler(self.boards, cases, named, self._expectations), 1
        cluster, pack, rate = self._cluster, self._config.pack, 0.0
        with cluster.reaching():
            while True:
                most = _AHEAD * max(sum(cluster.usable().values()), 1)
                if pack > 1:
                    size = (extent or Extent()).batch(pack, most, rate / _AHEAD)
                while len(cluster.pending) < most and (batch := scheduler.take("", size)):
                    self._submit(batch)
                if not cluster.pending:
                    return
                for done, batch in cluster.finished():
                    if isinstance(done.loss, SpecError):  # no other worker would do better
                        raise done.loss
                    results = [replace(result, board=done.worker) for result in done.results]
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
                cluster.require_one()

    def shrunk(
        self, groups: Sequence[Group], failures: Sequence[Result], seconds: float, out: Path | None
    ) -> list[Group]:
        """On the worker of the first example. A reproducer would stay there, so none is written."""
        firsts = {group.cases[0] for group in groups}
        examples = [result for result in failures if result.case in firsts]
        if examples and seconds:
            boards = {example.board: self._connection for example in examples}
            given = groups, examples, boards, self._config, seconds, None
            with contextlib.suppress(NpuvetError):  # the verdicts stand anyway
                shrink = functools.partial(shrink_groups.shrunk, *given)
                return list(self._cluster.call_alone(shrink, examples[0].board, seconds))
        return list(groups)

    def _submit(self, batch: list[Case]) -> None:
        ids, baseline = [case.id for case in batch], self._expectations.baseline
        own = replace(self._expectations, baseline={x: baseline[x] for x in ids if x in baseline})
        self._cluster.submit(functools.partial(_results, ids, own), batch)


def _runner(connection: Connection, config: RunConfig, canary: str | None, _: str) -> Runner:
    return Runner(Device(connection), config, canary=canary)


def _results(ids: Sequence[str], expectations: Expectations, runner: Runner) -> Iterator[Result]:
    runner.expectations = expectations
    return runner.run_all(list(map(find_case, ids)))

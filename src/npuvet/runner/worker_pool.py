"""Worker processes, each of which builds and judges cases for an agent of its own."""

from __future__ import annotations

import contextlib
import functools
import select
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.judge.expectations import Expectations
from npuvet.judge.run import Group
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Environment, LinkLostError
from npuvet.runner import shrink_groups
from npuvet.runner.config import RunConfig
from npuvet.runner.scheduler import Boards, Extent, Loss, Scheduler
from npuvet.runner.trial import named
from npuvet.runner.worker import serve
from npuvet.runner.worker_process import WorkerProcess, taking_turns
from npuvet.suites.case import Case

_AHEAD = 3  # the fewest cases that a worker has in hand, so that it never waits for us
# Cases go out in batches, which are quicker to prepare. On a slow device a batch is one case, so
# that the workers end together, and a time budget is kept.
_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 32


class _Worker(WorkerProcess):
    def __init__(self, connection: Connection) -> None:
        super().__init__(functools.partial(serve, connection))
        self.board, self.pending, self.finished = connection.site.board, deque[Case](), 0

    def feed(self, scheduler: Scheduler[Case], size: int, least: int) -> None:
        """Send another batch if it has fewer cases in hand than the `least`."""
        if len(self.pending) < least and (batch := scheduler.take(self.board, size)):
            self.pending += batch
            self.send(batch)

    def stop(self, *, at_once: bool) -> None:
        self.link.close()
        if at_once:
            self.cut_off()


class WorkerPool:
    def __init__(self, count: int, connections: Sequence[Connection]) -> None:
        """So many workers for each board. Returns at once, so that the caller can prepare while the
        agents start."""
        self.boards = Boards(connection.site.board for connection in connections)
        self._connections, self._started = connections, False
        self._workers: list[_Worker] = []
        self._stopped: list[_Worker] = []
        self._config, self._expectations = RunConfig(), Expectations()
        self._files = contextlib.ExitStack()
        for connection in connections:
            if count > 1:
                connection = replace(connection, site=taking_turns(connection.site, self._files))
            self._workers += [_Worker(connection) for _ in range(count)]

    def start(
        self, config: RunConfig, expectations: Expectations, canary: str | None
    ) -> Environment:
        """Tell each worker how to judge, and wait until its target is up or has failed to start."""
        self._config, self._expectations = config, expectations
        for worker in self._workers:
            worker.send((config, expectations, canary))
        for worker in list(self._workers):
            try:
                if worker in self._workers:
                    self.boards.add(worker.board, worker.receive())
            except NpuvetError as error:
                self.boards.miss(worker.board, error)
                self._stop(worker.board)
        self._started = True
        return self.boards.first_environment()

    def results(
        self, cases: Iterator[Case], extent: Extent | None = None
    ) -> Iterator[list[Result]]:
        """The results as they come, in batches of those that are ready together."""
        started = time.monotonic()
        scheduler = Scheduler(self.boards, cases, named, self._expectations)

        def top_up(worker: _Worker) -> None:
            rate = worker.finished / max(time.monotonic() - started, _BATCH_SECONDS)
            if (pack := self._config.pack) > 1:
                size = (extent or Extent()).batch(pack, len(self._workers), rate)
                worker.feed(scheduler, size, 1)
            else:
                # Compiling overlaps running only within a batch.
                least = _AHEAD if self._connections[0].target.compiles else 1
                size = min(max(int(rate * _BATCH_SECONDS), least), _LARGEST_BATCH)
                worker.feed(scheduler, size, max(size, _AHEAD))

        for worker in self._workers:
            worker.finished = 0
        for worker in self._workers * _AHEAD:
            top_up(worker)
        workers = {worker.link.fileno(): worker for worker in self._workers}
        links = select.poll()
        for descriptor in workers:
            links.register(descriptor, select.POLLIN)
        while any(worker.pending for worker in self._workers):
            batch: list[Result] = []
            try:
                while (
                    len(batch) < _AHEAD * len(workers)
                    and any(worker.pending for worker in self._workers)
                    and (ready := links.poll(0 if batch else None))
                ):
                    for worker in (workers[descriptor] for descriptor, _ in ready):
                        if worker in self._workers:
                            batch += self._receive(worker, scheduler, links)
                    for worker in self._workers:
                        top_up(worker)
                self.boards.require_one()
            except (Exception, KeyboardInterrupt):
                yield batch
                raise
            yield batch

    def shrunk(
        self, groups: Sequence[Group], failures: Sequence[Result], seconds: float, out: Path | None
    ) -> list[Group]:
        """Ends the workers, since some devices take one process at a time."""
        self.close()
        live = {x.site.board: x for x in self._connections if x.site.board in self.boards.live}
        return shrink_groups.shrunk(groups, failures, live, self._config, seconds, out)

    def close(self) -> None:
        """Idle workers close their devices in good order. Busy ones are cut off."""
        for worker in self._workers:
            worker.stop(at_once=bool(worker.pending) or not self._started)
        workers, self._workers, self._stopped = self._workers + self._stopped, [], []
        for worker in workers:
            worker.join()
        self._files.close()

    def _receive(
        self, worker: _Worker, scheduler: Scheduler[Case], links: select.poll
    ) -> Sequence[Result]:
        try:
            result = worker.receive(
                f" at or soon after {worker.pending[0].id}" if worker.pending else ""
            )
        except (DeviceLostError, LinkLostError) as loss:
            return self._lose(worker, loss, scheduler, links)
        case = next((case for case in worker.pending if case.id == result.case), None)
        if case is None:  # a pack that the worker made
            return [result]
        worker.finished += 1
        worker.pending.remove(case)
        return scheduler.finish(worker.board, case, [result])

    def _lose(
        self, worker: _Worker, loss: Loss, scheduler: Scheduler[Case], links: select.poll
    ) -> Sequence[Result]:
        siblings = [each for each in self._workers if each.board == worker.board]
        for each in siblings:
            links.unregister(each.link.fileno())
        self._stop(worker.board)
        cases = [case for each in siblings for case in each.pending]
        return scheduler.lose(worker.board, loss, cases, worker.pending[0])

    def _stop(self, board: str) -> None:
        for worker in [each for each in self._workers if each.board == board]:
            self._workers.remove(worker)
            self._stopped.append(worker)
            worker.stop(at_once=True)

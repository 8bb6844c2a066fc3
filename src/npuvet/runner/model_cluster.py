"""The workers of a check on a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from npuvet.errors import DeviceLostError
from npuvet.judge.verdict import Result
from npuvet.runner.board_runners import BoardRunners, BoardTerms, Returned, Start, in_turn
from npuvet.runner.cluster import Cluster


@dataclass(eq=False)
class _Task:
    run: Callable[[BoardRunners], Any]
    results: list[Any] = field(default_factory=list)
    has_killed: bool = False

    def __call__(self, board: BoardRunners) -> list[Any]:
        return [self.run(board)]


class ModelCluster:
    """It serves as a `BoardPool` does, and as the `Workers` of its one board."""

    sole = None

    def __init__(self, address: str, terms: BoardTerms) -> None:
        self._cluster, self.backlog = Cluster(address, terms.connections[0].timeout), 0
        self.boards, self.close = self._cluster.boards, self._cluster.close
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(self.close)
            self._cluster.start(functools.partial(_runners, terms))
            unless_started.pop_all()

    @property
    def size(self) -> int:
        with self._cluster.reaching():
            return max(sum(self._cluster.usable().values()), 1)

    def results(self, names: Sequence[str], start: Start) -> Iterator[Sequence[Result]]:
        return in_turn(names, self, start)

    def submit(self, task: Callable[[BoardRunners], Returned]) -> Callable[[], Returned]:
        with self._cluster.reaching():
            self._cluster.submit(own := _Task(task), own)
        self.backlog += 1
        return functools.partial(self._result, own)

    def alone(self, task: Callable[[BoardRunners], Returned]) -> None:
        """Each worker has a device of its own."""

    def _result(self, wanted: _Task) -> Any:
        """A task goes to another worker if its own cannot run it, or has lost its device."""
        self.backlog, cluster = self.backlog - 1, self._cluster
        with cluster.reaching():
            while not wanted.results:
                cluster.require_one()
                for done, task in cluster.finished():
                    task.results = done.results
                    if not done.loss:
                        continue
                    self.boards.losses.setdefault(done.worker, done.loss)
                    if done.environment:  # and so it has begun
                        if task.has_killed or not isinstance(done.loss, DeviceLostError):
                            raise done.loss
                        task.has_killed = True
                    cluster.submit(task, task)
        return wanted.results.pop()


def _runners(terms: BoardTerms, address: str) -> BoardRunners:
    return BoardRunners(terms.connections[0].site, terms, is_worker=True, address=address)

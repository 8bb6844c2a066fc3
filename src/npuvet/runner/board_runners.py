"""What one process needs to check models on a board, and what stands for several of those."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device, Environment
from npuvet.link.site import Site
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.config import RunConfig
from npuvet.runner.runner import Runner

Returned = TypeVar("Returned")


@dataclass(frozen=True)
class BoardTerms:
    """What is the same for each board of a check."""

    connections: Sequence[Connection]
    config: RunConfig
    expectations: Expectations


class BoardRunners:
    """A runner for each target, and the reference runtimes."""

    def __init__(
        self, site: Site, terms: BoardTerms, *, is_worker: bool = False, address: str = ""
    ) -> None:
        """It `is_worker` in any process but the main one, and on a cluster it has an `address`."""
        self.is_worker, self.address, self.runners = is_worker, address, dict[Connection, Runner]()
        self.held: dict[str, Any] = {}
        """What one task leaves for the next."""
        with contextlib.ExitStack() as stack:
            self.runtimes = stack.enter_context(contextlib.closing(ReferenceRuntimes()))
            for connection in dict.fromkeys(terms.connections):
                device = Device(replace(connection, site=replace(site, has_huge_pages=True)))
                config = terms.config.for_target(connection.target)
                stack.enter_context(runner := Runner(device, config, terms.expectations))
                if self.runners:  # it starts again when its turn comes
                    runner.close()
                self.runners[connection] = runner
            stack.callback(self.held.clear)
            self._stack = stack.pop_all()
        found = [runner.environment for runner in self.runners.values()]
        versions = {key: value for each in found for key, value in each.versions.items()}
        self.environment = Environment(versions, found[0].hardware)

    def close(self) -> None:
        self._stack.close()


class Workers(Protocol):
    """Those of one board, or of a cluster."""

    @property
    def size(self) -> int: ...

    @property
    def sole(self) -> BoardRunners | None:
        """This process's own runners, if there is no other worker."""

    @property
    def backlog(self) -> int:
        """The number of tasks whose results have not been asked for."""

    def submit(self, task: Callable[[BoardRunners], Returned]) -> Callable[[], Returned]:
        """Returns what waits for the result. The task and its result are pickled."""

    def alone(self, task: Callable[[BoardRunners], Returned]) -> Returned | None:
        """Runs it once no other task uses its device, unless none ever does."""


# Starts to check the model of this name. It is told whether that is for the first time.
Start = Callable[[str, Workers, bool], Iterator[Result]]


def in_turn(names: Sequence[str], workers: Workers, start: Start) -> Iterator[Sequence[Result]]:
    """The results one by one, and model by model. Enough are started to keep the workers busy."""
    waiting, started = deque(names), deque[Iterator[Result]]()
    while waiting or started:
        while waiting and (not started or max(workers.backlog, len(started)) < 2 * workers.size):
            started.append(start(waiting.popleft(), workers, True))
        yield from ([result] for result in started.popleft())

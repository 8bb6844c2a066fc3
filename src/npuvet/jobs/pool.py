"""Worker processes, each of which builds and judges cases for an agent of its own.

They are plain subprocesses. `multiprocessing` would either fork a process that has threads, or
import the caller's main script again.
"""

from __future__ import annotations

import contextlib
import itertools
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import connection
from typing import Any

from npuvet.errors import NpuvetError
from npuvet.judge.verdict import Result
from npuvet.link.device import Environment
from npuvet.suites.case import Case

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from npuvet.jobs.worker import main; main()"
_AHEAD = 3  # cases sent to each worker before its first answer, so that it never waits for us


@dataclass
class _Worker:
    process: subprocess.Popen[bytes]
    link: Any
    pending: deque[Case]

    def receive(self) -> Any:
        try:
            message = self.link.recv()
        except (EOFError, ConnectionError):
            at = f" at {self.pending[0].id}" if self.pending else ""
            raise NpuvetError(
                f"one of npuvet's own workers ended with status {self.process.wait()}{at}. "
                "If memory ran out, use fewer --jobs."
            ) from None
        if isinstance(message, Exception):
            raise message
        return message

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will tell why
            self.link.send(message)


class Pool:
    def __init__(self, count: int) -> None:
        self._workers = []
        for _ in range(count):
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                    stdin=subprocess.PIPE,  # it exits when this closes, however we end
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for us alone
                )
            self._workers.append(_Worker(process, connection.Connection(ours.detach()), deque()))

    def start(self, *briefing: object) -> Environment:
        """Give each worker the arguments of `worker.serve`, and wait until its target is up."""
        for worker in self._workers:
            worker.send(briefing)
        environments: list[Environment] = [worker.receive() for worker in self._workers]
        return environments[0]

    def results(self, cases: Iterator[Case]) -> Iterator[list[Result]]:
        """The results as they come, in batches of those that are ready together."""
        for worker in self._workers * _AHEAD:
            self._feed(worker, cases)
        while busy := {worker.link: worker for worker in self._workers if worker.pending}:
            batch = []
            try:
                for worker in map(busy.__getitem__, connection.wait(list(busy))):
                    while worker.pending and worker.link.poll():
                        batch.append(worker.receive())
                        worker.pending.popleft()
                        self._feed(worker, cases)
            except Exception:
                yield batch
                raise
            yield batch

    def close(self) -> None:
        """Idle workers close their devices in good order. Busy ones are cut off."""
        for worker in self._workers:
            worker.link.close()
            assert worker.process.stdin is not None
            if worker.pending:
                worker.process.stdin.close()
        for worker in self._workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(3)
            worker.process.communicate()

    @staticmethod
    def _feed(worker: _Worker, cases: Iterator[Case]) -> None:
        for case in itertools.islice(cases, 1):
            worker.pending.append(case)
            worker.send(case)

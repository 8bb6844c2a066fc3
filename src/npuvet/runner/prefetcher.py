"""Prepares each case on the host while a board is busy with the one before."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from npuvet.judge.verdict import Result
from npuvet.runner.runner import Runner
from npuvet.runner.trial import CaseTrial
from npuvet.suites.case import Case


class Prefetcher:
    def __init__(self, link: Any, runner: Runner) -> None:
        """Batches of cases come over the `link`."""
        self._link, self._runner = link, runner
        self._waiting = deque[Case]()
        self._ready: CaseTrial | Result | None = None

    def __iter__(self) -> Iterator[CaseTrial | Result]:
        while True:
            ready, self._ready = self._ready, None
            if ready is None and not self._waiting:
                self._waiting += self._link.recv()
            yield ready or self._prepared(self._waiting.popleft())

    def prepare(self) -> None:
        """An error belongs to the next case, and will come again in its turn."""
        with contextlib.suppress(Exception):
            if not self._waiting and self._link.poll():
                self._waiting += self._link.recv()
            if self._ready is None and self._waiting:
                prepared = self._prepared(self._waiting[0])
                if isinstance(prepared, CaseTrial):
                    _ = prepared.model, prepared.expected
                self._ready = prepared
                self._waiting.popleft()

    def _prepared(self, case: Case) -> CaseTrial | Result:
        return self._runner.prepare(deque([case]))[0]

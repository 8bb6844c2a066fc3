"""Prepares each case on the host while a board is busy with the one before."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result
from npuvet.runner.config import Standard
from npuvet.runner.runner import next_group
from npuvet.runner.trial import Trial
from npuvet.suites.case import Case


class Ahead:
    def __init__(self, link: Any, standard: Standard, expectations: Expectations) -> None:
        """Lots of cases come over the `link`."""
        self._link, self._standard, self._expectations = link, standard, expectations
        self._waiting = deque[Case]()
        self._ready: Trial | Result | None = None

    def __iter__(self) -> Iterator[Trial | Result]:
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
                if isinstance(prepared, Trial):
                    _ = prepared.model, prepared.expected
                self._ready = prepared
                self._waiting.popleft()

    def _prepared(self, case: Case) -> Trial | Result:
        return next_group(deque([case]), self._standard, self._expectations)[0]

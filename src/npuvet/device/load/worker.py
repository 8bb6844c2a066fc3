"""One session in a thread of its own, run again and again on a cycle of inputs."""

from __future__ import annotations

import array
import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Callable, Collection, Sequence

import numpy as np

from ..target import Session
from . import vitals
from .answers import Answers, Turn
from .lock import Lock

BINS_PER_E = 1000
"""A run that takes t seconds counts in the bin round(BINS_PER_E * ln t), which is 0.1% wide."""

OnMismatch = Callable[["dict[str, Any]", Sequence[Any]], None]


@dataclass(frozen=True)
class Assignment:
    cycle: Sequence[tuple[int, Sequence[Any]]]
    """Each input's number and arrays."""
    own: Collection[int]
    answers: Answers | None
    reload: int
    """After how many runs the model is loaded anew. 0 is never."""
    lock: Lock | None
    times_each: bool
    is_timed: bool
    """Whether it tells the conditions of each round."""


class Worker:
    """Its thread writes its state, and the agent's main thread reads it."""

    def __init__(
        self, load: Callable[[], Session], request_lock: threading.Lock, holds_gil: bool
    ) -> None:
        """It waits for the `request_lock` before any call that may hold up the main thread.

        Otherwise an answer to the host would lose a whole run at each of its system calls.
        """
        self._request_lock, self._holds_gil = request_lock, holds_gil
        self.thread = ThreadPoolExecutor(1)
        self.session: Session | None = None
        self._load = load
        self.assignment: Assignment | None = None
        self.runs = 0
        self.is_running = self.must_halt = False
        self.ended = 0.0
        self._turns = self._told = 0
        self._since: float | None = None  # when it went into the runtime, while it is there
        self._stage, self._error = "in", ""
        self._kinds: Counter[str] = Counter()
        self._seconds = array.array("f")
        self._counters: dict[str, float] = {}
        self._conditions: tuple[float, float, float] | None = None

    def loop(self, deadline: float, runs: float, on_mismatch: OnMismatch) -> None:
        """Until the deadline has passed, or so many more runs are done."""
        assert self.assignment is not None
        before = vitals.thread_seconds() if self.assignment.is_timed else None
        try:
            self._loop(self.assignment, deadline, self.runs + runs, on_mismatch)
        except Exception as error:
            self._error = str(error) or type(error).__name__
        self._since, self.ended = None, time.perf_counter()
        if before:
            ran, waited = (now - then for now, then in zip(vitals.thread_seconds(), before))
            self._conditions = ran, max(waited, 0), vitals.pace()
        self.is_running = False

    def _loop(
        self, assignment: Assignment, deadline: float, last: float, on_mismatch: OnMismatch
    ) -> None:
        clock, timed = time.perf_counter, self._seconds.append
        lock, answers = assignment.lock, assignment.answers
        session, cycle = self.session, assignment.cycle
        length, reload = len(assignment.cycle), assignment.reload
        assert session is not None
        ended = -math.inf
        while ended < deadline and self.runs < last and not self.must_halt:
            lap, place = divmod(self._turns, length)
            number, inputs = cycle[place]
            is_reload = reload and self.runs and not self.runs % reload
            if lock:
                lock.acquire()
            try:
                if is_reload or self._holds_gil:
                    self._request_lock.acquire()
                    self._request_lock.release()
                if is_reload:
                    del session
                    session = self._reloaded()
                self._since = clock()
                session.expect(inputs)
                # Each input gets the other poison on each lap, so that neither can be its answer.
                is_poisoned = session.poison(lap + place)
                started = clock()
                outputs = session.run(inputs)
                ended = clock()
            finally:
                self._since = None
                if lock:
                    lock.release()
            timed(ended - started)
            found = None
            if answers and not answers.is_exact(outputs, number):
                poisoned_as = lap + place if is_poisoned else None
                turn = Turn(number, cycle[place - 1][0], assignment.own, poisoned_as)
                found = answers.mismatch(outputs, turn)
            self._turns += 1
            self.runs += 1
            if found:
                self._kinds[found["kind"]] += 1
                on_mismatch({**found, "run": self.runs, "input": number}, outputs)
        self._since = clock()
        self._counters = session.counters()

    def _reloaded(self) -> Session:
        self._stage, self._since = "while reloading the model for", time.perf_counter()
        assert self.session is not None
        before = self.session.placement()
        self.close()
        self.session = self._load()
        # A reload that the device no longer takes would go on, on the CPU, and look healthy.
        if (placement := self.session.placement()) != before:
            raise RuntimeError(f"{', '.join(placement.fallen_back)} now fell back to the CPU")
        self._stage = "in"
        return self.session

    def close(self) -> None:
        session, self.session = self.session, None
        if session:
            session.close()

    def state(self) -> dict[str, Any]:
        """With the times of the runs since the last call."""
        is_running, since, runs = self.is_running, self._since, self.runs
        seconds = np.array(self._seconds[: len(self._seconds)], np.float64)
        del self._seconds[: len(seconds)]
        every = np.rint(np.log(np.maximum(seconds, 1e-9)) * BINS_PER_E).astype(int)
        bins, counts = np.unique(every, return_counts=True)
        return {
            "is_running": is_running,
            "runs": runs,
            "busy": 0 if since is None else time.perf_counter() - since,
            "stage": f"{self._stage} run {runs + 1:,}",
            "error": self._error,
            "kinds": dict(self._kinds),
            "bins": list(zip(bins.tolist(), counts.tolist())),
            "each": self._by_input(every),
            "counters": self._counters,
            "conditions": self._conditions,
        }

    def _by_input(self, bins: Any) -> list[Any]:
        turns, self._told = self._told + np.arange(len(bins)), self._told + len(bins)
        if not (self.assignment and self.assignment.times_each and len(bins)):
            return []
        numbers = np.array([number for number, _ in self.assignment.cycle])
        pairs = np.stack([numbers[turns % len(numbers)], bins], 1)
        return list(np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist())

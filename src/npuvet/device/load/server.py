"""An agent's workers. A method that takes `arrays` answers the host's request of its name."""

from __future__ import annotations

import collections
import functools
import math
import threading
import time
from typing import Any, Callable, Sequence

from ..target import Session
from ..wire import grouped
from . import lock, vitals
from .answers import Answers, Leeway
from .worker import Assignment, Worker

_MOST_TOLD = 1000  # mismatches of an agent, past which they are only counted
_URGENT = 10  # mismatches that the host gets at once, since a crash may well follow
_SENSOR_SECONDS = 1  # reading one can take milliseconds


class LoadServer:
    def __init__(self, request_lock: threading.Lock) -> None:
        """The main thread holds the `request_lock` while it answers a request."""
        self._request_lock = request_lock
        self._workers: dict[int, Worker] = {}
        self._answers: dict[int, Answers] = {}
        self._news = threading.Event()
        self._mismatches: collections.deque[tuple[dict[str, Any], Sequence[Any]]]
        self._mismatches = collections.deque()
        self._told = self._kept = 0
        self._started = time.perf_counter()
        self._temperature: float | None = None
        self._sensed = -math.inf

    def add_worker(self, number: int, load: Callable[[], Session], holds_gil: bool) -> Worker:
        self._workers[number] = Worker(load, self._request_lock, holds_gil)
        return self._workers[number]

    def make_lock(self, arrays: list[Any]) -> dict[str, Any]:
        return {"paths": lock.new_files()}

    def set_golden(
        self,
        arrays: list[Any],
        workers: list[int],
        inputs: int,
        slots: int,
        limits: list[list[Any]],
    ) -> dict[str, Any]:
        """The arrays are the answers, and then with `limits` as many lows, highs and rooms."""
        answers, *ends = grouped(arrays, 4 if limits else 1)
        leeways = [
            Leeway(low, high, limit[0], limit[1], room)
            for low, high, room, limit in zip(*ends, limits)
        ]
        known = Answers(grouped(answers, inputs), slots, grouped(leeways, inputs) if limits else ())
        self._answers.update(dict.fromkeys(workers, known))
        return {}

    def assign(
        self,
        arrays: list[Any],
        worker: int,
        cycle: list[int],
        own: list[int],
        reload: int,
        paths: list[str],
        **timing: bool,
    ) -> dict[str, Any]:
        self._workers[worker].assignment = Assignment(
            cycle=list(zip(cycle, grouped(arrays, len(cycle)))),
            own=set(own),
            answers=self._answers.get(worker),
            reload=reload,
            lock=lock.Lock(paths) if paths else None,
            **timing,
        )
        return {}

    def go(
        self, arrays: list[Any], seconds: float, quotas: list[list[Any]], kept: int, past: float
    ) -> dict[str, Any]:
        """`quotas` pairs each worker that is to run with its number of runs."""
        self._started, self._kept = time.perf_counter() - past, kept
        for number, runs in quotas:
            worker = self._workers[number]
            worker.is_running = True
            on_mismatch = functools.partial(self._on_mismatch, number)
            job = worker.thread.submit(worker.loop, self._started + seconds, runs, on_mismatch)
            job.add_done_callback(lambda _: self._news.set())
        return {}

    def poll(self, arrays: list[Any], wait: float) -> dict[str, Any]:
        """Waits so long for news. The outputs of any mismatches that are kept go into `arrays`."""
        workers = self._workers.values()
        if any(worker.is_running for worker in workers):
            self._request_lock.release()
            self._news.wait(wait)
            self._request_lock.acquire()
        self._news.clear()
        states = [{"number": n, **worker.state()} for n, worker in self._workers.items()]
        now = time.perf_counter()
        if now - self._sensed >= _SENSOR_SECONDS:
            self._temperature, self._sensed = vitals.temperature(), now
        if not any(state["is_running"] for state in states):
            now = max([self._started, *(worker.ended for worker in workers)])
        mismatches = []
        while self._mismatches:
            found, outputs = self._mismatches.popleft()
            mismatches.append({**found, "arrays": len(outputs)})
            arrays += outputs
        return {
            "seconds": now - self._started,
            "workers": states,
            "mismatches": mismatches,
            "vitals": {**vitals.held(), "temperature": self._temperature},
        }

    def halt(self, arrays: list[Any]) -> dict[str, Any]:
        for worker in self._workers.values():
            worker.must_halt = True
        return {}

    def remove_worker(self, arrays: list[Any], worker: int) -> dict[str, Any]:
        leaving = self._workers.pop(worker)
        self._request_lock.release()  # for a worker that is still on its way out
        leaving.thread.submit(leaving.close).result()
        self._request_lock.acquire()
        return {}

    def close(self) -> None:
        self.halt([])
        for number in list(self._workers):
            self.remove_worker([], number)

    def _on_mismatch(self, worker: int, found: dict[str, Any], outputs: Sequence[Any]) -> None:
        self._told += 1
        if self._told <= max(_MOST_TOLD, self._kept):
            record = {**found, "worker": worker, "seconds": time.perf_counter() - self._started}
            self._mismatches.append((record, outputs if self._told <= self._kept else ()))
        if self._told <= _URGENT:
            self._news.set()

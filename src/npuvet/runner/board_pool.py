"""The boards of a check, each of which takes one model at a time."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.judge.check import WHOLE, whole_names
from npuvet.judge.verdict import Result
from npuvet.link.device import LinkLostError
from npuvet.link.site import Site
from npuvet.runner.board_runners import BoardTerms, Start, in_turn
from npuvet.runner.board_workers import BoardWorkers
from npuvet.runner.scheduler import Boards, Scheduler


class BoardPool:
    def __init__(self, sites: Sequence[Site], terms: BoardTerms, jobs: int) -> None:
        self.boards, self._expectations = Boards(site.board for site in sites), terms.expectations
        self._idle: list[BoardWorkers] = []
        self._is_over, self._lock = False, threading.Lock()

        def start(site: Site) -> None:
            try:
                self._idle.append(board := BoardWorkers(site, terms, jobs))
                self.boards.add(site.board, board.environment)
            except NpuvetError as error:
                self.boards.miss(site.board, error)

        with contextlib.ExitStack() as unless_started:
            unless_started.callback(self.close)
            with ThreadPoolExecutor(len(sites)) as threads:
                list((threads.map if len(sites) > 1 else map)(start, sites))
            unless_started.pop_all()

    def results(self, names: Sequence[str], work: Start) -> Iterator[Sequence[Result]]:
        """From one board they come one by one, and from several a model at a time."""
        if len(self._idle) > 1:
            return self._shared(names, work)
        return in_turn(names, self._idle[0], work)

    def close(self) -> None:
        """A board that is at work is closed by its own thread, after its next result."""
        with self._lock:
            self._is_over = True
        while self._idle:
            self._idle.pop().close()

    def _shared(self, names: Sequence[str], work: Start) -> Iterator[Sequence[Result]]:
        scheduler = Scheduler(
            self.boards, iter(names), lambda x: whole_names(f"{x}/{WHOLE}"), self._expectations
        )
        busy = 0
        ends = queue.SimpleQueue[tuple[BoardWorkers, str, list[Result] | Exception]]()

        def check(board: BoardWorkers, name: str, is_first: bool) -> None:
            found: list[Result] | Exception
            try:
                found = []
                for result in work(name, board, is_first):
                    found.append(result)
                    if self._is_over:
                        break
            except Exception as error:
                found = error
            with self._lock:
                if self._is_over or isinstance(found, Exception):
                    board.close()
                else:
                    self._idle.append(board)
            ends.put((board, name, found))

        while True:
            for board in list(self._idle):
                for name in scheduler.take(board.name, 1):
                    self._idle.remove(board)
                    task = board, name, not scheduler.is_second_opinion(name)
                    threading.Thread(target=check, args=task, daemon=True).start()
                    busy += 1
            if not busy:
                return
            (board, name, found), busy = ends.get(), busy - 1
            if isinstance(found, DeviceLostError | LinkLostError):
                yield scheduler.lose(board.name, found, [name], name)
                self.boards.require_one()
            elif isinstance(found, Exception):
                raise found
            else:
                yield scheduler.finish(board.name, name, found)

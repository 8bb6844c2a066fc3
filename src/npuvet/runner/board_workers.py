"""The workers of a check on one board: the calling thread, and any number of processes."""

from __future__ import annotations

import contextlib
import functools
import gc
import queue
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.link.site import Site
from npuvet.runner.board_runners import BoardRunners, BoardTerms, Returned
from npuvet.runner.worker_process import WorkerProcess, taking_turns, use_scratch_folder

_Task = tuple[Callable[[BoardRunners], Any], Future[Any]]


class BoardWorkers:
    """Each has agents of its own. The caller runs tasks whenever it waits for a result."""

    def __init__(self, site: Site, terms: BoardTerms, size: int) -> None:
        self.name, self.size = site.board, size
        self._futures = set[Future[Any]]()  # that have not been asked for
        self._failure: BaseException | None = None
        self._tasks = queue.SimpleQueue[_Task | None]()
        self._busy, self._threads = set[WorkerProcess](), dict[WorkerProcess, threading.Thread]()
        self._stack, self._is_closed = contextlib.ExitStack(), False
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(self.close)
            site = taking_turns(site, self._stack) if size > 1 else site
            for _ in range(size - 1):
                self._busy.add(process := WorkerProcess(functools.partial(_serve, site, terms)))
                self._threads[process] = threading.Thread(
                    None, self._feed, args=[process], daemon=True
                )
                self._threads[process].start()
            self._own = BoardRunners(site, terms)
            self._stack.callback(self._own.close)
            unless_started.pop_all()
        self.environment, self.sole = self._own.environment, None if self._threads else self._own

    @property
    def backlog(self) -> int:
        return len(self._futures)

    def submit(self, task: Callable[[BoardRunners], Returned]) -> Callable[[], Returned]:
        self._tasks.put((task, future := Future[Returned]()))
        self._futures.add(future)
        return functools.partial(self._result, future)

    def alone(self, task: Callable[[BoardRunners], Returned]) -> Returned:
        for future in self._futures:
            self._wait(future)
        return task(self._own)

    def close(self) -> None:
        """Idle workers close their devices in good order. Busy ones are cut off."""
        self._is_closed, threads, self._threads = True, self._threads, {}
        for process in threads:
            self._tasks.put(None)
            if process in self._busy:
                process.cut_off()
        self._stack.close()
        for process, thread in threads.items():
            thread.join(3)
            process.join()

    def _result(self, future: Future[Returned]) -> Returned:
        self._futures.discard(future)
        return self._wait(future)

    def _wait(self, future: Future[Returned]) -> Returned:
        try:
            with contextlib.suppress(queue.Empty):
                while not future.done() and (next_task := self._tasks.get_nowait()):
                    if self._failure:
                        raise self._failure
                    next_task[1].set_result(next_task[0](self._own))
            return future.result()
        except DeviceLostError as error:
            doubt = "\nAnother worker's case may have killed it. --resume with --jobs 1 will tell."
            raise DeviceLostError(
                error.finding, str(error).removeprefix(error.finding) + doubt
            ) from None

    def _feed(self, process: WorkerProcess) -> None:
        """A worker that fails, even to start, fails a task: its agent would be one too many."""
        with contextlib.closing(process.link):
            started = Future[None]()
            try:
                started.set_result(process.receive())
            except Exception as error:
                started.set_exception(error)
            self._busy.discard(process)
            while (next_task := self._tasks.get()) and not self._is_closed:
                self._busy.add(process)
                try:
                    started.result()
                    process.send(next_task[0])
                    result = process.receive()
                except BaseException as error:
                    self._failure = error
                    next_task[1].set_exception(error)
                    return
                self._busy.discard(process)
                next_task[1].set_result(result)
                del next_task, result


def _serve(site: Site, terms: BoardTerms, link: Any) -> None:
    if any(each.target.compiles for each in terms.connections):
        use_scratch_folder()
    with contextlib.closing(BoardRunners(site, terms, is_worker=True)) as board:
        link.send(None)
        gc.freeze()
        while True:
            task = link.recv()
            try:
                result = task(board)
            except (NpuvetError, DeviceLostError, MemoryError):
                raise
            except Exception:
                result = RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
            link.send(result)
            del task, result

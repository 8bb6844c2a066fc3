"""The main loop of a worker that runs generated cases."""

import contextlib
import gc
import pickle
from collections import deque
from collections.abc import Iterator
from typing import Any

from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device
from npuvet.runner.runner import Runner
from npuvet.runner.trial import CaseTrial
from npuvet.runner.worker_process import use_scratch_folder
from npuvet.suites.case import Case


def serve(connection: Connection, link: Any) -> None:
    with contextlib.closing(Device(connection)) as device:
        if connection.target.compiles:
            use_scratch_folder()
        device.start()  # while the main process lists the cases
        runner = Runner(device, *link.recv())
        link.send(runner.environment)
        gc.freeze()  # or each collection would walk all of NumPy and the schema again
        if device.connection.site.board and not device.compiler and runner.config.pack == 1:
            prefetcher = Prefetcher(link, runner)
            device.meanwhile = prefetcher.prepare
            for prepared in prefetcher:
                link.send(runner.conclude(prepared))
        while True:
            for result in runner.run_all(link.recv()):
                link.send_bytes(pickle.dumps(result))  # `send` sets up a pickler each time


class Prefetcher:
    """Prepares each case on the host while a board is busy with the one before."""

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
                    prepared.prepare()
                self._ready = prepared
                self._waiting.popleft()

    def _prepared(self, case: Case) -> CaseTrial | Result:
        return self._runner.prepare(deque([case]))[0]

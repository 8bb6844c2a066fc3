"""The main loop of a worker process."""

import contextlib
import gc
import os
import pickle
import sys
import threading
from multiprocessing.connection import Connection as Link
from typing import Any

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.link.device import Device
from npuvet.reference.computing import computing
from npuvet.runner.prefetcher import Prefetcher
from npuvet.runner.runner import Runner


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    link = Link(int(sys.argv[1]))
    with computing(), contextlib.suppress(EOFError, ConnectionError):
        try:
            _serve(link)
        except (NpuvetError, DeviceLostError) as error:
            link.send(error)
        except MemoryError:
            link.send(NpuvetError("a worker ran out of memory. Use fewer --jobs."))


def _serve(link: Any) -> None:
    with contextlib.closing(Device(link.recv())) as device:
        device.start()  # while the main process lists the cases
        runner = Runner(device, *link.recv())
        link.send(runner.environment)
        gc.set_threshold(20000)  # a batch of cases is many objects, and next to no cycles
        gc.freeze()  # or each collection would walk all of NumPy and the schema again
        if device.connection.site.board:
            prefetcher = Prefetcher(link, runner)
            device.meanwhile = prefetcher.prepare
            for prepared in prefetcher:
                link.send(runner.conclude(prepared))
        while True:
            for result in runner.run_all(link.recv()):
                link.send_bytes(pickle.dumps(result))  # `send` sets up a pickler each time


def _exit_with_parent() -> None:
    """Leaving closes the agent's link, which ends the agent."""
    os.read(0, 1)
    os._exit(1)

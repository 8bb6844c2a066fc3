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
from npuvet.runner.diagnoser import Diagnoser
from npuvet.runner.health_check import HealthCheck
from npuvet.runner.prefetcher import Prefetcher
from npuvet.runner.runner import concluded, examine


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
        environment = device.start()
        config, expectations, canary = link.recv()
        health, diagnoser = HealthCheck(device, config, canary), Diagnoser()
        link.send(environment)
        gc.set_threshold(20000)  # a batch of cases is many objects, and next to no cycles
        gc.freeze()  # or each collection would walk all of NumPy and the schema again
        if device.connection.site.board:
            prefetcher = Prefetcher(link, config, expectations)
            device.meanwhile = prefetcher.prepare
            for prepared in prefetcher:
                link.send(concluded(prepared, health, expectations, diagnoser))
        while True:
            for result in examine(link.recv(), health, config, expectations, diagnoser):
                link.send_bytes(pickle.dumps(result))  # `send` sets up a pickler each time


def _exit_with_parent() -> None:
    """Leaving closes the agent's link, which ends the agent."""
    os.read(0, 1)
    os._exit(1)

"""The main loop of a worker process."""

import contextlib
import os
import sys
import threading
from multiprocessing.connection import Connection as Link

from threadpoolctl import threadpool_limits

from npuvet.errors import NpuvetError
from npuvet.jobs.examiner import DeviceLostError, Examiner
from npuvet.jobs.trial import Standard
from npuvet.judge.expectations import Expectations
from npuvet.link.device import Connection, Device


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    link = Link(int(sys.argv[1]))
    # The parallelism is in the workers. BLAS threads would only take cores from the others.
    with threadpool_limits(1), contextlib.suppress(EOFError, ConnectionError):
        try:
            serve(link, *link.recv())
        except (NpuvetError, DeviceLostError) as error:
            link.send(error)


def serve(
    link: "Link[object, object]",
    connection: Connection,
    standard: Standard,
    expectations: Expectations,
) -> None:
    with contextlib.closing(Device(connection)) as device:
        link.send(device.start())
        examiner = Examiner(device, standard, expectations)
        while True:
            link.send(examiner.examine(link.recv()))  # type: ignore[arg-type]


def _exit_with_parent() -> None:
    """Leaving closes the agent's link, which ends the agent."""
    os.read(0, 1)
    os._exit(1)

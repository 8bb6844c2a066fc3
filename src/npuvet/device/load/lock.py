"""A lock around the device, for workers in any number of threads and processes."""

from __future__ import annotations

import fcntl
import os
import tempfile
from typing import Sequence


def new_files() -> list[str]:
    """Files that any agent can open while this one lives, and that leave nothing behind."""
    paths = []
    for _ in ("queue", "device"):
        with tempfile.TemporaryFile() as file:
            paths.append(f"/proc/{os.getpid()}/fd/{os.dup(file.fileno())}")
    return paths


class Lock:
    """Each worker has its own. It waits in a queue of one, so that the worker that has just left
    the device cannot go straight back in and starve the others."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._queue, self._device = (os.open(path, os.O_RDONLY) for path in paths)

    def acquire(self) -> None:
        fcntl.flock(self._queue, fcntl.LOCK_EX)
        fcntl.flock(self._device, fcntl.LOCK_EX)
        fcntl.flock(self._queue, fcntl.LOCK_UN)

    def release(self) -> None:
        fcntl.flock(self._device, fcntl.LOCK_UN)

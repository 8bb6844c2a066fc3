"""Sets a process up for computing references."""

import contextlib
import ctypes
from collections.abc import Iterator

import numpy  # noqa: F401  (only a BLAS that is loaded can be limited)
from threadpoolctl import threadpool_limits

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of glibc's mallopt
_LARGEST_KEPT, _KEPT, _KEPT_AFTER = 1 << 25, 1 << 30, 1 << 26  # bytes


@contextlib.contextmanager
def computing() -> Iterator[None]:
    # glibc hands large blocks and free space back to the kernel, so each large array would fault
    # its pages in anew, which can take a quarter of the time.
    set_option = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    set_option(_MMAP_THRESHOLD, _LARGEST_KEPT)
    set_option(_TRIM_THRESHOLD, _KEPT)
    try:
        # BLAS threads would only take cores from the agents and the other workers.
        with threadpool_limits(1):
            yield
    finally:
        set_option(_TRIM_THRESHOLD, _KEPT_AFTER)

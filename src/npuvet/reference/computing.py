"""Sets a process up for computing references."""

import contextlib
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits


@contextlib.contextmanager
def computing() -> Iterator[None]:
    # glibc hands large blocks back to the kernel, so each large array would fault its pages in
    # anew. It stops doing so for blocks up to the largest that it has freed, if below 32 MiB.
    np.empty(31 << 20, np.uint8)
    # BLAS threads would only take cores from the agents and the other workers.
    with threadpool_limits(1):
        yield

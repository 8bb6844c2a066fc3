"""Catches what a native library prints."""

from __future__ import annotations

import contextlib
import os
from typing import IO, Iterator


@contextlib.contextmanager
def sent_to(file: IO[bytes]) -> Iterator[None]:
    before = [os.dup(number) for number in (1, 2)]
    for number in (1, 2):
        os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        for number, own in enumerate(before, 1):
            os.dup2(own, number)
            os.close(own)

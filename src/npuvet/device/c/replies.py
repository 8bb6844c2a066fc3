"""What the program around a network can say. harness.h has the same list."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Sequence


class Kind(enum.IntEnum):
    DONE = 1
    RECORD = 2
    FAILED = 3
    MISCOUNTED = 4
    OVERRUN = 5
    UNDERRUN = 6
    ABORTED = 7
    EXITED = 8
    NO_MEMORY = 9
    FAULT = 10


@dataclass(frozen=True)
class Reply:
    kind: Kind
    values: Sequence[int]
    data: bytes

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")

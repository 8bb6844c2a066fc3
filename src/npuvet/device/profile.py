"""What a runtime's own profiler tells: the kernels of a run, and the time of each."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field, replace
from typing import Sequence


@dataclass(frozen=True)
class Kernel:
    """One thing that a runtime ran. The host finds out which of the file's ops it stands for."""

    name: str
    kind: str
    ms: float
    indices: Sequence[int] = ()
    names: Sequence[str] = ()
    """Of ops or of their results. These and the indices are the ops that are known to be in it."""
    is_complete: bool = False
    """Whether no other op is."""
    is_on_cpu: bool = False
    """Whether the device has left it to the CPU."""
    is_transfer: bool = False
    """Whether it only moves data: to or from the device, or into another layout."""


@dataclass(frozen=True)
class Profile:
    runs: Sequence[Sequence[Kernel]] = field(default_factory=list)
    graph: bytes = b""
    """The model as the runtime has optimized it, with no weights, if the kernels are its ops."""

    def medians(self) -> list[Kernel]:
        """Over the runs that are like the last."""
        if not self.runs:
            return []
        last = self.runs[-1]
        alike = [run for run in self.runs if [x.name for x in run] == [x.name for x in last]]
        return [
            replace(kernel, ms=statistics.median(run[place].ms for run in alike))
            for place, kernel in enumerate(last)
        ]

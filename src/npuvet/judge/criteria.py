"""What a run holds the device to."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.precision import Precision


@dataclass(frozen=True, kw_only=True)
class Criteria:
    precision: str = "fp32"
    """The arithmetic that the device claims for floats: fp32, fp16, bf16 or tf32."""
    tolerance: float = 0
    """Widens each allowance: by steps for integers, by multiples of itself for floats."""
    no_fallback: bool = False
    """Whether an unsupported case fails the run."""
    baseline: StrPath | None = None
    skips: StrPath | None = None
    flakes: StrPath | None = None

    def __post_init__(self) -> None:
        read_precision(self.precision)
        if not 0 <= self.tolerance < math.inf:
            raise NpuvetError("a tolerance is a number from 0 up.")


def read_precision(name: str) -> Precision:
    try:
        return Precision(name.lower())
    except ValueError:
        names = ", ".join(precision.value for precision in Precision)
        raise NpuvetError(f"there is no precision {name!r}. Choose from {names}.") from None

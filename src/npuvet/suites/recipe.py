"""The part of a case that is the same for every op: its type, data and quantization."""

import enum
import math
from dataclasses import dataclass

from npuvet.ops.space import Data
from npuvet.ops.spec import OpSpec
from npuvet.tensor import DType

MOST_RUNS = 1000
_FEWEST_VALUES = 16  # judged in one case, so that a fault in a third of them hardly slips by


class Zero(enum.Enum):
    """Where an input's zero point lies."""

    ANY = "any"
    MID = "mid"
    MIN = "min"
    MAX = "max"


class Scales(enum.Enum):
    FREE = "free"
    POW2 = "pow2"  # powers of two, which make ties common and multipliers trivial


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Like a spec's, its fields are words of the case's id."""

    dtype: DType
    per_channel: bool = False
    data: Data = Data.UNIFORM
    zero: Zero = Zero.ANY
    scales: Scales = Scales.FREE
    runs: int = 2
    seed: int = 0

    def __post_init__(self) -> None:
        if self.per_channel and not self.dtype.per_channel:
            types = " and ".join(dtype.value for dtype in DType if dtype.per_channel)
            raise ValueError(f"only {types} cases have a scale per channel")
        if self.zero is not Zero.ANY and not self.dtype.has_zero_point:
            raise ValueError(f"{self.dtype.value} has no zero point")
        if self.scales is not Scales.FREE and not self.dtype.is_quantized:
            raise ValueError(f"{self.dtype.value} has no scale")
        if not 2 <= self.runs <= MOST_RUNS:
            raise ValueError(f"a case has 2 to {MOST_RUNS} runs")


def runs_for(spec: OpSpec) -> int:
    """Two runs, or more for a spec with only a few outputs."""
    return min(max(math.ceil(_FEWEST_VALUES / math.prod(spec.output)), 2), 8)

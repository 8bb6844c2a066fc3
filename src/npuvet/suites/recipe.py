"""The part of a case that is the same for every op: its type, data and quantization."""

import enum
import math
from dataclasses import dataclass

from npuvet.graph import Spelling
from npuvet.ops.activation import Activation
from npuvet.ops.fields import Count
from npuvet.ops.space import UNSCALED_DATA, Data
from npuvet.ops.spec import OpSpec
from npuvet.tensor import DType

MOST_RUNS = 1000
OLDEST_OPSET = 11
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
    NONE = "none"  # plain integers, in a type that is otherwise quantized


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Like a spec's, its fields are words of the case's id."""

    dtype: DType
    per_channel: bool = False
    data: Data = Data.UNIFORM
    zero: Zero = Zero.ANY
    scales: Scales = Scales.FREE
    opset: Count = 0
    operator: str = ""
    live: bool = False
    runs: int = 2
    seed: Count = 0

    def __post_init__(self) -> None:
        if self.per_channel and not self.dtype.per_channel:
            types = " and ".join(dtype.value for dtype in DType if dtype.per_channel)
            raise ValueError(f"only {types} cases have a scale per channel")
        if self.zero is not Zero.ANY and not self.dtype.has_zero_point:
            raise ValueError(f"{self.dtype.value} has no zero point")
        if self.scales is not Scales.FREE and not self.dtype.is_quantized:
            raise ValueError(f"{self.dtype.value} has no scale")
        if self.scales is Scales.NONE and (self.per_channel or self.zero is not Zero.ANY):
            raise ValueError("plain integers have no scale and no zero point")
        if self.opset and not OLDEST_OPSET <= self.opset < 100:
            raise ValueError(f"an opset is from {OLDEST_OPSET} up")
        if not 2 <= self.runs <= MOST_RUNS:
            raise ValueError(f"a case has 2 to {MOST_RUNS} runs")

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.opset, self.operator, self.live)

    def is_scaled(self, dtype: DType) -> bool:
        return dtype.is_quantized and self.scales is not Scales.NONE

    def require_fit(self, spec: OpSpec) -> None:
        """Raises ValueError if the two make no case."""
        spec.require_fit(self.dtype, self.operator)
        is_scaled = self.is_scaled(self.dtype) and spec.quantizes
        if self.per_channel and not spec.weighted:
            raise ValueError(f"{spec.name} has no weights to scale per channel")
        if is_scaled and self.data in UNSCALED_DATA:
            raise ValueError(f"a quantized type has no {self.data.value} data")
        if not spec.quantizes and (self.scales is not Scales.FREE or self.zero is not Zero.ANY):
            raise ValueError(f"the integers of {spec.name} have no scale and no zero point")
        if self.scales is Scales.NONE and self.dtype not in spec.forms().plain:
            raise ValueError(f"{spec.name} needs a scale in {self.dtype.value}")
        is_qlinear = "qlinear" in self.operator or self.operator.endswith("qgemm")
        if is_qlinear and not (is_scaled and self.dtype.bits == 8):
            raise ValueError(f"{self.operator} needs a quantized type of 8 bits")
        activation = getattr(spec, "activation", Activation.NONE)
        if is_qlinear and "microsoft" in self.operator and activation is not Activation.NONE:
            raise ValueError(f"{self.operator} has no activation")
        if (
            activation is Activation.RELU1
            and self.scales is Scales.NONE
            and not self.dtype.limits[0]
        ):
            raise ValueError("an unsigned integer cannot be held to −1")
        if self.operator and self.operator not in (known := spec.forms().operators):
            raise ValueError(f"the other operators of {spec.name} are {', '.join(known) or 'none'}")


def runs_for(spec: OpSpec) -> int:
    """Two runs, or more for a spec with only a few outputs."""
    return min(max(math.ceil(_FEWEST_VALUES / math.prod(spec.output)), 2), 8)

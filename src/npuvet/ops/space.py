"""The words in which an op describes the cases worth trying."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Choices = dict[str, Any]


class Data(enum.Enum):
    UNIFORM = "uniform"  # the whole range
    EVERY = "every"  # each value of an 8-bit type in turn; evenly spread for wider types
    OFFSET = "offset"  # all on one side of zero, so that a wrong zero point cannot cancel
    SPARSE = "sparse"  # a few terms in each sum, so that a lost one shows
    PRUNED = "pruned"  # weights that are mostly zero, and a channel that is all zero
    EXTREME = "extreme"  # the ends of an integer type; floats of very unlike sizes
    SMALL = "small"  # a few levels: multipliers above 1, and floats whose sums are exact
    PEAK = "peak"  # every product at its largest, and of one sign
    FLAT = "flat"  # sums as large, which the bias cancels, so that their low bits count
    BIG_BIAS = "big_bias"  # biases up to the limit of int32
    LOOSE = "loose"  # outputs that fill an eighth of their range, under small multipliers
    CLIP = "clip"  # outputs four times their range
    FAR = "far"  # 64 times
    VAST = "vast"  # 1,024 times, which is past 16 bits
    TINY = "tiny"  # scales, or floats, near the bottom of float32's range
    HUGE = "huge"  # and near the top

    @cached_property
    def overshoot(self) -> float:
        """How many times larger the results are than the range fitted to them."""
        return {Data.LOOSE: 1 / 8, Data.CLIP: 4, Data.FAR: 64, Data.VAST: 1024}.get(self, 1)


ARITHMETIC_DATA = tuple(data for data in Data if data is not Data.EVERY)


@dataclass(frozen=True)
class Space:
    """What a suite may choose for an op. Each part is tried in each type."""

    attributes: Mapping[str, Sequence[Any]]
    """Every pair of these values occurs, with each other and with each kind of data."""
    data: Sequence[Data] = (Data.UNIFORM,)
    sizes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Drawn wherever nothing else sets them."""
    pinned: Sequence[Choices] = ()
    """Each of these occurs, on data that shows a single wrong term."""
    accumulating: Sequence[Choices] = ()
    """Long sums, each of which occurs on the data that gives the largest accumulators."""
    network: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Sizes and attributes as networks have them."""
    major: bool = False
    """Whether the op is much of any network, and so gets a long plan and most of the cases."""


def edges(longest: int, *, vector: int = 16, above: int = 0) -> list[int]:
    """Sizes that leave every tail of a vector, and those on both sides of each power of two."""
    near_powers = {(1 << bit) + side for bit in range(longest.bit_length()) for side in (-1, 0, 1)}
    return sorted(size for size in near_powers.union(range(vector + 2)) if size > above)


def grid(**values: Sequence[Any]) -> list[Choices]:
    """Every combination."""
    return [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]


def crossed(sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Pairs of unlike sizes, so that one case sweeps two dimensions."""
    turn = len(sizes) // 3 + 1
    return list(zip(sizes, [*sizes[turn:], *sizes[:turn]], strict=True))


def sweep_two(first: str, second: str, sizes: Sequence[int], **fixed: Any) -> list[Choices]:
    return [{first: one, second: other, **fixed} for one, other in crossed(sizes)]

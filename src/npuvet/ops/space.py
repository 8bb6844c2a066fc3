"""The words in which an op describes the cases worth trying."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

from npuvet.tensor import Array, DType, Shape

Choices = dict[str, Any]
T = TypeVar("T")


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
    SPECIAL = "special"  # both zeros, infinities, subnormals and the ends of the type, among others
    TIES = "ties"  # halves, and numbers halfway between two of a narrower type
    WIDE = "wide"  # sizes spread over all exponents, many of them where an exp overflows

    @cached_property
    def overshoot(self) -> float:
        """How many times larger the results are than the range fitted to them."""
        return {Data.LOOSE: 1 / 8, Data.CLIP: 4, Data.FAR: 64, Data.VAST: 1024}.get(self, 1)


UNSCALED_DATA = (Data.SPECIAL, Data.TIES, Data.WIDE)  # which a quantized type cannot hold
ARITHMETIC_DATA = tuple(data for data in Data if data not in (Data.EVERY, *UNSCALED_DATA))
EXTREME_SCALES = (Data.EXTREME, Data.TINY, Data.HUGE)
VOCABULARY = 70_001  # an axis as long as a language model's, and past 16 bits
BOTH = (False, True)
RANKS = (1, 2, 3, 4, 5, 6)


class Random(Protocol):
    """A stream of random numbers that is the same on every machine."""

    def choice(self, options: Sequence[T]) -> T: ...

    def shuffled(self, items: Sequence[T]) -> list[T]: ...

    def integers(self, low: int, high: int, shape: Shape) -> Array: ...

    def fractions(self, shape: Shape) -> Array: ...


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


@dataclass(frozen=True, kw_only=True)
class Forms:
    """What the plan that all ops share may choose for one of them."""

    attributes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Each value occurs in each type, and in the op's first type every pair of values does."""
    varied: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Each of these occurs in its first type, and they take turns in the others."""
    depth: Mapping[str, int] = field(default_factory=dict)
    """Its sizes, each with the greatest that is tried. They go through tails and tiles."""
    data: Sequence[Data] = (Data.UNIFORM,)
    """Like an attribute. Sizes are swept on the first."""
    scaled_data: Sequence[Data] = ()
    """What a quantized type has in place of the data that it cannot hold."""
    operators: Sequence[str] = ()
    """Other operators that compute it, as `Spelling` names them."""
    plain: Sequence[DType] = ()
    """The quantized types in which it is also tried with no scale."""
    has_constants: bool = False
    """Whether it has weights, or numbers that steer it, which a model may also take as inputs."""
    pinned: Sequence[Choices] = ()
    """Each of these occurs in its first type. They are for forms that chance would seldom make."""
    pairs_in_every_type: bool = False

    def but(self, attributes: Mapping[str, Sequence[Any]] | None = None, **changes: Any) -> Forms:
        """With more attributes, and other changes."""
        return replace(self, attributes={**self.attributes, **(attributes or {})}, **changes)


class Place(enum.Enum):
    """Where an op's axis is among those of its input, and from which end it is counted."""

    LAST = enum.auto()
    LAST_FROM_THE_START = enum.auto()
    FIRST = enum.auto()
    INNER = enum.auto()
    INNER_FROM_THE_END = enum.auto()

    def axis(self, random: Random, rank: int) -> int:
        inner = random.choice(range(1, rank - 1) or [0])
        return (-1, rank - 1, 0, inner, inner - rank)[self.value - 1]


def shape_along(random: Random, rank: int, axis: int, length: int, other: int) -> Shape:
    """With `length` along the axis, `other` along the last of the rest, and little elsewhere."""
    is_large = length * other > 512
    shape = [random.choice((1, 1, 2) if is_large or rank > 4 else (1, 2, 3)) for _ in range(rank)]
    rest = [each for each in range(rank) if each != axis % rank]
    for each in rest[: -2 + (length * other > 8192)] if is_large else ():
        shape[each] = 1
    if rest:
        shape[rest[-1]] = other
    shape[axis] = length
    return tuple(shape)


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

"""The words in which an op describes the cases worth trying."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Choices = dict[str, Any]


@dataclass(frozen=True)
class Space:
    """What a suite may choose for an op. Each part is tried in each type."""

    attributes: Mapping[str, Sequence[Any]]
    """Every pair of these values occurs, with each other and with each kind of data."""
    sizes: Mapping[str, Sequence[Any]]
    """Small sizes, drawn wherever nothing else sets them."""
    pinned: Sequence[Choices]
    """Each of these occurs, on data that shows a single wrong term."""
    accumulating: Sequence[Choices]
    """Long sums, each of which occurs on the data that gives the largest accumulators."""
    network: Mapping[str, Sequence[Any]]
    """Sizes and attributes as networks have them."""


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

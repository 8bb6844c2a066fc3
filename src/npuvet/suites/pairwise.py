"""Covering arrays: few rows that hold every pair of values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npuvet.ops.space import Choices
from npuvet.suites.draw import Draw

Factors = Mapping[str, Sequence[Any]]


def pairwise(factors: Factors, draw: Draw, given: Sequence[Choices] = ()) -> Iterator[Choices]:
    """Rows that, with those given, hold every pair of values of two factors. Found greedily."""
    names = list(factors)
    cells = [[(f, v) for v in range(len(factors[name]))] for f, name in enumerate(names)]
    missing = {
        cell: {other for column in cells if column is not own for other in column}
        for own in cells
        for cell in own
    }

    def cover(row: set[tuple[int, int]]) -> None:
        for cell in row:
            missing[cell] -= row

    for choices in given:
        cover({(f, v) for f, v in missing if choices[names[f]] == factors[names[f]][v]})
    while True:
        first = max(missing, key=lambda cell: len(missing[cell]))
        if not missing[first]:
            return
        row = {first, min(missing[first])}
        taken = {factor for factor, _ in row}
        for column in draw.shuffled([column for column in cells if column[0][0] not in taken]):
            row.add(max(column, key=lambda cell: len(missing[cell] & row) + draw.fraction()))
        cover(row)
        yield {names[factor]: factors[names[factor]][value] for factor, value in sorted(row)}

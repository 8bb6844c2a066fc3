"""Turns each op's space into the cases of `quick` and `full`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npuvet.ops import LAYERS
from npuvet.ops.layer import Layer
from npuvet.ops.space import Choices, Space
from npuvet.suites.case import LayerCase
from npuvet.suites.draw import Draw
from npuvet.suites.patterns import SHARP, Data
from npuvet.suites.recipe import CASE_TYPES, Recipe, Scales, Zero, runs_for
from npuvet.tensor import DType

Factors = Mapping[str, Sequence[Any]]

_MANY_RUNS = (5, 20, 70)  # for faults that come only after some runs of one model
_FULL_ROUNDS = 6
_NETWORK_CASES = 80  # for each op and type, in each round
_NETWORK_WORK = 1 << 27
_NETWORK_FOOTPRINT = 1 << 21


def quick(seed: int) -> list[LayerCase]:
    return _mixed(seed, [case for plan in _plans(seed, thorough=False) for case in plan.small()])


def full(seed: int) -> list[LayerCase]:
    """The plan of `quick` several times over, and layers of the sizes networks have."""
    seeds = range(seed * _FULL_ROUNDS, (seed + 1) * _FULL_ROUNDS)
    plans = [plan for each in seeds for plan in _plans(each, thorough=True)]
    return _mixed(seed, [case for plan in plans for case in (*plan.small(), *plan.network())])


def _plans(seed: int, *, thorough: bool) -> Iterator[_Plan]:
    for kind in LAYERS.values():
        space = kind.space()
        yield from (_Plan(kind, space, dtype, seed, thorough) for dtype in CASE_TYPES)


def _mixed(seed: int, cases: Sequence[LayerCase]) -> list[LayerCase]:
    """Shuffled, so that any part of a suite is a fair sample of it and a fault shows early."""
    return Draw(f"order {seed}").shuffled(list({case.id: case for case in cases}.values()))


class _Plan:
    """The cases of one op in one type."""

    def __init__(
        self, kind: type[Layer], space: Space, dtype: DType, seed: int, thorough: bool
    ) -> None:
        self._kind, self._space, self._dtype, self._seed = kind, space, dtype, seed
        self._draw = Draw(f"{kind.name} {dtype.value} {seed}")
        # A sum of two operands gets past 16 bits only under multipliers that no calibration
        # gives, so that is left to `full`. LiteRT's optimized add is wrong there: docs/findings.md.
        data = [data for data in Data if data is not Data.VAST or kind.weighted or thorough]
        self._values: dict[str, Sequence[Any]] = {"data": data}
        if not dtype.is_float:
            self._values.update(zero=list(Zero), scales=list(Scales))
        if dtype is DType.INT8 and kind.weighted:
            self._values.update(per_channel=[True, False])

    def small(self) -> Iterator[LayerCase]:
        space = self._space
        for row in pairwise({**space.attributes, **self._values}, self._draw):
            yield self._case(row)
        for choices in space.pinned:
            yield self._case({**self._sharp(), **choices})
        for choices, data in itertools.product(space.accumulating, (Data.PEAK, Data.FLAT)):
            # A zero point at an end of the type doubles the products.
            zero = {} if self._dtype.is_float else {"zero": self._draw.choice((Zero.MIN, Zero.MAX))}
            yield self._case({**choices, **zero, "data": data})
        if self._kind.weighted and not self._dtype.is_float:
            # Few levels and scales that are powers of two give multipliers around exactly 1.
            for choices in [{}] * 4 + [*space.accumulating[:1]] * 4:
                yield self._case({**choices, "data": Data.SMALL, "scales": Scales.POW2})
        for runs in _MANY_RUNS:
            yield self._case({**self._sharp(), "runs": runs})

    def network(self) -> Iterator[LayerCase]:
        found = 0
        while found < _NETWORK_CASES:
            try:
                case = self._case({**self._sharp(), **self._drawn(self._space.network)})
            except ValueError:  # past the limits of any case
                continue
            if case.layer.work <= _NETWORK_WORK and case.layer.footprint <= _NETWORK_FOOTPRINT:
                found += 1
                yield case

    def _sharp(self) -> Choices:
        choices: Choices = {"data": self._draw.choice((Data.UNIFORM, *SHARP))}
        if not self._dtype.is_float:
            choices["zero"] = self._draw.choice((Zero.ANY, Zero.ANY, *Zero))
            choices["scales"] = self._draw.choice((Scales.FREE,) * 7 + (Scales.POW2,))
        return choices

    def _drawn(self, factors: Factors) -> Choices:
        return {name: self._draw.choice(values) for name, values in factors.items()}

    def _case(self, fixed: Choices) -> LayerCase:
        """A case with these choices, and all others drawn."""
        space = self._space
        choices = self._drawn({**space.attributes, **space.sizes, **self._values}) | fixed
        values = {name: choices.pop(name) for name in self._values}
        runs = choices.pop("runs", 2)
        layer = self._kind.chosen(**choices)
        runs = max(runs, runs_for(layer))
        return LayerCase(layer, Recipe(dtype=self._dtype, runs=runs, seed=self._seed, **values))


def pairwise(factors: Factors, draw: Draw) -> Iterator[Choices]:
    """Rows in which every pair of values of two factors occurs, found greedily."""
    names = list(factors)
    cells = [[(f, v) for v in range(len(factors[name]))] for f, name in enumerate(names)]
    missing = {
        cell: {other for column in cells if column is not own for other in column}
        for own in cells
        for cell in own
    }
    while True:
        first = max(missing, key=lambda cell: len(missing[cell]))
        if not missing[first]:
            return
        row = {first, min(missing[first])}
        taken = {factor for factor, _ in row}
        for column in draw.shuffled([column for column in cells if column[0][0] not in taken]):
            row.add(max(column, key=lambda cell: len(missing[cell] & row) + draw.fraction()))
        for cell in row:
            missing[cell] -= row
        yield {names[factor]: factors[names[factor]][value] for factor, value in sorted(row)}

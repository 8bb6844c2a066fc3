"""Turns each op's space into the cases of `quick` and `full`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from npuvet.ops import SPECS
from npuvet.ops.space import Choices, Data, Space
from npuvet.ops.spec import OpSpec
from npuvet.suites.case import OpCase
from npuvet.suites.draw import Draw
from npuvet.suites.pairwise import Factors, pairwise
from npuvet.suites.patterns import SHARP
from npuvet.suites.recipe import Recipe, Scales, Zero, runs_for
from npuvet.tensor import DType

_MANY_RUNS = (5, 20, 70)  # for faults that come only after some runs of one model
_MOST_RUNS = 260  # past a counter of 8 bits
_FULL_ROUNDS = 6
_NETWORK_CASES = {True: 80, False: 2}  # for each type of a major op, or another, in each round
_NETWORK_WORK = 1 << 27
_NETWORK_FOOTPRINT = 1 << 21


def quick(seed: int) -> list[OpCase]:
    return mixed(seed, [case for plan in _plans(seed, thorough=False) for case in plan.small()])


def full(seed: int) -> list[OpCase]:
    """The plan of `quick` several times over, and layers of the sizes networks have."""
    seeds = range(seed * _FULL_ROUNDS, (seed + 1) * _FULL_ROUNDS)
    plans = [plan for each in seeds for plan in _plans(each, thorough=True)]
    return mixed(seed, [case for plan in plans for case in (*plan.small(), *plan.network())])


def of_op(kind: type[OpSpec], dtype: DType, seed: int) -> list[OpCase]:
    """One op's cases of `quick`, in one type."""
    return list(_Plan(kind, kind.space(), dtype, seed, thorough=False).small())


def _plans(seed: int, *, thorough: bool) -> Iterator[_Plan]:
    for kind in SPECS.values():
        space = kind.space()
        yield from (_Plan(kind, space, dtype, seed, thorough) for dtype in kind.types)


def mixed(seed: int, cases: Sequence[OpCase]) -> list[OpCase]:
    """Shuffled, so that any part of a suite is a fair sample of it and a fault shows early."""
    return Draw(f"order {seed}").shuffled(list(dict.fromkeys(cases)))


class _Plan:
    """The cases of one op in one type."""

    def __init__(
        self, kind: type[OpSpec], space: Space, dtype: DType, seed: int, thorough: bool
    ) -> None:
        self._kind, self._space, self._dtype, self._seed = kind, space, dtype, seed
        self._draw = Draw(f"{kind.name} {dtype.value} {seed}")
        self._major = space.major
        # A major op's long plan is shortened for 16-bit integers, which few devices have.
        self._shortened = self._major and dtype.is_quantized and dtype.bits > 8 and not thorough
        data = space.data
        self._values: dict[str, Sequence[Any]] = {"data": data}
        self._sharp_values = {
            "data": [data[0], *(each for each in data if each in SHARP)],
            "zero": [Zero.ANY, Zero.ANY, *Zero],
            "scales": [Scales.FREE] * 7 + [Scales.POW2],
        }
        if dtype.has_zero_point:
            self._values.update(zero=list(Zero))
        if dtype.is_quantized:
            self._values.update(scales=list(Scales))
        if dtype.per_channel and kind.weighted:
            self._values.update(per_channel=[True, False])

    def small(self) -> Iterator[OpCase]:
        space, pinned = self._space, self._space.pinned
        factors = {**space.attributes, **self._values}
        if self._shortened:
            pinned = self._draw.shuffled(pinned)[::8]
            yield from (self._case({"data": data}) for data in self._values["data"])
            factors = dict(space.attributes)
        elif not self._major:
            factors = {**space.attributes, "data": self._values["data"]}
        rows = [self._choices({**self._sharp(), **choices}) for choices in pinned]
        for row in pairwise(factors, self._draw, tuple(rows)):
            rows.append(self._choices({**self._sharp(), **row}))
        yield from map(self._case, rows)
        for choices, data in itertools.product(space.accumulating, (Data.PEAK, Data.FLAT)):
            # A zero point at an end of the type doubles the products.
            zero = (
                {"zero": self._draw.choice((Zero.MIN, Zero.MAX))} if "zero" in self._values else {}
            )
            yield self._case({**choices, **zero, "data": data})
        if self._major and self._kind.weighted and self._dtype.is_quantized:
            # Few levels and scales that are powers of two give multipliers around exactly 1.
            for choices in [{}] * 4 + [*space.accumulating[:1]] * 4:
                yield self._case({**choices, "data": Data.SMALL, "scales": Scales.POW2})
        for runs in _MANY_RUNS if self._major and not self._shortened else ():
            yield self._case({**self._sharp(), "runs": runs})
        if self._major and self._dtype is DType.INT8:
            yield self._case({**self._sharp(), "runs": _MOST_RUNS})
        if self._major and self._kind.weighted:
            yield self._case({"data": Data.BIG_BIAS, "bias": True})

    def network(self) -> Iterator[OpCase]:
        found = 0
        while found < _NETWORK_CASES[self._major]:
            try:
                case = self._case({**self._sharp(), **self._drawn(self._space.network)})
            except ValueError:  # past the limits of any case
                continue
            if case.spec.work <= _NETWORK_WORK and case.spec.footprint <= _NETWORK_FOOTPRINT:
                found += 1
                yield case

    def _sharp(self) -> Choices:
        """Data on which a wrong term shows, and quantization as it mostly is."""
        return self._drawn({n: v for n, v in self._sharp_values.items() if n in self._values})

    def _drawn(self, factors: Factors) -> Choices:
        return {name: self._draw.choice(values) for name, values in factors.items()}

    def _choices(self, fixed: Choices) -> Choices:
        """These choices, and all others drawn."""
        factors = {**self._space.attributes, **self._space.sizes, **self._values}
        return (
            self._drawn({name: values for name, values in factors.items() if name not in fixed})
            | fixed
        )

    def _case(self, fixed: Choices) -> OpCase:
        choices = self._choices(fixed)
        values = {name: choices.pop(name) for name in self._values}
        runs = choices.pop("runs", 2)
        spec = self._kind.chosen(**choices)
        runs = max(runs, runs_for(spec))
        return OpCase(spec, Recipe(dtype=self._dtype, runs=runs, seed=self._seed, **values))

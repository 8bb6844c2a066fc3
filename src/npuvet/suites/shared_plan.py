"""The plan that gives every op its forms and its depth."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from npuvet.ops.space import UNSCALED_DATA, VOCABULARY, Choices, Data, Forms
from npuvet.ops.spec import OpSpec
from npuvet.suites.case import OpCase
from npuvet.suites.draw import Draw
from npuvet.suites.pairwise import pairwise
from npuvet.suites.recipe import Recipe, Scales, Zero, runs_for
from npuvet.tensor import DType

# Both sides of each vector and tile. The small sizes come by chance, as the other dimensions'.
_LADDER = (
    1,
    7,
    8,
    9,
    15,
    16,
    17,
    31,
    32,
    33,
    63,
    64,
    65,
    127,
    129,
    255,
    257,
    513,
    1025,
    4099,
    VOCABULARY,
)
_SMALL = (2, 3, 4, 5, 6)
_SHARED = 33  # up to here, one case sweeps two dimensions
_LARGE = (67, 131)
OPSETS = (11, 13, 17, 18, 21, 23)  # those that exporters write
_THINNING = 4  # of the sweeps, in each type but the first
_TRIES = 12
_MOST_VALUES, _MOST_WORK = 600_000, 1 << 22  # the values are those of all its runs
_RECIPE = ("data", "zero", "scales", "per_channel", "opset", "operator", "live")


def cases(kind: type[OpSpec], seed: int, *, thorough: bool = False) -> Iterator[OpCase]:
    """A `thorough` plan gives every type what otherwise only the first gets."""
    forms = kind.forms()
    for turn, dtype in enumerate(kind.types):
        plan = _Plan(kind, forms, dtype, seed, is_plain=not kind.quantizes)
        yield from plan.cases(turn, is_whole=thorough or dtype is kind.first_type())
    for dtype in forms.plain:
        yield from _Plan(kind, forms, dtype, seed, is_plain=True).few()


class _Plan:
    """The cases of one op in one type."""

    def __init__(
        self, kind: type[OpSpec], forms: Forms, dtype: DType, seed: int, *, is_plain: bool
    ) -> None:
        self._kind, self._forms, self._dtype, self._seed = kind, forms, dtype, seed
        self._draw = Draw(f"shared {kind.name} {dtype.value} {is_plain} {seed}")
        data, is_scaled = forms.data, dtype.is_quantized and not is_plain
        if is_scaled:
            data = [*(each for each in data if each not in UNSCALED_DATA), *forms.scaled_data]
        elif dtype is DType.BOOL:
            data = [Data.UNIFORM]
        self._factors = {**forms.attributes, "data": list(dict.fromkeys(data))}
        self._others: dict[str, Sequence[Any]] = {**forms.varied, "opset": (0, 0, *OPSETS)}
        if forms.has_constants:
            self._others["live"] = (False, False, False, True)
        if is_scaled:
            self._others["scales"] = (Scales.FREE, Scales.FREE, Scales.FREE, Scales.POW2)
        elif dtype.is_quantized and kind.quantizes:
            self._others["scales"] = (Scales.NONE,)
        if is_scaled and dtype.has_zero_point:
            self._others["zero"] = (Zero.ANY, Zero.ANY, *Zero)
        if is_scaled and dtype.per_channel and kind.weighted:
            self._others["per_channel"] = (True, False)
        self._turns: dict[str, list[Any]] = {}
        self._seen: list[Choices] = []

    def cases(self, turn: int, *, is_whole: bool) -> Iterator[OpCase]:
        sweeps = list(self._sweeps())
        sweeps = sweeps if is_whole else sweeps[(turn + self._seed) % _THINNING :: _THINNING]
        sharp = {"data": self._factors["data"][0]}
        yield from self._made([{**sharp, **sizes} for sizes in sweeps])
        # Unusual values are few, so they need room. With a tail they meet both of a kernel's loops.
        roomy = dict(zip(self._forms.depth, (35, 5), strict=False))
        roomy = {name: min(size, self._forms.depth[name]) for name, size in roomy.items()}
        yield from self._made([{**roomy, "data": data} for data in self._factors["data"][1:]])
        yield from self._made([{**sharp, **row} for row in self._forms.pinned if is_whole])
        for operator in self._forms.operators:
            some = self._draw.shuffled(sweeps)[:3] * is_whole
            yield from self._made([{"operator": operator, **sizes} for sizes in ({}, roomy, *some)])
        if (is_whole or self._forms.pairs_in_every_type) and len(self._factors) > 1:
            for row in list(pairwise(self._factors, self._draw, tuple(self._seen))):
                is_usual = row["data"] is sharp["data"]
                yield from self._made([row if is_usual else {**roomy, **row}])
        for name, values in {**self._factors, **(self._forms.varied if is_whole else {})}.items():
            for value in values:
                if all(choices[name] != value for choices in self._seen):
                    yield from self._made([{name: value}])

    def few(self) -> Iterator[OpCase]:
        roomy = {name: min(35, most) for name, most in list(self._forms.depth.items())[:1]}
        yield from self._made([{**roomy, "data": data} for data in self._factors["data"][:2]])

    def _sweeps(self) -> Iterator[Choices]:
        """Each size along its ladder, and then each two of them large at once."""
        depth = self._forms.depth
        ladders = {name: [size for size in _LADDER if size <= most] for name, most in depth.items()}
        names = list(depth)
        for pair in (names[at : at + 2] for at in range(0, len(names), 2)):
            short = [
                self._draw.shuffled([x for x in ladders[name] if x <= _SHARED]) for name in pair
            ]
            for sizes in itertools.zip_longest(*short):
                yield {name: size for name, size in zip(pair, sizes, strict=True) if size}
        for name in names:
            yield from ({name: size} for size in ladders[name] if size > _SHARED)
        for pair in map(list, itertools.combinations((x for x in names if depth[x] > _SHARED), 2)):
            large = zip(pair, self._draw.shuffled(_LARGE), strict=True)
            yield {name: min(size, depth[name]) for name, size in large}

    def _made(self, rows: Sequence[Choices]) -> Iterator[OpCase]:
        """A row is left out only if no other choices make a case of it."""
        for row in rows:
            for _ in range(_TRIES):
                choices = self._completed(row)
                with contextlib.suppress(ValueError):
                    case = self._case(dict(choices))
                    self._seen.append(choices)
                    yield case
                    break

    def _completed(self, row: Choices) -> Choices:
        """The values of each other factor take turns, so that few cases have them all."""
        choices = dict(row)
        for name, values in (*self._factors.items(), *self._others.items()):
            if name not in choices:
                self._turns[name] = self._turns.get(name) or self._draw.shuffled(values)
                choices[name] = self._turns[name].pop()
        is_long = any(row.get(name) == VOCABULARY for name in self._forms.depth)
        for name, most in self._forms.depth.items():
            if name not in choices:
                choices[name] = min(self._draw.choice((1, 2) if is_long else _SMALL), most)
        return choices

    def _case(self, choices: Choices) -> OpCase:
        words = {name: choices.pop(name) for name in _RECIPE if name in choices}
        spec = self._kind.drawn(self._draw, **choices)
        if (
            spec.footprint * runs_for(spec) > _MOST_VALUES
            or spec.work > _MOST_WORK
            or not spec.can_fail(self._dtype)
        ):
            raise ValueError
        recipe = Recipe(dtype=self._dtype, runs=runs_for(spec), seed=self._seed, **words)
        recipe.require_fit(spec)
        return OpCase(spec, recipe)

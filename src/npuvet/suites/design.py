"""The cases of `quick` and `full`: those of the shared plan, and those picked for single ops."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from npuvet.ops import SPECS
from npuvet.ops.space import Choices, Data, Forms, Space
from npuvet.ops.spec import OpSpec
from npuvet.suites import shared_plan
from npuvet.suites.case import Case, OpCase
from npuvet.suites.draw import Draw
from npuvet.suites.pairwise import Factors, pairwise
from npuvet.suites.patterns import SHARP
from npuvet.suites.recipe import Recipe, Scales, Zero, runs_for
from npuvet.tensor import DType

AnyCase = TypeVar("AnyCase", bound=Case)

_MANY_RUNS = (5, 20, 70)  # for faults that come only after some runs of one model
_MOST_RUNS = 260  # past a counter of 8 bits
_FULL_ROUNDS = 6
_NETWORK_CASES = {True: 80, False: 2}  # for each type of a major op, or another, in each round
_NETWORK_WORK = 1 << 27
_NETWORK_FOOTPRINT = 1 << 21


# These ops also have a `space` of cases that were picked for them alone, in the types below. Users'
# baselines know the ids that follow from it, so it stays as it is, and new cases go into `forms`.
_PICKED = """conv2d depthwise_conv2d grouped_conv2d transposed_conv2d fully_connected batch_matmul
    add sub mul squared_difference maximum minimum prelu max_pool2d average_pool2d mean sum
    reduce_max arg_max softmax relu relu6 leaky_relu logistic tanh hard_swish gelu rsqrt
    resize_bilinear resize_nearest quantize dequantize residual_block inverted_bottleneck
    squeeze_excite pad_pool pad_conv twin_layers several_outputs consumed_output attention"""
_PICKED_MOVES = """split concatenation pad reshape transpose slice strided_slice gather
    depth_to_space space_to_depth"""
_TYPES = (DType.UINT8, DType.INT8, DType.INT16, DType.FLOAT32)
_PICKED_TYPES = {
    **dict.fromkeys(_PICKED.split(), _TYPES),
    **dict.fromkeys(_PICKED_MOVES.split(), (*_TYPES, DType.INT32)),
    **dict.fromkeys(("quantize", "dequantize"), _TYPES[:3]),
}


def quick(seed: int, ops: Iterable[str] = SPECS) -> list[OpCase]:
    return mixed(seed, [case for op in ops for case in of_op(SPECS[op], seed)])


def full(seed: int, ops: Iterable[str] = SPECS) -> list[OpCase]:
    """The picked cases several times over, layers of the sizes that networks have, and the whole
    of the shared plan in every type."""
    cases, seeds = list[OpCase](), range(seed * _FULL_ROUNDS, (seed + 1) * _FULL_ROUNDS)
    for kind in (SPECS[op] for op in ops):
        for plan in (plan for each in seeds for plan in _plans(kind, each, thorough=True)):
            cases += (*plan.small(), *plan.network())
        cases += shared_plan.cases(kind, seeds[0], thorough=True)
    return mixed(seed, cases)


def of_op(kind: type[OpSpec], seed: int) -> list[OpCase]:
    """One op's cases of `quick`."""
    return [*picked(kind, seed), *shared_plan.cases(kind, seed)]


def picked(kind: type[OpSpec], seed: int) -> list[OpCase]:
    return [case for plan in _plans(kind, seed, thorough=False) for case in plan.small()]


def tried(kind: type[OpSpec]) -> Space | Forms:
    """For the values of an op's attributes, and its kinds of data."""
    is_shared = kind.name in SPECS and kind.name not in _PICKED_TYPES
    return kind.forms() if is_shared else kind.space()


def _plans(kind: type[OpSpec], seed: int, *, thorough: bool) -> Iterator[_Plan]:
    if types := _PICKED_TYPES.get(kind.name):
        space = kind.space()
        yield from (_Plan(kind, space, dtype, seed, thorough) for dtype in types)


def mixed(seed: int, cases: Sequence[AnyCase]) -> list[AnyCase]:
    """Shuffled, so that any part of a suite is a fair sample of it and a fault shows early.

    The order of two cases does not depend on which others there are.
    """
    distinct = {case.id: case for case in cases}
    order = sorted(distinct, key=lambda name: hashlib.blake2s(f"{seed} {name}".encode()).digest())
    return [distinct[name] for name in order]


class _Plan:
    """The picked cases of one op in one type."""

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
            self._values.update(scales=[Scales.FREE, Scales.POW2])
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

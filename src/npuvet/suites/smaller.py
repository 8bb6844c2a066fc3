"""What makes one case smaller than another, and the cases that are a step smaller."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from npuvet.ops.fields import Role, named
from npuvet.suites import words
from npuvet.suites.case import OpCase
from npuvet.suites.recipe import runs_for

Slot = tuple[str, int | None]  # a field of a spec, and a place in it if it is a tuple
Change = Mapping[str, Any]

_VECTORS = (64, 16, 8, 4, 2)


def size(case: OpCase) -> tuple[int, ...]:
    """The one meaning of "smaller", as a sort key.

    A reader must look at every input value, so their number comes first. Then come the work, which
    covers weights and outputs, and how much of the id is not at its default, since each such word
    is a suspect. The rest only make the order total enough that shrinking ends.
    """
    spec, recipe = case.spec, case.recipe
    told = sum(not word.startswith(("runs=", "seed=")) for word in case.id.split("/"))
    numbers = sum(abs(value) for _, value in _slots(case))
    return (
        input_values(case),
        spec.work,
        told,
        len(_slots(case)),
        numbers,
        recipe.runs,
        recipe.seed,
    )


def input_values(case: OpCase) -> int:
    """Of one run, constant operands included and weights not."""
    return sum(map(math.prod, case.spec.operand_shapes.values()))


def candidates(case: OpCase) -> Iterator[OpCase]:
    """Smaller cases, the boldest first. Pairs of sizes come last, since there are many."""
    limit, slots = size(case), _slots(case)
    for changes in (_bold(case, slots), _plain(case), _single(case, slots), _paired(case, slots)):
        found = {each.id: each for change in changes for each in _changed(case, change)}
        yield from sorted((each for each in found.values() if size(each) < limit), key=size)


def redrawn(case: OpCase, seed: int) -> OpCase:
    return OpCase(case.spec, dataclasses.replace(case.recipe, seed=seed))


def _changed(case: OpCase, change: Change) -> Iterator[OpCase]:
    """The case, if there is such a one. Few outputs get more runs, unless those are the change."""
    op, dtype, *pairs = case.id.split("/")
    spelled = dict(pair.split("=") for pair in pairs)
    spelled.update((key, words.spelled(value)) for key, value in change.items())
    with contextlib.suppress(ValueError):
        found = OpCase.parse("/".join([op, dtype, *map("=".join, spelled.items())]))
        if "runs" not in change and found.recipe.runs < runs_for(found.spec):
            spelled["runs"] = str(runs_for(found.spec))
            found = OpCase.parse("/".join([op, dtype, *map("=".join, spelled.items())]))
        yield found


def _slots(case: OpCase) -> list[tuple[Slot, int]]:
    slots: list[tuple[Slot, int]] = []
    for field in dataclasses.fields(case.spec):
        value = getattr(case.spec, field.name)
        if isinstance(value, tuple):
            slots += [((field.name, place), item) for place, item in enumerate(value)]
        elif type(value) is int:
            slots.append(((field.name, None), value))
    return slots


def _set(case: OpCase, values: Mapping[Slot, int]) -> Change:
    change: dict[str, Any] = {}
    for (name, place), value in values.items():
        now = change.get(name, getattr(case.spec, name))
        change[name] = value if place is None else (*now[:place], value, *now[place + 1 :])
    return change


def _lower(value: int) -> list[int]:
    """With some that leave the same tail of a vector, or are just past a power of two."""
    tails = (value % width + times * width for width in _VECTORS for times in (0, 1))
    power = 1 << max(value - 1, 1).bit_length() - 1
    found = {0, 1, 2, 3, value // 2, value * 3 // 4, value - 2, value - 1, power, power + 1, *tails}
    found.update(value - width for width in _VECTORS)
    return [each for each in found if 0 <= each < value]


def _bold(case: OpCase, slots: list[tuple[Slot, int]]) -> Iterator[Change]:
    """Every size at once, or all but one."""
    windows = named(type(case.spec), Role.WINDOW)
    for most in (2, 4):
        for spared in (None, *(slot for slot, value in slots if value > 8)):
            sizes = (s for s, value in slots if value > most and s != spared)
            yield _set(case, {s: most for s in sizes if s[0] not in windows})


def _plain(case: OpCase) -> Iterator[Change]:
    """A word goes back to its default, or an axis goes."""
    for part in (case.spec, case.recipe):
        for field in dataclasses.fields(part):
            if field.default not in (dataclasses.MISSING, getattr(part, field.name)):
                yield {field.name: field.default}
    yield from ({"runs": runs} for runs in _lower(case.recipe.runs) if runs > 2)
    values = {x.name: getattr(case.spec, x.name) for x in dataclasses.fields(case.spec)}
    shapes = {name: value for name, value in values.items() if isinstance(value, tuple)}
    for back in range(1, 7):
        cut = {
            name: (*x[:-back], *x[len(x) - back + 1 :])
            for name, x in shapes.items()
            if len(x) >= back
        }
        yield cut
        yield from ({name: shape} for name, shape in cut.items())


def _single(case: OpCase, slots: list[tuple[Slot, int]]) -> Iterator[Change]:
    """One size, or all that are equal to it, as those of two operands may have to be."""
    for slot, value in slots:
        for lower in _lower(value):
            yield _set(case, {slot: lower})
            yield _set(case, {other: lower for other, same in slots if same == value})


def _paired(case: OpCase, slots: list[tuple[Slot, int]]) -> Iterator[Change]:
    """Two that hang together, such as an image and its kernel, or channels and their groups."""
    for (one, a), (other, b) in itertools.combinations([x for x in slots if x[1] > 1], 2):
        if one[0] != other[0]:
            less = min(a, b) - 1
            for step in {less, less // 2, 1}:
                yield _set(case, {one: a - step, other: b - step})
            for factor in {math.gcd(a, b), 2}:
                yield _set(case, {one: a // factor, other: b // factor})

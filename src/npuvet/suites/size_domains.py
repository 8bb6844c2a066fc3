"""The valid values of the operands that decide the shape of an op's result.

Where the file fixes that shape, they are the values that give it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from npuvet.suites.domain import SMALL, Domain, Role, one_of, whole
from npuvet.suites.operand import Operand
from npuvet.tensor import Shape

_MOST_CHOICES = 64
_FEW = 3  # repeats, or values of padding


def top_k(x: Operand) -> Domain:
    axis, result = x.option("axis", -1), x.declared()
    return one_of([[result[axis]]]) if result else whole(Role.SIZE, 1, x.shape(0)[axis])


def repeats(x: Operand) -> Domain:
    if result := _of_same_rank(x):
        return one_of([[a // max(b, 1) for a, b in zip(result, x.shape(0), strict=True)]])
    return whole(Role.SIZE, 1, _FEW)


def pads(x: Operand) -> Domain:
    """A reflection must be shorter than its axis."""
    shape, result = x.shape(0), _of_same_rank(x)
    axes = _axes(x, 3, x.count // 2)
    # One format pairs the two sides of each axis, and the other lists all the first sides first.
    order: Literal["C", "F"] = "C" if len(x.shape(x.place)) == 2 else "F"
    if result:
        totals = [result[axis] - shape[axis] for axis in axes]
        return one_of([np.ravel([(n // 2, n - n // 2) for n in totals], order).tolist()])
    most = [(min(shape[axis] - 1, _FEW),) * 2 for axis in axes]
    return whole(Role.SIZE, 0, np.ravel(most, order).tolist())


def new_shape(x: Operand) -> Domain:
    result, size = x.declared(), math.prod(x.shape(0))
    if result and len(result) == x.count and math.prod(result) == size:
        return one_of([result])
    found = itertools.islice(_factorings(size, x.count), _MOST_CHOICES)
    return one_of(sorted(found, key=max))


def broadcast_shape(x: Operand) -> Domain:
    if (result := x.declared()) and len(result) >= x.count:
        return one_of([result[-x.count :]])
    sizes = ((1,) * x.count + x.shape(0))[-x.count :]
    return whole(Role.SIZE, sizes, [_FEW if size == 1 else size for size in sizes])


def filled_shape(x: Operand) -> Domain:
    result = x.declared()
    return one_of([result]) if result and len(result) == x.count else whole(Role.SIZE, 1, 4)


def grid_shape(x: Operand) -> Domain:
    """A batch, channels, and the sizes of the grid."""
    result = x.declared()
    return one_of([(x.shape(0)[0], 1, *(result[1:-1] if result else [4] * (x.count - 2)))])


def transformed_axis(x: Operand) -> Domain:
    """The last axis holds the two parts of each complex number."""
    return one_of([(axis,) for axis in range(1, len(x.shape(0)) - 1)] or [(0,)])


def resized(x: Operand) -> Domain:
    """Sizes or scales. Runtimes resize only the spatial axes."""
    shape, result = x.shape(0), _of_same_rank(x)
    if x.count == len(shape):
        axes = range(len(shape))
    elif x.operation.kind.startswith("RESIZE"):
        axes = range(1, 1 + x.count)
    else:
        axes = range(len(shape) - x.count, len(shape))
    kept = 2 if x.count == len(shape) > 2 else 0
    results = (
        [result] if result else [(*shape[:kept], *(n * k for k in shape[kept:])) for n in (2, 3)]
    )
    if x.is_integer:
        return one_of([[each[axis] for axis in axes] for each in results])
    # A size is the floor of a product, and so a scale that does not divide errs on the high side.
    scales = [[_scale(shape[axis], each[axis]) for axis in axes] for each in results]
    return Domain(Role.SIZE, low=(1,), choices=tuple(map(tuple, scales)))


def range_end(x: Operand) -> Domain:
    """Its start, limit or step."""
    start, limit, step = (None if (v := x.constant(n)) is None else v[0].item() for n in range(3))
    if result := x.declared():
        step = step or 1
        if start is None:
            start = 0 if limit is None else limit - result[0] * step
        return one_of([[(start, start + result[0] * step, step)[x.place]]])
    if x.place == 1:
        return whole(Role.SIZE, (start or 0) + _FEW + 1, (start or 0) + SMALL)
    return whole(Role.SIZE, x.place // 2, _FEW)


def slice_end(x: Operand) -> Domain:
    """Its starts or its ends, so that something lies between them."""
    shape, result = x.shape(0), _of_same_rank(x)
    axes = _axes(x, 3, x.count) if x.operation.kind == "Slice" else range(x.count)
    sizes, other = np.array([shape[axis] for axis in axes]), x.constant(3 - x.place)
    if other is not None:
        other = np.clip(np.where(other < 0, other + sizes, other), 0, sizes)
    ends = x.origin(2)
    follows = bool(ends and ends in x.makers and x.makers[ends].kind.upper() == "ADD")
    if result and not follows:
        kept = np.array([result[axis] for axis in axes])
        starts = 0 * kept if other is None else other - kept if x.place == 1 else other
        return one_of([(starts if x.place == 1 else starts + kept).tolist()])
    if x.place == 1:
        most = sizes - 1 if follows else (sizes - 1) // 2 if other is None else other - 1
        return whole(Role.INDEX, 0, most.tolist())
    least = 1 + (0 * sizes if follows else (sizes - 1) // 2 if other is None else other)
    return whole(Role.INDEX, least.tolist(), sizes.tolist())


def slice_axes(x: Operand) -> Domain:
    return one_of([_axes(x, x.place, x.count)])


def slice_steps(x: Operand) -> Domain:
    return whole(Role.SIZE, 1, 1 if _of_same_rank(x) else 2)


def box(x: Operand) -> Domain:
    """The corner or the sizes of a slice that is given by those."""
    shape, result, other = np.array(x.shape(0)), _of_same_rank(x), x.constant(3 - x.place)
    if x.place == 2:
        most = shape - ((shape - 1) // 2 if other is None else other)
        return one_of([result]) if result else whole(Role.SIZE, 1, most.tolist())
    sizes = result or (shape - (shape - 1) // 2 if other is None else np.maximum(other, 1))
    return whole(Role.INDEX, 0, (shape - sizes).tolist())


def split_sizes(x: Operand) -> Domain:
    given = x.constant(2)
    axis, count = x.option("axis") if given is None else int(given[0]), x.count
    size, results = x.shape(0)[axis], list(map(x.declared, range(count)))
    if sum(declared := [each[axis] for each in results if each]) == size and all(results):
        return one_of([declared])
    even = [size // count + (n < size % count) for n in range(count)]
    uneven = [[1] * (count - 1) + [size - count + 1]] if size > count else []
    return one_of([even, *uneven, *(each[::-1] for each in uneven)])


def split_axis(x: Operand) -> Domain:
    shape, parts = x.shape(1 if x.place == 0 else 0), len(x.operation.outputs)
    sizes = x.constant(1) if x.place else None
    valid = [
        (axis,)
        for axis, size in enumerate(shape)
        if (size % parts == 0 if sizes is None else size == sizes.sum() or sizes.min() < 0)
    ]
    result = x.declared() or shape
    return one_of([(n,) for (n,) in valid if result[n] != shape[n]] or valid)


def reduced_axes(x: Operand) -> Domain:
    shape = x.shape(0)

    def gives(axes: Shape) -> list[Shape]:
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        return [kept, _without(shape, axes)]

    return _fitting(x, itertools.combinations(reversed(range(len(shape))), x.count), gives)


def any_axes(x: Operand) -> Domain:
    """Of an op that keeps the shape."""
    every = itertools.combinations(reversed(range(len(x.shape(0)))), x.count)
    return _fitting(x, every, lambda _: [])


def squeezed_axes(x: Operand) -> Domain:
    ones = [axis for axis, size in enumerate(x.shape(0)) if size == 1]
    every = itertools.combinations(ones, x.count)
    return _fitting(x, every, lambda axes: [_without(x.shape(0), axes)])


def new_axes(x: Operand) -> Domain:
    def gives(axes: Shape) -> list[Shape]:
        sizes = iter(x.shape(0))
        return [tuple(1 if axis in axes else next(sizes) for axis in range(rank))]

    rank = len(x.shape(0)) + x.count
    return _fitting(x, itertools.combinations(range(rank), x.count), gives)


def permutation(x: Operand) -> Domain:
    shape = x.shape(0)
    every = itertools.permutations(reversed(range(len(shape))))
    return _fitting(x, every, lambda axes: [tuple(shape[axis] for axis in axes)])


def _fitting(x: Operand, every: Iterable[Shape], gives: Callable[[Shape], list[Shape]]) -> Domain:
    choices = list(itertools.islice(every, 16 * _MOST_CHOICES))
    fitting = [each for each in choices if x.declared() in gives(each)]
    return one_of((fitting or choices)[:_MOST_CHOICES])


def _axes(x: Operand, place: int, count: int) -> Sequence[int]:
    """Those of an operand that lists them. If it is drawn too, those that the op changes."""
    if (given := x.constant(place)) is not None:
        return list(map(int, given))
    if x.beside(place) and (result := _of_same_rank(x)):
        return sorted(range(len(result)), key=lambda n: result[n] == x.shape(0)[n])[:count]
    return range(count)


def _of_same_rank(x: Operand) -> Shape | None:
    result = x.declared()
    return result if result and len(result) == len(x.shape(0)) else None


def _without(shape: Shape, axes: Shape) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _scale(size: int, result: int) -> float:
    return result / size if 16 * result % size == 0 else (result + 0.25) / size


def _factorings(size: int, count: int) -> Iterator[Shape]:
    if count <= 1:
        yield (size,)
        return
    small = [n for n in range(2, math.isqrt(size) + 1) if size % n == 0]
    for first in dict.fromkeys([*small, *(size // n for n in reversed(small)), max(size, 1), 1]):
        yield from ((first, *rest) for rest in _factorings(size // first, count - 1))

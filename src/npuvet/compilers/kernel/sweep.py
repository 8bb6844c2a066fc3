"""Chooses a spec's cases, so that each of its kernels meets every tail of every size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from npuvet.compilers.kernel.family import Family, Row
from npuvet.errors import SpecError
from npuvet.ops.space import Data, edges
from npuvet.suites import design
from npuvet.suites.case import OpCase
from npuvet.suites.draw import Draw
from npuvet.suites.patterns import SHARP

_TAILS = [*edges(128), 256, 257]
_USUAL = [1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 19, 32, 35, 64]  # while another size is swept
_LARGE = [33, 37, 64, 67, 70, 128, 131, 256]  # for all at once, each past a tile
_FEW = [1, 2, 3, 4, 5]  # for a window and the like
_EXTENTS = ("input", "a", "b", "units", "filters", "size", "sizes", "shape", "parts", "indices")
_MOST_PRODUCT = 1 << 18  # of the sizes that npuvet chooses for one case, which Oclgrind can take
_LARGEST_GRID = 2000
_SEARCH, _RETRIES, _LARGE_CASES = 3000, 10, 3


def sweep(
    family: Family, keys: Sequence[str], choose: Callable[[OpCase], str], seed: int
) -> list[OpCase]:
    """`choose` gives the key of a case's kernel, or raises ValueError."""
    return _Sweep(family, choose, seed).cases(keys)


class _Sweep:
    def __init__(self, family: Family, choose: Callable[[OpCase], str], seed: int) -> None:
        self._family, self._choose, self._seed = family, choose, seed
        self._draw, self._refusal = Draw(f"sweep {seed}"), ""
        wide = {x.text for word in _EXTENTS for x in family.slots.get(word, ())}
        self._free = [name for name in family.sizes if name not in family.values]
        self._every, self._usual, self._large = (
            {name: pool if name in wide else _FEW for name in self._free} | family.values
            for pool in (_TAILS, _USUAL, _LARGE)
        )
        # Each shape runs twice: on real numbers, and then mostly on whole ones, which are exact.
        first, *others = (data for data in design.tried(family.kind).data if data in SHARP)
        whole = [Data.SMALL] * len(others) * (Data.SMALL in others)
        self._data = [[first], [*whole, *others]] if others else [[first]]

    def cases(self, keys: Sequence[str]) -> list[OpCase]:
        """Raises SpecError if a kernel would go untested."""
        is_grid = not self._free and math.prod(map(len, self._every.values())) <= _LARGEST_GRID
        found: dict[OpCase, str] = {}
        for key, data in itertools.product(keys, self._data):
            rows = self._grid() if is_grid else self._walk(key)
            for row in (row for row in rows if self._leads_to(key, row)):
                kind = data[0] if is_grid else self._draw.choice(data)
                found[self._family.case({"data": kind, **row, "seed": self._seed})] = key
            if key not in found.values():
                reason = f" For one: {self._refusal.rstrip('.')}." * bool(self._refusal)
                raise SpecError(
                    f"{key}: no case of the sweep comes to it. The first kernel whose `when` "
                    f"holds is run, and [sweep] can list sizes.{reason}"
                )
        return self._draw.shuffled(list(found))

    def _grid(self) -> Iterator[Row]:
        for values in itertools.product(*self._every.values()):
            yield dict(zip(self._every, values, strict=True))

    def _walk(self, key: str) -> Iterator[Row]:
        """From one row that leads to the kernel, to each value of each size that it takes."""
        alike = (self._drawn(self._usual) | dict.fromkeys(self._free, n) for n in _TAILS[3:])
        drawn = (self._drawn(x) for _ in range(_SEARCH) for x in (self._usual, self._every))
        start = next((x for x in itertools.chain(alike, drawn) if self._leads_to(key, x)), None)
        if start is None:
            return
        for name in self._free:  # as small as the condition allows, to leave the others room
            less = ({**start, name: n} for n in _TAILS[3:] if n < start[name])
            start = next((x for x in less if self._leads_to(key, x)), start)
        for name, values in self._every.items():
            for value in values:
                others = [start, *(self._drawn(self._usual) for _ in range(_RETRIES))]
                rows = ({**row, name: value} for row in others)
                if row := next((x for x in rows if self._leads_to(key, x)), None):
                    yield self._stirred(key, row, self._usual, but=name)
        yield from (self._stirred(key, start, self._large) for _ in range(_LARGE_CASES))

    def _stirred(self, key: str, row: Row, pools: Row, but: str = "") -> Row:
        """Other values are drawn one at a time, so that a narrow condition holds few of them."""
        for name in self._draw.shuffled([name for name in pools if name != but]):
            rows = [{**row, name: self._draw.choice(pools[name])} for _ in range(3)]
            row = next((each for each in rows if self._leads_to(key, each)), row)
        return row

    def _drawn(self, pools: Row) -> dict[str, Any]:
        return {name: self._draw.choice(values) for name, values in pools.items()}

    def _leads_to(self, key: str, row: Row) -> bool:
        if math.prod(row[name] for name in self._free) > _MOST_PRODUCT:
            return False
        try:
            return self._choose(self._family.case(row)) == key
        except SpecError:
            raise
        except ValueError as error:
            self._refusal = str(error)
            return False

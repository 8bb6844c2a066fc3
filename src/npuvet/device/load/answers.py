"""What each input must give under load, and the kind of any output that differs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Collection, Sequence

import numpy as np

from ..target import poison

_FEW_BITS = 8
_TELLING_VALUES = 4  # fewer could equal those of another answer by chance


@dataclass(frozen=True)
class Leeway:
    """What a runtime that is not deterministic may give for one output on one input.

    Each value lies from `low` to `high`, or, if there is a `most`, the squares of their distances
    from that range add up to no more, and none is further than its `room`.
    """

    low: Any
    high: Any
    most: float = 0
    is_index: bool = False
    """Whether any distance counts as 1."""
    room: Any = np.inf

    @property
    def middle(self) -> Any:
        with np.errstate(invalid="ignore"):
            return self.low / 2 + self.high / 2

    def outside(self, array: Any) -> Any:
        # Where no result is defined, nothing is wrong.
        is_open = (self.low == -np.inf) & (self.high == np.inf)
        return ~((array >= self.low) & (array <= self.high)) & ~is_open

    def holds(self, array: Any) -> bool:
        outside = self.outside(array)
        if self.is_index or not self.most:
            return bool(np.count_nonzero(outside) <= self.most)
        values = array[outside].astype(np.float64)
        distances = np.maximum(self.low[outside] - values, values - self.high[outside])
        rooms = np.broadcast_to(self.room, array.shape)[outside]
        return bool(distances @ distances <= self.most and (distances <= rooms).all())


@dataclass(frozen=True)
class Turn:
    """One run of a worker. Inputs go by their numbers."""

    number: int
    previous: int
    own: Collection[int]
    """The inputs that no other worker has."""
    poisoned_as: int | None


class Answers:
    def __init__(
        self, outputs: Sequence[Sequence[Any]], slots: int, leeways: Sequence[Sequence[Leeway]] = ()
    ) -> None:
        """For each input, each output. Without `leeways`, every bit counts."""
        self._outputs, self._slots, self._leeways = outputs, slots, leeways
        self._exact = [[(x.shape, x.dtype, bytearray(x.tobytes())) for x in y] for y in outputs]

    def is_exact(self, actual: Sequence[Any], number: int) -> bool:
        """The quick test of every run. Where it says no, `mismatch` has the last word."""
        wanted = self._exact[number]
        for array, (shape, dtype, content) in zip(actual, wanted):
            # Unlike bytes, a bytearray compares itself with any contiguous buffer, in place.
            if content.__eq__(array) is not True or array.shape != shape or array.dtype != dtype:
                return False
        return len(actual) == len(wanted)

    def mismatch(self, actual: Sequence[Any], turn: Turn) -> dict[str, Any] | None:
        """Of the first output that is wrong, in its first batch slot that is."""
        wanted = self._outputs[turn.number]
        if len(actual) != len(wanted):
            return {"output": min(len(actual), len(wanted)), "kind": "form"}
        for output, (array, right) in enumerate(zip(actual, wanted)):
            if (array.dtype, array.shape) != (right.dtype, right.shape):
                return {"output": output, "kind": "form"}
            wrong = self._rows(array) != self._rows(right)
            if self._leeways and wrong.any():
                leeway = self._leeways[turn.number][output]
                outside = np.reshape(leeway.outside(array), wrong.shape)
                wrong = outside & (not leeway.holds(array))
            if wrong.any():
                slot = int(wrong.any(axis=1).argmax())
                found = self._kind(array, output, slot, wrong[slot], turn)
                return {"output": output, "slot": slot, "values": int(wrong.sum()), **found}
        return None

    def _kind(self, array: Any, output: int, slot: int, wrong: Any, turn: Turn) -> dict[str, Any]:
        row, right = (self._rows(x)[slot] for x in (array, self._outputs[turn.number][output]))
        bits = int(np.unpackbits((row ^ right)[wrong].view(np.uint8)).sum())
        if source := self._source(row, slice(None), output, slot, turn):
            return {**source, "bits": bits}
        if turn.poisoned_as is not None and bits > 1:
            spoilt = np.full(1, poison(array.dtype, turn.poisoned_as)).astype(array.dtype)
            if (row[wrong] == spoilt.view(row.dtype)).all():
                return {"kind": "unwritten", "bits": bits}
        if wrong.sum() >= _TELLING_VALUES and (
            source := self._source(row, wrong, output, slot, turn)
        ):
            return {**source, "bits": bits}
        return {"kind": "flipped" if bits <= _FEW_BITS else "wrong", "bits": bits}

    def _source(self, row: Any, part: Any, output: int, slot: int, turn: Turn) -> dict[str, Any]:
        """The answer that holds this part of the row, if one does."""
        for number in (turn.previous, turn.number, *range(len(self._outputs))):
            rows = self._rows(self._outputs[number][output])
            if rows.shape[1:] != row.shape:
                continue
            same = (rows[:, part] == row[part]).all(axis=1)
            if number == turn.number and same.any():
                return {"kind": "slot", "source": number}
            if same.any():
                is_stale = number == turn.previous or number in turn.own
                return {"kind": "stale" if is_stale else "crossed", "source": number}
        return {}

    def _rows(self, array: Any) -> Any:
        """The bits of each value, in a row for each batch slot."""
        flat = np.ascontiguousarray(array).reshape(-1).view(f"u{array.dtype.itemsize}")
        return flat.reshape(self._slots, flat.size // self._slots)

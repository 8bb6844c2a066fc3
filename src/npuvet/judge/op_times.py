"""A model's time by op, and that of two runs side by side."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class OpTime:
    index: int
    op: str
    name: str
    ms: float
    fused: Sequence[int] = ()
    """The indices of the later ops that ran as one with it."""
    placement: str = "device"
    macs: int = 0
    """The multiply-accumulates of them all."""
    gops: float | None = None
    """Billions of operations a second, of which a multiply-accumulate is two."""


@dataclass(frozen=True, kw_only=True)
class Extra:
    """A kernel that is none of the file's ops."""

    op: str
    name: str
    ms: float
    is_transfer: bool


@dataclass(frozen=True, kw_only=True)
class OpProfile:
    source: str
    """`profiler` for the runtime's own, `alone` if each op was timed by itself, or else empty."""
    note: str = ""
    ops: Sequence[OpTime] = ()
    """In the order in which they ran."""
    extras: Sequence[Extra] = ()

    @property
    def total_ms(self) -> float:
        return sum(x.ms for x in self.ops) + sum(x.ms for x in self.extras)


@dataclass(frozen=True)
class OpChange:
    old: OpTime | None
    new: OpTime | None

    @property
    def growth_ms(self) -> float:
        return (self.new.ms if self.new else 0) - (self.old.ms if self.old else 0)


def op_changes(old: OpProfile, new: OpProfile) -> list[OpChange]:
    """With the greatest growth first. An op is known by its name if that tells, and otherwise by
    its place among the ops of its kind and size, which another export keeps."""
    before, after = (sorted(each.ops, key=lambda op: op.index) for each in (old, new))
    counts = Counter(map(_identity, before)), Counter(map(_identity, after))
    sure = {key for key, count in counts[0].items() if key[0] and count == counts[1][key] == 1}
    named = {_identity(op): op for op in before}
    changes = [OpChange(named[_identity(op)], op) for op in after if _identity(op) in sure]
    others = ([op for op in ops if _identity(op) not in sure] for ops in (before, after))
    return sorted([*changes, *_aligned(*others)], key=lambda change: -change.growth_ms)


def _aligned(old: Sequence[OpTime], new: Sequence[OpTime]) -> Iterator[OpChange]:
    matcher = difflib.SequenceMatcher(None, list(map(_form, old)), list(map(_form, new)), False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        before, after = old[old_start:old_end], new[new_start:new_end]
        if tag == "equal":
            yield from map(OpChange, before, after)
        else:
            yield from (OpChange(op, None) for op in before)
            yield from (OpChange(None, op) for op in after)


def _identity(op: OpTime) -> tuple[str, int | str]:
    """Exporters number their ops, so two may give one name to different ones."""
    return op.name, _form(op)


def _form(op: OpTime) -> int | str:
    """Formats and quantizers spell a product in many ways, and its size is the same in all."""
    return op.macs or op.op.upper().replace("_", "").removesuffix("2D")

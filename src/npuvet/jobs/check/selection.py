"""Which ops of a model are judged one by one, and by which worker."""

from __future__ import annotations

import bisect
import fnmatch
import itertools
import re
from collections.abc import Sequence

from npuvet.formats import kinds
from npuvet.formats.steps import Step

ALL = "all"

_STRETCHES = 12
_INDICES = re.compile(r"(\d+)(?:-(\d+))?", re.ASCII)


def picked(steps: Sequence[Step], words: Sequence[str]) -> list[Step]:
    """Those that any of the words stands for. With none, all but those that compute shapes."""
    steps = [step for step in steps if not step.is_constant]
    if not words:
        return [step for step in steps if not step.is_shape]
    return [step for step in steps if any(stands_for(word, step) for word in words)]


def sampled(steps: Sequence[Step]) -> tuple[list[Step], str]:
    """Of a model that repeats its layers: those at its start, middle and end, and one of every
    other kind and shape of op. With that comes a note for the report, unless those are all."""
    length = len(steps) // _STRETCHES + 1
    starts = (0, (len(steps) - length) // 2, len(steps) - length)
    kept = {step for start in starts for step in steps[start : start + length]}
    seen = set(map(_form, kept))
    for step in steps:
        if _form(step) not in seen:
            seen.add(_form(step))
            kept.add(step)
    note = (
        f"Its layers repeat, so only {len(kept):,} of its {len(steps):,} ops were judged alone and "
        "in windows. The others were judged in the whole. --ops all judges each."
    )
    return [step for step in steps if step in kept], note * (len(kept) < len(steps))


def cost(step: Step, values: int = 0, work: int = 0) -> float:
    """Of checking it alone and in its windows, as a multiple of the least. That is about 15 ms.

    Its numbers of values and of multiply-accumulates are those of the file, unless they are given.
    """
    values = values or sum(edge.size for edge in step.outputs)
    return 1 + values / 2**14 + (work or step.operation.macs or 0) / 2**21


def stretches(costs: Sequence[float], count: int) -> list[slice]:
    """Up to so many, each of which costs less than the last, so that workers end together."""
    spent = list(itertools.accumulate(costs))
    marks = (sum(costs) * (1 - (1 - number / count) ** 2) for number in range(1, count))
    starts = sorted({bisect.bisect(spent, mark) for mark in marks} - {0, len(costs)})
    return list(itertools.starmap(slice, itertools.pairwise([0, *starts, len(costs)])))


def _form(step: Step) -> object:
    edges = (x for op in step.operations for x in (*op.inputs, *op.outputs) if x)
    return tuple(op.kind for op in step.operations), tuple((x.type, x.shape) for x in edges)


def stands_for(word: str, step: Step) -> bool:
    """A word is an index, a range of them, an op's type, its name or a pattern of names."""
    if found := _INDICES.fullmatch(word):
        first, last = int(found[1][:18]), int((found[2] or found[1])[:18])
        own = (op for op in step.operations if op is step.operation or first == last)
        return any(first <= operation.index <= last for operation in own)
    name, family = step.operation.name, kinds.family(step.operation)
    return (
        word.lower() == ALL
        or word.upper().replace("_", "") in (family, re.split("[.:]", family)[-1])
        or (bool(name) and (word == name or fnmatch.fnmatchcase(name, word)))
    )

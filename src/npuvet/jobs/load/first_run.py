"""Judges a model's first outputs, before they become the golden outputs for all later runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.device import batches
from npuvet.device.load.answers import Leeway
from npuvet.device.target import is_poison
from npuvet.jobs.load.workload import Workload
from npuvet.judge.check import ONE_INPUT
from npuvet.judge.comparators import Absent
from npuvet.judge.load import BadRun, Kind
from npuvet.judge.verdict import Verdict
from npuvet.ops import noise
from npuvet.tensor import Array, is_float


@dataclass(frozen=True)
class WrongRun:
    bad_run: BadRun
    """Its worker and run are still to be filled in."""
    expected: Sequence[Array]


class FirstRunCheck:
    def __init__(
        self, workload: Workload, answers: Sequence[Sequence[Array]], tolerance: float
    ) -> None:
        """`answers` are the outputs of each of the workload's inputs."""
        self._workload, self.answers = workload, answers
        samples, comparator = workload.vectors.samples, workload.vectors.comparator
        self._each = batches.parted(answers, workload.batch)[: len(samples)]
        self.ruling = comparator.rule(self._each)
        if self.ruling.verdict is Verdict.SKIP:
            comparator = Absent(why=self.ruling.diagnosis, tolerance=tolerance)
        self._comparator = comparator
        self.reference = comparator.name
        self._distinct = len({b"".join(map(np.ndarray.tobytes, x)) for x in self._each})

    @property
    def slots(self) -> int:
        """The hardware's batch, or the model's own: a first axis that all its tensors share."""
        if self._workload.batch > 1:
            return self._workload.batch
        tensors = [x for run in (*self._workload.inputs, *self.answers) for x in run]
        first, *others = {x.shape[0] if x.ndim > 1 else 1 for x in tensors}
        return 1 if others else first or 1

    @property
    def cannot_fail(self) -> bool:
        """Whether a device that does nothing would give the same."""
        arrays = (x for outputs in self._each for x in outputs)
        is_blank = all(is_float(x.dtype) and is_poison(x) for x in arrays)
        return not self.reference and (is_blank or self._distinct == 1 < len(self.answers))

    def leeways(self) -> list[list[Leeway]]:
        each, batch = self._comparator.leeways(self._each), self._workload.batch
        lows = batches.joined([[x.low for x in outputs] for outputs in each], batch)
        highs = batches.joined([[x.high for x in outputs] for outputs in each], batch)
        rooms = [[np.broadcast_to(x.room, x.low.shape) for x in outputs] for outputs in each]
        return [
            [
                replace(x, low=low, high=high, room=room)
                for x, low, high, room in zip(*ends, strict=True)
            ]
            for ends in zip(each[::batch], lows, highs, batches.joined(rooms, batch), strict=True)
        ]

    def warnings(self) -> Iterator[str]:
        yield from self._workload.vectors.comparator.notes
        count = len(self._each)
        if self.ruling.verdict is Verdict.FAIL:
            return
        if not self.reference:
            yield (
                "There is no reference, so a device that is always wrong would pass: "
                f"{self.ruling.diagnosis}."
            )
            if not all(np.isfinite(x).all() for outputs in self._each for x in outputs):
                yield "The first outputs hold NaN or infinity, as an unwritten value does."
        if len(self.answers) == 1:
            yield ONE_INPUT
        elif self._distinct <= count / 2:
            answers = (
                f"{self._distinct:,} different answers" if self._distinct > 1 else "one answer"
            )
            cure = "Give varied, real inputs with --input"
            yield (
                f"The {count:,} inputs give only {answers}, so a stale output may not show. "
                f"{'Use a larger case' if self._workload.is_case else cure}."
            )

    def wrong(self) -> Iterator[WrongRun]:
        """After a fail, each run that is wrong on its own. A pooled error may have none."""
        if not self.ruling.mismatch and not self.ruling.agreements:  # of the wrong form
            return
        leeways, batch = self._comparator.leeways(self._each), self._workload.batch
        found: dict[int, BadRun] = {}
        for number, (outputs, allowed) in enumerate(zip(self._each, leeways, strict=True)):
            run, slot = divmod(number, batch)
            for output, (array, leeway) in enumerate(zip(outputs, allowed, strict=True)):
                if run not in found and not leeway.holds(array):
                    kind = self._kind(number, output, leeways)
                    if batch == 1:
                        slot = int(leeway.outside(array).reshape(self.slots, -1).any(1).argmax())
                    found[run] = BadRun(
                        worker=0, run=1, seconds=0, input=run, output=output, slot=slot, kind=kind
                    )
        # A classifier has few answers, so within a spread a wrong one may be another's by chance.
        borrowed = [x for x in found.values() if x.kind in (Kind.STALE, Kind.SLOT)]
        if self.ruling.agreements and len(borrowed) < len(self.answers) / 2:
            found.update({x.input: replace(x, kind=Kind.FIRST) for x in borrowed})
        every = self.leeways()
        for bad_run in found.values():
            pairs = zip(every[bad_run.input], self.answers[bad_run.input], strict=True)
            yield WrongRun(bad_run, [noise.stored(x.middle, actual.dtype) for x, actual in pairs])

    def _kind(self, number: int, output: int, leeways: Sequence[Sequence[Leeway]]) -> Kind:
        array, batch = self._each[number][output], self._workload.batch
        outside = array[leeways[number][output].outside(array)]
        if outside.size > 1 and is_poison(outside):
            return Kind.UNWRITTEN

        def fits(others: range) -> bool:
            allowed = (leeways[other][output] for other in others if other < len(leeways))
            return any(x.low.shape == array.shape and x.holds(array) for x in allowed)

        start = number - number % batch
        if fits(range(start, start + batch)):
            return Kind.SLOT
        return Kind.STALE if fits(range(len(leeways))) else Kind.FIRST

"""Judges each step of a sequence from the device's own earlier state."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.judge.agreement import describe, short
from npuvet.judge.comparators import Pooled
from npuvet.judge.ruling import Ruling
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Agreement, Verdict
from npuvet.outcome import Reason
from npuvet.reference.answer import ReferenceOptions
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.reference.sequence.trajectory import Trajectory, Visit
from npuvet.tensor import Array

_NAMED = 3  # outputs, and stretches of positions
_LAST_BITS, _TELLING = (
    (1 << 13) - 1,
    16,
)  # and the different values that it takes to be sure of them


@dataclass(frozen=True)
class _Part:
    """An output, or some positions of a cache."""

    place: int
    spread: Spread
    axis: int = 0
    positions: Array | None = None
    is_old: bool = False
    """Whether the step should have left them as they were."""

    def of(self, array: Array) -> Array:
        return array if self.positions is None else array.take(self.positions, self.axis)


@dataclass(frozen=True)
class Judged:
    ruling: Ruling
    shown: Sequence[Spread] = ()
    """Of the outputs that are not state."""
    agreements: Sequence[Agreement] = ()
    """Of the same."""


class OneStep:
    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory

    def judged(self, visits: Sequence[Visit]) -> list[Judged]:
        """As far as the first that is wrong. Raises NoReferenceError."""
        trajectory, found = self._trajectory, []
        wanted = len(visits[0].turn.forms)
        for visit, parts in zip(visits, self._parts(visits, trajectory.options), strict=True):
            if (count := len(visit.outputs)) != wanted:
                said = f"it gave {count} outputs, and the model has {wanted}"
                found.append(Judged(Ruling(Verdict.FAIL, Reason.WRONG_FORM, said)))
            else:
                found.append(self._judged(visit, parts, visit.outputs))
            if found[-1].ruling.verdict is Verdict.FAIL:
                break
        return found

    def again(self, visit: Visit, outputs: Sample) -> tuple[Ruling, Sample]:
        """Of other outputs for the same inputs, with the reference's."""
        plain: dict[int, Array] = {}
        visit = replace(visit, outputs=outputs)
        (parts,) = self._parts([visit], self._trajectory.options, plain)
        expected = [plain[place] for place in sorted(plain)]
        if len(outputs) != len(expected):
            return Ruling(Verdict.FAIL, Reason.WRONG_FORM), expected
        return self._judged(visit, parts, outputs).ruling, expected

    def _judged(self, visit: Visit, parts: Sequence[_Part], outputs: Sample) -> Judged:
        trajectory = self._trajectory

        def sharpened(louder: bool) -> list[Spread]:
            (finer,) = self._parts([visit], trajectory.options.sharper(louder=louder))
            return [part.spread for part in finer]

        pooled = Pooled(
            spreads=[x.spread for x in parts], sharpened=sharpened, dispute=trajectory.dispute
        )
        ruling = pooled.rule([[part.of(outputs[part.place]) for part in parts]])
        every = list(zip(parts, pooled.spreads, ruling.agreements, strict=False))
        if ruling.reason is Reason.WRONG_VALUES:
            wrong = [(replace(part, spread=x), y) for part, x, y in every if y.is_wrong]
            kept = tuple(agreement for _, agreement in wrong[:_NAMED])
            ruling = replace(ruling, diagnosis=self._in_words(visit, wrong), agreements=kept)
        elif ruling.verdict is not Verdict.FAIL and (said := self._narrowed(visit, parts)):
            ruling = Ruling(Verdict.FAIL, Reason.WRONG_VALUES, said)
        whole = {part.place: (x, y) for part, x, y in every if part.positions is None}
        places = trajectory.feed.wiring.phases[visit.turn.call.phase].shown
        shown = [whole[place] for place in places if place in whole]
        return Judged(ruling, [x for x, _ in shown], [y for _, y in shown])

    def _narrowed(self, visit: Visit, parts: Sequence[_Part]) -> str:
        """After a hybrid kernel, the spread is wide enough to hide a cache in 16 bits. But rounding
        in float32 leaves the last 13 bits of a value all zeros only once in 8,192 times."""
        trajectory = self._trajectory
        own = trajectory.feed.layout.phases[visit.turn.call.phase]
        names = list(own.outputs)
        for part in () if trajectory.options.narrows else parts:
            plain, actual = part.spread.plain[0], part.of(visit.outputs[part.place])
            if names[part.place] in own.pairs and plain.dtype == np.float32:
                right, given = (x.view(np.uint32) & _LAST_BITS != 0 for x in (plain, actual))
                if not given.any() and np.unique(actual[right]).size >= _TELLING:
                    return (
                        f"{short(names[part.place])} is float32, and its values have at most 11 "
                        "significant bits: the device keeps it in a lower precision. If it is "
                        "meant to, say so with --precision"
                    )
        return ""

    def _parts(
        self,
        visits: Sequence[Visit],
        options: ReferenceOptions,
        plain: dict[int, Array] | None = None,
    ) -> list[list[_Part]]:
        """In the order in which the model makes them, so that the first wrong one is the cause."""
        parts: list[list[_Part]] = [[] for _ in visits]
        for place, forward in self._trajectory.one_step(visits, options):
            for number, visit in enumerate(visits):
                parts[number] += self._of_output(forward, number, visit, place, plain)
        return parts

    def _of_output(
        self,
        forward: ReferencePass,
        number: int,
        visit: Visit,
        place: int,
        kept: dict[int, Array] | None,
    ) -> list[_Part]:
        """The new entries of a cache are judged apart, so that many old ones do not dilute them."""
        phase = visit.turn.call.phase
        wired, edge = (
            self._trajectory.feed.wiring.phases[phase],
            self._trajectory.plan(phase).network.outputs[place],
        )
        plain, slot = forward.values[edge][0][number], wired.carried[place]
        actual = visit.outputs[place] if place < len(visit.outputs) else None
        if kept is not None:
            kept[place] = plain
        is_cache = slot in wired.inputs and place not in wired.shown
        if actual is None or (actual.dtype, actual.shape) != (plain.dtype, plain.shape):
            is_cache = False
        elif not plain.size:
            return []
        found = _written(visit.inputs[wired.inputs.index(slot)], plain) if is_cache else None
        if not found or actual is None:
            return [_Part(place, forward.spread_on(edge, number))]
        parts, (axis, is_new) = [], found
        for is_old in (False, True):
            positions = np.flatnonzero(is_new != is_old)
            part = functools.partial(np.take, indices=positions, axis=axis)
            if positions.size and not (is_old and np.array_equal(part(actual), part(plain))):
                parts.append(
                    _Part(place, forward.spread_on(edge, number, part), axis, positions, is_old)
                )
        return parts

    def _in_words(self, visit: Visit, wrong: Sequence[tuple[_Part, Agreement]]) -> str:
        names = list(self._trajectory.feed.layout.phases[visit.turn.call.phase].outputs)
        by_output = [list(x) for _, x in itertools.groupby(wrong, lambda each: each[0].place)]
        lines = []
        for (first, agreement), *others in by_output[:_NAMED]:
            name = names[first.place]
            if first.positions is None:
                lines.append(describe(replace(agreement, output=name)))
                continue
            actual = visit.outputs[first.place]
            where = (_wrong_positions(part, actual) for part in (first, *(x for x, _ in others)))
            lines.append(f"{short(name)} is wrong {', and '.join(where)}")
        if (more := len(by_output) - _NAMED) > 0:
            lines.append(f"and {more:,} more of its outputs")
        return "\n".join(lines)


def _written(before: Array, after: Array) -> tuple[int, Array] | None:
    """The axis of a cache's positions, and which of those a step has written, if only some."""
    if before.ndim != after.ndim:
        return None
    if axes := [n for n in range(after.ndim) if before.shape[n] != after.shape[n]]:
        size = before.shape[axes[0]]
        has_grown = len(axes) == 1 and after.shape[axes[0]] > size
        return (axes[0], np.arange(after.shape[axes[0]]) >= size) if has_grown else None
    changed, every = before != after, range(after.ndim)
    along = [changed.any(tuple(n for n in every if n != axis)) for axis in every]
    axis = min(every, key=lambda n: along[n].mean(), default=0)
    return (axis, along[axis]) if after.ndim > 2 and 0 < along[axis].mean() < 1 else None


def _wrong_positions(part: _Part, output: Array) -> str:
    assert part.positions is not None
    ((low, high),), actual = part.spread.ranges(), part.of(output).astype(np.float64)
    outside = np.moveaxis(~((actual >= low) & (actual <= high)), part.axis, 0)
    is_wrong = outside.reshape(len(outside), -1).any(1)
    positions = part.positions[is_wrong] if is_wrong.any() else part.positions
    stretches = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    listed = [f"{x[0]} to {x[-1]}" if len(x) > 1 else str(x[0]) for x in stretches]
    said = ", ".join(listed[:_NAMED]) + ", ..." * (len(listed) > _NAMED)
    what = "should have left alone" if part.is_old else "writes"
    return f"at position{'s' * (len(positions) > 1)} {said}, which this step {what}"

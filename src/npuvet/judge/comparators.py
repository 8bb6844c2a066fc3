"""What a whole model's outputs on some inputs are held to, where it is not taken apart."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from npuvet.device.load.answers import Leeway
from npuvet.judge import compare, spread
from npuvet.judge.compare import Expected, Outputs
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Agreement, Mismatch, Verdict
from npuvet.tensor import Array


@dataclass(frozen=True)
class Ruling:
    """On values alone. It is a skip if the comparator could not tell right from wrong."""

    verdict: Verdict
    diagnosis: str = ""
    mismatch: Mismatch | None = None
    agreements: tuple[Agreement, ...] = ()


@dataclass(kw_only=True)
class Comparator(abc.ABC):
    name: str = ""
    """Completes "held to"."""
    notes: Sequence[str] = field(default_factory=list)

    @abc.abstractmethod
    def rule(self, runs: Outputs) -> Ruling: ...

    @abc.abstractmethod
    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        """What any later run may give on each input, once these have been ruled on."""


@dataclass(kw_only=True)
class Bounded(Comparator):
    """Each value has a range of its own."""

    expected: Expected
    exact: Callable[[int], Sequence[Array]]
    tolerance: float

    def rule(self, runs: Outputs) -> Ruling:
        if problem := compare.wrong_form(runs, self.expected):
            return Ruling(Verdict.FAIL, problem)
        if mismatch := compare.wrong_values(runs, self.expected, self.tolerance, self.exact):
            return Ruling(Verdict.FAIL, compare.describe(mismatch, "on sample"), mismatch)
        if compare.cannot_fail(self.expected):
            return Ruling(Verdict.SKIP, "on these inputs even a constant would pass")
        return Ruling(Verdict.PASS)

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        return [
            [Leeway(*compare.widened(bounds, self.tolerance)) for bounds in outputs]
            for outputs in self.expected
        ]


@dataclass(kw_only=True)
class Pooled(Comparator):
    """The error over all values and inputs is held to the spread of sound rounding."""

    spreads: Sequence[Spread]
    sharpened: Callable[[], Sequence[Spread]]
    """The same from more noisy runs."""

    def rule(self, runs: Outputs) -> Ruling:
        if problem := spread.wrong_form(runs, self.spreads):
            return Ruling(Verdict.FAIL, problem)
        if any(map(spread.is_in_doubt, agreements := self._agreements(runs))):
            self.spreads = self.sharpened()
            agreements = self._agreements(runs)
        if wrong := [spread.describe(each) for each in agreements if each.is_wrong]:
            return Ruling(Verdict.FAIL, "\n".join(wrong), None, agreements)
        if all(each.blind for each in agreements):
            return Ruling(Verdict.SKIP, spread.BLIND, None, agreements)
        return Ruling(Verdict.PASS, "", None, agreements)

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        """A run is wrong if its error alone would have failed all the inputs together."""
        columns = []
        for each, agreement in zip(self.spreads, self._agreements(runs), strict=True):
            most = agreement.limit**2 * sum(values.size for values in each.plain)
            columns.append([Leeway(values, values, most, each.is_index) for values in each.plain])
        return list(map(list, zip(*columns, strict=True)))

    def _agreements(self, runs: Outputs) -> tuple[Agreement, ...]:
        return tuple(x.agreement([run[n] for run in runs]) for n, x in enumerate(self.spreads))


@dataclass(kw_only=True)
class Absent(Comparator):
    """There is no reference, so outputs can only be held to themselves."""

    reason: str
    tolerance: float

    def rule(self, runs: Outputs) -> Ruling:
        return Ruling(Verdict.SKIP, self.reason)

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        return [list(map(self._around, outputs)) for outputs in runs]

    def _around(self, values: Array) -> Leeway:
        unit = np.spacing(np.abs(values)) if values.dtype.kind == "f" else 1
        middle, room = values.astype(np.float64), self.tolerance * np.asarray(unit, np.float64)
        return Leeway(np.asarray(middle - room), np.asarray(middle + room))

"""The ways to hold outputs to a reference: value by value, by their pooled error, or not at all."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.device.load.answers import Leeway
from npuvet.judge import compare, spread
from npuvet.judge.compare import Expected, Outputs
from npuvet.judge.ruling import Comparator, Ruling
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Agreement, Verdict
from npuvet.outcome import Reason
from npuvet.precision import Precision
from npuvet.tensor import Array, is_float


@dataclass(kw_only=True)
class ReferenceComparator(Comparator):
    name: str = ""
    """Completes "held to"."""
    notes: Sequence[str] = ()
    tolerance: float = 0

    @abc.abstractmethod
    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        """What any later run may give on each input, once these have been ruled on."""


@dataclass(kw_only=True)
class Bounded(ReferenceComparator):
    """Each value has a range of its own."""

    expected: Expected
    """Empty if the precision cannot hold the values."""
    exact: Callable[[int], Sequence[Array]]
    precision: Precision = Precision.FP32
    turn: str = "in run"
    earlier_runs: int = 0
    may_be_constant: bool = False
    """Whether one answer to all inputs is no flaw of the test, as for a real model's Shape op."""
    is_own_reference: bool = False
    """Whether the values are the target's own, and another runtime disputes them."""

    def rule(self, runs: Outputs) -> Ruling:
        precision = self.precision
        if not self.expected:
            said = f"its values exceed the range of {precision.value}"
            return Ruling(Verdict.SKIP, Reason.OUT_OF_RANGE, said)
        if problem := compare.wrong_form(runs, self.expected):
            return Ruling(Verdict.FAIL, Reason.WRONG_FORM, problem)
        if mismatch := compare.wrong_values(runs, self.expected, self.tolerance, self.exact):
            mismatch = replace(mismatch, run=self.earlier_runs + mismatch.run)
            said = compare.describe(mismatch, self.turn)
            return Ruling(Verdict.FAIL, Reason.WRONG_VALUES, said, mismatch)
        is_coarse = precision is not Precision.FP32
        if (is_coarse or not self.may_be_constant) and compare.cannot_fail(self.expected):
            said = f"at {precision.value} " * is_coarse + "even a constant would pass it"
            return Ruling(Verdict.SKIP, Reason.CANNOT_FAIL, said)
        if self.is_own_reference:
            return Ruling(Verdict.SKIP, Reason.DISPUTED)
        return Ruling(Verdict.PASS)

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        return [
            [Leeway(*compare.widened(bounds, self.tolerance)) for bounds in outputs]
            for outputs in self.expected
        ]


@dataclass(kw_only=True)
class Pooled(ReferenceComparator):
    """The error over all values and inputs is held to the spread of sound rounding."""

    spreads: Sequence[Spread]
    """One for each output."""
    sharpened: Callable[[], Sequence[Spread]] | None = None
    """The same from more noisy runs."""
    doubt: str = ""
    """Why the reference's outputs cannot be trusted, if they cannot."""
    saved: Sequence[Sequence[Array]] = ()
    """For each output, what to hold it to in place of the reference."""
    is_wrong_inside: bool = False
    """Whether a cut has shown a fault that the outputs do not."""

    @property
    def doubts_inputs(self) -> bool:
        return bool(self.doubt and not self.saved)

    @property
    def output_bytes(self) -> int:
        return sum(max((x.nbytes for x in each.plain), default=0) for each in self.spreads)

    def rule(self, runs: Outputs) -> Ruling:
        if self.doubts_inputs:
            return Ruling(Verdict.SKIP, Reason.NO_REFERENCE, self.doubt)
        if problem := spread.wrong_form(runs, self.spreads, self.saved):
            return Ruling(Verdict.FAIL, Reason.WRONG_FORM, problem)
        agreements = self._agreements(runs)
        if self.sharpened and any(map(spread.is_in_doubt, agreements)):
            self.spreads = self.sharpened()
            agreements = self._agreements(runs)
        wrong = [spread.describe(each) for each in agreements if each.is_wrong]
        if not wrong and self.is_wrong_inside:
            wrong = ["its outputs are within the spread, but a tensor on the way to them is not"]
        if wrong:
            return Ruling(Verdict.FAIL, Reason.WRONG_VALUES, "\n".join(wrong), None, agreements)
        if all(each.blind for each in agreements):
            return Ruling(Verdict.SKIP, Reason.CANNOT_FAIL, spread.BLIND, None, agreements)
        return Ruling(Verdict.PASS, agreements=agreements)

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        """A run is wrong if its error alone would have failed all the inputs together."""
        columns = []
        for each, agreement in zip(self.spreads, self._agreements(runs), strict=True):
            most = agreement.limit**2 * sum(values.size for values in each.plain)
            columns.append([Leeway(values, values, most, each.is_index) for values in each.plain])
        return list(map(list, zip(*columns, strict=True)))

    def _agreements(self, runs: Outputs) -> tuple[Agreement, ...]:
        return tuple(self._agreement(runs, number) for number in range(len(self.spreads)))

    def _agreement(self, runs: Outputs, number: int) -> Agreement:
        each, actual = self.spreads[number], [run[number] for run in runs]
        saved = self.saved[number] if self.saved else ()
        if self.doubt:
            return spread.closeness(each.edge, actual, saved, self.tolerance)
        return each.agreement(actual, saved)


@dataclass(kw_only=True)
class Absent(ReferenceComparator):
    """There is no reference, so outputs can only be held to themselves."""

    why: str
    doubts_inputs: bool = False

    def rule(self, runs: Outputs) -> Ruling:
        return Ruling(Verdict.SKIP, Reason.NO_REFERENCE, self.why)

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        return [list(map(self._around, outputs)) for outputs in runs]

    def _around(self, values: Array) -> Leeway:
        unit = np.spacing(np.abs(values)) if is_float(values.dtype) else 1
        middle, room = values.astype(np.float64), self.tolerance * np.asarray(unit, np.float64)
        return Leeway(np.asarray(middle - room), np.asarray(middle + room))

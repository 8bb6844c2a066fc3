"""The ways to hold outputs to a reference: value by value, by their pooled error, or not at all."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.device.load.answers import Leeway
from npuvet.judge import agreement, compare, spread
from npuvet.judge.compare import Expected, Outputs
from npuvet.judge.ruling import Comparator, Ruling
from npuvet.judge.spread import Spread
from npuvet.judge.spread_limits import is_in_doubt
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

    def outputs(self, number: int) -> Sequence[Array]:
        """The reference's own on an input, in stored units, if it has any."""
        return ()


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
    source: str = "exact"
    """Whose values they are, in a message."""

    def rule(self, runs: Outputs) -> Ruling:
        precision = self.precision
        if not self.expected:
            said = f"its values exceed the range of {precision.value}"
            return Ruling(Verdict.SKIP, Reason.OUT_OF_RANGE, said)
        if problem := compare.wrong_form(runs, self.expected):
            return Ruling(Verdict.FAIL, Reason.WRONG_FORM, problem)
        if mismatch := compare.wrong_values(runs, self.expected, self.tolerance, self.exact):
            mismatch = replace(mismatch, run=self.earlier_runs + mismatch.run)
            said = compare.describe(mismatch, self.turn, self.source)
            return Ruling(Verdict.FAIL, Reason.WRONG_VALUES, said, mismatch)
        is_coarse = precision is not Precision.FP32
        if compare.cannot_fail(self.expected) and not (self.may_be_constant and self._is_constant):
            said = f"at {precision.value} " * is_coarse + "even a constant would pass it"
            return Ruling(Verdict.SKIP, Reason.CANNOT_FAIL, said)
        return Ruling(Verdict.PASS)

    def outputs(self, number: int) -> Sequence[Array]:
        return self.exact(number)

    @property
    def leaves_undefined(self) -> bool:
        every = (bounds for outputs in self.expected for bounds in outputs)
        return any(not bounds.tensor.is_scaled and bounds.is_open.any() for bounds in every)

    @property
    def _is_constant(self) -> bool:
        """Whether all inputs have one answer, and that is a number."""
        runs = map(self.exact, range(len(self.expected)))
        values = np.concatenate([x.ravel() for outputs in runs for x in outputs])
        if self.precision is Precision.FP32:
            return not np.isnan(values).all()
        return bool((values == values[0]).all())

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        return [
            [Leeway(*compare.widened(bounds, self.tolerance)) for bounds in outputs]
            for outputs in self.expected
        ]


@dataclass(kw_only=True)
class Pooled(ReferenceComparator):
    """Each value, and the error over them all, is held to the spread of sound rounding."""

    spreads: Sequence[Spread]
    """One for each output."""
    sharpened: Callable[[bool], Sequence[Spread]] | None = None
    """The same from more noisy runs, which it is told whether to make louder."""
    dispute: str = ""
    doubt: str = ""
    """Why the reference's outputs cannot be trusted, if they cannot."""
    saved: Sequence[Sequence[Array]] = ()
    """For each output, what to hold it to in place of the reference."""
    rejects_inputs: bool = False
    _sharpenings: frozenset[bool] = frozenset()

    @property
    def doubts_inputs(self) -> bool:
        return bool(self.doubt and not self.saved)

    @property
    def output_bytes(self) -> int:
        return sum(max((x.nbytes for x in each.plain), default=0) for each in self.spreads)

    def rule(self, runs: Outputs) -> Ruling:
        if self.doubts_inputs:
            return Ruling(Verdict.SKIP, Reason.NO_REFERENCE, self.doubt)
        ruling = self._rule(runs)
        if ruling.verdict is Verdict.FAIL and self.dispute and not self.saved:
            return Ruling(Verdict.SKIP, Reason.DISPUTED, self.dispute)
        return ruling

    def outputs(self, number: int) -> Sequence[Array]:
        return () if self.doubt else [each.plain[number] for each in self.spreads]

    def _rule(self, runs: Outputs) -> Ruling:
        if problem := spread.wrong_form(runs, self.spreads, self.saved):
            return Ruling(Verdict.FAIL, Reason.WRONG_FORM, problem)
        agreements = self._agreements(runs)
        if any(map(is_in_doubt, agreements)) and self._sharpen(louder=False):
            agreements = self._agreements(runs)
        is_sure = any(each.is_wrong_in_total for each in agreements)
        if not is_sure and any(each.is_wrong for each in agreements) and self._sharpen(louder=True):
            agreements = self._agreements(runs)
        if wrong := [agreement.describe(each) for each in agreements if each.is_wrong]:
            return Ruling(Verdict.FAIL, Reason.WRONG_VALUES, "\n".join(wrong), None, agreements)
        if all(each.blind for each in agreements):
            return Ruling(Verdict.SKIP, Reason.CANNOT_FAIL, agreement.BLIND, None, agreements)
        return Ruling(Verdict.PASS, agreements=agreements)

    def _sharpen(self, *, louder: bool) -> bool:
        """Each way is tried once. Louder noise bears only on the spreads of single values."""
        if not self.sharpened or louder in self._sharpenings:
            return False
        found = self.sharpened(louder)
        self.spreads = list(map(Spread.widened_by, self.spreads, found)) if louder else found
        self._sharpenings = frozenset({louder}) | (self._sharpenings if louder else frozenset())
        return True

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        columns = [x.leeways([run[n] for run in runs]) for n, x in enumerate(self.spreads)]
        return list(map(list, zip(*columns, strict=True)))

    def _agreements(self, runs: Outputs) -> tuple[Agreement, ...]:
        return tuple(self._agreement(runs, number) for number in range(len(self.spreads)))

    def _agreement(self, runs: Outputs, number: int) -> Agreement:
        each, actual = self.spreads[number], [run[number] for run in runs]
        saved = self.saved[number] if self.saved else ()
        if self.doubt:
            return agreement.closeness(each.edge, actual, saved, self.tolerance)
        return each.agreement(actual, saved)


@dataclass(kw_only=True)
class Absent(ReferenceComparator):
    """There is no reference, so outputs can only be held to themselves."""

    why: str
    doubts_inputs: bool = False
    rejects_inputs: bool = False

    def rule(self, runs: Outputs) -> Ruling:
        return Ruling(Verdict.SKIP, Reason.NO_REFERENCE, self.why)

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        return [list(map(self._around, outputs)) for outputs in runs]

    def _around(self, values: Array) -> Leeway:
        unit = np.spacing(np.abs(values)) if is_float(values.dtype) else 1
        middle, room = values.astype(np.float64), self.tolerance * np.asarray(unit, np.float64)
        is_number = np.isfinite(middle)
        with np.errstate(invalid="ignore"):
            low, high = middle - room, middle + room
        return Leeway(np.where(is_number, low, -np.inf), np.where(is_number, high, np.inf))

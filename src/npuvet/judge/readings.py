"""Comparators for ops that have more than one right answer: disputed ones, and random ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npuvet.judge.compare import Outputs
from npuvet.judge.ruling import Comparator, Ruling
from npuvet.judge.verdict import Verdict
from npuvet.outcome import Reason
from npuvet.tensor import Array

_UNLIKELY = math.log(2e7)  # two sound draws pass that gap with a chance of 1 in 10 million


@dataclass(frozen=True)
class Reading:
    comparator: Comparator
    doubt: str = ""
    """Why a match with it earns no pass, if it does not."""


@dataclass
class Readings(Comparator):
    """Where the references disagree, each one's reading passes. The first describes a failure."""

    readings: Sequence[Reading]
    dispute: str = ""
    """Where the format leaves room for yet other readings."""
    taken: int | None = None
    """The place of the one that the last outputs matched."""

    def rule(self, runs: Outputs) -> Ruling:
        rulings = [each.comparator.rule(runs) for each in self.readings]
        matched = [n for n, each in enumerate(rulings) if each.verdict is not Verdict.FAIL]
        self.taken = min(matched, key=lambda n: bool(self.readings[n].doubt), default=None)
        if self.taken is None:
            said = "it reads the op as no reference does"
            return Ruling(Verdict.SKIP, Reason.DISPUTED, said) if self.dispute else rulings[0]
        ruling, doubt = rulings[self.taken], self.readings[self.taken].doubt
        if ruling.verdict is Verdict.PASS and doubt:
            reason = Reason.DISPUTED if len(self.readings) > 1 else Reason.NO_REFERENCE
            return Ruling(Verdict.SKIP, reason, doubt)
        return ruling


@dataclass(kw_only=True)
class Drawn(Comparator):
    """The outputs are random. They must be numbers, of the types and ranks of the reference's."""

    like: Outputs
    is_one_draw: bool = False
    """Whether they are a random op's own, so that their shapes and distribution are known too."""

    def rule(self, runs: Outputs) -> Ruling:
        for outputs, like in zip(runs, self.like, strict=True):
            if len(outputs) != len(like):
                said = f"it gave {len(outputs)} outputs, and the model has {len(like)}"
                return Ruling(Verdict.FAIL, Reason.WRONG_FORM, said)
            for number, (array, other) in enumerate(zip(outputs, like, strict=True)):
                is_shaped = array.shape == other.shape or (
                    not self.is_one_draw and array.ndim == other.ndim
                )
                if array.dtype != other.dtype or not is_shaped:
                    forms = (f"{x.dtype}{list(x.shape)}" for x in (array, other))
                    said = f"output {number} is {', and should be like '.join(forms)}"
                    return Ruling(Verdict.FAIL, Reason.WRONG_FORM, said)
                if problem := self._problem(array, other):
                    return Ruling(Verdict.FAIL, Reason.WRONG_VALUES, f"output {number} {problem}")
        return Ruling(Verdict.PASS)

    def _problem(self, array: Array, other: Array) -> str:
        if not np.isfinite(array).all() and all(np.isfinite(x).all() for y in self.like for x in y):
            return "holds NaN or infinity"
        if not self.is_one_draw or not array.size:
            return ""
        # Kolmogorov and Smirnov's test. Runtimes may round alike values a little differently.
        one, two = (np.sort(x.astype(np.float64), axis=None) for x in (array, other))
        near = np.abs(every := np.concatenate([one, two])) / 64
        gaps = (
            np.searchsorted(a, every - near, "right") - np.searchsorted(b, every + near, "right")
            for a, b in ((one, two), (two, one))
        )
        if max(gap.max() for gap in gaps) <= math.sqrt(array.size * _UNLIKELY):
            return ""
        return (
            f"is not drawn as the op asks: its mean is {one.mean():.3g} and its deviation "
            f"{one.std():.3g}, where the reference has {two.mean():.3g} and {two.std():.3g}"
        )

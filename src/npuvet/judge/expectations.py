"""What a run is held to and expected to give, and the verdicts that follow from a difference."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from npuvet import arguments
from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.judge.verdict import FAILURES, Names, Result, Verdict, skipped
from npuvet.outcome import Reason
from npuvet.precision import CLAIMABLE, Precision

# For each case that the device is known to run, the verdicts that would be no news.
Baseline = Mapping[str, frozenset[Verdict]]


def id_pattern(text: str) -> re.Pattern[str]:
    """A regular expression to search ids with. Raises ValueError with the reason."""
    try:
        return re.compile(text, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{text[:200]!r} is not a regular expression: {error}") from None


@arguments.options
@dataclass(frozen=True, kw_only=True)
class Criteria:
    precision: str = "fp32"
    """The arithmetic that the device claims for floats: fp32, fp16, bf16 or tf32."""
    tolerance: float = 0
    """Widens each allowance: by steps for integers, by multiples of itself for floats."""
    no_fallback: bool = False
    """Whether an unsupported case fails the run."""
    baseline: StrPath | None = None
    skips: StrPath | None = None
    flakes: StrPath | None = None
    hybrid: bool = False
    """Whether the device may quantize floats that a real model multiplies by integer weights."""

    def __post_init__(self) -> None:
        read_precision(self.precision)
        if not 0 <= self.tolerance < math.inf:
            raise NpuvetError("a tolerance is a number from 0 up.")


def read_precision(name: str) -> Precision:
    known = {precision.value: precision for precision in CLAIMABLE}
    if name.lower() not in known:
        raise NpuvetError(f"there is no precision {name!r}. Choose from {', '.join(known)}.")
    return known[name.lower()]


@dataclass(frozen=True)
class Expectations:
    baseline: Baseline = field(default_factory=dict)
    skips: Sequence[re.Pattern[str]] = ()
    flakes: Sequence[re.Pattern[str]] = ()
    no_fallback: bool = False

    def skipped(self, names: Names) -> Result | None:
        """Its result, if it is in the skips."""
        for pattern in self.skips:
            if pattern.search(names["case"]):
                return skipped(names, Reason.LISTED, f"it is in the skips, as {pattern.pattern}")
        return None

    def still_holds(self, result: Result) -> bool:
        """Whether a result from before a resume stands, now that the skips may have changed."""
        return result.reason is not Reason.LISTED or any(x.search(result.case) for x in self.skips)

    def surprises(self, result: Result) -> bool:
        known = self.baseline.get(result.case)
        if result.verdict is Verdict.SKIP:
            return False
        if result.verdict is Verdict.UNSUPPORTED:
            return self.no_fallback or known is not None
        return result.verdict not in (known or {Verdict.PASS})

    def needs_second_try(self, result: Result) -> bool:
        return self.surprises(result) and not self._is_known_flake(result)

    def settle(self, first: Result, second: Result | None = None) -> Result:
        """The case's final result, from its first try and perhaps a second."""
        verdict = first.verdict
        if not self.surprises(first):
            if verdict in FAILURES:
                return replace(first, verdict=Verdict.EXPECTED_FAIL, observed=verdict)
            return first
        if self._is_known_flake(first):
            return _prefixed(first, f"{verdict}, and listed as a flake", Verdict.FLAKE, False)
        if second is not None and not self.surprises(second):
            note = f"{verdict}, and {second.verdict} on a second try"
            shown = replace(second if verdict is Verdict.PASS else first, seconds=first.seconds)
            return _prefixed(shown, note, Verdict.FLAKE, True)

        known = self.baseline.get(first.case)
        if known is None or (known == {Verdict.PASS} and verdict in FAILURES):
            return replace(first, unexpected=True)
        if verdict is Verdict.UNSUPPORTED:
            note = "a regression: in the baseline the device ran it"
            return _prefixed(replace(first, reason=Reason.REGRESSION), note, verdict, True)
        note = f"the baseline expects {' or '.join(sorted(known))}"
        final = Verdict.UNEXPECTED_PASS if verdict is Verdict.PASS else verdict
        return _prefixed(first, note, final, True)

    def _is_known_flake(self, result: Result) -> bool:
        """Never a fallback, or a device that ran nothing could pass."""
        listed = any(pattern.search(result.case) for pattern in self.flakes)
        return listed and result.verdict is not Verdict.UNSUPPORTED


def _prefixed(result: Result, note: str, verdict: Verdict, unexpected: bool) -> Result:
    diagnosis = f"{note}\n{result.diagnosis}".strip()
    return replace(result, verdict=verdict, unexpected=unexpected, diagnosis=diagnosis)

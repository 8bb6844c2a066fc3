"""What a device's outputs are held to, and the verdict that follows from an outcome."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from npuvet.jobs.cache import Cache
from npuvet.judge import compare
from npuvet.judge.verdict import Mismatch, Verdict
from npuvet.link.device import Ending, Outcome
from npuvet.precision import Arithmetic, Precision
from npuvet.tensor import Array

_VERDICTS = {
    Ending.REFUSED: (Verdict.UNSUPPORTED, "the runtime refused it"),
    Ending.ERROR: (Verdict.FAIL, "the device reported an error"),
    Ending.CRASH: (Verdict.CRASH, "the agent"),
    Ending.TIMEOUT: (Verdict.TIMEOUT, "the device gave"),
}


@dataclass(frozen=True)
class Standard:
    """The format in which cases are written, and what their outputs are held to."""

    format: str = "tflite"
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    tolerance: float = 0
    cache: Cache | None = None


def broken(outcome: Outcome) -> tuple[Verdict, str] | None:
    """The verdict on an outcome that did not come to its end, and the reason."""
    if outcome.ending is Ending.DONE:
        return None
    verdict, subject = _VERDICTS[outcome.ending]
    return verdict, f"{subject} {outcome.message}"


def left_to_the_cpu(outcome: Outcome) -> str:
    counted = Counter(outcome.fallen_back).items()
    kinds = ", ".join(f"{count} {kind}" if count > 1 else kind for kind, count in counted)
    return f"{kinds} fell back to the CPU" if kinds else ""


def judged(
    outcome: Outcome,
    expected: compare.Expected,
    exact: Callable[[int], Sequence[Array]],
    standard: Standard,
    earlier_runs: int = 0,
) -> tuple[Verdict, str, Mismatch | None]:
    """`expected` is empty if the precision cannot hold the values."""
    precision = standard.arithmetic.precision
    if ending := broken(outcome):
        return *ending, None
    fallback = f"{', '.join(outcome.fallen_back)} fell back to the CPU"
    if not outcome.on_device:
        return Verdict.UNSUPPORTED, fallback, None
    if not expected:
        return Verdict.SKIP, f"its values exceed the range of {precision.value}", None

    if problem := compare.wrong_form(outcome.runs, expected):
        return Verdict.FAIL, problem, None
    if mismatch := compare.wrong_values(outcome.runs, expected, standard.tolerance, exact):
        mismatch = replace(mismatch, run=earlier_runs + mismatch.run)
        # A device that ran only part of a graph still answers for a wrong result.
        note = f"\n{fallback}" if outcome.fallen_back else ""
        return Verdict.FAIL, compare.describe(mismatch) + note, mismatch
    if outcome.fallen_back:
        return Verdict.UNSUPPORTED, fallback, None
    if precision is not Precision.FP32 and compare.cannot_fail(expected):
        return Verdict.SKIP, f"at {precision.value} even a constant would pass it", None
    return Verdict.PASS, "", None

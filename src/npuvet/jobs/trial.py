"""Tries one case on a device and judges what comes back."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from functools import cached_property

from npuvet import formats
from npuvet.formats.model import InexpressibleError, Model
from npuvet.jobs.cache import Cache
from npuvet.judge import compare
from npuvet.judge.verdict import Mismatch, Result, Verdict
from npuvet.link.device import Device, Ending, Outcome
from npuvet.precision import Arithmetic, OutOfRangeError, Precision
from npuvet.suites.case import Case
from npuvet.suites.problem import Problem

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


def result_for(case: Case, verdict: Verdict, diagnosis: str = "") -> Result:
    dtype = case.recipe.dtype.value
    return Result(case=case.id, verdict=verdict, op=case.op, dtype=dtype, diagnosis=diagnosis)


class Trial:
    """A built case, which can be tried more than once."""

    def __init__(self, case: Case, standard: Standard) -> None:
        started = time.monotonic()
        self.case, self._standard = case, standard
        self.problem: Problem = case.build()
        self.outcome = Outcome()
        self._building_seconds = time.monotonic() - started

    @cached_property
    def model(self) -> Model:
        return formats.write(self.problem.graph, self._standard.format)

    def attempt(self, device: Device) -> Result:
        started = time.monotonic() - self._building_seconds
        try:
            model = self.model
        except InexpressibleError as error:
            return result_for(self.case, Verdict.SKIP, str(error))
        device.submit(
            model.content, [list(map(model.from_graph, run)) for run in self.problem.runs]
        )
        expected = self.expected  # computed while the device works
        self.outcome = device.collect()
        self.outcome.runs = [list(map(model.to_graph, run)) for run in self.outcome.runs]
        verdict, diagnosis, mismatch = self._judge(expected)
        return replace(
            result_for(self.case, verdict, diagnosis),
            seconds=round(time.monotonic() - started, 4),
            mismatch=mismatch,
            log="" if verdict is Verdict.PASS else self.outcome.log,
        )

    @cached_property
    def expected(self) -> compare.Expected:
        """The bounds for each run, or none at all if the precision cannot hold the values."""
        problem, arithmetic, cache = self.problem, self._standard.arithmetic, self._standard.cache

        def compute() -> compare.Expected:
            return [problem.bounds(run, arithmetic) for run in range(len(problem.runs))]

        try:
            return (
                cache.get(self.model.content, problem, arithmetic, compute) if cache else compute()
            )
        except OutOfRangeError:
            return []

    def _judge(self, expected: compare.Expected) -> tuple[Verdict, str, Mismatch | None]:
        outcome, precision = self.outcome, self._standard.arithmetic.precision
        if outcome.ending is not Ending.DONE:
            verdict, subject = _VERDICTS[outcome.ending]
            return verdict, f"{subject} {outcome.message}", None
        fallback = f"{', '.join(outcome.fallen_back)} fell back to the CPU"
        if not outcome.on_device:
            return Verdict.UNSUPPORTED, fallback, None
        if not expected:
            return Verdict.SKIP, f"its values exceed the range of {precision.value}", None

        if problem := compare.wrong_form(outcome.runs, expected):
            return Verdict.FAIL, problem, None
        tolerance = self._standard.tolerance
        if mismatch := compare.wrong_values(outcome.runs, expected, tolerance, self.problem.exact):
            # A device that ran only part of a graph still answers for a wrong result.
            note = f"\n{fallback}" if outcome.fallen_back else ""
            return Verdict.FAIL, compare.describe(mismatch) + note, mismatch
        if outcome.fallen_back:
            return Verdict.UNSUPPORTED, fallback, None
        reduced = precision is not Precision.FP32
        if reduced and compare.cannot_fail(expected):
            return Verdict.SKIP, f"at {precision.value} even a constant would pass it", None
        return Verdict.PASS, "", None

"""What a device's outputs are held to, and the verdict that follows from an outcome."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from npuvet import formats
from npuvet.formats.model import Model
from npuvet.graph import Graph
from npuvet.judge import compare
from npuvet.judge.criteria import Criteria, read_precision
from npuvet.judge.verdict import Mismatch, Verdict
from npuvet.link.device import Ending, Outcome
from npuvet.link.spec import TargetSpec
from npuvet.precision import Arithmetic, Precision
from npuvet.reference.answer import NOISY_RUNS, ReferenceOptions
from npuvet.runner.cache import Cache
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.case import Case
from npuvet.tensor import Array

if TYPE_CHECKING:
    from npuvet.compilers.kernel.spec import Spec

COMMA = "%2C"  # in the path of a spec, since a target's option cannot hold one

_VERDICTS = {
    Ending.REFUSED: (Verdict.UNSUPPORTED, "the runtime refused it"),
    Ending.ERROR: (Verdict.FAIL, "the device reported an error"),
    Ending.CRASH: (Verdict.CRASH, ""),
    Ending.TIMEOUT: (Verdict.TIMEOUT, "the device gave"),
}


@dataclass(frozen=True)
class RunConfig:
    """The format in which cases are written, and what their outputs are held to."""

    format: str = "tflite"
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    tolerance: float = 0
    cache: Cache | None = None
    spec: Spec | None = None
    """The user's kernels, which then run the cases."""

    @classmethod
    def for_cases(
        cls, target: TargetSpec, criteria: Criteria, cache: Cache | None = None
    ) -> RunConfig:
        """A spec's precision stands in for the default."""
        spec, precision = spec_of(target), read_precision(criteria.precision)
        if spec and precision is Precision.FP32:
            precision = spec.precision
        arithmetic = Arithmetic(precision, target.via_float)
        return cls(target.format, arithmetic, criteria.tolerance, cache, spec)

    def reference_options(self, noisy_runs: int = NOISY_RUNS) -> ReferenceOptions:
        return ReferenceOptions(self.arithmetic, self.tolerance, noisy_runs)

    def exclusion(self, case: Case) -> str | None:
        """Why a case cannot be tried, if that is known before it is built."""
        return case.impossible or (self.spec.exclusion(case) if self.spec else None)

    def build(self, case: Case) -> BuiltCase:
        return self.spec.build(case, self.arithmetic.precision) if self.spec else case.build()

    def model(self, case: Case, graph: Graph) -> Model:
        """Raises InexpressibleError if the target has no way to be given it."""
        if self.spec:
            return self.spec.model(case, graph, self.arithmetic.precision)
        return formats.write(graph, self.format, self.arithmetic.precision)


def spec_of(target: TargetSpec) -> Spec | None:
    path = dict(target.options).get("spec") if target.format == "opencl" else None
    if path is None:
        return None
    from npuvet.compilers.kernel.spec import Spec  # which most runs need not spend time on

    return Spec(Path(path.replace(COMMA, ",")))


def broken(outcome: Outcome) -> tuple[Verdict, str] | None:
    """The verdict on an outcome that did not come to its end, and the reason."""
    if outcome.ending is Ending.DONE:
        return None
    verdict, subject = _VERDICTS[outcome.ending]
    return verdict, f"{'' if outcome.is_misconduct else subject} {outcome.message}".lstrip()


def left_to_the_cpu(outcome: Outcome) -> str:
    counted = Counter(outcome.fallen_back).items()
    kinds = ", ".join(f"{count} {kind}" if count > 1 else kind for kind, count in counted)
    return f"{kinds} fell back to the CPU" if kinds else ""


def judged(
    outcome: Outcome,
    expected: compare.Expected,
    exact: Callable[[int], Sequence[Array]],
    config: RunConfig,
    earlier_runs: int = 0,
) -> tuple[Verdict, str, Mismatch | None]:
    """`expected` is empty if the precision cannot hold the values."""
    precision = config.arithmetic.precision
    if ending := broken(outcome):
        return *ending, None
    fallback = f"{', '.join(outcome.fallen_back)} fell back to the CPU"
    if not outcome.on_device:
        return Verdict.UNSUPPORTED, fallback, None
    if not expected:
        return Verdict.SKIP, f"its values exceed the range of {precision.value}", None

    if problem := compare.wrong_form(outcome.runs, expected):
        return Verdict.FAIL, problem, None
    if mismatch := compare.wrong_values(outcome.runs, expected, config.tolerance, exact):
        mismatch = replace(mismatch, run=earlier_runs + mismatch.run)
        # A device that ran only part of a graph still answers for a wrong result.
        note = f"\n{fallback}" if outcome.fallen_back else ""
        return Verdict.FAIL, compare.describe(mismatch) + note, mismatch
    if outcome.fallen_back:
        return Verdict.UNSUPPORTED, fallback, None
    if precision is not Precision.FP32 and compare.cannot_fail(expected):
        return Verdict.SKIP, f"at {precision.value} even a constant would pass it", None
    return Verdict.PASS, "", None

"""The one function that gives a trial its verdict, for every command and every kind of model."""

import abc
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from npuvet.judge.compare import Outputs
from npuvet.judge.verdict import FAILURES, Agreement, Mismatch, Result, Verdict
from npuvet.outcome import Ending, Outcome, Reason

_ENDINGS = {
    Ending.REFUSED: (Verdict.UNSUPPORTED, Reason.REFUSED),
    Ending.ERROR: (Verdict.FAIL, Reason.ERROR),
    Ending.CRASH: (Verdict.CRASH, Reason.CRASH),
    Ending.TIMEOUT: (Verdict.TIMEOUT, Reason.TIMEOUT),
    Ending.COMPILED: (Verdict.SKIP, Reason.COMPILED_ONLY),
    Ending.CUT_OFF: (Verdict.SKIP, Reason.CUT_OFF),
}
_OPENINGS = {
    Reason.REFUSED: "the runtime refused it ",
    Reason.ERROR: "the device reported an error ",
    Reason.TIMEOUT: "the device gave ",
    Reason.SPEC_MISTAKE: "the spec cannot be run: ",
    Reason.COMPILER_ERROR: "the compiler had an internal error: ",
    Reason.COMPILER_CRASH: "the compiler crashed: ",
    Reason.COMPILER_TIMEOUT: "the compiler hung: ",
}


@dataclass(frozen=True)
class Ruling:
    """A verdict with its grounds, as the fields of a Result."""

    verdict: Verdict
    reason: Reason | None = None
    diagnosis: str = ""
    mismatch: Mismatch | None = None
    agreements: tuple[Agreement, ...] = ()

    def result(self, outcome: Outcome, started: float, **fields: Any) -> Result:
        """Of a trial that began at this monotonic time."""
        log = "" if self.verdict is Verdict.PASS else outcome.log
        seconds, files = round(time.monotonic() - started, 4), files_kept(self.verdict, outcome)
        return Result(**vars(self), seconds=seconds, log=log, files=files, **fields)


def files_kept(verdict: Verdict, outcome: Outcome) -> Mapping[str, bytes]:
    return outcome.compilation.files if outcome.compilation and verdict in FAILURES else {}


class Comparator(abc.ABC):
    """What outputs are held to. It rules on their values alone."""

    @abc.abstractmethod
    def rule(self, runs: Outputs) -> Ruling:
        """A pass, a fail, or a skip if it cannot tell right from wrong."""

    @property
    def doubts_inputs(self) -> bool:
        """Whether the reference could not take the inputs either, so that they may be invalid."""
        return False

    @property
    def rejects_inputs(self) -> bool:
        """Whether it found them invalid, so that not even a crash is the device's fault."""
        return False

    @property
    def leaves_undefined(self) -> bool:
        """Whether some value has no defined result, at which a device may as well stop."""
        return False

    @property
    def dispute(self) -> str:
        """Why a device that differs from the reference, or gives an error, may yet be right."""
        return ""

    @property
    def output_bytes(self) -> int:
        """The most that one run gives, if it knows that better than the model's file."""
        return 0


def decide(outcome: Outcome, comparator: Comparator, *, no_fallback: bool) -> Ruling:
    """A pass needs right values, from a device that ran some of the model, or with `no_fallback`
    all of it. A device that ran only a part still answers for a wrong result."""
    if outcome.ending is Ending.COMPILED and outcome.falls_short(no_fallback):
        said = outcome.fallback or "the compiler left nothing of it for the device"
        return Ruling(Verdict.UNSUPPORTED, Reason.FALLBACK, said)
    is_down = outcome.ending in (Ending.CRASH, Ending.TIMEOUT) and comparator.rejects_inputs
    if (is_down or outcome.ending is Ending.ERROR) and comparator.doubts_inputs:
        return comparator.rule(())
    if outcome.is_undefined and comparator.leaves_undefined:
        said = (
            f"some of its values have no defined result, and the device stopped {outcome.message}"
        )
        return Ruling(Verdict.SKIP, Reason.NO_REFERENCE, said)
    if outcome.ending is Ending.ERROR and comparator.dispute:
        return Ruling(Verdict.SKIP, Reason.DISPUTED, unfinished(outcome).diagnosis)
    if outcome.ending is not Ending.DONE:
        return unfinished(outcome)

    fallback = outcome.fallback or ("" if outcome.on_device else "it fell back to the CPU")
    if not outcome.on_device and not outcome.runs:
        return Ruling(Verdict.UNSUPPORTED, Reason.FALLBACK, fallback)
    ruling = comparator.rule(outcome.runs)
    if ruling.verdict is Verdict.FAIL:
        return replace(ruling, diagnosis=f"{ruling.diagnosis}\n{fallback}".strip())
    if outcome.falls_short(no_fallback):
        said = f"{fallback}\n{ruling.diagnosis}".strip()
        return Ruling(Verdict.UNSUPPORTED, Reason.FALLBACK, said, None, ruling.agreements)
    if ruling.verdict is Verdict.SKIP:
        return ruling
    if outcome.unchecked:
        said = f"its values are right, but {outcome.unchecked}"
        return Ruling(Verdict.SKIP, Reason.UNCHECKED, said, None, ruling.agreements)
    return Ruling(Verdict.PASS, None, fallback, None, ruling.agreements)


def unfinished(outcome: Outcome) -> Ruling:
    """The part of `decide` for an outcome that gave no outputs to compare."""
    verdict, reason = _ENDINGS[outcome.ending]
    reason = outcome.reason or reason
    if reason is Reason.REFUSED and outcome.in_compiler:
        return Ruling(verdict, reason, f"the compiler refused it: {outcome.message}")
    return Ruling(verdict, reason, _OPENINGS.get(reason, "") + outcome.message)

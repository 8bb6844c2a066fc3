"""What can be said of a case, and the record that says it."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from npuvet.judge.losses import Losses
from npuvet.judge.steps import Stepping
from npuvet.outcome import Reason
from npuvet.printable import printable


class Verdict(str, enum.Enum):
    PASS = "pass"
    FAIL = "fail"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    SKIP = "skip"
    FLAKE = "flake"
    EXPECTED_FAIL = "expected-fail"
    UNEXPECTED_PASS = "unexpected-pass"

    def __str__(self) -> str:
        return self.value


FAILURES = (Verdict.FAIL, Verdict.CRASH, Verdict.TIMEOUT)
UNTESTED = (Verdict.UNSUPPORTED, Verdict.SKIP)


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """The worst element of a wrong output, in stored units, and how much else is wrong."""

    output: int
    run: int  # counted from 1
    index: tuple[int, ...]
    actual: float
    exact: float
    low: float
    high: float
    wrong: int  # values, over all outputs and runs
    total: int
    least_tolerance: float | None  # None where none would do, as for a NaN


@dataclass(frozen=True, kw_only=True)
class Heat:
    """Where an output is wrong: the percentage of wrong values, rounded up, in a coarse grid.

    The last axis is the channels, and the two before it are rows and columns.
    """

    shape: tuple[int, ...]
    positions: tuple[tuple[int, ...], ...]  # at most 16 by 16
    channels: tuple[int, ...]  # at most 64


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What the wrong values themselves tell."""

    fault: str = ""
    """The name of the known fault that gives the device's very outputs, if one does."""
    cause: str = ""
    """That fault in words."""
    forms: tuple[str, ...] = ()
    """If only one fault gives them, each form of it that does, though that may be chance."""
    fits: tuple[str, ...] = ()
    """Every known fault that gives them. A small case cannot tell some apart."""
    where: str = ""
    how: str = ""
    pattern: str = ""
    """The kind of `how`."""
    is_partial: bool = False
    """Whether only the faults that other cases had shown were tried."""
    heat: Heat | None = None


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """One output of a model against the reference, over all inputs. None stands for infinite."""

    output: str
    error: float | None
    """The root mean square of the difference, in stored units."""
    spread: float
    """The same for the reference itself, when it rounds in other sound ways."""
    limit: float
    """The greatest error that the spread explains."""
    cosine: float | None
    snr_db: float | None
    top1: float | None
    """The share of rows that have their greatest value in the same place. None without rows."""
    blind: bool = False
    """Whether the limits are so wide that zeros would pass."""
    strain: float = 0
    """With each value held to its own spread, the error as a share of the limit."""
    detail: str = ""
    """The value that is furthest off, if the strain is above 1."""
    resolution: float | None = None
    """The least error that shows, as a share of the values' size."""

    @property
    def is_wrong_in_total(self) -> bool:
        return self.error is None or self.error > self.limit

    @property
    def is_wrong(self) -> bool:
        return self.is_wrong_in_total or self.strain > 1


@dataclass(frozen=True, kw_only=True)
class Reach:
    """How much of a model was judged, and how sharply.

    The three shares are of its arithmetic, and add up to 1. Each resolution is the least error that
    would have shown, as a share of the signal, or None where nothing of the kind was judged.
    """

    exact: float
    borrowed: float
    unjudged: float
    typical_op_resolution: float | None = None
    op_resolution: float | None = None
    """In the op that is judged least sharply."""
    window_resolution: float | None = None
    """The same for an op behind those that feed it."""
    whole_resolution: float | None = None
    windows: int = 0
    not_run: tuple[str, ...] = ()
    """Branches and signatures, in words."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    case: str
    verdict: Verdict
    op: str
    dtype: str
    seconds: float = 0
    unexpected: bool = False
    """Whether it fails the run."""
    observed: Verdict | None = None
    """For an expected failure, whether it was a fail, a crash or a timeout."""
    reason: Reason | None = None
    """Why it is not a pass, for programs. A result that an older release stored may lack it."""
    diagnosis: str = ""
    """What was wrong, or why the case was not tested."""
    mismatch: Mismatch | None = None
    log: str = ""
    """The end of what the driver printed during the case, unless it passed."""
    explanation: Explanation | None = None
    smallest: str = ""
    """For a random graph that failed or was refused, the id of the smallest that does the same."""
    rounding: tuple[str, ...] | None = None
    """For a pass that was examined, the rounding schemes that give its outputs bit for bit."""
    strain: float | None = None
    """For an op of a real model, its worst error as a share of what is allowed: 1 is the limit."""
    op_index: int | None = None
    """In a real model, the op's index in the file. For the whole, the first wrong in context."""
    name: str = ""
    """The op's name in the file, if it has one."""
    window: tuple[int, ...] = ()
    """For the whole, the indices of the shortest run of ops that is wrong."""
    reach: Reach | None = None
    """For the whole, what the check of the model covered."""
    reference: str = ""
    """The runtime that stood in for exact arithmetic, or what a compiled model was held to."""
    agreements: tuple[Agreement, ...] = ()
    warnings: tuple[str, ...] = ()
    board: str = ""
    """Where it ran, unless that was this machine."""
    passes_on: str = ""
    """For a failure, another board on which it was then tried, and passed."""
    incidents: tuple[str, ...] = ()
    """What befell the link or the board meanwhile."""
    counters: Mapping[str, float] = field(default_factory=dict, hash=False)
    """What the device measured of the last run, such as `device_ms` and `gflops`."""
    stepping: Stepping | None = field(default=None, hash=False)
    """For a model that was fed its own state, how that was done and what came of it."""
    losses: Losses | None = field(default=None, hash=False)
    """For a model's accuracy, the figures."""
    packed: int = 0
    """For a pass, the number of cases in the model that it ran in, unless it ran alone."""
    files: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    """For a failure, the compiler's log and files, until a run has written or dropped them."""
    compiler_files: str = ""
    """The folder that they were written to, from the run's."""

    def __repr__(self) -> str:
        said = "".join(f": {line}" for line in self.diagnosis.splitlines()[:1])
        return printable(f"<{self.case}: {self.verdict}{said}>")


Names = Mapping[str, Any]
"""The fields of a Result that tell what it is about: `case`, `op`, `dtype`, `op_index`, `name`."""


def skipped(names: Names, reason: Reason, diagnosis: str) -> Result:
    """The result of what is never sent to a device."""
    return Result(**names, verdict=Verdict.SKIP, reason=reason, diagnosis=diagnosis)

"""The results of a whole run, what they were got with, and the verdict on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from npuvet.device.target import IN_PROCESS
from npuvet.judge.summary import IN_PROCESS_NOTICE, Summary
from npuvet.judge.verdict import UNTESTED, Result, Verdict

_GROUPS_PRINTED = 3


@dataclass(frozen=True, kw_only=True)
class Group:
    """Unexpected results that look like one fault."""

    verdict: Verdict
    title: str
    """The cause, if a known fault reproduces them, and otherwise what they have in common."""
    fault: str = ""
    condition: str
    """What sets them apart, as in "conv2d, int8, kernel 1x1: 38 of 38 fail, no other does"."""
    cases: Sequence[str]
    """The first is the example."""
    shrunk: str | None = None
    """The id of the smallest case that was found to fail the same way."""
    diagnosis: str = ""
    """Of that case, where it is a graph."""
    reproducer: str | None = None
    """Its folder, from the run's."""


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    versions: Mapping[str, str] = field(default_factory=dict)
    hardware: Mapping[str, str] = field(default_factory=dict)
    lost: str = ""
    """Why it left the run, or never joined it."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Run(Summary):
    command: ClassVar[str] = "ops"

    target: str
    precision: str
    tolerance: float
    versions: Mapping[str, str]
    results: Sequence[Result]
    seconds: float
    stopped: str | None = None
    """Why it ended with cases still to run."""
    device_lost: bool = False
    cut_off: bool = False
    """Whether it could not be finished, since boards were out of reach."""
    boards: Sequence[Board] = ()
    stale_baseline: Sequence[str] = ()
    """Entries of the baseline that name no case."""
    groups: Sequence[Group] = ()
    rounding: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each op, the rounding schemes that give all of its examined passes bit for bit."""

    @property
    def counts(self) -> dict[Verdict, int]:
        counted = Counter(result.verdict for result in self.results)
        return {verdict: counted[verdict] for verdict in Verdict}

    @property
    def unexpected(self) -> list[Result]:
        return [result for result in self.results if result.unexpected]

    @property
    def exit_status(self) -> int:
        """0 if all was as expected, 1 if not, and 2 if nothing was tested or it was cut off."""
        if self.device_lost or self.unexpected:
            return 1
        is_untested = all(result.verdict in UNTESTED for result in self.results)
        return 2 if self.cut_off or is_untested else 0

    @property
    def ok(self) -> bool:
        """Whether it ran to its end, and all was as expected."""
        return self.exit_status == 0 and not self.stopped

    @property
    def tally(self) -> str:
        """As in "2 pass, 1 fail"."""
        return tallied(result.verdict for result in self.results)

    @property
    def word(self) -> str:
        if self.exit_status == 1:
            return "failed"
        if self.stopped or self.cut_off:
            return "incomplete"
        return "passed" if self.ok else "nothing tested"

    def _lines(self) -> list[str]:
        lines = [f"{self.word.upper()}: {self.tally or 'no results'} on {self.target}"]
        lines += [f"Stopped: {self.stopped}"] * bool(self.stopped)
        lines += [f"{x.title}: {x.condition}" for x in self.groups[:_GROUPS_PRINTED]]
        return lines + [IN_PROCESS_NOTICE] * (IN_PROCESS.items() <= self.versions.items())

    def _causes(self) -> Sequence[Result]:
        is_untested = self.exit_status == 2
        return (
            [x for x in self.results if x.verdict in UNTESTED] if is_untested else self.unexpected
        )


def tallied(verdicts: Iterable[Verdict]) -> str:
    counts = Counter(verdicts)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])


@dataclass(frozen=True, kw_only=True)
class Settings:
    precision: str
    tolerance: float
    no_fallback: bool = False
    baseline_digest: str | None = None
    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    suite: str | None = None
    pattern: str | None = None
    shard: str | None = None
    seed: int | None = None
    models_or_inputs_digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    command: str
    target: str
    settings: Settings
    versions: Mapping[str, str] = field(default_factory=dict)
    hardware: Mapping[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    started: str = ""


@dataclass(frozen=True, kw_only=True)
class SavedRun:
    folder: Path
    manifest: Manifest
    run: Run
    """A Check, if that was the command. `stopped` is set if the folder may lack results."""

    @property
    def verdict(self) -> str:
        return self.run.word

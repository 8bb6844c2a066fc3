"""The results of `soak` and `bench`."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeVar

from npuvet.judge.latency import Latency, failure_bound
from npuvet.judge.op_times import OpProfile
from npuvet.judge.run import Run
from npuvet.judge.timeline import Point, Trend
from npuvet.judge.verdict import Result, Verdict

Item = TypeVar("Item")

_STRETCHES = 4
# A run's verdict is the first of these that any of its models has.
_GRAVEST = (Verdict.CRASH, Verdict.TIMEOUT, Verdict.FAIL, Verdict.PASS, Verdict.UNSUPPORTED)


class Kind(str, enum.Enum):
    FLIPPED = "flipped"
    STALE = "stale"
    CROSSED = "crossed"
    SLOT = "slot"
    UNWRITTEN = "unwritten"
    FORM = "form"
    WRONG = "wrong"
    FIRST = "first"

    @property
    def words(self) -> str:
        return {
            Kind.FLIPPED: "flipped bits",
            Kind.STALE: "an earlier input's answer",
            Kind.CROSSED: "another worker's answer",
            Kind.SLOT: "another batch slot's answer",
            Kind.UNWRITTEN: "unwritten",
            Kind.FORM: "a wrong shape or type",
            Kind.WRONG: "other wrong values",
            Kind.FIRST: "wrong from the first run",
        }[self]


@dataclass(frozen=True, kw_only=True)
class BadRun:
    """A run whose outputs were not the golden ones. All but `run` count from 0."""

    worker: int
    run: int
    seconds: float
    input: int
    output: int
    slot: int = 0
    kind: Kind
    values: int = 0
    """How many of the output's are wrong."""
    bits: int = 0
    """How many differ in the slot."""
    source: int | None = None
    """The input whose answer it is."""
    saved: str | None = None
    """Its file, from the run's folder."""
    step: int | None = None
    """For a model that is fed its own state, that of this input."""

    def describe(self, slots: int) -> str:
        place = f"output {self.output}" + f", batch slot {self.slot}" * (slots > 1)
        what = self.kind.words
        if self.kind is Kind.FLIPPED:
            what = f"{self.bits} flipped bit{'s' * (self.bits > 1)}"
        elif self.source is not None and self.source != self.input:
            what += f", that of input {self.source}"
        if self.values and self.kind is not Kind.FLIPPED:
            what += f" ({self.values:,} value{'s' * (self.values > 1)})"
        when = f"worker {self.worker}, run {self.run:,} at {self.seconds:.2f} s"
        step = "" if self.step is None else f" (step {self.step})"
        return f"{when}, input {self.input}{step}, {place}: {what}"


@dataclass(frozen=True, kw_only=True)
class Tally:
    runs: int
    mismatches: int


@dataclass(frozen=True, kw_only=True)
class Measure:
    """A figure that a gate holds, and between which values noise might have put it."""

    kind: Literal["part", "tail", "load", "memory"]
    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """How the machine fared while one worker was timed."""

    running: float
    waiting: float
    """The shares of the time in which the worker's thread ran, and waited for a core."""
    pace_ms: float
    """The time of a fixed piece of work between the rounds."""


@dataclass(frozen=True, kw_only=True)
class Timing:
    """What `bench` adds. A figure that it did not get as far as is None."""

    load_ms: float | None = None
    first_run_ms: float | None = None
    warmup_runs: int = 0
    interval_ms: tuple[float, float] | None = None
    """Holds the median with 95% confidence."""
    throughput: Mapping[str, float] = field(default_factory=dict)
    """Runs a second, by the number of workers."""
    peak_memory_mb: float | None = None
    """Of the agent's process, with one worker."""
    counters: Mapping[str, float] = field(default_factory=dict)
    """What the device itself measured, such as `device_ms`: the median over the rounds."""
    baseline_p50_ms: float | None = None
    first_step_ms: float | None = None
    """For a model that is fed its own state, the median of its prefill."""
    steps_per_second: float | None = None
    step_ms: Sequence[tuple[int, float]] = ()
    """For each step after the prefill, the positions before it, and its median."""
    measures: Mapping[str, Measure] = field(default_factory=dict)
    conditions: Conditions | None = None
    """A bench that an older release stored has neither of these."""
    profile: OpProfile | None = None


def stretches(steps: Sequence[Item]) -> list[Sequence[Item]]:
    """A sequence's steps in a few parts, by which their times are told."""
    length = -(-len(steps) // _STRETCHES)
    return [steps[start : start + length] for start in range(0, len(steps), length or 1)]


@dataclass(frozen=True, kw_only=True)
class Track:
    """One model on one target."""

    model: str
    target: str
    digest: str
    """Of the model and the shapes of its inputs."""
    result: Result
    reference: str
    """What its first outputs were held to. Empty if there was nothing."""
    fallen_back: Sequence[str] = ()
    is_threaded: bool = True
    is_poisoned: bool = False
    is_bit_for_bit: bool = True
    is_simulated: bool = False
    batch: int = 1
    """The frames in one run, where the hardware has a batch of its own."""
    slots: int = 1
    workers: Sequence[Tally] = ()
    """Their runs include those that gave the first outputs."""
    compared_runs: int = 0
    seconds: float = 0
    runs_per_second: float = 0
    kinds: Mapping[Kind, int] = field(default_factory=dict)
    slips: Sequence[BadRun] = ()
    """The first mismatches."""
    latency: Latency | None = None
    timeline: Sequence[Point] = ()
    trends: Sequence[Trend] = ()
    timing: Timing | None = None

    @property
    def where(self) -> str:
        """What follows its model's or its target's name."""
        return f" on {self.result.board}" * bool(self.result.board)

    @property
    def runs(self) -> int:
        return sum(worker.runs for worker in self.workers)

    @property
    def mismatches(self) -> int:
        return sum(self.kinds.values())

    @property
    def failure_rate_below(self) -> float | None:
        """What a clean run supports with 95% confidence, if runs fail independently."""
        is_clean = self.result.verdict is Verdict.PASS and self.compared_runs
        return failure_bound(self.compared_runs) if is_clean else None


@dataclass(frozen=True, kw_only=True, repr=False)
class Load(Run):
    tracks: Sequence[Track] = ()

    @property
    def verdict(self) -> Verdict:
        verdicts = {
            Verdict.FAIL if r.unexpected and r.verdict is Verdict.UNSUPPORTED else r.verdict
            for r in self.results
        }
        if self.cut_off:  # a pass on the other boards is not one of the whole
            verdicts -= {Verdict.PASS}
        return next((verdict for verdict in _GRAVEST if verdict in verdicts), Verdict.SKIP)

    def _lines(self) -> list[str]:
        times = [
            f"{x.model} on {x.target}{x.where}: {x.runs:,} runs, p50 {x.latency.p50_ms:.3g} ms"
            for x in self.tracks
            if x.latency
        ]
        return [*super()._lines(), *times]


@dataclass(frozen=True, kw_only=True, repr=False)
class Soak(Load):
    command: ClassVar[str] = "soak"

    @property
    def runs(self) -> int:
        return sum(track.runs for track in self.tracks)

    @property
    def mismatches(self) -> int:
        return sum(track.mismatches for track in self.tracks)

    @property
    def runs_per_second(self) -> float:
        return sum(track.runs_per_second for track in self.tracks)


@dataclass(frozen=True, kw_only=True, repr=False)
class Bench(Load):
    command: ClassVar[str] = "bench"

"""Tries a model of many ops, held to the spread of sound rounding."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from npuvet.jobs.check.op_trial import unjudged
from npuvet.judge import spread
from npuvet.judge.verdict import Agreement, Result, Verdict
from npuvet.link.device import Device, Outcome
from npuvet.link.execution import execute
from npuvet.reference.reference_pass import Sample
from npuvet.runner.config import broken, left_to_the_cpu
from npuvet.tensor import Array


@dataclass(kw_only=True)
class WholeTrial:
    name: str
    content: bytes
    samples: Sequence[Sample]
    stateful: bool
    spreads: Sequence[spread.Spread]
    """One for each output."""
    doubt: str = ""
    """Why the reference's outputs cannot be trusted, if they cannot."""
    saved: Sequence[Sequence[Array]] = ()
    """For each output, what to hold it to in place of the reference."""
    is_wrong_inside: bool = False
    """Whether a cut has shown a fault that the outputs do not."""
    tolerance: float = 0
    no_fallback: bool = False
    outcome: Outcome = field(default_factory=Outcome)

    def attempt(self, device: Device) -> Result:
        started = time.monotonic()
        size = sum(max((x.nbytes for x in each.plain), default=0) for each in self.spreads)
        self.outcome = execute(
            device, self.content, self.samples, stateful=self.stateful, output_bytes=size
        )
        verdict, diagnosis, agreements = self._judge()
        return Result(
            case=self.name,
            verdict=verdict,
            op=self.name.rpartition("/")[2],
            dtype=self.spreads[0].edge.type or "unknown",
            seconds=round(time.monotonic() - started, 4),
            diagnosis=diagnosis,
            agreements=agreements,
            log="" if verdict is Verdict.PASS else self.outcome.log,
        )

    def _judge(self) -> tuple[Verdict, str, tuple[Agreement, ...]]:
        outcome = self.outcome
        if self.doubt and not self.saved:
            return *unjudged(outcome, self.doubt), ()
        if ending := broken(outcome):
            return *ending, ()
        fallback = left_to_the_cpu(outcome)
        if not outcome.on_device:
            return Verdict.UNSUPPORTED, fallback, ()
        if problem := spread.wrong_form(outcome.runs, self.spreads, self.saved):
            return Verdict.FAIL, problem, ()

        agreements = tuple(map(self._agreement, range(len(self.spreads))))
        if wrong := [spread.describe(each) for each in agreements if each.is_wrong]:
            return Verdict.FAIL, "\n".join(filter(None, (*wrong, fallback))), agreements
        if self.is_wrong_inside:
            note = "its outputs are within the spread, but a tensor on the way to them is not"
            return Verdict.FAIL, "\n".join(filter(None, (note, fallback))), agreements
        if fallback and self.no_fallback:
            return Verdict.UNSUPPORTED, fallback, agreements
        if all(each.blind for each in agreements):
            return Verdict.SKIP, spread.BLIND, agreements
        return Verdict.PASS, fallback, agreements

    def _agreement(self, number: int) -> Agreement:
        each, actual = self.spreads[number], [run[number] for run in self.outcome.runs]
        saved = self.saved[number] if self.saved else ()
        if self.doubt:
            return spread.closeness(each.edge, actual, saved, self.tolerance)
        return each.agreement(actual, saved)

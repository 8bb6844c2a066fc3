"""Checks a compiled model, which can be run only whole."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npuvet.files import StrPath
from npuvet.formats.compiled import Compiled
from npuvet.jobs.check.whole_trial import WholeTrial
from npuvet.judge.check import EXPECT, NO_REFERENCE, ONE_INPUT, WHOLE
from npuvet.judge.comparators import Pooled, Ruling
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Device, Outcome
from npuvet.link.execution import execute
from npuvet.reference.inputs import loading
from npuvet.reference.vectors import Vectors
from npuvet.runner.config import broken
from npuvet.runner.health_check import Trial
from npuvet.runner.rig import Rig
from npuvet.runner.runner import settled


@dataclass
class _Trial:
    name: str
    model: Compiled
    vectors: Vectors
    outcome: Outcome = field(default_factory=Outcome)

    def attempt(self, device: Device) -> Result:
        started, model, samples = time.monotonic(), self.model, self.vectors.samples
        size, comparator = sum(edge.bytes for edge in model.outputs), self.vectors.comparator
        self.outcome = execute(
            device, model.content, samples, stateful=model.is_stateful, output_bytes=size
        )
        ending = broken(self.outcome)
        ruling = Ruling(*ending) if ending else comparator.rule(self.outcome.runs)
        return Result(
            case=self.name,
            verdict=ruling.verdict,
            op=WHOLE,
            dtype=model.outputs[0].type,
            seconds=round(time.monotonic() - started, 4),
            diagnosis=ruling.diagnosis,
            mismatch=ruling.mismatch,
            agreements=ruling.agreements,
            reference=comparator.name or NO_REFERENCE,
            log="" if ruling.verdict is Verdict.PASS else self.outcome.log,
            warnings=(*comparator.notes, *[ONE_INPUT] * (len(samples) == 1)),
        )


def results(
    name: str,
    model: Compiled,
    vectors: Vectors,
    rig: Rig,
    earlier: Mapping[str, Result],
    expect: Sequence[StrPath],
) -> Iterator[Result]:
    """Those that are not among the earlier ones."""
    trials: list[Trial] = [_Trial(f"{name}/{WHOLE}", model, vectors)]
    if expect:
        trials.append(_against_saved(f"{name}/{EXPECT}", model, vectors, expect, rig))

    def attempt(trial: Trial) -> Result:
        """No generated case runs on such a device, so nothing can ask whether it still lives."""
        return rig.health.signed(trial.attempt(rig.device))

    for trial in (trial for trial in trials if trial.name not in earlier):
        if reason := rig.expectations.skip_reason(trial.name):
            view = trial.name.rpartition("/")[2]
            skipped = Result(case=trial.name, verdict=Verdict.SKIP, op=view, dtype="unknown")
            yield replace(skipped, diagnosis=reason)
        else:
            yield settled(trial, attempt, rig.expectations)
    rig.device.close()


def _against_saved(
    name: str, model: Compiled, vectors: Vectors, expect: Sequence[StrPath], rig: Rig
) -> WholeTrial:
    comparator, count = vectors.comparator, len(vectors.samples)
    like = [[np.zeros(edge.shape or (), edge.type)] * count for edge in model.outputs]
    spreads = comparator.spreads if isinstance(comparator, Pooled) else []
    return WholeTrial(
        name=name,
        content=model.content,
        samples=vectors.samples,
        stateful=model.is_stateful,
        spreads=spreads or list(map(Spread, model.outputs)),
        doubt="" if spreads else "nothing gives it a spread",
        saved=loading.saved_outputs(expect, model.outputs, like),
        tolerance=rig.config.tolerance,
    )

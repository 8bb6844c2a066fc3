"""Checks a compiled model, which can be run only whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.files import StrPath
from npuvet.formats.compiled import Compiled
from npuvet.jobs.check.whole_trial import WholeTrial
from npuvet.judge.check import EXPECT, NO_REFERENCE, ONE_INPUT, WHOLE
from npuvet.judge.comparators import Pooled, ReferenceComparator
from npuvet.judge.ids import whole_names
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Result
from npuvet.reference.inputs import loading
from npuvet.reference.vectors import Vectors
from npuvet.runner.rig import Rig
from npuvet.runner.runner import settled
from npuvet.runner.trial import Trial


def results(
    name: str,
    model: Compiled,
    vectors: Vectors,
    rig: Rig,
    earlier: Mapping[str, Result],
    expect: Sequence[StrPath],
) -> Iterator[Result]:
    """Those that are not among the earlier ones."""
    whole = WholeTrial[ReferenceComparator](
        name=f"{name}/{WHOLE}",
        content=model.content,
        outputs=model.outputs,
        samples=vectors.samples,
        stateful=model.is_stateful,
        comparator=vectors.comparator,
        no_fallback=rig.expectations.no_fallback,
    )
    trials = [whole]
    if expect:
        saved = _saved(model, vectors, expect, rig.config.tolerance)
        trials.append(replace(whole, name=f"{name}/{EXPECT}", comparator=saved))

    def attempt(trial: Trial) -> Result:
        """No generated case runs on such a device, so nothing can ask whether it still lives."""
        return rig.health.signed(trial.attempt(rig.device))

    for trial in (trial for trial in trials if trial.name not in earlier):
        listed = rig.expectations.skipped(whole_names(trial.name))
        result = listed or settled(trial, attempt, rig.expectations)
        if trial is whole and not listed:
            warnings = (*trial.comparator.notes, *[ONE_INPUT] * (len(trial.samples) == 1))
            result = replace(
                result, reference=trial.comparator.name or NO_REFERENCE, warnings=warnings
            )
        yield result
    rig.device.close()


def _saved(
    model: Compiled, vectors: Vectors, expect: Sequence[StrPath], tolerance: float
) -> Pooled:
    comparator, count = vectors.comparator, len(vectors.samples)
    like = [[np.zeros(edge.shape or (), edge.type)] * count for edge in model.outputs]
    spreads = comparator.spreads if isinstance(comparator, Pooled) else []
    return Pooled(
        spreads=spreads or list(map(Spread, model.outputs)),
        doubt="" if spreads else "nothing gives it a spread",
        saved=loading.saved_outputs(expect, model.outputs, like),
        tolerance=tolerance,
    )

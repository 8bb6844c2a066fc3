"""Checks a compiled model, which can be run only whole."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.files import StrPath
from npuvet.formats.compiled import Compiled
from npuvet.jobs.check.gated import Gated
from npuvet.jobs.check.trials import WholeTrial
from npuvet.judge.check import ACCURACY, EXPECT, NO_REFERENCE, ONE_INPUT, WHOLE, whole_names
from npuvet.judge.comparators import Pooled, ReferenceComparator
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Result
from npuvet.reference.inputs import loading
from npuvet.reference.vectors import Vectors
from npuvet.runner.runner import Runner


def results(
    name: str,
    model: Compiled,
    vectors: Vectors,
    runner: Runner,
    earlier: Mapping[str, Result],
    expect: Sequence[StrPath],
    gated: Gated | None,
) -> Iterator[Result]:
    """Those that are not among the earlier ones."""
    whole = WholeTrial[ReferenceComparator](
        name=f"{name}/{WHOLE}",
        content=model.content,
        outputs=model.outputs,
        samples=vectors.samples,
        stateful=model.is_stateful,
        comparator=vectors.comparator,
        no_fallback=runner.expectations.no_fallback,
    )
    trials = [whole]
    if expect:
        saved = _saved(model, vectors, expect, runner.config.tolerance)
        trials.append(replace(whole, name=f"{name}/{EXPECT}", comparator=saved))

    for trial in (trial for trial in trials if trial.name not in earlier):
        listed = runner.expectations.skipped(whole_names(trial.name))
        result = listed or runner.settle(trial)
        if trial is whole and not listed:
            warnings = (*trial.comparator.notes, *[ONE_INPUT] * (len(trial.samples) == 1))
            result = replace(
                result, reference=trial.comparator.name or NO_REFERENCE, warnings=warnings
            )
            result = replace(result, reach=vectors.reach_of(result))
        yield result
    if gated and f"{name}/{ACCURACY}" not in earlier:
        yield gated.result(whole, runner)
    runner.close()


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

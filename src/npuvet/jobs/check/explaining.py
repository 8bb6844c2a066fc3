"""Explains a wrong op of a real model, as a generated case's failure is explained."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npuvet.bounds import Bounds
from npuvet.formats.importing import ImportedStep, UnimportableError
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.judge.compare import Outputs
from npuvet.judge.diagnosis import explain
from npuvet.judge.diagnosis.evidence import Sighting
from npuvet.judge.verdict import Explanation, Mismatch
from npuvet.reference import translation
from npuvet.reference.answer import Answer, ReferenceOptions
from npuvet.reference.reference_pass import ReferencePass
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.config import RunConfig
from npuvet.tensor import Array

_MOST_WORK = 1 << 27  # of an op on which every known fault is tried


def imported_on(plan: Plan, step: Step, operands: Mapping[Edge, Array]) -> ImportedStep | None:
    with (
        contextlib.closing(ReferenceRuntimes()) as runtimes,
        contextlib.suppress(UnimportableError),
    ):
        constant = ReferencePass(plan, [], ReferenceOptions(), runtimes).constant
        return translation.imported(
            plan.network, step, lambda x: operands[x] if x in operands else constant(x)
        )[0]
    return None


def explanation(
    plan: Plan,
    answer: Answer,
    operands: Mapping[Edge, Sequence[Array]],
    runs: Outputs,
    mismatch: Mismatch,
    config: RunConfig,
    suspects: Sequence[str] | None,
) -> Explanation | None:
    """Without `suspects`, every known fault is tried, unless the op is too large for that.

    There is none for a fault in an infinity, since known faults are told by sizes of errors.
    """
    if not all(map(math.isfinite, (mismatch.low, mismatch.high, mismatch.exact))):
        return None
    runs, answer = _in_range(runs, answer)
    step, tolerance = answer.step, config.tolerance
    arithmetic, values = config.reference_options().arithmetic_for(step), answer.exact.__getitem__
    evidence = explain.gather(
        runs, answer.expected, values, lambda run: (None, ()), mismatch, arithmetic, tolerance
    )
    sightings, history = [], evidence.history
    for sighting in () if answer.reference else evidence.sightings:
        found = imported_on(plan, step, {x: each[sighting.number] for x, each in operands.items()})
        if found is None:
            break
        sighting, history = _in_own_layout(found, evidence.output, sighting, evidence.history)
        sightings.append(sighting)
    if len(sightings) == len(evidence.sightings):
        evidence = replace(evidence, sightings=sightings, history=history)
    is_large = (step.operation.macs or 0) > _MOST_WORK
    return explain.explain(evidence, () if is_large and suspects is None else suspects)


def _in_range(runs: Outputs, answer: Answer) -> tuple[Outputs, Answer]:
    """With zeros in each place for which the reference has no finite range."""
    actual: list[Any] = []
    exact: list[Any] = []
    expected: list[Any] = []
    for run in zip(runs, answer.exact, answer.expected, strict=True):
        rows = []
        for array, values, bounds in zip(*run, strict=True):
            kept = np.isfinite(bounds.low) & np.isfinite(bounds.high) & np.isfinite(values)
            masked = [
                x if kept.all() else np.where(kept, x, x.dtype.type(0))
                for x in (array, values, bounds.low, bounds.high)
            ]
            rows.append((*masked[:2], Bounds(bounds.tensor, *masked[2:])))
        for every, column in zip((actual, exact, expected), zip(*rows, strict=True), strict=True):
            every.append(column)
    return actual, replace(answer, exact=exact, expected=expected)


def _in_own_layout(
    found: ImportedStep, output: int, sighting: Sighting, history: Sequence[Array]
) -> tuple[Sighting, list[Array]]:
    """The values as npuvet's op lays them out, and not as the model does."""
    tensor, size = found.graph.outputs[output], sighting.actual.size
    places = np.argsort(found.restore(np.arange(size).reshape(tensor.shape)), axis=None)

    def own(values: Array) -> Array:
        return values.ravel()[places].reshape(tensor.shape) if values.size == size else values

    bounds = Bounds(tensor, own(sighting.expected.low), own(sighting.expected.high))
    actual, values, wrong = map(own, (sighting.actual, sighting.exact, sighting.wrong))
    seen = Sighting(sighting.number, actual, bounds, values, wrong, found.graph, ())
    return seen, list(map(own, history))

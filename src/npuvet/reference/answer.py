"""What the reference says of one step, on a batch of inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from npuvet.formats.network import Edge, Form
from npuvet.formats.steps import Part, Plan, Step
from npuvet.judge.compare import Expected
from npuvet.precision import Arithmetic
from npuvet.tensor import Array

# A tensor's values in each run of the reference, on each input. Run 0 is plain; the others round
# with noise.
Runs = Sequence[Sequence[Array]]

NOISY_RUNS = 8
MORE_NOISY_RUNS = 32  # where the first leave it in doubt

_LONGEST_SHAPE = 64


class NoReferenceError(Exception):
    """Neither npuvet nor a reference runtime can compute a step. The message says why."""


class RejectedError(NoReferenceError):
    """A reference runtime took the step, and then gave an error on its operands."""


@dataclass(frozen=True)
class ReferenceOptions:
    """What is asked of the reference. With no noisy runs, that is only values."""

    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    tolerance: float = 0
    noisy_runs: int = 0


@dataclass(frozen=True, kw_only=True)
class Answer:
    step: Step
    operands: Mapping[Edge, Runs]
    results: Mapping[Edge, Runs] = field(default_factory=dict)
    exact: Sequence[Sequence[Array]] = ()
    """For each input, each output before it is rounded."""
    expected: Expected = ()
    """Empty if the device's precision cannot hold the values."""
    reference: str = ""
    """The runtime that stood in for exact arithmetic."""
    disputed_by: str = ""
    """Another reference runtime, which gives other values."""
    unjudged: str = ""
    """Why there is nothing to hold the device to, if there is not."""


def defined(runs: Sequence[Sequence[Array]], answer: Answer) -> list[Sequence[Array]]:
    """The outputs, with 0 where a reference runtime gave no number: nothing is right there."""
    masked = [list(run) for run in runs]
    for outputs, wanted in zip(masked, answer.exact if answer.reference else (), strict=False):
        for number, (actual, exact) in enumerate(zip(outputs, wanted, strict=False)):
            if actual.shape == exact.shape:
                outputs[number] = np.where(np.isfinite(exact), actual, actual.dtype.type(0))
    return list(masked)


def alone(
    plan: Plan, step: Step, operands: Mapping[Edge, Sequence[Array]], results: Mapping[Edge, Runs]
) -> tuple[Part, list[list[Array]]]:
    """A step as a model, and its inputs for each of the operands' values.

    A shape that the model computes becomes a constant, as a compiler makes it in the whole model.
    """
    fixed = {
        edge: values[0]
        for edge, values in operands.items()
        if edge is not step.inputs[0]
        and edge not in plan.network.inputs
        and _is_shape(edge, values)
    }
    forms = {edge: Form.of(values) for edge, values in operands.items() if edge not in fixed}
    forms.update((edge, Form.of(runs[0])) for edge, runs in results.items())
    part = plan.part([step], step.outputs, forms, fixed)
    count = max(map(len, operands.values()), default=1)
    return part, [[operands[edge][number] for edge in part.inputs] for number in range(count)]


def _is_shape(edge: Edge, values: Sequence[Array]) -> bool:
    first = values[0]
    return (
        first.dtype in (np.int32, np.int64)
        and not edge.is_scaled
        and first.size <= _LONGEST_SHAPE
        and all(other is first or np.array_equal(other, first) for other in values)
    )

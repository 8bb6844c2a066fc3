"""A model in exact arithmetic, whole or a few steps at a time, with no noisy runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.formats.network import Edge, Network
from npuvet.formats.steps import Plan, Step
from npuvet.ops import noise
from npuvet.reference.answer import ReferenceOptions
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.source.pair import units
from npuvet.tensor import Array, is_float

Values = Mapping[Edge, Sequence[Array]]  # each tensor, on each input of a batch

_OPTIONS = ReferenceOptions(stacks=True, clips=False)


@dataclass
class Activations:
    stored: dict[Edge, Sequence[Array]] = field(default_factory=dict)
    unrounded: dict[Edge, Sequence[Array]] = field(default_factory=dict)
    """Of those that are narrower than float32: in stored units, before rounding and clipping."""

    def real(self, edge: Edge, *, unrounded: bool = False) -> list[Array]:
        each = self.unrounded.get(edge) if unrounded else None
        return [edge.real(x) if edge.is_scaled else x for x in each or self.stored[edge]]


class Model:
    def __init__(self, name: str, network: Network, runtimes: ReferenceRuntimes) -> None:
        self.name, self.network, self.plan = name, network, Plan(network)
        self.readers: dict[Edge, list[Step]] = defaultdict(list)
        for step in self.plan.steps:
            if step.is_random:
                raise NpuvetError(f"{name} draws random numbers, so no two of its runs compare.")
            for edge in step.inputs:
                self.readers[edge].append(step)
        self.turns = {step: turn for turn, step in enumerate(self.plan.steps)}
        self._runtimes, self._pass = runtimes, ReferencePass(self.plan, [], _OPTIONS, runtimes)

    def run(self, samples: Sequence[Sample], *, keeps_all: bool) -> Activations:
        """Its outputs, or all its tensors."""
        forward = ReferencePass(self.plan, samples, _OPTIONS, self._runtimes)
        return self._through(forward, None if keeps_all else set(self.network.outputs))

    def part(self, steps: Sequence[Step], given: Values) -> Activations:
        return self._through(self._pass.over(steps, (), given, _OPTIONS), None)

    def has_weights(self, step: Step) -> bool:
        """A matrix counts even if it has one column."""
        is_product = step.operation.macs != 0 and any(x.size > 1 for x in self.plan.sources(step))
        return is_product or bool(self.plan.weights(step))

    def outputs(self, found: Activations) -> list[Sample]:
        """For each input."""
        return list(zip(*(found.stored[edge] for edge in self.network.outputs), strict=True))

    def _through(self, forward: ReferencePass, kept: Collection[Edge] | None) -> Activations:
        found = Activations({edge: runs[0] for edge, runs in forward.values.items()})
        for answer in forward:
            step = answer.step
            if len(answer.results) < len(step.outputs):
                named = f"op {step.operation.index} ({step.operation.kind})"
                raise NpuvetError(f"{self.name} cannot be computed: at {named}, {answer.unjudged}.")
            for place, edge in enumerate(step.outputs):
                if kept is None or edge in kept:
                    found.stored[edge] = plain = answer.results[edge][0]
                    if kept is None and is_narrow(edge, plain[0]) and not answer.reference:
                        found.unrounded[edge] = [np.asarray(x[place]) for x in answer.exact]
        return found


def is_real(edge: Edge, values: Array) -> bool:
    """Whether its values stand for real numbers, and are no indices or raw sums."""
    return edge.is_scaled or is_float(values.dtype)


def is_narrow(edge: Edge, values: Array) -> bool:
    return edge.is_scaled or (is_float(values.dtype) and values.itemsize < 4)


def as_stored(edge: Edge, real: Array, dtype: np.dtype[np.generic]) -> Array:
    if len(edge.scales) > 1:
        return edge.holding(np.empty(real.shape, dtype)).nearest(real)
    return (
        real
        if real.dtype == dtype and not edge.is_scaled
        else noise.stored(units(edge, real), dtype)
    )

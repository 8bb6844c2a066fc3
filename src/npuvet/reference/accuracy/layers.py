"""A layer: some ops of a quantized model, and those of its float source that do the same."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npuvet.formats import kinds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Step
from npuvet.judge.agreement import Closeness
from npuvet.reference.accuracy.feeding import arranged
from npuvet.reference.accuracy.model import Activations, Model, Values, as_stored, is_real
from npuvet.reference.out_of_range import MILDEST_FILL
from npuvet.reference.source.layout import Layout
from npuvet.reference.source.pair import limits
from npuvet.tensor import Array


@dataclass(frozen=True)
class Twin:
    """The float model's tensor for one of the quantized model's."""

    edge: Edge
    layout: Layout


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    steps: Sequence[Step]
    named: Step
    """The one of those that it goes by."""
    inputs: Mapping[Edge, Twin]
    output: Edge
    float_steps: Sequence[Step]
    twin: Twin
    by_name: bool = False
    is_float: bool = False
    """Whether nothing in it is quantized, so that it gives what the float layer does."""


@dataclass(frozen=True)
class Batch:
    """Both models, with all their tensors on a few inputs."""

    quantized: Model
    source: Model
    own: Activations
    floats: Activations

    def handed_over(self, inputs: Mapping[Edge, Twin], reals: Values | None = None) -> Values:
        """What the float model has, with a layer's inputs as the quantized model has them, or as
        they are among these `reals`."""
        given: dict[Edge, Sequence[Array]] = {}
        for edge, twin in inputs.items():
            like = self.floats.stored[twin.edge]
            each = reals[edge] if reals and edge in reals else self.own.real(edge)
            is_sized = all(x.size == y.size for x, y in zip(each, like, strict=True))
            if is_sized and is_real(twin.edge, like[0]):
                given[twin.edge] = [
                    as_stored(twin.edge, twin.layout.to_source(x, y.shape), y.dtype)
                    for x, y in zip(each, like, strict=True)
                ]
        return ChainMap(given, self.floats.stored)

    def in_float(self, layer: Layer, reals: Values | None = None) -> list[Array]:
        """What the float layer gives on the quantized one's inputs."""
        given = self.handed_over(layer.inputs, reals)
        found = self.source.part(layer.float_steps, given).stored if layer.float_steps else given
        return self.laid_out(layer, found[layer.twin.edge])

    def laid_out(self, layer: Layer, each: Sequence[Array]) -> list[Array]:
        """Values of its twin, as real ones in its own layout."""
        twin, pairs = layer.twin, zip(each, self.own.stored[layer.output], strict=True)
        real = twin.edge.real if twin.edge.is_scaled else np.asarray
        return [arranged(twin.layout, real(x), like) for x, like in pairs]

    def unrounded(self, layer: Layer, wanted: Sequence[Array]) -> list[Array]:
        """Its result before that is rounded and clipped. A quantizer drops a ReLU and ends the
        range there instead, which loses nothing. So an end at which the float layer's results,
        `wanted`, stop too is applied."""
        edge, each = layer.output, self.own.real(layer.output, unrounded=True)
        if len(edge.scales) != 1 or not all(x.size for x in wanted):
            return each
        ends = edge.real(np.array(limits(edge)))
        own = min(x.min() for x in wanted), max(x.max() for x in wanted)
        low, high = (
            stop
            if abs(stop - end) < edge.scales[0] and sum(int((x == stop).sum()) for x in wanted) > 1
            else None
            for stop, end in zip(own, ends, strict=True)
        )
        return each if low is high is None else [np.clip(x, low, high) for x in each]


def is_clamp(step: Step) -> bool:
    return step.family in kinds.CLAMPS and len(step.inputs) == 1


def compare(sums: Closeness, actual: Sequence[Array], wanted: Sequence[Array]) -> None:
    """Without a mask's fill, which would drown every other value."""
    for own, right in zip(actual, wanted, strict=True):
        if own.shape != right.shape:  # as where a threshold has let more through
            continue
        if right.size and float(right.min()) <= MILDEST_FILL < float(right.max()) <= -MILDEST_FILL:
            own, right = own[right > MILDEST_FILL], right[right > MILDEST_FILL]
        sums.add(own, right)

"""An input or output of a compiled model with the source's, and values from one to the other."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npuvet.bounds import Bounds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.ops import noise
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS
from npuvet.reference.source.layout import Layout
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, Shape

_SAME_SCALE = 2.0**-22  # a scale that has been through text, or through float64


@dataclass(frozen=True)
class End:
    """An input or output of the source."""

    edge: Edge
    inner: Edge
    """The quantized tensor of which it is only a conversion, or else itself."""
    conversion: Step | None = None

    @classmethod
    def of(cls, plan: Plan, edge: Edge) -> End:
        steps = [step for step in plan.steps if edge in (*step.inputs, *step.outputs)]
        if len(steps) == 1 < len(plan.steps) and "QUANTIZE" in steps[0].operation.kind.upper():
            others = [x for x in (*steps[0].inputs, *steps[0].outputs) if x is not edge]
            if len(others) == 1 and len(others[0].scales) == 1 and not edge.is_scaled:
                return cls(edge, others[0], steps[0])
        return cls(edge, edge)


def same_steps(a: Edge, b: Edge) -> bool:
    """Whether they hold the very same real values, as int8 and uint8 can."""
    if not (len(a.scales) == len(b.scales) == 1 and a.dtype and b.dtype):
        return False
    one, other = ([limit - x.zero_points[0] for limit in limits(x)] for x in (a, b))
    return math.isclose(a.scales[0], b.scales[0], rel_tol=_SAME_SCALE) and one == other


def limits(edge: Edge) -> tuple[int, int]:
    assert edge.dtype is not None
    return edge.dtype.limits


def units(edge: Edge, real: Array) -> Array:
    """Real numbers as the edge stores them, not yet rounded."""
    return real / edge.scales[0] + edge.zero_points[0] if edge.is_scaled else real


def stored(edge: Edge, values: Array) -> Array:
    return values != 0 if edge.type == "bool" else noise.stored(values, np.dtype(edge.type))


@dataclass(frozen=True)
class Pair:
    compiled: Edge
    source: End
    layout: Layout
    place: int
    """Among the source's inputs, or its outputs."""

    @cached_property
    def own(self) -> Edge:
        """The compiled edge. If it tells no scale and has the source's type, it has that scale."""
        inner = self.source.inner
        if self.compiled.is_scaled or self.compiled.type != inner.type:
            return self.compiled
        return replace(self.compiled, scales=inner.scales, zero_points=inner.zero_points)

    @property
    def shape(self) -> Shape:
        return self.compiled.shape or ()

    @property
    def source_shape(self) -> Shape:
        return self.layout.source_shape(self.shape, self.source.edge)

    @property
    def is_alike(self) -> bool:
        """Whether values go from one to the other with no rounding."""
        inner = self.source.inner
        if inner.is_scaled or self.own.is_scaled:
            return same_steps(self.own, inner)
        return self.own.type == inner.type or "float" not in self.own.type + inner.type

    def to_source(self, array: Array, draw: Draw | None = None) -> Array:
        """An input. A device may not round it to the source's steps, so a `draw` dithers it."""
        edge, inner = self.source.edge, self.source.inner
        array = self.layout.to_source(array, self.source_shape)
        if not edge.is_scaled and not self.own.is_scaled and self.is_alike:
            return array.astype(edge.type)
        real = self.own.real(array)
        if draw and inner.is_scaled and not self.is_alike:
            real = real + inner.scales[0] * _uniform(draw, real.shape, 0.5)
        return stored(edge, units(edge, real))

    def to_compiled(self, array: Array, edge: Edge | None = None) -> Array:
        """The nearest to values of the source's, or of another `edge` in its layout."""
        edge = edge or self.source.edge
        if edge.is_scaled or self.own.is_scaled or edge.type != self.own.type:
            array = stored(self.own, units(self.own, edge.real(array)))
        return self.layout.to_compiled(array, self.shape)

    def noisily(self, array: Array, draw: Draw, tolerance: float) -> Array:
        """An output of a noisy run. Where the steps differ, a device need not take the source's,
        and rounds to its own in any sound way."""
        inner, own = self.source.inner, self.own
        if self.is_alike or not (inner.is_scaled or own.is_scaled):
            return self.to_compiled(array)
        real = self.source.edge.real(array)
        if inner.is_scaled and own.is_scaled:
            real = real + inner.scales[0] * _uniform(draw, real.shape, 0.5)
        values = units(own, real)
        if own.is_scaled:
            values = values + _uniform(draw, real.shape, TWO_ROUNDINGS - 0.5 + tolerance)
        return self.layout.to_compiled(stored(own, values), self.shape)

    def bounds(self, inner: Bounds) -> Bounds:
        """From those of the source's inner edge."""
        edge, own = self.source.inner, self.own
        low, high = (np.asarray(end, np.float64) for end in (inner.low, inner.high))
        if not self.is_alike:
            low, high = self._widened(low, high)
        elif own.is_scaled:
            low, high = (end + (own.zero_points[0] - edge.zero_points[0]) for end in (low, high))
        low, high = (self.layout.to_compiled(end, self.shape) for end in (low, high))
        return Bounds(own.holding(np.zeros(self.shape, own.type)), low, high)

    def _widened(self, low: Array, high: Array) -> tuple[Array, Array]:
        edge, own = self.source.inner, self.own
        least, most = (units(own, edge.real(end)) for end in (low, high))
        if "float" in own.type:
            share = 2 * float(np.finfo(own.type).eps)
            room = share * np.maximum(-least, most) + float(np.finfo(own.type).tiny)
            room += share * abs(edge.zero_points[0] * edge.scales[0]) if edge.is_scaled else 0
            return least - room, most + room
        if edge.is_scaled:  # what the source clips, a device with other steps may not
            least = np.where(low <= limits(edge)[0], -np.inf, least)
            most = np.where(high >= limits(edge)[1], np.inf, most)
        lowest, highest = limits(own)
        steps = TWO_ROUNDINGS + MULTIPLIER_ERROR * (highest - lowest)
        return np.clip(least - steps, lowest, highest), np.clip(most + steps, lowest, highest)


def _uniform(draw: Draw, shape: Shape, reach: float) -> Array:
    return np.asarray((2 * draw.fractions(shape) - 1) * reach)

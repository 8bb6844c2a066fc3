"""Finds the layers that a quantized model shares with its float source.

It goes through the quantized model in order. A tensor's twin is sought among the float tensors
that follow from the twins of its inputs, past no more weights than it has passed itself. The one of
the same name is tried first. Each is computed from the quantized model's own inputs, so that what
earlier layers have lost does not hide the likeness.
"""

from __future__ import annotations

import contextlib
import functools
import heapq
import math
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from npuvet.errors import NpuvetError
from npuvet.formats import kinds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Step
from npuvet.judge.agreement import Closeness
from npuvet.reference.accuracy.layers import Batch, Layer, Twin, compare, is_clamp
from npuvet.reference.accuracy.model import Model, is_narrow, is_real
from npuvet.reference.source.layout import Layout, fitting
from npuvet.tensor import Array

_MOST_STEPS = 48  # of a layer, in either model: a fused attention has about 30
_ALIKE = 0.05  # of the signal's power. With more noise, only names and structure can tell.
_SUFFIX = re.compile(
    r"(_(de)?quantizelinear_(in|out)put|_(de)?quantized|_u?int(8|16))+$", re.IGNORECASE
)


@dataclass(frozen=True)
class _Match:
    layer: Layer
    error: float
    """As a share of the signal's power."""


def layers_of(batch: Batch, inputs: Mapping[Edge, Twin]) -> list[Layer]:
    """From the twins of the quantized model's inputs, and both models' values on a few inputs."""
    return list(_Pairing(batch, inputs).layers())


def left_over(model: Model, steps: Sequence[Sequence[Step]]) -> list[Step]:
    """Those that are in no layer, unless they only move or convert values."""
    matched = {step for each in steps for step in each}
    others = (x for x in model.plan.steps if x not in matched and x.computes)
    return [x for x in others if not x.is_conversion and x.family not in kinds.MOVES]


class _Pairing:
    def __init__(self, batch: Batch, inputs: Mapping[Edge, Twin]) -> None:
        self._batch, self._twins = batch, dict(inputs)
        self._own, self._source = batch.quantized, batch.source
        self._named = {_bare(edge): edge for edge in batch.floats.stored if edge.name}
        self._has_weights = functools.cache(Model.has_weights)

    def layers(self) -> Iterator[Layer]:
        for edge in (x for step in self._own.plan.steps if step.computes for x in step.outputs):
            is_a_scale = self._own.plan.producers[edge].family == "DYNAMICQUANTIZELINEAR"
            if is_a_scale or not self._is_real(edge):
                continue
            match = self._match(edge)
            if match and (match.error < _ALIKE or not self._ends_later(edge, match.error)):
                self._twins[edge] = match.layer.twin
                yield replace(match.layer, is_float=self._is_float(match))
            elif not match and (other := self._named.get(_bare(edge))):
                # What led here is unmatched, and the layers after it need not be.
                self._twins.update((edge, twin) for twin in self._as_twins(edge, other)[:1])

    def _ends_later(self, edge: Edge, error: float) -> bool:
        """Whether it is only on the way, as an integer sum is before it is scaled."""
        while len(readers := self._own.readers[edge]) == 1 and readers[0].outputs:
            if readers[0].family not in kinds.BY_ELEMENT or self._has_weights(
                self._own, readers[0]
            ):
                break
            if edge.is_scaled or not self._is_real(edge := readers[0].outputs[0]):
                break
            if (match := self._match(edge)) and match.error < error / 4:
                return True
        return False

    def _match(self, edge: Edge) -> _Match | None:
        steps, inputs = self._leading_to(edge)
        if not steps or not inputs:
            return None
        weighted = [step for step in steps if self._has_weights(self._own, step)]
        named = (weighted or [x for x in steps if not x.is_conversion] or steps)[0]
        starts = [twin.edge for twin in inputs.values()]
        needed = {twin.edge for own, twin in inputs.items() if self._is_real(own)}
        ways = self._following(starts, len(weighted))
        layer = functools.partial(Layer, steps=steps, named=named, inputs=inputs, output=edge)
        choices = [
            layer(float_steps=way, twin=twin, by_name=_bare(other) == _bare(edge) != "")
            for other, way in ways.items()
            if needed <= {other, *(x for step in way for x in step.inputs)}
            and any(self._has_weights(self._source, step) for step in way) == bool(weighted)
            for twin in self._as_twins(edge, other)
        ]
        values = ChainMap[Edge, Sequence[Array]]({}, dict(self._batch.handed_over(inputs)))
        by_name = [self._tried(each, values) for each in choices if each.by_name]
        best = min(by_name, key=lambda match: match.error, default=None)
        if best and best.error < _ALIKE:
            return best
        tried = sorted((self._tried(x, values) for x in choices), key=self._rank)
        if tried and tried[0].error < _ALIKE:
            return tried[0]
        return best or next((each for each in tried if self._is_built_alike(each.layer)), None)

    def _leading_to(self, edge: Edge) -> tuple[list[Step], dict[Edge, Twin]]:
        """The steps from the last tensors that have twins, and those. None if there are many."""
        steps, inputs, pending = set[Step](), dict[Edge, Twin](), [edge]
        while pending and len(steps) <= _MOST_STEPS:
            step = self._own.plan.producers.get(own := pending.pop())
            if own in self._twins:
                inputs[own] = self._twins[own]
            elif step and step.computes and step not in steps:
                steps.add(step)
                pending += step.inputs
        return [] if pending else sorted(steps, key=self._own.turns.__getitem__), inputs

    def _following(self, starts: Sequence[Edge], weights: int) -> dict[Edge, list[Step]]:
        """The float tensors that follow from these, each with the steps that lead to it."""
        source, seen = self._source, set[Step]()
        ways, passed = {x: list[Step]() for x in starts}, dict.fromkeys(starts, 0)
        pending = sorted({source.turns[step] for x in starts for step in source.readers[x]})
        while pending and len(ways) <= _MOST_STEPS + len(starts):
            step = source.plan.steps[heapq.heappop(pending)]
            before = [x for x in step.inputs if x in ways]
            count = max(passed[x] for x in before) + self._has_weights(source, step)
            if step in seen or count > weights or not step.computes:
                continue
            seen.add(step)
            way = {step, *(earlier for x in before for earlier in ways[x])}
            for edge in (x for x in step.outputs if x not in ways):
                ways[edge], passed[edge] = sorted(way, key=source.turns.__getitem__), count
                for reader in source.readers[edge]:
                    heapq.heappush(pending, source.turns[reader])
        return ways

    def _as_twins(self, edge: Edge, other: Edge) -> list[Twin]:
        own, its = self._batch.own.stored[edge], self._batch.floats.stored[other]
        if [x.size for x in own] != [x.size for x in its] or not is_real(other, its[0]):
            return []
        shaped = Edge(name="", type="", shape=its[0].shape)
        return [Twin(other, layout) for layout in fitting(own[0].shape, shaped) or [Layout.SAME]]

    def _tried(self, layer: Layer, values: ChainMap[Edge, Sequence[Array]]) -> _Match:
        batch, known = self._batch, values.maps[0]
        with contextlib.suppress(NpuvetError):  # the float ops cannot take these inputs
            for step in (x for x in layer.float_steps if not known.keys() >= set(x.outputs)):
                made = self._source.part([step], values).stored
                known.update((edge, made[edge]) for edge in step.outputs)
            wanted = batch.laid_out(layer, values[layer.twin.edge])
            pairs = batch.own.real(layer.output), batch.unrounded(layer, wanted)
            return _Match(layer, sum(_error(each, wanted) for each in pairs) / 2)
        return _Match(layer, math.inf)

    def _rank(self, match: _Match) -> tuple[float, bool, bool, int]:
        """Among those that are as close, a clamp that never acts still belongs to the layer."""
        layer, last = match.layer, match.layer.float_steps[-1:]
        shapes = self._batch.own.stored[layer.output], self._batch.floats.stored[layer.twin.edge]
        has_no_clamp = not (last and is_clamp(last[0]) and not layer.named.is_conversion)
        return (
            match.error,
            shapes[0][0].shape != shapes[1][0].shape,
            has_no_clamp,
            len(layer.float_steps),
        )

    def _is_built_alike(self, layer: Layer) -> bool:
        """Whether the float ops are what a converter makes this layer of: one of its kind, and
        then only such as it folds in."""
        if layer.named.is_conversion or not layer.float_steps:
            return layer.named.is_conversion and not layer.float_steps
        is_weighted = self._has_weights(self._own, layer.named)
        for place, step in enumerate(layer.float_steps):
            is_its_kind = (
                self._has_weights(self._source, step)
                if is_weighted
                else _kind(step) in _kind(layer.named) or _kind(layer.named) in _kind(step)
            )
            if is_its_kind:
                return all(map(_can_be_folded, layer.float_steps[place + 1 :]))
        return False

    def _is_real(self, edge: Edge) -> bool:
        return is_real(edge, self._batch.own.stored[edge][0])

    def _is_float(self, match: _Match) -> bool:
        layer, stored = match.layer, self._batch.own.stored
        edges = (x for step in layer.steps for x in step.outputs)
        is_wide = all(self._is_real(x) and not is_narrow(x, stored[x][0]) for x in edges)
        return is_wide and not match.error and not self._has_weights(self._own, layer.named)


def _bare(edge: Edge) -> str:
    return _SUFFIX.sub("", edge.name)


def _kind(step: Step) -> str:
    return re.sub("^.*\\.|QLINEAR|GLOBAL|2D$", "", step.family).replace("LOGISTIC", "SIGMOID")


def _can_be_folded(step: Step) -> bool:
    folded = kinds.ADDS | kinds.CLAMPS | kinds.MOVES | {"MUL", "BATCHNORMALIZATION"}
    return step.family in folded and len(step.inputs) == 1


def _error(actual: Sequence[Array], wanted: Sequence[Array]) -> float:
    sums = Closeness()
    compare(sums, actual, wanted)
    # Zeros are like any others, which is no evidence.
    error = sums.noise / sums.signal if sums.signal else math.inf if sums.noise else _ALIKE
    return math.inf if math.isnan(error) else error

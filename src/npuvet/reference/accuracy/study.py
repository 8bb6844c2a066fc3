"""Takes a quantized model and its float source through the user's inputs, a batch at a time."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.formats.network import Network
from npuvet.formats.steps import Step
from npuvet.judge.losses import LOSSLESS_DB, LayerLoss, Losses, Unmatched
from npuvet.judge.scoring import Scorer, Scores, real_places
from npuvet.reference.accuracy import pairing
from npuvet.reference.accuracy.feeding import Feeder, Given
from npuvet.reference.accuracy.layers import Batch, Layer, Twin
from npuvet.reference.accuracy.measuring import LayerMeter
from npuvet.reference.accuracy.model import Model
from npuvet.reference.accuracy.win_back import outputs_with_float
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.reference_pass import Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.tensor import Array

LAYER_INPUTS = 128  # on which each layer is measured
_MEMORY, _MOST_AT_ONCE = 3 << 27, 32
_WIN_BACK_WORK, _FEWEST, _MOST = 1 << 30, 2, 32  # multiply-accumulates, and inputs
# Tried in float: those that lose most, and those at which the error so far grows most.
_LOSSIEST, _STEEPEST = 4, 2


def spaced(count: int, most: int) -> set[int]:
    """The numbers of so many inputs, from the first to the last. Inputs are often sorted."""
    return set(np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist())


class Study:
    def __init__(
        self,
        models: Sequence[tuple[str, Network]],
        matches: Mapping[str, str],
        inputs: Inputs,
        runtimes: ReferenceRuntimes,
    ) -> None:
        """The models are the quantized one and its source, each with its name."""
        (name, quantized), (source_name, source) = models
        first, *others = _telling(Feeder(quantized, source, matches, inputs))
        quantized = quantized.sized([x.shape for x in first.quantized])
        source = source.sized([x.shape for x in first.source])
        self.feeder = Feeder(quantized, source, matches, inputs)
        self.quantized = Model(name, quantized, runtimes)
        self.source = Model(source_name, source, runtimes)
        probe = self._batch([first, *others], keeps_all=True)
        own, floats = self.quantized.outputs(probe.own)[0], self.source.outputs(probe.floats)[0]
        self.feeder.pair_outputs(own, floats)
        self.scores = Scores.among(quantized.outputs, own, inputs.scores)
        self.places = real_places(quantized.outputs, own) or list(range(len(own)))
        """Of the outputs that have an SNR."""
        pairs = zip(quantized.inputs, self.feeder.inputs, strict=True)
        twins = {edge: Twin(source.inputs[pair.place], pair.layout) for edge, pair in pairs}
        self._meters = list(map(LayerMeter, pairing.layers_of(probe, twins)))
        held = (probe.own.stored, probe.own.unrounded, probe.floats.stored)
        made = (each for x in held for edge, each in x.items() if not edge.is_constant)
        self._bytes = sum(each[0].nbytes for each in made) or 1
        self._given_bytes = sum(x.nbytes for x in first.source) or 1
        self.work = sum(operation.macs or 0 for operation in source.operations) or 1
        self._measured = 0

    @property
    def layers(self) -> list[Layer]:
        return [meter.layer for meter in self._meters]

    def batches(self) -> Iterator[list[tuple[int, Given]]]:
        """The inputs with their numbers. Those of a free size may be far larger than the first."""
        batch, size = list[tuple[int, Given]](), 0.0
        for number, given in enumerate(self.feeder):
            batch.append((number, given))
            size += self._bytes * sum(x.nbytes for x in given.source) / self._given_bytes
            if size >= _MEMORY or len(batch) == _MOST_AT_ONCE:
                yield batch
                batch, size = [], 0
        yield from [batch] * bool(batch)

    def answers(
        self, each: Sequence[Given], *, by_layer: bool
    ) -> Iterator[tuple[Sample, list[Array]]]:
        """For each input, the quantized model's outputs, and the float one's as real values."""
        batch = self._batch(each, keeps_all=by_layer)
        self._measured += len(each) * by_layer
        for meter in self._meters if by_layer else ():
            meter.add(batch)
        return self._outputs(batch)

    def real(self, outputs: Sample) -> list[Array]:
        edges = self.quantized.network.outputs
        return [edge.real(values) for edge, values in zip(edges, outputs, strict=True)]

    @property
    def win_back_inputs(self) -> int:
        return max(min(_WIN_BACK_WORK // self.work, _MEMORY // self._bytes, _MOST), _FEWEST)

    def losses(self, few: Sequence[Given]) -> Losses:
        """Of the layers. The costliest are tried in float, on these inputs."""
        found = {meter.layer: meter.loss() for meter in self._meters}
        if tried := self._suspects(found):
            batch = self._batch(few, keeps_all=True)
            exact, wanted = zip(*self._outputs(batch), strict=True)
            before = _snr(list(map(self.real, exact)), wanted, self.places)
            for layer in tried:
                after = _snr(outputs_with_float(layer, self.layers, batch), wanted, self.places)
                found[layer] = replace(found[layer], win_back_db=after - before)
        layers = self.layers
        return Losses(
            layers=list(found.values()),
            layer_inputs=self._measured,
            win_back_inputs=len(few),
            unmatched=_named(pairing.left_over(self.quantized, [x.steps for x in layers])),
            unmatched_float=_named(pairing.left_over(self.source, [x.float_steps for x in layers])),
        )

    def _suspects(self, found: Mapping[Layer, LayerLoss]) -> list[Layer]:
        errors = {layer.output: 10 ** (-loss.so_far_db / 10) for layer, loss in found.items()}

        def growth(layer: Layer) -> float:
            return float(errors[layer.output] - max(errors.get(x, 0) for x in layer.inputs))

        lossy = [layer for layer, loss in found.items() if loss.own_db < LOSSLESS_DB]
        lossiest = sorted(lossy, key=lambda layer: found[layer].own_db)[:_LOSSIEST]
        steepest = (x for x in sorted(lossy, key=growth, reverse=True) if x not in lossiest)
        return [*lossiest, *itertools.islice(steepest, _STEEPEST)]

    def _batch(self, each: Sequence[Given], *, keeps_all: bool) -> Batch:
        own = self.quantized.run([x.quantized for x in each], keeps_all=keeps_all)
        floats = self.source.run([x.source for x in each], keeps_all=keeps_all)
        return Batch(self.quantized, self.source, own, floats)

    def _outputs(self, batch: Batch) -> Iterator[tuple[Sample, list[Array]]]:
        outputs = self.quantized.outputs(batch.own), self.source.outputs(batch.floats)
        return (
            (own, self.feeder.wanted(floats, own)) for own, floats in zip(*outputs, strict=True)
        )


def _telling(feeder: Feeder) -> list[Given]:
    """Inputs by whose values layers can be told apart, which those of a black image cannot."""

    def variety(given: Given) -> int:
        values = np.concatenate([x.ravel()[:: x.size // 4096 + 1] for x in given.source])
        return min(len(np.unique(values)), 16) * bool(np.isfinite(values).all())

    return heapq.nlargest(_FEWEST, itertools.islice(feeder, _MOST), key=variety)


def _snr(actual: Sequence[Sample], wanted: Sequence[Sample], places: Sequence[int]) -> float:
    scorer = Scorer(None, places)
    for pair in zip(actual, wanted, strict=True):
        scorer.add("", *pair, None)
    likeness = scorer.likeness()
    assert likeness is not None
    return min(likeness.snr_db, LOSSLESS_DB)


def _named(steps: Sequence[Step]) -> list[Unmatched]:
    return [Unmatched(index=x.index, op=x.kind, name=x.name) for x in (y.operation for y in steps)]

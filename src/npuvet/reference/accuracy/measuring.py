"""Adds up what one layer loses, over any number of batches."""

from __future__ import annotations

import math

import numpy as np

from npuvet.judge.agreement import Closeness, decibels
from npuvet.judge.losses import LayerLoss
from npuvet.reference.accuracy.layers import Batch, Layer, compare
from npuvet.reference.accuracy.model import Values, is_narrow
from npuvet.reference.source.pair import limits, units
from npuvet.tensor import Array, format_of


class LayerMeter:
    """From the float layer's result to the stored one there are three steps: an input that the
    layer quantizes itself, then its weights, and then the rounding and clipping of its output."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self._own, self._so_far = Closeness(), Closeness()
        self._weights, self._activations = Closeness(), Closeness()
        self._values = self._clipped = 0
        self._is_told_apart = True
        self._least, self._most = math.inf, -math.inf

    def add(self, batch: Batch) -> None:
        layer = self.layer
        stored = batch.own.real(layer.output)
        compare(self._so_far, stored, batch.laid_out(layer, batch.floats.stored[layer.twin.edge]))
        if layer.is_float:
            return
        wanted, rounded = batch.in_float(layer), _quantized_inside(layer, batch)
        unrounded = batch.unrounded(layer, wanted)
        fed = batch.in_float(layer, rounded) if rounded else wanted
        compare(self._own, stored, wanted)
        compare(self._weights, unrounded, fed)
        compare(self._activations, stored, unrounded)
        if rounded:
            compare(self._activations, fed, wanted)
        if layer.output not in batch.own.unrounded:
            self._is_told_apart = not is_narrow(layer.output, batch.own.stored[layer.output][0])
        else:
            for pair in zip(batch.own.stored[layer.output], unrounded, strict=True):
                self._add_range(*pair)

    def _add_range(self, stored: Array, real: Array) -> None:
        edge = self.layer.output
        if not stored.size or len(edge.scales) > 1:
            return
        if edge.is_scaled:
            low, high = np.add(limits(edge), (-0.5, 0.5))
            self._least, self._most = min(self._least, stored.min()), max(self._most, stored.max())
        else:
            low, high = -math.inf, format_of(stored.dtype).largest
            real = np.where(np.isfinite(real), np.abs(real), 0)
        steps = units(edge, real)
        self._values += steps.size
        self._clipped += int(np.count_nonzero((steps < low) | (steps > high)))

    def loss(self) -> LayerLoss:
        layer, signal = self.layer, self._own.signal
        operation, used = layer.named.operation, None
        if self._least <= self._most:
            used = (float(self._most) - float(self._least)) / float(np.ptp(limits(layer.output)))
        return LayerLoss(
            index=operation.index,
            op=operation.kind,
            name=operation.name or layer.output.name,
            float_ops=[step.operation.index for step in layer.float_steps],
            matched_by="name" if layer.by_name else "structure",
            own_db=self._own.snr_db,
            weights_db=decibels(signal, self._weights.noise) if self._is_told_apart else None,
            activations_db=decibels(signal, self._activations.noise)
            if self._is_told_apart
            else None,
            so_far_db=self._so_far.snr_db,
            clipped=self._clipped / self._values if self._values else None,
            range_used=used,
        )


def _quantized_inside(layer: Layer, batch: Batch) -> Values:
    """The real values of each input for which the layer finds a scale as it runs."""
    rounded = {}
    for step in layer.steps:
        if step.family == "DYNAMICQUANTIZELINEAR" and step.inputs[0] in layer.inputs:
            each = zip(*(batch.own.stored[edge] for edge in step.outputs), strict=True)
            rounded[step.inputs[0]] = [(x - np.float64(zero)) * scale for x, scale, zero in each]
    return rounded

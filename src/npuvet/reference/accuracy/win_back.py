"""What a quantized model gives if one layer keeps its weights and its result in float."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from npuvet.formats import kinds
from npuvet.formats.network import Edge
from npuvet.reference.accuracy.layers import Batch, Layer
from npuvet.reference.accuracy.model import Activations, as_stored
from npuvet.tensor import Array

_KEEP_THE_SCALE = kinds.EXACT | {"MAXPOOL", "MAXPOOL2D"}


def outputs_with_float(kept: Layer, layers: Sequence[Layer], batch: Batch) -> list[list[Array]]:
    """For each input, as real values.

    A quantized op can read only stored values. So one that reads the kept layer's result gets
    those, and what its float twin would make of the unrounded rest is added before it rounds.
    """
    model, by_output = batch.quantized, {layer.output: layer for layer in layers}
    own = Activations(dict(batch.own.stored), dict(batch.own.unrounded))
    batch, changed = replace(batch, own=own), {kept.output}
    reals: dict[Edge, Sequence[Array]] = {}

    def store(edge: Edge, values: Sequence[Array]) -> None:
        own.stored[edge] = [as_stored(edge, x, own.stored[edge][0].dtype) for x in values]

    reals[kept.output] = batch.in_float(kept)
    store(kept.output, reals[kept.output])
    for step in model.plan.steps:
        if step.is_shape or changed.isdisjoint(step.inputs):
            continue
        made = model.part([step], own.stored)
        changed.update(step.outputs)
        own.stored.update((edge, made.stored[edge]) for edge in step.outputs)
        own.unrounded.update(made.unrounded)
        for layer in (by_output[edge] for edge in step.outputs if edge in by_output):
            if finer := {edge: reals[edge] for edge in layer.inputs if edge in reals}:
                coarse = batch.in_float(layer)
                terms = batch.unrounded(layer, coarse), batch.in_float(layer, finer), coarse
                values = [x + (y - z) for x, y, z in zip(*terms, strict=True)]
                store(layer.output, values)
                if all(x.is_conversion or x.family in _KEEP_THE_SCALE for x in layer.steps):
                    reals[layer.output] = values
    columns = (reals.get(edge) or own.real(edge) for edge in model.network.outputs)
    return list(map(list, zip(*columns, strict=True)))

"""The noisy runs of a step that npuvet computes exactly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from npuvet.formats import kinds
from npuvet.formats.importing import ImportedStep
from npuvet.formats.network import Edge
from npuvet.ops import noise
from npuvet.ops.dot_product import DotProduct
from npuvet.precision import Precision
from npuvet.reference.answer import Plain
from npuvet.reference.translation import Translator, is_finite
from npuvet.tensor import Array

_MOST_CHANGES = 1 << 19  # values at a time


class NoisyRuns:
    def __init__(self, translator: Translator, precision: Precision) -> None:
        self._translator, self._step, self._precision = translator, translator.step, precision

    def stored(self, runs: Sequence[Mapping[Edge, Array]], plain: Plain) -> list[list[Array]]:
        """Each output in each run."""
        step, stored = self._step, [[x] for x in plain.stored]
        if not (seeds := [f"{step.operation.index} {run}" for run in range(len(runs) - 1)]):
            return stored
        last, sizes = plain.found.graph.nodes[-1], plain.sizes
        gain = noise.gain(last, last.precision(self._precision))
        if share := noise.on_operands(last, last.precision(self._precision)):
            runs = [runs[0], *map(partial(_shaken, share), runs[1:], seeds)]
        is_still = step.family in kinds.READS_SHAPE or all(_is_same_run(x, runs[0]) for x in runs)
        if is_still and not any(map(np.any, sizes)):
            return [each * len(runs) for each in stored]
        gains = 1 + gain * (-1.0) ** np.arange(len(seeds))
        for found, moved, part in self._moved(runs, plain.found, plain.values):
            for each, value, size in zip(stored, moved, sizes, strict=True):
                size = size if np.shape(size) in ((), value.shape[1:]) else np.median(size)
                gained = value * gains[part].reshape(-1, *[1] * (value.ndim - 1)) if gain else value
                rounded = noise.perturbed(gained, size, each[0].dtype, seeds[part])
                each.extend(map(found.restore, rounded))
        return stored

    def _moved(
        self, runs: Sequence[Mapping[Edge, Array]], plain: ImportedStep, values: Sequence[Array]
    ) -> Iterator[tuple[ImportedStep, Sequence[Array], slice]]:
        """The results of all runs but the first, stacked: each output has its runs along a new
        first axis, and the slice says which those are. One may stand for them all."""
        if all(_is_same_run(each, runs[0]) for each in runs):
            yield plain, [x[None] for x in values], slice(None)
            return
        (node, *others), live = plain.graph.nodes, tuple(runs[0])
        is_alone = not others and live == self._step.operation.inputs[:1]
        if (
            is_alone
            and isinstance(op := node.op, DotProduct)
            and op.batches
            and op.is_linear(node.inputs)
        ):
            yield from self._changed(runs[1:], plain, values[0])
            return
        if together := self._translator.together(runs, values):
            yield plain, together, slice(None)
            return
        for number, operands in enumerate(runs[1:]):
            is_plain = _is_same_run(operands, runs[0])
            found, results = (plain, values) if is_plain else self._translator.results(operands)
            yield found, [x[None] for x in results], slice(number, number + 1)

    def _changed(
        self, runs: Sequence[Mapping[Edge, Array]], plain: ImportedStep, value: Array
    ) -> Iterator[tuple[ImportedStep, Sequence[Array], slice]]:
        """The same for a linear op, from the changes of its input, which takes half the time."""
        (node,), count = plain.graph.nodes, max(_MOST_CHANGES // max(value.size, 1), 1)
        assert isinstance(node.op, DotProduct)
        for part in (slice(start, start + count) for start in range(0, len(runs), count)):
            found = (self._translator.graph(x) for x in runs[part])
            moved = node.op.changes(node.inputs, [x.graph.nodes[0].inputs[0].values for x in found])
            moved += value
            if not is_finite(moved):
                moved = np.stack(
                    [self._translator.results(operands)[1][0] for operands in runs[part]]
                )
            yield plain, [moved], part


def _is_same_run(operands: Mapping[Edge, Array], others: Mapping[Edge, Array]) -> bool:
    return all(x is others[edge] for edge, x in operands.items())


def _shaken(share: float, operands: Mapping[Edge, Array], seed: str) -> dict[Edge, Array]:
    return {
        edge: noise.perturbed(x[None], share * np.abs(x), x.dtype, [seed])[0, ...]
        for edge, x in operands.items()
    }

"""Turns a step of a model into a graph of npuvet's own ops, for the operands at hand."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from npuvet.formats.importing import ImportedStep, UnimportableError, Values
from npuvet.formats.network import Edge, Network
from npuvet.formats.steps import Step
from npuvet.ops import reference
from npuvet.tensor import Array

_SMALL_VALUES = 1 << 14


def imported(
    network: Network, step: Step, values: Values, *, clips: bool = True
) -> tuple[ImportedStep, list[Array]]:
    """A step as a graph, and its exact results in that layout. Raises UnimportableError."""
    found = _translated(network, step, values)
    with _importing():
        return found, reference.exact(found.graph, (), clips=clips)


def _translated(network: Network, step: Step, values: Values) -> ImportedStep:
    with _importing():
        found: ImportedStep = network.format.module("importer").import_step(network, step, values)
        return found


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, KeyError, TypeError, AttributeError, ZeroDivisionError):
        # Its options are missing or do not fit its operands. A runtime will say more of that.
        raise UnimportableError from None


class Translator:
    """For one step, whose live operands are given in each call."""

    def __init__(self, network: Network, step: Step, constant: Values, *, clips: bool) -> None:
        self._network, self.step, self._constant, self._clips = network, step, constant, clips
        self._stacks = True

    def graph(self, operands: Mapping[Edge, Array]) -> ImportedStep:
        return _translated(self._network, self.step, self._values(operands))

    def results(
        self, operands: Mapping[Edge, Array], change: Callable[[Array], Array] = np.asarray
    ) -> tuple[ImportedStep, list[Array]]:
        values = self._values(operands, change)
        return imported(self._network, self.step, values, clips=self._clips)

    def together(
        self, runs: Sequence[Mapping[Edge, Array]], values: Sequence[Array]
    ) -> list[Array]:
        """Small runs as one batch, which saves most of their time, and that of reading weights.

        An op that does not treat the first axis as a batch shows it: in the shape, or in the parts
        that should be the plain run's, which comes first and last.
        """
        sizes = [x.size for x in (*runs[0].values(), *values)]
        # A list of sizes has no batch axis: many in a row would ask for an enormous tensor.
        has_places = any(x.dtype in (np.int32, np.int64) and x.ndim < 2 for x in runs[0].values())
        if (
            has_places
            or not self._stacks
            or max(sizes) > _SMALL_VALUES << (4 if self.step.operation.macs else 0)
        ):
            return []
        self._stacks, runs = False, [*runs, runs[0]]
        try:
            _, results = self.results(
                {x: np.concatenate([run[x] for run in runs]) for x in runs[0]}
            )
            stacks = [
                x.reshape(len(runs), *own.shape) for x, own in zip(results, values, strict=True)
            ]
        except (UnimportableError, ValueError):
            return []
        self._stacks = all(
            x.shape[1:] == own.shape[1:] and is_same_batched(stack[:: len(runs) - 1], own)
            for x, stack, own in zip(results, stacks, values, strict=True)
        )
        return [stack[1:-1] for stack in stacks] if self._stacks else []

    def _values(
        self, operands: Mapping[Edge, Array], change: Callable[[Array], Array] = np.asarray
    ) -> Values:
        return lambda edge: change(operands[edge] if edge in operands else self._constant(edge))


def is_same_batched(batched: Array, alone: Array) -> bool:
    if (batched == alone).all():
        return True
    return np.allclose(batched, alone, 0, 1e-12 * np.abs(alone[np.isfinite(alone)]).max(initial=0))


def is_finite(values: Array) -> bool:
    return bool(np.isfinite(values).all())

"""Answers for a step from npuvet's own arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from npuvet.bounds import Bounds
from npuvet.formats.importing import ImportedStep, UnimportableError, Values, require
from npuvet.formats.network import Edge, Network
from npuvet.formats.steps import Step
from npuvet.ops import noise, reference
from npuvet.precision import Arithmetic, OutOfRangeError, Precision
from npuvet.reference.answer import Answer, ReferenceOptions, Runs
from npuvet.tensor import Array, Tensor

_SMALL_VALUES = 1 << 14


def imported(network: Network, step: Step, values: Values) -> tuple[ImportedStep, list[Array]]:
    """A step as a graph, and its exact results in that layout. Raises UnimportableError."""
    translate: Callable[..., ImportedStep] = network.format.module("importer").import_step
    try:
        found = translate(network, step, values)
        return found, reference.exact(found.graph, ())
    except (ValueError, IndexError, KeyError, TypeError, AttributeError, ZeroDivisionError):
        # Its options are missing or do not fit its operands. A runtime will say more of that.
        raise UnimportableError from None


def arithmetic_for(step: Step, arithmetic: Arithmetic) -> Arithmetic:
    """A model that holds its tensors in fp16 has chosen that precision itself."""
    types = (edge.dtype for edge in (*step.inputs, *step.outputs) if edge.dtype)
    is_half = any(dtype.format == Precision.FP16.storage for dtype in types)
    return replace(arithmetic, precision=Precision.FP16) if is_half else arithmetic


def answer(
    network: Network,
    step: Step,
    operands: Mapping[Edge, Runs],
    constant: Values,
    count: int,
    options: ReferenceOptions,
) -> Answer:
    """For `count` inputs. Raises UnimportableError."""
    calculation = _Calculation(network, step, constant)
    results: list[list[Sequence[Array]]] = []  # for each input and each output, each run
    exacts, expected = [], []
    seeds = [f"{step.operation.index} {run}" for run in range(options.noisy_runs)]
    for number in range(count):
        runs = [
            {x: each[run][number] for x, each in operands.items()} for run in range(len(seeds) + 1)
        ]
        plain, values = calculation.of(runs[0])
        require(all(np.isfinite(value).all() for value in values))
        outputs = list(map(_as_stored, step.outputs, plain.graph.outputs))
        exacts.append(list(map(plain.restore, values)))
        stored = [
            [noise.stored(x, t.dtype.numpy)] for x, t in zip(exacts[-1], outputs, strict=True)
        ]
        results.append(list(stored))
        if not seeds:
            continue
        bounds, sizes = _allowed(step, plain, values, options)
        if bounds:
            expected.append(list(map(partial(_restored, plain), outputs, bounds)))
        for found, moved, part in calculation.noisy(runs, plain, values):
            for each, value, size, output in zip(stored, moved, sizes, outputs, strict=True):
                size = size if np.shape(size) in ((), value.shape[1:]) else np.median(size)
                rounded = noise.perturbed(value, size, output.dtype.numpy, seeds[part])
                each.extend(map(found.restore, rounded))
    return Answer(
        step=step,
        operands=operands,
        results={
            edge: list(zip(*(each[place] for each in results), strict=True))
            for place, edge in enumerate(step.outputs)
        },
        exact=exacts,
        expected=expected if len(expected) == count else (),
    )


class _Calculation:
    def __init__(self, network: Network, step: Step, constant: Values) -> None:
        self._network, self._step, self._constant = network, step, constant
        # A list of sizes has no batch axis: many in a row would ask for an enormous tensor.
        self._stacks = not any(
            x.type in ("int32", "int64") and len(x.shape or ()) < 2 for x in step.inputs
        )

    def of(self, operands: Mapping[Edge, Array]) -> tuple[ImportedStep, list[Array]]:
        def values(edge: Edge) -> Array:
            return operands[edge] if edge in operands else self._constant(edge)

        return imported(self._network, self._step, values)

    def noisy(
        self, runs: Sequence[Mapping[Edge, Array]], plain: ImportedStep, values: list[Array]
    ) -> Iterator[tuple[ImportedStep, list[Array], slice]]:
        """The results of all runs but the first, stacked: each output has its runs along a new
        first axis, and the slice says which those are."""
        if together := self._together(runs, values):
            yield plain, together, slice(None)
            return
        for number, operands in enumerate(runs[1:]):
            is_plain = all(x is runs[0][edge] for edge, x in operands.items())
            found, results = (plain, values) if is_plain else self.of(operands)
            yield found, [x[None] for x in results], slice(number, number + 1)

    def _together(self, runs: Sequence[Mapping[Edge, Array]], values: list[Array]) -> list[Array]:
        """Small runs as one batch, which saves most of their time.

        An op that does not treat the first axis as a batch shows it: in the shape, or in the part
        that should be the plain run's.
        """
        sizes = [x.size for x in (*runs[0].values(), *values)]
        if not self._stacks or max(sizes) > _SMALL_VALUES:
            return []
        self._stacks = False
        try:
            _, results = self.of({x: np.concatenate([run[x] for run in runs]) for x in runs[0]})
            stacks = [
                x.reshape(len(runs), *own.shape) for x, own in zip(results, values, strict=True)
            ]
        except (UnimportableError, ValueError):
            return []
        self._stacks = all(
            x.shape[1:] == own.shape[1:]
            and np.abs(stack[0] - own).max() <= 1e-12 * np.abs(own).max()
            for x, stack, own in zip(results, stacks, values, strict=True)
        )
        return [stack[1:] for stack in stacks] if self._stacks else []


def _restored(found: ImportedStep, output: Tensor, bounds: Bounds) -> Bounds:
    return Bounds(output, bounds.low, bounds.high).laid_out(found.restore)


def _as_stored(edge: Edge, output: Tensor) -> Tensor:
    return replace(output, dtype=edge.dtype or output.dtype)


def _allowed(
    step: Step, plain: ImportedStep, values: list[Array], options: ReferenceOptions
) -> tuple[Sequence[Bounds], list[Array | float]]:
    """The bounds of each output, unless the precision cannot hold it, and the size of its noise."""
    arithmetic = arithmetic_for(step, options.arithmetic)
    try:
        bounds = reference.bounds(plain.graph, (), arithmetic)
    except OutOfRangeError:
        # Beyond the range of the model's own type, only a runtime can say what comes out.
        require(options.arithmetic.precision.storage != Precision.FP32.storage)
        return (), [0.0] * len(values)
    require(all(np.isfinite(each.low).all() and np.isfinite(each.high).all() for each in bounds))
    precision = arithmetic.precision
    sizes: list[Array | float] = []
    for each, value in zip(bounds, values, strict=True):
        scaled = each.tensor.is_scaled
        own = Precision.FP32 if scaled and not arithmetic.via_float else precision
        size = noise.amplitude(plain.graph.nodes[-1], each, value, own)
        sizes.append(size + options.tolerance if scaled else size * (1 + options.tolerance))
    return bounds, sizes

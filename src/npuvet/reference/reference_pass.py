"""Takes a batch of inputs through a model's steps, holding only what later steps still need."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.formats.importing import UnimportableError, require
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.judge.spread import Spread
from npuvet.ops import noise
from npuvet.ops.conversion import Dequantize
from npuvet.ops.passthrough import Passthrough
from npuvet.reference import borrowed, exact
from npuvet.reference.answer import Answer, NoReferenceError, ReferenceOptions, Runs, alone
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.tensor import Array

Sample = Sequence[Array]  # an array for each of a model's inputs
# Runs a part of the model on the device under test. It gives no outputs if the device cannot.
LastResort = Callable[[bytes, Sequence[Sample]], Sequence[Sequence[Array]]]

_MEMORY = 1 << 29  # bytes for the activations of one batch


def batches(
    plan: Plan, samples: Sequence[Sample], noisy_runs: int, most: int = 128
) -> list[Sequence[Sample]]:
    """As few as memory allows. Each has two inputs if it can, so that stale outputs show."""
    network = plan.network
    largest = max((edge.size for step in plan.steps for edge in step.outputs), default=0)
    each = network.peak_bytes() * (1 + noisy_runs) + 32 * largest  # its bounds and exact values
    count = math.ceil(len(samples) * max(each / _MEMORY, 1 / most))
    count = min(count, len(samples) // 2) or 1
    return [
        samples[len(samples) * n // count : len(samples) * (n + 1) // count] for n in range(count)
    ]


class ReferencePass:
    def __init__(
        self,
        plan: Plan,
        samples: Sequence[Sample],
        options: ReferenceOptions,
        runtimes: ReferenceRuntimes,
        last_resort: LastResort | None = None,
    ) -> None:
        self._plan, self._options = plan, options
        self._runtimes, self._resort = runtimes, last_resort
        self._count = len(samples)
        self.values: dict[Edge, Runs] = {
            edge: [[sample[number] for sample in samples]] * (1 + options.noisy_runs)
            for number, edge in enumerate(plan.network.inputs)
        }
        for edge in plan.network.outputs:
            if edge.is_constant and (values := plan.network.constant(edge)) is not None:
                self.values[edge] = [[values] * len(samples)] * (1 + options.noisy_runs)
        self.doubtful: dict[Edge, str] = {}
        """The tensors that follow from an op with no reference, and what that op is."""

    def __iter__(self) -> Iterator[Answer]:
        """While the caller has an answer, `values` has its results and all that is still needed."""
        steps, outputs = self._plan.steps, set(self._plan.network.outputs)
        last_use = {edge: step for step in steps for edge in (*step.outputs, *step.inputs)}
        for step in steps:
            with np.errstate(all="ignore"):
                answer = self._answer(step)
            self.values.update(answer.results)
            causes = [self.doubtful[edge] for edge in step.inputs if edge in self.doubtful]
            if answer.unjudged or causes:
                own = f"op {step.operation.index} ({step.operation.kind}) has no reference"
                self.doubtful.update(dict.fromkeys(step.outputs, causes[0] if causes else own))
            yield answer
            for edge in (*step.inputs, *step.outputs):
                if last_use[edge] is step and edge not in outputs:
                    self.values.pop(edge, None)

    def spread(self, edge: Edge, into: Spread | None = None) -> Spread:
        spread = into or Spread(edge, self._plan.step_size(edge))
        plain, *noisy = self.values[edge]
        for number, values in enumerate(plain):
            spread.add(values, [run[number] for run in noisy])
        return spread

    def gather(self, spreads: Sequence[Spread]) -> str:
        """After the last step, adds to these. Tells why they cannot be trusted, if they cannot."""
        doubts = [self.doubtful.get(each.edge, "") for each in spreads]
        for each in spreads:
            if each.edge in self.values:
                self.spread(each.edge, each)
            else:
                doubts.append(f"the file gives {each.edge.name} no values")
        return next(filter(None, doubts), "")

    def _answer(self, step: Step) -> Answer:
        if lost := [edge for edge in step.inputs if edge not in self.values]:
            return Answer(step=step, operands={}, unjudged=self.doubtful[lost[0]])
        operands = {edge: self.values[edge] for edge in step.inputs}
        plan, count, options = self._plan, self._count, self._options
        try:
            constant = functools.cache(self.constant)
            return exact.answer(plan.network, step, operands, constant, count, options)
        except UnimportableError:
            pass
        try:
            answer = borrowed.answer(plan, step, operands, count, options, self._runtimes)
        except NoReferenceError as error:
            results = self._from_the_device(step, operands)
            reason = f"it has no reference: {error}"
            return Answer(step=step, operands=operands, results=results, unjudged=reason)
        is_random = any(operation.is_random for operation in step.operations)
        return replace(answer, unjudged="it draws random numbers") if is_random else answer

    def _from_the_device(self, step: Step, operands: Mapping[Edge, Runs]) -> dict[Edge, Runs]:
        """What the device makes of a step still serves as input for judging the later ones."""
        if not self._resort or not operands:
            return {}
        part, inputs = alone(self._plan, step, {x: runs[0] for x, runs in operands.items()}, {})
        outputs = self._resort(part.content, inputs)
        return {
            edge: [list(values)] * (1 + self._options.noisy_runs)
            for edge, values in zip(step.outputs, zip(*outputs, strict=True), strict=False)
        }

    def constant(self, edge: Edge) -> Array:
        """Of the file, or made from those. Raises UnimportableError."""
        network = self._plan.network
        if edge.is_constant:
            values = network.constant(edge)
            if values is None:
                raise UnimportableError
            return values
        step = self._plan.maker(edge)
        number = step.outputs.index(edge)
        try:
            # Anything that rounds is left to a runtime, whose weights a device is likelier to have.
            found, results = exact.imported(network, step, self.constant)
            require(isinstance(found.graph.nodes[-1].op, Passthrough | Dequantize) and edge.dtype)
            return noise.stored(found.restore(results[number]), np.dtype(edge.type))
        except UnimportableError:
            content = self._plan.part([step], step.outputs, {}).content
        try:
            names = network.format.reference_runtimes
            return self._runtimes.run(names, content, [[]], False)[0][0][number]
        except NoReferenceError:
            raise UnimportableError from None

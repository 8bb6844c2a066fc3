"""Takes a batch of inputs through a model's steps, holding only what later steps still need."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.formats import kinds
from npuvet.formats.content import Content
from npuvet.formats.importing import UnimportableError, require
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.formats.windows import loose_ends
from npuvet.judge.spread import Spread
from npuvet.ops import noise
from npuvet.ops.cast import Cast
from npuvet.ops.conversion import Dequantize
from npuvet.ops.passthrough import Passthrough
from npuvet.reference import borrowed, exact, translation
from npuvet.reference.answer import (
    Answer,
    NoReferenceError,
    Plain,
    ReferenceOptions,
    RejectedError,
    Runs,
    cut_out,
)
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.tensor import Array, is_float

Sample = Sequence[Array]  # an array for each of a model's inputs
# Runs a part of the model on the device under test. It gives no outputs if the device cannot.
LastResort = Callable[[Content, Sequence[Sample]], Sequence[Sequence[Array]]]

_MEMORY = 1 << 29  # bytes for the activations of one batch
_CONSTANTS = 32  # that stay unpacked: those of the steps in a window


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


def blank_spread(plan: Plan, edge: Edge, options: ReferenceOptions) -> Spread:
    narrowed = options.arithmetic.precision.storage if options.narrows else None
    sums = edge in plan.producers and plan.producers[edge].operation.macs != 0
    return Spread(edge, plan.step_size(edge), narrowed, sums, plan.network.format.saturates)


class ReferencePass:
    def __init__(
        self,
        plan: Plan,
        samples: Sequence[Sample],
        options: ReferenceOptions,
        runtimes: ReferenceRuntimes,
        last_resort: LastResort | None = None,
        only_bounded: Collection[Step] | None = None,
    ) -> None:
        """If the options ask for bounds, exact steps have them only if they are `only_bounded`."""
        self._plan, self._options, self._only_bounded = plan, options, only_bounded
        self._runtimes, self._resort = runtimes, last_resort
        self._steps: Sequence[Step] = plan.steps
        self._kept = set(plan.network.outputs)
        self._lenders: dict[Step, Sequence[str]] = {}  # of each borrowed step, the runtimes to ask
        self._plains: Mapping[Step, Sequence[Plain]] = {}
        self._constants: dict[Edge, Array] = {}  # the last one used is last
        given = {x: [sample[n] for sample in samples] for n, x in enumerate(plan.network.inputs)}
        for edge in plan.network.outputs:
            if edge.is_constant and (values := plan.network.constant(edge)) is not None:
                given[edge] = [values] * len(samples)
        self._start(given, len(samples))

    def _start(self, given: Mapping[Edge, Sequence[Array]], count: int) -> None:
        self.count = count
        self.values: dict[Edge, Runs] = {x: self._as_held(x, each) for x, each in given.items()}
        self.doubtful: dict[Edge, str] = {}
        """The tensors that follow from an op with no reference, and what that op is."""
        # Those that some rounding may have moved, and the inputs on which it may change a shape.
        self._rounded = {x for x, runs in self.values.items() if runs[0] is not runs[-1]}
        self._unsteady: dict[Edge, set[int]] = {}

    def _as_held(self, edge: Edge, plain: Sequence[Array]) -> Runs:
        """A device that narrows floats rounds its inputs."""
        options = self._options
        seeds = [f"{edge.name} {run}" for run in range(options.noisy_runs)]
        if not (seeds and options.narrows and plain and plain[0].dtype == np.float32):
            return [plain] * (1 + len(seeds))
        storage, noisy = options.arithmetic.precision.storage, []
        for x in plain:
            size = np.where(storage.holds(x) | storage.is_far(x), 0, storage.epsilon * np.abs(x))
            noisy.append(noise.perturbed(np.stack([x] * len(seeds)), size, x.dtype, seeds))
        return [plain, *([x[run, ...] for x in noisy] for run in range(len(seeds)))]

    def give(self, edge: Edge, runs: Runs) -> None:
        """Before the first step, values for an input on which each run has already rounded."""
        self.values[edge] = runs
        self._rounded.add(edge)

    def each_output(self, seen: Callable[[Answer], None]) -> Iterator[int]:
        """The place of each output as soon as `values` has it, and for no longer than the caller
        does. Raises NoReferenceError."""
        outputs, producers = self._plan.network.outputs, self._plan.producers
        self._kept = {edge for edge in outputs if edge not in producers}
        for answer in self:
            seen(answer)
            if answer.unjudged:
                operation = answer.step.operation
                error = RejectedError if answer.is_invalid else NoReferenceError
                raise error(f"at op {operation.index} ({operation.kind}), {answer.unjudged}")
            yield from (n for n, edge in enumerate(outputs) if edge in answer.results)
        if lost := self._kept.difference(self.values):
            raise NoReferenceError(f"the file gives {lost.pop().name} no values")
        yield from (n for n, edge in enumerate(outputs) if edge in self._kept)

    def over(
        self,
        steps: Sequence[Step],
        outputs: Sequence[Edge],
        given: Mapping[Edge, Sequence[Array]],
        options: ReferenceOptions,
        plains: Mapping[Step, Sequence[Plain]] | None = None,
    ) -> ReferencePass:
        """A pass through only these steps, which this one has been through, from these values.

        For the steps whose `plains` are given, only the noisy runs are left to compute.
        """
        other, made = copy.copy(self), {edge for step in steps for edge in step.outputs}
        read = {edge: given[edge] for step in steps for edge in step.inputs if edge not in made}
        other._steps, other._options, other._resort = steps, options, None
        other._kept, other._plains = set(outputs), plains or {}
        other._only_bounded = None
        other._start(read, min(map(len, read.values()), default=1))
        return other

    def bounded(self, step: Step, operands: Mapping[Edge, Sequence[Array]]) -> Answer:
        """A step's answer on other operands, with its bounds and no noisy runs."""
        (answer,) = self.over(
            [step], (), operands, replace(self._options, noisy_runs=0, bounded=True)
        )
        return answer

    def __iter__(self) -> Iterator[Answer]:
        """While the caller has an answer, `values` has its results and all that is still needed."""
        last_use = {edge: step for step in self._steps for edge in (*step.outputs, *step.inputs)}
        for step in self._steps:
            with np.errstate(all="ignore"):
                answer = self._answer(step)
            self._keep(answer)
            yield answer
            for edge in (*step.inputs, *step.outputs):
                if last_use[edge] is step and edge not in self._kept:
                    self.values.pop(edge, None)

    def _keep(self, answer: Answer) -> None:
        step = answer.step
        causes = [self.doubtful[edge] for edge in step.inputs if edge in self.doubtful]
        if answer.unjudged or causes:
            own = f"op {step.operation.index} ({step.operation.kind}) has no reference"
            self.doubtful.update(dict.fromkeys(step.outputs, causes[0] if causes else own))
        floats = (x for x in (*answer.operands.values(), *answer.results.values()) if x[0])
        rounds = (
            any(is_float(runs[0][0].dtype) for runs in floats) and step.family not in kinds.EXACT
        )
        rounds = rounds or any(
            x.is_scaled or x in self._rounded for x in (*step.inputs, *step.outputs)
        )
        if rounds and step.family not in kinds.READS_SHAPE:
            self._rounded.update(step.outputs)
        unsteady = {number for edge in step.inputs for number in self._unsteady.get(edge, ())}
        for edge, (plain, *noisy) in answer.results.items():
            # A run that comes to another shape goes on as the plain one, so that later ops fit.
            parted = {n for run in noisy for n, x in enumerate(run) if x.shape != plain[n].shape}
            if parted:
                noisy = [[plain[n] if n in parted else x for n, x in enumerate(y)] for y in noisy]
            self.values[edge] = [plain, *noisy]
            if parted or unsteady:
                self._unsteady[edge] = parted | unsteady

    def spread(self, edge: Edge, into: Spread | None = None, most: int | None = None) -> Spread:
        spread = into or blank_spread(self._plan, edge, self._options)
        plain, *noisy = self.values[edge]
        is_exact, unsteady = edge not in self._rounded, self._unsteady.get(edge, ())
        for number, values in enumerate(plain[:most]):
            spread.add(values, [run[number] for run in noisy], is_exact, number not in unsteady)
        return spread

    def spreads_after(self, length: int, most: int | None = None) -> list[Spread]:
        """Once it has taken so many steps, of their outputs as a model, on the `most` inputs."""
        ends = loose_ends(self._plan, self._plan.steps[:length])
        known = (x for x in ends if x in self.values and x not in self.doubtful)
        return [self.spread(edge, most=most) for edge in known]

    def spread_on(
        self, edge: Edge, number: int, part: Callable[[Array], Array] = np.asarray
    ) -> Spread:
        """On one input, of a part of the tensor."""
        spread = blank_spread(self._plan, edge, self._options)
        plain, *noisy = (part(run[number]) for run in self.values[edge])
        is_steady = number not in self._unsteady.get(edge, ())
        spread.add(plain, noisy, edge not in self._rounded, is_steady)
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
        plan, count, options = self._plan, self.count, self._options
        if step not in self._lenders and not (options.hybrid and plan.may_be_hybrid(step)):
            with contextlib.suppress(UnimportableError):
                is_plain = self._only_bounded is not None and step not in self._only_bounded
                asked = replace(options, bounded=False) if is_plain else options
                how = count, asked, self._plains.get(step, ())
                return exact.answer(plan.network, step, operands, self._unpacked, *how)
        names: Sequence[str] = plan.network.format.reference_runtimes
        # A step that is asked again needs no second opinion, unless its operands are new in kind.
        if step in self._lenders and not options.bounded:
            names = self._lenders[step]
        try:
            answer = borrowed.answer(plan, step, operands, count, options, self._runtimes, names)
        except NoReferenceError as error:
            return Answer(
                step=step,
                operands=operands,
                results=self._from_the_device(step, operands),
                unjudged=f"it has no reference: {error}",
                is_invalid=isinstance(error, RejectedError),
            )
        if self._steps is plan.steps:
            right = sorted((answer.reference, *answer.agreeing), key=names.index)
            self._lenders[step] = right if answer.has_gap else right[-1:]
        return replace(answer, unjudged="it draws random numbers") if step.is_random else answer

    def _from_the_device(self, step: Step, operands: Mapping[Edge, Runs]) -> dict[Edge, Runs]:
        """What the device makes of a step still serves as input for judging the later ones."""
        if not self._resort or not operands:
            return {}
        plain = {edge: runs[0] for edge, runs in operands.items()}
        part, inputs = cut_out(self._plan, [step], step.outputs, plain)
        outputs = self._resort(part.content, inputs)
        return {
            edge: [list(values)] * (1 + self._options.noisy_runs)
            for edge, values in zip(step.outputs, zip(*outputs, strict=True), strict=False)
        }

    def _unpacked(self, edge: Edge) -> Array:
        """An `lru_cache` of a bound method is a cycle, which would keep the activations alive."""
        kept = self._constants
        kept[edge] = values = kept.pop(edge) if edge in kept else self.constant(edge)
        if len(kept) > _CONSTANTS:
            del kept[next(iter(kept))]
        return values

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
            found, results = translation.imported(network, step, self.constant)
            node = found.graph.nodes[-1]
            require(
                isinstance(node.op, Passthrough | Dequantize | Cast)
                or node.outputs[number].is_whole
            )
            with np.errstate(all="ignore"):
                return np.asarray(found.restore(results[number]), node.outputs[number].dtype.numpy)
        except UnimportableError:
            content = self._plan.part([step], step.outputs, {}).content
        try:
            names = network.format.reference_runtimes
            return self._runtimes.run(names, content, [[]], False)[0][0][number]
        except NoReferenceError:
            raise UnimportableError from None

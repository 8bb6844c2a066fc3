"""Answers for a step from npuvet's own arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from npuvet.bounds import Bounds
from npuvet.formats import kinds
from npuvet.formats.importing import ImportedStep, UnimportableError, Values, require
from npuvet.formats.network import Edge, Network
from npuvet.formats.steps import Step
from npuvet.ops import noise, reference
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.recurrent import Recurrent
from npuvet.precision import OutOfRangeError
from npuvet.reference import out_of_range
from npuvet.reference.answer import Answer, Plain, ReferenceOptions, Runs, Sizes
from npuvet.reference.cache import key_of
from npuvet.reference.noisy_runs import NoisyRuns
from npuvet.reference.translation import Translator, is_finite, is_same_batched
from npuvet.tensor import Array, Tensor

_FEWEST_BATCHED = 8  # inputs: a batch costs four more
_FEWEST_KEPT_TERMS = 128
_BLIND = 0.02  # a share of a typical value


def answer(
    network: Network,
    step: Step,
    operands: Mapping[Edge, Runs],
    constant: Values,
    count: int,
    options: ReferenceOptions,
    plains: Sequence[Plain] = (),
) -> Answer:
    """For `count` inputs, of which the `plains` may be known. Raises UnimportableError."""
    calculation = _Calculation(network, step, constant, options)
    known: dict[object, _Results] = {}  # inputs share what follows only from shapes
    reads_shape = step.family in kinds.READS_SHAPE
    each_input = [
        [
            {x: each[run][number] for x, each in operands.items()}
            for run in range(options.noisy_runs + 1)
        ]
        for number in range(count)
    ]
    every = calculation.stacked(each_input) if options.stacks else []
    if options.stacks and not (every or options.noisy_runs or options.bounded or step.is_shape):
        every = calculation.batched([plain for (plain,) in each_input])
    for number, runs in enumerate(() if every else each_input):
        key = tuple(x.shape if reads_shape else id(x) for run in runs for x in run.values())
        if key not in known:
            known[key] = calculation.results(runs, plains[number] if plains else None)
        every.append(known[key])
    return Answer(
        step=step,
        operands=operands,
        results={
            edge: list(zip(*(each.stored[place] for each in every), strict=True))
            for place, edge in enumerate(step.outputs)
        },
        exact=[each.exact for each in every],
        expected=[each.bounds for each in every] if all(each.bounds for each in every) else (),
        plains=[each.plain for each in every if each.plain],
    )


@dataclass(frozen=True)
class _Results:
    """Of one input, for each output."""

    exact: Sequence[Array]
    stored: Sequence[Sequence[Array]]  # in each run
    bounds: Sequence[Bounds] = ()
    plain: Plain | None = None


class _Calculation:
    def __init__(
        self, network: Network, step: Step, constant: Values, options: ReferenceOptions
    ) -> None:
        self._step, self._options = step, options
        self._translator = Translator(network, step, constant, clips=options.clips)
        self._arithmetic = replace(options.arithmetic, saturates=network.format.saturates)
        self._noisy = NoisyRuns(self._translator, options.arithmetic.precision)

    def stacked(self, each_input: Sequence[Sequence[Mapping[Edge, Array]]]) -> list[_Results]:
        """For a dense layer, whose time goes to reading its weights. They have no bounds."""
        step, count = self._step, len(each_input)
        if count < 2 or len(step.inputs) != 1 or step.family not in kinds.DENSE:
            return []
        (edge,) = step.inputs
        first = each_input[0][0][edge]
        shapes = [run[edge].shape for runs in each_input for run in runs]
        # With no noise to size for each input, their numbers of rows may differ.
        axis = 0 if len(set(shapes)) == 1 or self._options.noisy_runs else max(first.ndim - 2, 0)
        kept = {x if self._options.noisy_runs else (x[:axis], x[axis + 1 :]) for x in shapes}
        if len(kept) > 1:
            return []
        node, *others = self._translator.graph(each_input[0][0]).graph.nodes
        is_by_row = first.ndim > 1 and node.outputs[0].shape[:-1] == first.shape[:-1]
        has_rows = any(len(bias.shape) > 1 for bias in node.inputs[2:])
        is_dense = isinstance(node.op, FullyConnected) and node.inputs[0].data is first
        if others or has_rows or not (is_dense and is_by_row):
            return []
        runs = zip(*each_input, strict=True)
        joined = [{edge: np.concatenate([x[edge] for x in run], axis)} for run in runs]
        whole = self.results(joined, None, count if len(set(shapes)) == 1 else 1)
        ends = np.cumsum([runs[0][edge].shape[axis] for runs in each_input[:-1]])
        exact, *stored = (np.split(x, ends, axis) for x in (*whole.exact, *whole.stored[0]))
        return [_Results([exact[n]], [[run[n] for run in stored]]) for n in range(count)]

    def batched(self, each_input: Sequence[Mapping[Edge, Array]]) -> list[_Results]:
        """Plain values on many small inputs of one shape."""
        first = each_input[0]
        is_alike = all(
            x.shape == first[edge].shape for run in each_input for edge, x in run.items()
        )
        if len(each_input) < _FEWEST_BATCHED or not first or not is_alike:
            return []
        plain, values = self._translator.results(first)
        # `together` is content if each run gets what one near it should. These inputs are unlike.
        ops = [node.op for node in plain.graph.nodes]
        if not all(op.elementwise or (op.batches and len(first) == 1) for op in ops):
            return []
        if not (stacks := self._translator.together([first, *each_input], values)):
            return []
        for stack, alone in zip(stacks, self._translator.results(each_input[1])[1], strict=True):
            if not is_same_batched(stack[1], alone):
                return []
        types = [
            _as_stored(*x).dtype for x in zip(self._step.outputs, plain.graph.outputs, strict=True)
        ]
        pairs = list(zip(stacks, types, strict=True))
        require(all(dtype.is_float or is_finite(x) for x, dtype in pairs))
        stored = [noise.stored(x, dtype.numpy) for x, dtype in pairs]
        return [
            _Results(
                [plain.restore(x[n, ...]) for x in stacks],
                [[plain.restore(x[n, ...])] for x in stored],
            )
            for n in range(len(each_input))
        ]

    def results(
        self, runs: Sequence[Mapping[Edge, Array]], known: Plain | None, stacked: int = 1
    ) -> _Results:
        if known:
            return _Results((), self._noisy.stored(runs, known))
        step, (found, values) = self._step, self._translator.results(runs[0])
        if stacked > 1:
            (node,) = found.graph.nodes
            assert isinstance(node.op, FullyConnected)
            node = replace(node, op=replace(node.op, inputs_stacked=stacked))
            found = replace(found, graph=replace(found.graph, nodes=(node,)))
        outputs = list(map(_as_stored, step.outputs, found.graph.outputs))
        exact = list(map(found.restore, values))
        require(all(t.dtype.is_float or is_finite(x) for x, t in zip(exact, outputs, strict=True)))
        stored = [noise.stored(x, t.dtype.numpy) for x, t in zip(exact, outputs, strict=True)]
        if len(runs) == 1 and not self._options.bounded:
            return _Results(exact, [[x] for x in stored])
        bounds, sizes = self._allowed(runs[0], found, values)
        plain = Plain(found, values, stored, sizes)
        bounds = list(map(partial(_restored, found), outputs, bounds))
        return _Results(exact, self._noisy.stored(runs, plain), bounds, plain)

    def _allowed(
        self, operands: Mapping[Edge, Array], plain: ImportedStep, values: Sequence[Array]
    ) -> tuple[Sequence[Bounds], Callable[[], Sizes]]:
        """The bounds of each output, unless the precision cannot hold it, and its noise's size."""
        if bounds := self._kept_bounds(operands, plain):
            return bounds, partial(self._noise, plain, values, bounds)
        # Past the range of a precision narrower than the model's, stand-ins tell what holds.
        storage = self._arithmetic.precision.storage
        require(self._options.narrows)
        found, lowered = self._translator.results(
            operands, partial(out_of_range.lowered, storage=storage)
        )
        if not (bounds := self._bounds(found)):
            require(all(map(is_finite, values)))
            return (), lambda: [0.0] * len(values)
        # A device that turns a constant into an infinity, and 0 times that into NaN, is wrong.
        _, raised = self._translator.results(
            {e: out_of_range.raised(x, storage) for e, x in operands.items()}
        )
        sizes, whole = self._noise(found, lowered, bounds), []
        for number, (each, value) in enumerate(zip(bounds, values, strict=True)):
            is_same = each.hold(value)
            sizes[number] = np.where(is_same, sizes[number], 0)
            if not each.tensor.dtype.is_float:
                require(is_same.all() and all(map(is_finite, operands.values())))
                whole.append(each)
                continue
            # A result that the stand-ins change must be far out too, or it hangs on the device.
            is_far = storage.is_far(value) & (np.abs(lowered[number]) >= 2 * storage.least_far)
            is_open = ~(is_same | is_far) | np.isnan(raised[number])
            whole.append(out_of_range.completed(each, value, is_open, storage, saturates=True))
        return whole, lambda: sizes

    def _kept_bounds(self, operands: Mapping[Edge, Array], found: ImportedStep) -> Sequence[Bounds]:
        """Only those of a long sum take less time to read than to compute."""
        cache, (*_, node) = self._options.cache, found.graph.nodes
        if not cache or node.op.terms([x.shape for x in node.inputs]) < _FEWEST_KEPT_TERMS:
            return self._bounds(found)
        key = key_of(("bounds", self._step.operation.index, self._arithmetic), operands.values())
        ends = cache.arrays(key, lambda: [y for x in self._bounds(found) for y in (x.low, x.high)])
        return list(map(Bounds, found.graph.outputs, ends[::2], ends[1::2]))

    def _bounds(self, found: ImportedStep) -> Sequence[Bounds]:
        try:
            bounds = reference.bounds(found.graph, (), self._arithmetic)
        except OutOfRangeError:
            return ()
        except ValueError:  # as for the greatest of no values
            raise UnimportableError from None
        # Where the worst case of a long recurrence has grown past all use, a runtime says more.
        if isinstance(found.graph.nodes[-1].op, Recurrent):
            low, high = bounds[0].low, bounds[0].high
            width, size = np.median(high - low), np.median(np.abs(high + low))
            require(width <= size * _BLIND)
        return bounds

    def _noise(
        self, found: ImportedStep, values: Sequence[Array], bounds: Sequence[Bounds]
    ) -> Sizes:
        node, how = found.graph.nodes[-1], (self._arithmetic, self._options.tolerance)
        pairs = enumerate(zip(bounds, values, strict=True))
        return [noise.noise_size(node, place, each, value, *how) for place, (each, value) in pairs]


def _restored(found: ImportedStep, output: Tensor, bounds: Bounds) -> Bounds:
    return Bounds(output, bounds.low, bounds.high).laid_out(found.restore)


def _as_stored(edge: Edge, output: Tensor) -> Tensor:
    return replace(output, dtype=edge.dtype or output.dtype)

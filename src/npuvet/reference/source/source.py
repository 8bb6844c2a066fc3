"""A compiled model's inputs, and what its outputs are held to, from its source's reference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.formats.network import Edge, Network, Ports
from npuvet.formats.steps import Plan
from npuvet.judge import compare, verdict
from npuvet.judge.spread import Spread
from npuvet.precision import Precision
from npuvet.reference.answer import ReferenceOptions, Runs
from npuvet.reference.coverage import Coverage
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import Inputs, require_plain
from npuvet.reference.reference_pass import ReferencePass, Sample, batches
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.source import matching, remarks
from npuvet.reference.source.coarseness import CoarseSpread
from npuvet.reference.source.matching import Matching
from npuvet.reference.source.pair import End, Pair
from npuvet.reference.source.quantizer import QuantizedPass, Quantizer, Reach, Scheme, observe
from npuvet.suites import stimuli
from npuvet.suites.draw import Draw
from npuvet.tensor import Array

# Errors come in rare jumps, and so are pooled over many inputs, unless each is much work.
_MOST_INPUTS, _FEWEST_INPUTS, _WORK = 16, 4, 1 << 30


class _Intake(Ports):
    """Inputs to make values up for."""

    def __init__(self, inputs: Sequence[Edge]) -> None:
        self.inputs, self.outputs = inputs, ()


class Source:
    def __init__(
        self,
        compiled: Ports,
        source: Network,
        pairs: Mapping[str, str],
        runtimes: ReferenceRuntimes,
        bits: int | None = None,
    ) -> None:
        """Raises NpuvetError, with the option to give, where the two can be matched in two ways.

        `bits` is the width to which a float source was quantized, if the edges do not show it.
        """
        require_plain(compiled)
        require_plain(source)
        self._compiled, self._runtimes, self._plan = compiled, runtimes, Plan(source)
        wishes = matching.wishes(compiled, source, pairs)
        ends = [End.of(self._plan, edge) for edge in source.inputs]
        self._inputs = Matching("input", compiled.inputs, ends).pairs(wishes["input"])
        self._in_order = sorted(self._inputs, key=lambda pair: pair.place)
        if any(edge.free or edge.shape is None for edge in source.inputs):
            self._plan = Plan(source.sized([pair.source_shape for pair in self._in_order]))
        self._outputs = Matching("output", compiled.outputs, self._ends()).pairs(wishes["output"])
        self.quantizer = self._quantizer(bits)
        """How the source is taken to have been quantized, if it is float and the graph is not."""
        self._is_half = any(x.type == "float16" for x in (*compiled.inputs, *compiled.outputs))
        self._findings: list[str] = []

    @property
    def notes(self) -> Sequence[str]:
        """They are complete after `spreads`, which shows how coarse the judging is."""
        matched = remarks.matches(self._inputs, self._outputs, self._plan.network.outputs)
        return [*matched, *remarks.arithmetic(self.quantizer, self._is_half), *self._findings]

    def samples(self, inputs: Inputs) -> list[Sample]:
        """In the compiled model's own order, types and layout."""
        if inputs.files:
            return [each.arrays for each in loading.load(self._compiled, inputs, unbatch=True)]
        work = sum(operation.macs or 0 for operation in self._plan.network.operations)
        count = inputs.count or min(max(_WORK // max(work, 1), _FEWEST_INPUTS), _MOST_INPUTS)
        if count * sum(edge.bytes for edge in self._compiled.inputs) > loading.MOST_INPUT_BYTES:
            raise NpuvetError("the inputs would pass the limit of 4 GiB. Use a lower --count.")
        # A quantized edge tells the range of its values, which a float one leaves to a guess.
        edges = [_telling(pair) for pair in self._in_order]
        is_own = all(x is pair.source.edge for x, pair in zip(edges, self._in_order, strict=True))

        def compiled(made: Sequence[Sample]) -> list[Sample]:
            return [[x.to_compiled(y[x.place], edges[x.place]) for x in self._inputs] for y in made]

        intake = self._plan.network if is_own else _Intake(edges)
        shapes = [pair.source_shape for pair in self._in_order]
        # The first is white noise, which drives a network far past the ranges of its calibration.
        skipped = 1 if self.quantizer else 0
        made = stimuli.generate(
            intake, shapes, count + skipped, inputs.seed, lambda x: self._real(compiled(x))
        )
        return compiled(made[skipped:])

    def spreads(
        self, samples: Sequence[Sample], options: ReferenceOptions
    ) -> tuple[list[Spread], str]:
        """One for each compiled output, and why they cannot be trusted, if they cannot."""
        kind = CoarseSpread if self.quantizer else Spread
        spreads = [kind(pair.own, self._step(pair)) for pair in self._outputs]
        doubts: list[str] = []
        passes = self._quantized if self.quantizer else self._rounded
        for values in passes(samples, self._adjusted(options), doubts):
            for pair, spread in zip(self._outputs, spreads, strict=True):
                if not (runs := values.get(self._output(pair))):
                    doubts.append(f"the source gives {pair.source.edge.name} no values")
                elif any(x.size != pair.compiled.size for run in runs for x in run):
                    doubts.append(f"the size of {pair.source.edge.name} depends on its inputs")
                else:
                    _pool(pair, runs, spread, options.tolerance)
        self._findings = list(remarks.clipping(self._inputs, samples))
        if not doubts:
            self._findings += remarks.coarseness(spreads)
        return spreads, next(iter(doubts), "")

    def bounds(
        self, samples: Sequence[Sample], options: ReferenceOptions
    ) -> compare.Expected | None:
        """For each sample and compiled output, if the source is one op, conversions aside."""
        ends = [End.of(self._plan, x) for x in (*self._plan.network.inputs, *self._source_outputs)]
        steps = [x for x in self._plan.steps if x not in {end.conversion for end in ends}]
        inner = [end.inner for end in ends[len(self._inputs) :]]
        # An input that has to be rounded leaves its op no known operand.
        is_exact = all(x.is_alike or not x.source.inner.is_scaled for x in self._inputs)
        if self.quantizer or len(steps) != 1 or not is_exact or set(inner) - {*steps[0].outputs}:
            return None
        (step,), expected = steps, []
        for batch in batches(self._plan, samples, 1):
            forward = self._reference_pass(batch, replace(self._adjusted(options), noisy_runs=1))
            answer = next(answer for answer in forward if answer.step is step)
            # A runtime's answer may have no number in places, which bounds cannot say.
            is_finite = all(np.isfinite(x).all() for outputs in answer.exact for x in outputs)
            if answer.unjudged or not answer.expected or not is_finite:
                return None
            for each in answer.expected:
                held = (each[step.outputs.index(edge)] for edge in inner)
                expected.append(list(map(Pair.bounds, self._outputs, held)))
        return expected

    def reach(self, samples: Sequence[Sample]) -> verdict.Reach:
        coverage = Coverage(self._plan)
        for answer in self._reference_pass(samples[:1], ReferenceOptions()):
            coverage.add(answer, is_judged=not answer.unjudged)
        return replace(coverage.of_the_whole(), not_run=())

    @property
    def _source_outputs(self) -> list[Edge]:
        return list(map(self._output, self._outputs))

    def _output(self, pair: Pair) -> Edge:
        return self._plan.network.outputs[pair.place]

    def _ends(self) -> list[End]:
        """The source's outputs. Where their sizes follow from the inputs', a run tells them."""
        network = self._plan.network
        ends = [End.of(self._plan, edge) for edge in network.outputs]
        if all(x.shape is not None and x.type and not x.free for x in network.outputs):
            return ends
        ones = [np.ones(pair.shape, pair.own.type) for pair in self._inputs]
        forward = self._reference_pass([ones], ReferenceOptions())
        for _ in forward:
            pass
        for place, end in enumerate(ends):
            if end.edge in forward.values:
                ((array,),) = forward.values[end.edge]
                edge = replace(end.edge, shape=array.shape, type=array.dtype.name, free={})
                ends[place] = replace(end, edge=edge, inner=end.inner if end.conversion else edge)
        return ends

    def _quantizer(self, bits: int | None) -> Quantizer | None:
        if bits is not None and not 2 <= bits <= 16:
            raise NpuvetError("a graph is quantized to between 2 and 16 bits.")
        if any(x.is_scaled for step in self._plan.steps for x in (*step.inputs, *step.outputs)):
            if bits:
                raise NpuvetError("the source is quantized itself, and so tells its own widths.")
            return None
        edges = [pair.own for pair in (*self._inputs, *self._outputs)]
        edges = [x for x in edges if x.is_scaled and x.dtype and x.dtype.is_quantized]
        widths = [8 * np.dtype(edge.type).itemsize for edge in edges]
        return Quantizer(bits or min(widths), Scheme.of(edges)) if bits or widths else None

    def _adjusted(self, options: ReferenceOptions) -> ReferenceOptions:
        """A graph that takes or gives half floats has chosen that precision itself."""
        if not self._is_half or self.quantizer:
            return options
        return replace(options, arithmetic=replace(options.arithmetic, precision=Precision.FP16))

    def _step(self, pair: Pair) -> float:
        return self._plan.step_size(self._output(pair)) or max(pair.source.edge.scales, default=0)

    def _given(self, samples: Sequence[Sample], draw: Draw | None = None) -> list[Sample]:
        places = [self._inputs.index(pair) for pair in self._in_order]
        return [[self._inputs[n].to_source(x[n], draw) for n in places] for x in samples]

    def _reference_pass(
        self, samples: Sequence[Sample], options: ReferenceOptions
    ) -> ReferencePass:
        forward = ReferencePass(self._plan, self._given(samples), options, self._runtimes)
        if any(x.source.inner.is_scaled and not x.is_alike for x in self._inputs):
            noisy = [self._given(samples, Draw(f"input {n}")) for n in range(options.noisy_runs)]
            for place, edge in enumerate(self._plan.network.inputs):
                moved = [[sample[place] for sample in run] for run in noisy]
                forward.values[edge] = [forward.values[edge][0], *moved]
        return forward

    def _real(self, samples: Sequence[Sample]) -> list[list[Array]] | None:
        """The plain answers, as far as the compiled outputs can tell them apart."""
        forward, outputs = self._reference_pass(samples, ReferenceOptions()), self._source_outputs
        if any(answer.unjudged for answer in forward) or not set(outputs) <= set(forward.values):
            return None
        rows = zip(*(forward.values[edge][0] for edge in outputs), strict=True)
        return [list(map(_seen, self._outputs, row)) for row in rows]

    def _rounded(
        self, samples: Sequence[Sample], options: ReferenceOptions, doubts: list[str]
    ) -> Iterator[Mapping[Edge, Runs]]:
        """The outputs of each batch, for a graph that has the source's own arithmetic."""
        for batch in batches(self._plan, samples, options.noisy_runs):
            forward = self._reference_pass(batch, options)
            for _ in forward:
                pass
            doubts += filter(None, map(forward.doubtful.get, self._source_outputs))
            yield forward.values

    def _quantized(
        self, samples: Sequence[Sample], options: ReferenceOptions, doubts: list[str]
    ) -> Iterator[Mapping[Edge, Runs]]:
        """The same for one that a tool has quantized. Ranges are those of all batches."""
        assert self.quantizer is not None
        plan, plains = self._plan, []
        reaches: dict[Edge, Reach] = {}
        for batch in batches(plan, samples, 0):
            forward = self._reference_pass(batch, ReferenceOptions())
            causes = [observe(forward, plan, answer, reaches) for answer in forward]
            doubts += filter(None, (*map(forward.doubtful.get, self._source_outputs), *causes))
            plains.append((batch, forward.values))
        for batch, plain in plains if not doubts else ():
            how = plan, self._given(batch), self._runtimes, self.quantizer, reaches
            runs = [
                QuantizedPass(*how, run, options.tolerance).outputs()
                for run in range(options.noisy_runs)
            ]
            edges = (x for x in self._source_outputs if all(x in run for run in (plain, *runs)))
            yield {edge: [run[edge][0] for run in (plain, *runs)] for edge in edges}


def _telling(pair: Pair) -> Edge:
    known = (x for x in (pair.source.inner, pair.own) if x.is_scaled or "float" not in x.type)
    return next(known, pair.source.edge)


def _seen(pair: Pair, array: Array) -> Array:
    return pair.own.real(pair.to_compiled(array)) if array.size == pair.compiled.size else array


def _pool(pair: Pair, runs: Runs, spread: Spread, tolerance: float) -> None:
    for plain, *noisy in zip(*runs, strict=True):
        draw = Draw(f"output {pair.place} {len(spread.plain)}")
        spread.add(pair.to_compiled(plain), [pair.noisily(x, draw, tolerance) for x in noisy])

"""Takes one input through a generated graph: exactly, and then as sound devices might round.

It does for a Graph what a ReferencePass does for a model's file, with the same noise.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.bounds import Bounds
from npuvet.formats.network import Edge
from npuvet.graph import Graph, Node
from npuvet.judge.spread import Spread
from npuvet.judge.spread_limits import VALUE_LIMIT
from npuvet.ops import noise, reference
from npuvet.ops.conversion import Dequantize
from npuvet.ops.integer_products import IntegerProduct
from npuvet.ops.passthrough import Passthrough
from npuvet.precision import OutOfRangeError
from npuvet.reference.answer import ReferenceOptions
from npuvet.tensor import Array, Tensor, computable

# Another rounding moves a value by up to half a step. Just under that parts two operands that tie,
# and never takes two that are a step apart past each other.
_WITHIN_A_STEP = 0.45
_UNROUNDED = 4  # one noisy run in so many, when there are many, passes on what it need not round


class GraphPass:
    def __init__(self, graph: Graph, inputs: Sequence[Array], options: ReferenceOptions) -> None:
        """Raises OutOfRangeError here and later, if the precision cannot hold the values."""
        self.graph, self._options = graph, options
        self.held = reference.given(graph, inputs)
        """Each tensor with its values, where every op rounds to nearest."""
        self.exact: dict[Tensor, Array] = {}
        """Each result before it is rounded, in stored units."""
        self._bounds: dict[Tensor, Bounds] = {}
        with np.errstate(all="ignore"):
            for node in graph.nodes:
                results = node.op.exact([self.held[x] for x in node.inputs])
                for x, real in zip(node.outputs, results, strict=True):
                    self.exact[x] = exact = np.asarray(x.unrounded(np.asarray(real)))
                    self.held[x] = x.holding(noise.stored(exact, x.dtype.numpy))
        self._makers = {x: node for node in graph.nodes for x in node.outputs}
        # Devices differ in what an op makes of an overflow before it, or of a NaN.
        read = {x for node in graph.nodes for x in node.inputs}
        for x in (x for x in read & self._makers.keys() if not x.is_scaled):
            if x.dtype.format and not np.abs(self.exact[x]).max() <= x.dtype.format.largest:
                raise OutOfRangeError

    def bounds(self, result: Tensor) -> Bounds:
        """What its op alone may give, on operands that have been rounded to nearest."""
        if result not in self._bounds:
            node = self._makers[result]
            operands = [Bounds.known(self.held[x]) for x in node.inputs]
            with np.errstate(all="ignore"):
                found = reference.of_node(node, operands, self._options.arithmetic)
            self._bounds.update(zip(node.outputs, found, strict=True))
        return self._bounds[result]

    def blank_spread(self, output: Tensor) -> Spread:
        options, own, node = self._options, output.quantization, self._makers[output]
        edge = Edge(name=output.name, type=output.dtype.value, shape=output.shape)
        if output.is_scaled and not own.block:
            zero_points = own.zero_points or (own.zero_point,) * len(own.scales)
            edge = replace(edge, scales=own.scales, zero_points=zero_points, axis=own.axis)
        step = max(node.inputs[0].quantization.scales) * isinstance(node.op, Dequantize)
        narrowed = options.arithmetic.precision.storage if options.narrows else None
        sums = isinstance(node.op, IntegerProduct)
        return Spread(
            edge, step or float(bool(own.block)), narrowed, sums, options.arithmetic.saturates
        )

    def add_to(self, spreads: Mapping[int, Spread], options: ReferenceOptions) -> None:
        """Each is that of the output of this number."""
        outputs = [self.graph.outputs[number] for number in spreads]
        needed = set(outputs)
        for node in reversed(self.graph.nodes):
            needed.update(node.inputs if not needed.isdisjoint(node.outputs) else ())
        noisy: dict[Tensor, Array] = {}  # the runs of each tensor that noise has moved, stacked
        with np.errstate(all="ignore"):
            for number, node in enumerate(self.graph.nodes):
                if not needed.isdisjoint(node.outputs):
                    noisy.update(self._noisy(number, node, noisy, options))
            stored = {x: noise.stored(noisy[x], x.dtype.numpy) for x in outputs if x in noisy}
        for spread, x in zip(spreads.values(), outputs, strict=True):
            plain = self.held[x].values
            if x in stored:
                spread.add(plain, list(stored[x]))
            else:
                spread.add(plain, [plain] * options.noisy_runs, is_exact=True)

    def _noisy(
        self, number: int, node: Node, noisy: Mapping[Tensor, Array], options: ReferenceOptions
    ) -> dict[Tensor, Array]:
        count, arithmetic = options.noisy_runs, options.arithmetic
        held = replace(node, inputs=tuple(self.held[x] for x in node.inputs))
        is_moved = isinstance(node.op, Passthrough) and not options.narrows
        sizes = [
            0.0
            if x.is_whole or (is_moved and not x.is_scaled)
            else noise.noise_size(
                held, place, self.bounds(x), self.exact[x], arithmetic, options.tolerance
            )
            for place, x in enumerate(node.outputs)
        ]
        seeds = [f"{number} {run}" for run in range(count)]
        operands = {x: noisy[x] for x in node.inputs if x in noisy}
        precision = node.precision(arithmetic.precision)
        if share := noise.on_operands(node, precision):
            first = node.inputs[0]
            runs = operands.get(first, np.stack([self.held[first].values] * count))
            operands[first] = noise.perturbed(runs, share * np.abs(runs), runs.dtype, seeds)
        if node.op.jumps:
            operands = {x: self._nearer_a_jump(x, operands[x], n) for n, x in enumerate(operands)}
        if not operands and not any(map(np.any, sizes)):
            return {}

        gains = 1 + noise.gain(node, precision) * (-1.0) ** np.arange(count)
        results, found = self._results(node, operands, count), {}
        for x, runs, size in zip(node.outputs, results, sizes, strict=True):
            runs = runs * gains.reshape(-1, *[1] * len(x.shape)) if gains[0] != 1 else runs
            found[x] = (
                noise.stored(runs, x.dtype.numpy)
                if x.is_whole
                else noise.perturbed(runs, size, x.dtype.numpy, seeds)
            )
            if count > 2 * _UNROUNDED and x.is_scaled and not x.dtype.is_float:
                found[x] = computable(found[x]).astype(np.float64)
                found[x][::_UNROUNDED] = runs[::_UNROUNDED]
        return found

    def _nearer_a_jump(self, x: Tensor, runs: Array, number: int) -> Array:
        """The few runs must find each value that a sound device could take past a jump."""
        if x.is_whole:
            return runs
        if x.dtype.is_float:
            plain = self.held[x].real()
            return np.asarray(plain + VALUE_LIMIT * (x.real(runs) - plain))
        # A compiler may round an inner tensor to other steps, so its ties can go either way.
        signs = (-1.0) ** (number + np.arange(len(runs))).reshape(-1, *[1] * len(x.shape))
        return np.asarray(runs + _WITHIN_A_STEP * signs)

    def _results(self, node: Node, operands: Mapping[Tensor, Array], count: int) -> list[Array]:
        """For each output its runs, not yet rounded."""
        if not operands:
            return [np.stack([self.exact[x]] * count) for x in node.outputs]
        if node.op.elementwise and all(
            x.quantization.is_per_tensor for x in (*node.inputs, *node.outputs)
        ):
            (output,) = node.outputs

            def stacked(x: Tensor) -> Tensor:
                ones = [1] * (len(output.shape) - len(x.shape))
                return (
                    x.holding(operands[x].reshape(count, *ones, *x.shape))
                    if x in operands
                    else self.held[x]
                )

            return [output.unrounded(np.asarray(node.op.exact(list(map(stacked, node.inputs)))[0]))]
        runs = [
            node.op.exact(
                [
                    x.holding(operands[x][run, ...]) if x in operands else self.held[x]
                    for x in node.inputs
                ]
            )
            for run in range(count)
        ]
        every = zip(node.outputs, zip(*runs, strict=True), strict=True)
        return [
            x.unrounded(np.stack(each))
            if x.quantization.is_per_tensor
            else np.stack([x.unrounded(np.asarray(real)) for real in each])
            for x, each in every
        ]

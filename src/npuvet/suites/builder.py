"""Builds a case's graph and inputs, one fitted op at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npuvet.graph import Graph, Node, Op
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.space import UNSCALED_DATA, Data
from npuvet.ops.weight_types import WeightType, scales_for, stored_values
from npuvet.suites import fitting, patterns, unusual
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.draw import Draw
from npuvet.suites.ranges import Ranges, whole_levels
from npuvet.suites.recipe import Recipe, Zero
from npuvet.tensor import UNQUANTIZED, Array, DType, Quantization, Shape, Tensor, computable

_ATTEMPTS = 8
_DULL = 0.25  # liveliness below which a case could hardly fail


def build(
    name: str, recipe: Recipe, connect: Callable[[GraphBuilder], Sequence[Tensor]]
) -> BuiltCase:
    """The built case that `name` stands for.

    Data that leaves the outputs dull is drawn again. Where a recipe can only give a constant
    answer (inputs that are never positive, under a ReLU), plainer data stands in.
    """
    best, best_liveliness = None, -1.0
    for plainer in _ever_plainer(recipe):
        for attempt in range(_ATTEMPTS):
            builder = GraphBuilder(Draw(f"{name}#{attempt}"), plainer)
            with np.errstate(all="ignore"):
                outputs = connect(builder)
            if builder.liveliness >= 1:
                return builder.finish(outputs)
            if builder.liveliness > best_liveliness:
                best, best_liveliness = builder.finish(outputs), builder.liveliness
        if best_liveliness >= _DULL:
            break
    assert best is not None
    return best


def _ever_plainer(recipe: Recipe) -> Iterator[Recipe]:
    yield recipe
    if recipe.zero is not Zero.ANY:
        yield replace(recipe, zero=Zero.ANY)
    if recipe.data is not Data.UNIFORM:
        yield replace(recipe, zero=Zero.ANY, data=Data.UNIFORM)


class GraphBuilder:
    """The `Builder` that specs are given."""

    def __init__(self, draw: Draw, recipe: Recipe) -> None:
        self._draw = draw
        self._recipe = recipe
        self._inputs: list[Tensor] = []
        self._nodes: list[Node] = []
        # Each tensor's values on each run. For a result, only the sample that it was fitted to.
        self._values: dict[Tensor, list[Array]] = {}
        self._ranges = Ranges(draw, recipe)
        self.liveliness = 1.0

    def finish(self, outputs: Sequence[Tensor]) -> BuiltCase:
        runs = zip(*(self._values[tensor] for tensor in self._inputs), strict=True)
        graph = Graph(
            tuple(self._inputs), tuple(outputs), tuple(self._nodes), self._recipe.spelling
        )
        return BuiltCase(graph, tuple(runs))

    @property
    def dtype(self) -> DType:
        return self._recipe.dtype

    @property
    def has_reals(self) -> bool:
        return self.dtype.is_float or self._recipe.is_scaled(self.dtype)

    @property
    def random(self) -> Draw:
        return self._draw

    def operand(
        self,
        shape: Shape,
        *,
        terms: int = 1,
        combined: int = 1,
        activation: Activation = Activation.NONE,
        reach: float | None = None,
        gains: Sequence[float] = (1,),
        positive: bool = False,
        like: Tensor | None = None,
        constant: bool = False,
        dtype: DType | None = None,
        factors: int = 1,
        change: Callable[[Array], Array] | None = None,
        usual: bool = False,
        periods: Sequence[int] = (),
    ) -> Tensor:
        """With `periods`, an image repeats a square tile, of one of these sizes on each run."""
        recipe, ranges, dtype = self._recipe, self._ranges, dtype or self.dtype
        kind = Data.UNIFORM if usual else recipe.data
        is_scaled, is_bounded = recipe.is_scaled(dtype), reach is not None
        if kind in UNSCALED_DATA or not (is_scaled or dtype is DType.FLOAT32):
            terms = max(terms, combined)
        if dtype.is_float or is_scaled:
            levels = ranges.input_levels(dtype, like, positive, first=not self._values, data=kind)
            reach = (reach or ranges.input_reach(activation, terms)) * self._draw.choice(gains)
            step = ranges.input_step(dtype, levels, reach, activation, kind)
        else:
            levels, step = whole_levels(dtype, kind, terms, factors, reach, positive), 1
        quantization = Quantization((step,), levels.zero) if is_scaled else UNQUANTIZED

        arrays = []
        for run in range(1 if constant else recipe.runs):
            sharpen = dtype.is_float and terms > _long_sum(dtype) and run % 2
            data = Data.SPARSE if sharpen else kind
            drawn = (shape[0], periods[run], periods[run], shape[3]) if periods else shape
            values = patterns.inputs(self._draw, data, levels, drawn, terms, run + constant)
            values = np.maximum(values, levels.low) if positive else values
            values = values * step if dtype.is_float else values
            if data in UNSCALED_DATA and not is_scaled:
                values = unusual.among(
                    values, self._draw, data, dtype, terms, factors, is_bounded=is_bounded
                )
                values = np.abs(values) if positive and dtype.is_float else values
            values = change(np.asarray(values)) if change and not is_scaled else values
            values = _held(values, dtype)
            for axis in (2, 1) if periods else ():
                values = values.take(np.arange(shape[axis]) % periods[run], axis)
            arrays.append(values)
        return self._added(arrays, dtype, like.quantization if like else quantization, constant)

    def drawn(
        self,
        values: Callable[[int], Any],
        dtype: DType,
        *,
        constant: bool = False,
        quantization: Quantization = UNQUANTIZED,
    ) -> Tensor:
        arrays = [_held(values(run), dtype) for run in range(1 if constant else self._recipe.runs)]
        return self._added(arrays, dtype, quantization, constant)

    def constant(self, values: Any, dtype: DType | None = None) -> Tensor:
        return self.drawn(lambda _: values, dtype or self.dtype, constant=True)

    def _name(self, role: str, number: int) -> str:
        return f"{role}{number}"

    def _added(
        self, arrays: list[Array], dtype: DType, quantization: Quantization, constant: bool
    ) -> Tensor:
        name = self._name("constant", len(self._values))
        name = name if constant else self._name("input", len(self._inputs))
        tensor = Tensor(name, arrays[0].shape, dtype, quantization, arrays[0] if constant else None)
        self._values[tensor] = arrays * self._recipe.runs if constant else arrays
        if not constant:
            self._inputs.append(tensor)
        return tensor

    def weighted(
        self,
        op: DotProduct,
        x: Tensor,
        weights: Shape,
        *,
        bias: bool,
        reach: float | None = None,
        whole: bool = False,
        stored: WeightType | None = None,
    ) -> Tensor:
        recipe, number = self._recipe, len(self._nodes)
        channels = weights[op.channel_axis]
        terms = math.prod(weights) // channels
        if stored:
            return self._mixed(op, x, weights, bias, stored)
        levels = self._ranges.weight_levels(x, terms)
        values = patterns.weights(self._draw, recipe.data, levels, weights, op.channel_axis)
        dtype = x.dtype.weights
        values = values.astype(dtype.numpy, copy=False)
        quantization = Quantization((1.0,), levels.zero)
        kernel = Tensor(self._name("weights", number), weights, dtype, quantization, values)

        sample = np.concatenate(
            [run if whole else op.sample(run, weights) for run in self._values[x]]
        )
        sums = op.accumulate(x.holding(sample), kernel)
        offsets = np.zeros(channels)
        if bias:
            offsets = fitting.bias(self._draw, recipe, sums.reshape(-1, channels), op.activation)
            if x.dtype.bias is DType.INT32:
                offsets = fitting.within_int32(offsets, terms, x, values, levels, op.channel_axis)

        gains = fitting.channel_gains(self._draw, recipe, channels)
        real = (sums + offsets) * (x.quantization.scale * gains)
        step = self._ranges.weight_step(real, levels, op.activation, reach)
        if x.dtype.is_float:
            quantization, values = UNQUANTIZED, _held(computable(values) * np.float32(step), dtype)
            offsets = offsets * step
        else:
            scales = tuple((gains * step).astype(np.float32).tolist())
            axis = op.channel_axis if recipe.per_channel else 0
            quantization = Quantization(scales, levels.zero, axis)
        kernel = Tensor(kernel.name, weights, dtype, quantization, values)

        inputs = [x, kernel]
        if bias:
            inputs.append(op.bias(self._name("bias", number), x, kernel, offsets))
        runs = (real * step).reshape(recipe.runs, -1, *real.shape[1:])
        return self._results(op, inputs, [runs], x.quantization.scale * step)[0]

    def _mixed(
        self, op: DotProduct, x: Tensor, shape: Shape, bias: bool, stored: WeightType
    ) -> Tensor:
        """With weights of another type than goes with the input's."""
        values = _held(stored_values(self._draw, stored.dtype, shape), stored.dtype)
        axis = len(shape) - 1 if stored.block else op.channel_axis % len(shape)
        quantization = scales_for(self._draw, stored, shape, axis)
        return self._applied(op, x, self._added([values], stored.dtype, quantization, True), bias)

    def _applied(self, op: DotProduct, x: Tensor, weights: Tensor, bias: bool) -> Tensor:
        """With weights that are settled, and a new bias."""
        operands = [x, weights]
        if bias:
            plain = replace(op, activation=Activation.NONE)
            (sums,) = plain.exact([x.holding(self._values[x][0]), operands[1]])
            shares = self._draw.fractions(sums.shape[-1:]) - 0.5
            offsets = shares * fitting.power_of_two(float(np.abs(sums).max()) or 1) / 2
            if x.is_scaled:
                scales = np.array(weights.quantization.scales)
                offsets = np.rint(offsets / x.quantization.scale / scales)
            term = op.bias("", x, operands[1], offsets)
            operands.append(self._added([term.values], term.dtype, term.quantization, True))
        return self.apply(op, *operands)[0]

    def indices(self, size: int, shape: Shape) -> Tensor:
        places = self._draw.integers(0, size - 1, shape).astype(np.int32)
        tensor = Tensor(self._name("indices", len(self._nodes)), shape, DType.INT32, data=places)
        self._values[tensor] = [places] * self._recipe.runs
        return tensor

    def apply(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        plain = op
        if isinstance(op, FusedOp) and op.activation is not Activation.NONE:
            plain = replace(op, activation=Activation.NONE)
        runs = [
            plain.exact([x.holding(self._values[x][run]) for x in inputs])
            for run in range(self._recipe.runs)
        ]
        scales = [max(x.quantization.scales) for x in inputs if x.is_scaled]
        unit = math.prod(scales) if op.multiplies else max(scales, default=0)
        reals = [np.array(output) for output in zip(*runs, strict=True)]
        outputs = self._results(op, inputs, reals, unit)
        branches = {output for node in self._nodes for output in node.outputs}
        if outputs[0].is_scaled and op.cancels and op is plain and set(inputs) <= branches:
            # Branches that cancel leave a finer scale, which magnifies the doubt in each of them.
            self.liveliness = min(self.liveliness, 1.25 * outputs[0].quantization.scale / unit)
        return outputs

    def _results(
        self, op: Op, inputs: Sequence[Tensor], reals: Sequence[Array], unit: float
    ) -> tuple[Tensor, ...]:
        """Add a node, given each output's sample on each run from before the activation.

        `unit` is the real value of one unit of what the op rescales.
        """
        recipe, types = self._recipe, op.output_types(inputs, len(reals))
        activation = op.activation if isinstance(op, FusedOp) else Activation.NONE
        outputs, shapes = list[Tensor](), op.shapes([x.shape for x in inputs])
        for shape, real, dtype in zip(shapes, reals, types, strict=True):
            is_scaled = recipe.is_scaled(dtype) or op.scales_output
            fixed = op.output_quantization(inputs) if is_scaled else UNQUANTIZED
            quantization = fixed or fitting.output_quantization(
                self._draw, recipe, real, activation, unit
            )
            output = Tensor(self._name("result", len(self._values)), shape, dtype, quantization)
            stored = output.nearest(activation.apply(real))
            self._values[output] = list(stored)
            lively = fitting.liveliness(recipe, output, stored, activation, fitted=fixed is None)
            is_live = any(x.data is None for x in inputs)
            if is_live and (output.is_scaled or not outputs):
                self.liveliness = min(self.liveliness, lively)
            outputs.append(output)
        self._nodes.append(Node(op, tuple(inputs), tuple(outputs)))
        return tuple(outputs)


def _long_sum(dtype: DType) -> int:
    """The number of terms past which a float sum's allowance could hide a small fault."""
    return 128 if dtype.bits >= 32 else 16


def _held(values: Any, dtype: DType) -> Array:
    """Through float32, so that a narrower type gets the same values under any library."""
    if dtype.is_float and dtype.bits < 32:
        values = np.asarray(values, np.float32)
    return np.asarray(values).astype(dtype.numpy, copy=False)

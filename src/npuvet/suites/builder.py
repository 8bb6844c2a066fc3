"""Builds a case's graph and inputs, one fitted op at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from npuvet.graph import Graph, Node
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.dot_product import DotProduct
from npuvet.suites import fitting, patterns
from npuvet.suites.draw import Draw
from npuvet.suites.patterns import FLOAT_LEVELS, Data, Levels
from npuvet.suites.problem import Problem
from npuvet.suites.recipe import Recipe, Zero
from npuvet.tensor import UNQUANTIZED, Array, DType, Quantization, Shape, Tensor

_ATTEMPTS = 8
_DULL = 0.25  # liveliness below which a case could hardly fail
_SMALL = 3  # levels on each side of zero
_LONG_SUM = 128  # terms; past this a float sum's allowance could hide a small fault


def build(
    name: str, recipe: Recipe, connect: Callable[[GraphBuilder], Sequence[Tensor]]
) -> Problem:
    """The problem that `name` stands for.

    Data that leaves the outputs dull is drawn again. Where a recipe can only give a constant
    answer (inputs that are never positive, under a ReLU), plainer data stands in.
    """
    best, best_liveliness = None, -1.0
    any_zero = replace(recipe, zero=Zero.ANY)
    for plainer in (recipe, any_zero, replace(any_zero, data=Data.UNIFORM)):
        for attempt in range(_ATTEMPTS):
            builder = GraphBuilder(Draw(f"{name}#{attempt}"), plainer)
            outputs = connect(builder)
            if builder.liveliness >= 1:
                return builder.finish(outputs)
            if builder.liveliness > best_liveliness:
                best, best_liveliness = builder.finish(outputs), builder.liveliness
        if best_liveliness >= _DULL:
            break
    assert best is not None
    return best


class GraphBuilder:
    """The `Builder` that layers are given."""

    def __init__(self, draw: Draw, recipe: Recipe) -> None:
        self._draw = draw
        self._recipe = recipe
        self._inputs: list[Tensor] = []
        self._nodes: list[Node] = []
        # Each tensor's values on each run. For a result, only the sample that it was fitted to.
        self._values: dict[Tensor, list[Array]] = {}
        self._magnitude = 2.0 ** draw.choice(range(-3, 5))
        # Results mostly pass an activation's upper limit, and sometimes stay far below it.
        self._over_limit = draw.choice((1.3, 1.3, 1.6, 2.0, 0.3))
        self.liveliness = 1.0

    def finish(self, outputs: Sequence[Tensor]) -> Problem:
        runs = zip(*(self._values[tensor] for tensor in self._inputs), strict=True)
        return Problem(Graph(tuple(self._inputs), tuple(outputs), tuple(self._nodes)), tuple(runs))

    def operand(
        self,
        shape: Shape,
        *,
        terms: int = 1,
        activation: Activation = Activation.NONE,
        gain: float = 1,
        like: Tensor | None = None,
        constant: bool = False,
        periods: Sequence[int] = (),
    ) -> Tensor:
        """With `periods`, an image repeats a square tile, of one of these sizes on each run."""
        recipe, dtype = self._recipe, self._recipe.dtype
        levels = self._input_levels(like)
        reach = self._input_reach(activation, terms) * gain * self._draw.between(0.55, 1)
        step = fitting.scale(recipe, reach / levels.reach)
        if dtype.is_float and recipe.data is Data.SMALL:
            step = fitting.power_of_two(step) if _has_ceiling(activation) else 1
        quantization = UNQUANTIZED if dtype.is_float else Quantization((step,), levels.zero)

        arrays = []
        for run in range(1 if constant else recipe.runs):
            sharpen = dtype.is_float and terms > _LONG_SUM and run % 2
            data = Data.SPARSE if sharpen else recipe.data
            drawn = (shape[0], periods[run], periods[run], shape[3]) if periods else shape
            values = patterns.inputs(self._draw, data, levels, drawn, terms, run + constant)
            values = np.asarray(values * step if dtype.is_float else values, dtype.numpy)
            if periods:
                for axis in (2, 1):
                    values = values.take(np.arange(shape[axis]), axis, mode="wrap")
            arrays.append(values)

        tensor = Tensor(
            f"constant{len(self._values)}" if constant else f"input{len(self._inputs)}",
            shape,
            dtype,
            like.quantization if like else quantization,
            arrays[0] if constant else None,
        )
        self._values[tensor] = arrays * recipe.runs if constant else arrays
        if not constant:
            self._inputs.append(tensor)
        return tensor

    def weighted(
        self, op: DotProduct, x: Tensor, weights: Shape, *, bias: bool, gain: float | None = None
    ) -> Tensor:
        recipe, number = self._recipe, len(self._nodes)
        channels = weights[op.channel_axis]
        terms = math.prod(weights) // channels
        levels = self._weight_levels(x, terms)
        values = patterns.weights(self._draw, recipe.data, levels, weights, op.channel_axis)
        values = values.astype(x.dtype.numpy, copy=False)
        kernel = Tensor(f"weights{number}", weights, x.dtype, Quantization((1.0,), levels.zero))

        sample = np.concatenate([op.sample(run, weights) for run in self._values[x]])
        sums = op.accumulate(x.holding(sample), kernel.holding(values))
        offsets = np.zeros(channels)
        if bias:
            offsets = fitting.bias(self._draw, recipe, sums.reshape(-1, channels), op.activation)
            if not x.dtype.is_float:
                offsets = _within_int32(offsets, terms, x, values, levels, op.channel_axis)

        gains = fitting.channel_gains(self._draw, recipe, channels)
        real = (sums + offsets) * (x.quantization.scale * gains)
        step = self._weight_step(real, levels, op.activation, gain)
        if x.dtype.is_float:
            kernel = replace(kernel, quantization=UNQUANTIZED, data=values * np.float32(step))
            offsets = offsets * step
        else:
            scales = tuple((gains * step).astype(np.float32).tolist())
            axis = op.channel_axis if recipe.per_channel else 0
            quantization = Quantization(scales, levels.zero, axis)
            kernel = replace(kernel, quantization=quantization, data=values)

        inputs = [x, kernel, *([op.bias(f"bias{number}", x, kernel, offsets)] if bias else [])]
        runs = np.split(real * step, recipe.runs)
        return self._result(op, inputs, runs, x.quantization.scale * step)

    def apply(self, op: FusedOp, inputs: Sequence[Tensor]) -> Tensor:
        plain = replace(op, activation=Activation.NONE)
        runs = [
            plain.exact([x.holding(self._values[x][run]) for x in inputs])[0]
            for run in range(self._recipe.runs)
        ]
        coarsest = max(x.quantization.scale for x in inputs)
        return self._result(op, inputs, runs, coarsest)

    def _result(
        self, op: FusedOp, inputs: Sequence[Tensor], runs: Sequence[Array], coarsest_input: float
    ) -> Tensor:
        """Add a node, given a sample of its results on each run from before the activation."""
        recipe, activation, real = self._recipe, op.activation, np.stack(runs)
        quantization = UNQUANTIZED
        if not recipe.dtype.is_float:
            quantization = fitting.output_quantization(
                self._draw, recipe, real, activation, coarsest_input
            )
        (shape,) = op.shapes([x.shape for x in inputs])
        output = Tensor(f"result{len(self._nodes)}", shape, recipe.dtype, quantization)
        self._nodes.append(Node(op, tuple(inputs), (output,)))
        stored = output.nearest(activation.apply(real))
        self._values[output] = list(stored)
        self.liveliness = min(self.liveliness, _liveliness(recipe, output, stored, activation))
        return output

    def _input_levels(self, like: Tensor | None) -> Levels:
        recipe = self._recipe
        levels = FLOAT_LEVELS
        if not recipe.dtype.is_float:
            low, high = recipe.dtype.limits
            place = self._draw.choice((recipe.zero, Zero.ANY)) if self._values else recipe.zero
            fixed = {Zero.MIN: low, Zero.MAX: high, Zero.MID: (low + high + 1) // 2}
            zero = fixed.get(place, self._draw.choice(range(low + 1, high)))
            levels = Levels(low, high, like.quantization.zero_point if like else zero)
        return levels.within(_SMALL) if recipe.data is Data.SMALL else levels

    def _input_reach(self, activation: Activation, terms: int) -> float:
        """The real value of an input's farthest level."""
        data, is_float = self._recipe.data, self._recipe.dtype.is_float
        if _has_ceiling(activation):
            return self._result_reach(activation)
        if data is Data.TINY:
            return 2.0 ** (-90 if is_float else -20)
        if data is Data.HUGE:
            return 2.0**123 / terms if is_float else 2.0**20
        # Past what fp16 holds, by a sum of two.
        return 60000 if data is Data.PEAK and is_float else self._magnitude

    def _result_reach(self, activation: Activation) -> float:
        shrink = 2.0**-10 if self._recipe.data is Data.TINY else 1
        return activation.limits[1] * self._over_limit * self._recipe.data.overshoot * shrink

    def _weight_levels(self, x: Tensor, terms: int) -> Levels:
        if x.dtype.is_float:
            levels = FLOAT_LEVELS
        else:
            if x.dtype is DType.INT8:
                levels = Levels(-127, 127, 0)  # as TFLite's quantization specification has it
            else:
                usual, rare = (self._draw.choice(range(128 - n, 128 + n)) for n in (40, 128))
                levels = Levels(0, 255, self._draw.choice((usual, usual, usual, rare, 128, 0, 255)))
            reach = Levels(*x.dtype.limits, x.quantization.zero_point).reach
            levels = levels.within(fitting.INT32_MAX // (terms * reach))
        return levels.within(_SMALL) if self._recipe.data is Data.SMALL else levels

    def _weight_step(
        self, real: Array, levels: Levels, activation: Activation, gain: float | None
    ) -> float:
        """The real value of one level of the weights, given the results if that were 1."""
        recipe = self._recipe
        if _has_ceiling(activation):
            largest = float(max(real.max(), -real.min() / 8)) or 1
            step = self._result_reach(activation) / largest
        elif gain is not None:
            reach = 2 * self._magnitude * gain * self._draw.between(0.7, 1)
            step = reach / (float(max(real.max(), 0) - min(real.min(), 0)) or 1)
        else:
            step = self._draw.between(0.05, 1) / levels.reach
        if recipe.dtype.is_float:
            whole = recipe.data is Data.SMALL and not _has_ceiling(activation)
            return 1 if whole else fitting.power_of_two(step * 0.7)
        return fitting.scale(recipe, step)


def _has_ceiling(activation: Activation) -> bool:
    return math.isfinite(activation.limits[1])


def _within_int32(
    bias: Array, terms: int, x: Tensor, weights: Array, levels: Levels, axis: int
) -> Array:
    """The bias, cut so that no accumulator of a right device can overflow."""
    if terms * 255 * levels.reach + np.abs(bias).max() <= fitting.INT32_MAX:
        return bias
    others = tuple(other for other in range(weights.ndim) if other != axis)
    x_ends = np.array(x.dtype.limits) - x.quantization.zero_point
    weight_ends = np.array([weights.min(others), weights.max(others)], np.int64) - levels.zero
    corners = (terms * x_ends[:, None, None] * weight_ends).reshape(4, -1)
    return np.clip(
        bias, -fitting.INT32_MAX - corners.min(axis=0), fitting.INT32_MAX - corners.max(axis=0)
    )


def _liveliness(recipe: Recipe, output: Tensor, stored: Array, activation: Activation) -> float:
    """At least 1 if the outputs change between runs, span their range and escape the clamps."""
    if np.array_equal(stored[0], stored[1]):
        # Beside a big bias the inputs may rightly count for nothing.
        return 1 if recipe.data is Data.BIG_BIAS and stored.min() < stored.max() else 0
    floor, ceiling = output.nearest(np.array(activation.limits))
    free = np.count_nonzero((stored > floor) & (stored < ceiling)) / stored.size
    liveliness = free / 0.2 if recipe.data.overshoot == 1 else float(stored.min() < stored.max())
    if output.dtype.is_float:
        return float(liveliness)
    least, most = output.dtype.limits
    return float(min(liveliness, (int(stored.max()) - int(stored.min())) / (most - least) / 0.6))

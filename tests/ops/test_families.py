"""For each family of ops, a plausible wrong version is caught, and doubt is carried soundly."""

import re
from dataclasses import replace

import numpy as np
import pytest

from npuvet.bounds import Bounds
from npuvet.graph import Graph
from npuvet.judge import compare
from npuvet.ops import SPECS, binary, curves, movement, reduction, resize
from npuvet.ops.activation import Activation
from npuvet.precision import Arithmetic, Precision
from npuvet.suites.catalog import suite_cases

QUICK = suite_cases("quick")


def changed(**attributes):
    return lambda node, x: replace(node.op, **attributes).exact(x)


def as_op(op):
    return lambda node, x: op.exact(x)


def given(rearranged):
    return lambda node, x: node.op.exact(rearranged(*x))


def truncated(node, x):
    (output,), (real,) = node.outputs, node.op.exact(x)
    return [np.floor(real / output.quantization.scale) * output.quantization.scale]


def formula(function):
    return lambda node, x: [function(*(operand.real() for operand in x))]


def padded_with_stored_zero(node, x):
    pads = list(zip(node.op.before, node.op.after, strict=True))
    return [x[0].real(np.pad(x[0].data, pads))]


def last_of_equals(node, x):
    (axis,) = node.op.axes
    return [x[0].shape[axis] - 1.0 - np.flip(x[0].data, axis).argmax(axis)]


def tail_lost(node, x):
    """Of a long last axis, what is past a multiple of 16."""
    data, length = x[0].data.copy(), x[0].shape[-1]
    if length > 64:
        data[..., length - length % 16 :] = data.min()
    return node.op.exact([x[0].holding(data)])


def pad_folded_into_the_pool(node, x):
    if isinstance(node.op, movement.Pad):
        return [np.pad(x[0].real(), list(zip(node.op.before, node.op.after, strict=True)), "edge")]
    return node.op.exact(x)


def first_weights_cached():
    """A compiler that takes two constants of one shape for the same."""
    seen = {}

    def run(node, x):
        return node.op.exact([x[0], seen.setdefault(x[0].shape, x[1]), *x[2:]])

    return run


WRONG = {
    "transposed_conv2d/": given(lambda x, w, *b: [x, w.holding(w.data[:, ::-1, ::-1]), *b]),
    "grouped_conv2d/": given(lambda x, w, *b: [x.holding(np.roll(x.data, w.shape[3], 3)), w, *b]),
    "conv2d/int16": truncated,
    "batch_matmul/": given(lambda a, b: [a, b.holding(np.roll(b.data, 1, 0))]),
    "batch_matmul/int8": truncated,
    "sub/": given(lambda a, b: [b, a]),
    "mul/u?int8": given(
        lambda a, b: [replace(a, quantization=replace(a.quantization, zero_point=0)), b]
    ),
    "mul/int16": truncated,
    "minimum/": as_op(binary.Maximum()),
    "squared_difference/int8": truncated,
    "prelu/": given(lambda x, slope: [x, slope.holding(slope.data.ravel()[:1])]),
    "average_pool2d/": changed(count_pads=True),
    "average_pool2d/int8": truncated,
    "max_pool2d/": lambda node, x: [np.maximum(node.op.exact(x)[0], 0)],
    "max_pool2d/float32": changed(activation=Activation.NONE),
    "mean/": lambda node, x: [node.op.exact(x)[0] * 0.99],
    "sum/int16": truncated,
    "reduce_max/": lambda node, x: reduction.Mean(**vars(node.op)).exact(x),
    "reduce_max/u?int8": tail_lost,
    "arg_max/int8/input=400x": tail_lost,
    "arg_max/": last_of_equals,
    "softmax/": changed(beta=1),
    "softmax/int8": truncated,
    "logistic/": formula(lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    "logistic/int16": formula(lambda x: 1 / (1 + np.exp(-np.round(x * 256) / 256))),
    "tanh/float32": formula(lambda x: np.tanh(x).astype(np.float16).astype(float)),
    "hard_swish/": formula(lambda x: x / (1 + np.exp(-x))),
    "gelu/float32": as_op(curves.Gelu(approximate=True)),
    "rsqrt/float32": formula(lambda x: (1 + 2.0**-12) / np.sqrt(x)),
    "relu6/": changed(activation=Activation.RELU),
    "leaky_relu/": changed(alpha=0.2),
    "resize_bilinear/": changed(coordinates=resize.Coordinates.ASYMMETRIC),
    "resize_bilinear/uint8": truncated,
    "resize_nearest/": changed(nearest=resize.Nearest.ROUND_PREFER_FLOOR),
    "resize_nearest/int8/input=.x8x12x": changed(nearest=resize.Nearest.ROUND_PREFER_FLOOR),
    "concatenation/": given(lambda *parts: parts[::-1]),
    "pad/u?int8": padded_with_stored_zero,
    "transpose/int32": given(lambda x: [x.holding(x.data.astype(np.float32).astype(np.int32))]),
    "gather/": given(lambda x, places: [x, places.holding(places.data % 256)]),
    "depth_to_space/": changed(channels_first=True),
    "quantize/": truncated,
    "dequantize/": formula(lambda x: x.astype(np.float16).astype(float)),
    "pad_pool/": pad_folded_into_the_pool,
    "twin_layers/": first_weights_cached,
    "residual_block/int8": truncated,
    "inverted_bottleneck/int8": truncated,
    "squeeze_excite/int8": truncated,
    "attention/int8": lambda node, x: (
        changed(beta=0.8)(node, x) if hasattr(node.op, "beta") else node.op.exact(x)
    ),
}


def simulate(graph: Graph, inputs, compute):
    state = {x: x for x in graph.tensors} | {
        x: x.holding(data) for x, data in zip(graph.inputs, inputs, strict=True)
    }
    for node in graph.nodes:
        results = compute(node, [state[x] for x in node.inputs])
        for output, real in zip(node.outputs, results, strict=True):
            state[output] = output.holding(output.nearest(np.asarray(real)))
    return [state[output].data for output in graph.outputs]


def fails(case, compute):
    problem = case.build()
    actual = [simulate(problem.graph, inputs, compute) for inputs in problem.runs]
    expected = [problem.bounds(run, Arithmetic()) for run in range(len(actual))]
    assert compare.wrong_form(actual, expected) is None
    return compare.wrong_values(actual, expected, 0, problem.exact) is not None


def right(node, x):
    return node.op.exact(x)


@pytest.mark.parametrize("pattern", WRONG)
def test_a_wrong_version_is_caught_where_the_right_one_passes(pattern):
    def wrong():
        return WRONG[pattern]() if WRONG[pattern] is first_weights_cached else WRONG[pattern]

    caught = next((c for c in QUICK if re.match(pattern, c.id) and fails(c, wrong())), None)
    assert caught is not None
    assert not fails(caught, right)


def some_cases(op):
    return {
        case.recipe.dtype: case for case in QUICK if case.op == op and case.spec.work < 10**5
    }.values()


@pytest.mark.parametrize("op", SPECS)
def test_wider_arithmetic_admits_all_that_fp32_does(op):
    for case in some_cases(op):
        problem = case.build()
        tight = problem.bounds(0, Arithmetic())
        for arithmetic in (Arithmetic(Precision.BF16), Arithmetic(via_float=True)):
            for inner, outer in zip(tight, problem.bounds(0, arithmetic), strict=True):
                (low, high), (least, most) = inner.storable(), outer.storable()
                assert ((least <= low) & (high <= most)).all(), case.id


@pytest.mark.parametrize("op", SPECS)
def test_bounds_on_a_doubtful_input_hold_the_result_of_any_input_within_them(op):
    random = np.random.default_rng(0)
    for case in some_cases(op):
        problem = case.build()
        node = problem.graph.nodes[0]
        values = dict(zip(problem.graph.inputs, problem.runs[0], strict=True))
        operands = [x.holding(values.get(x, x.data)) for x in node.inputs]

        def doubtful(x):
            spread = np.abs(x.data) / 50.0 if x.dtype.is_float else 0.9
            below, above = random.random((2, *x.shape)) * spread
            return Bounds(x, np.asarray(x.data - below), np.asarray(x.data + above))

        ranges = [
            doubtful(x) if t in values else Bounds.known(x)
            for t, x in zip(node.inputs, operands, strict=True)
        ]
        every = node.op.bounds(ranges, node.outputs, Precision.FP32)
        for bounds, real in zip(every, node.op.exact(operands), strict=True):
            result = bounds.tensor.unrounded(real)
            noise = 1e-12 * np.abs(result)
            assert ((bounds.low <= result + noise) & (result - noise <= bounds.high)).all(), case.id


@pytest.mark.parametrize(
    "op", [name for name, kind in SPECS.items() if issubclass(kind, movement.MovementSpec)]
)
def test_data_movement_has_no_allowance(op):
    for case in some_cases(op):
        for bounds in case.build().bounds(0, Arithmetic(via_float=True)):
            assert np.array_equal(bounds.low, bounds.high)

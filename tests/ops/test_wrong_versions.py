"""`quick` catches plausible wrong versions of the ops of CNNs, and slight faults in every op."""

from dataclasses import replace

import numpy as np
import pytest

from npuvet.graph import Graph
from npuvet.judge import compare
from npuvet.ops import SPECS, binary, curves, movement, reduction, resize
from npuvet.ops.activation import Activation
from npuvet.ops.add import Add
from npuvet.ops.softmax import Softmax
from npuvet.ops.space import UNSCALED_DATA, Space
from npuvet.precision import Arithmetic
from npuvet.suites import design
from npuvet.tensor import DType
from tests.suites.listed import quick_of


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


def steps_of_one(node, x):
    """Each axis starts at the right place, and then goes on as if its stride were 1."""
    if node.op.drop or min(node.op.stride + node.op.begin) < 0:
        return node.op.exact(x)
    end = tuple(np.add(node.op.begin, node.outputs[0].shape))
    return replace(node.op, end=end, stride=(1,) * len(end)).exact(x)


def without_zero_point(x):
    return replace(x, quantization=replace(x.quantization, zero_point=0))


def only(kind, wrong):
    """In a block, one kind of op is wrong."""
    return lambda node, x: (wrong if isinstance(node.op, kind) else right)(node, x)


# Each wrong version, under the id of a case of `quick` that catches it. For a new one, write only
# the start of an id, such as "abs/int8", and the test will name a case.
WRONG = {
    "transposed_conv2d/int16/input=1x5x4x4/kernel=1x2/filters=2/stride=2x2": given(
        lambda x, w, *b: [x, w.holding(w.data[:, ::-1, ::-1]), *b]
    ),
    "grouped_conv2d/uint8/input=2x5x5x6/kernel=3x3/bias=no/filters=6/groups=3/zero=mid": given(
        lambda x, w, *b: [x.holding(np.roll(x.data, w.shape[3], 3)), w, *b]
    ),
    "conv2d/int16/input=1x8x10x3/kernel=1x1/bias=no/filters=2": truncated,
    "batch_matmul/uint8/a=2x1x17x7/b=3x7x16": given(
        lambda a, b: [a, b.holding(np.roll(b.data, 1, 0))]
    ),
    "batch_matmul/int8/a=3x4x8/b=8x16/data=offset/scales=pow2": truncated,
    "sub/uint8/a=scalar/b=4x6x7/data=clip": given(lambda a, b: [b, a]),
    "mul/int8/a=15/b=15/activation=relu6": given(lambda a, b: [without_zero_point(a), b]),
    "mul/int16/a=15/b=15": truncated,
    "minimum/int16/a=15/b=15": as_op(binary.Maximum()),
    "squared_difference/int8/a=scalar/b=4x6x2": truncated,
    "prelu/int16/a=4x2/b=2": given(lambda x, slope: [x, slope.holding(slope.data.ravel()[:1])]),
    "average_pool2d/float32/input=1x3x2x1/kernel=2x2/padding=same/runs=3": changed(count_pads=True),
    "average_pool2d/int8/input=1x7x7x19/kernel=7x7/stride=2x2": truncated,
    "max_pool2d/uint8/input=1x5x8x17/kernel=3x3": lambda node, x: [
        np.maximum(node.op.exact(x)[0], 0)
    ],
    "max_pool2d/float32/input=1x9x8x8/kernel=3x3/activation=relu6": changed(
        activation=Activation.NONE
    ),
    "mean/float32/input=3x4x5/axes=-1": lambda node, x: [node.op.exact(x)[0] * 0.99],
    "sum/int16/input=1x7x7x19/axes=1x2": truncated,
    "reduce_max/int16/input=9x13/axes=-1": lambda node, x: reduction.Mean(**vars(node.op)).exact(x),
    "reduce_max/uint8/input=1x7x7x130/axes=1x2": tail_lost,
    "arg_max/int8/input=400x131": tail_lost,
    "arg_max/int8/input=8x65": last_of_equals,
    "softmax/int8/input=8x2/reach=2.0/beta=0.5": changed(beta=1),
    "softmax/int8/input=5x3/reach=8.0": truncated,
    "logistic/int8/input=1x3x3x3/data=every": formula(lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    "logistic/int16/input=1x3x3x3/data=every": formula(
        lambda x: 1 / (1 + np.exp(-np.round(x * 256) / 256))
    ),
    "tanh/float32/input=1x3x3x3/data=every": formula(
        lambda x: np.tanh(x).astype(np.float16).astype(float)
    ),
    "hard_swish/int8/input=1x3x3x3/data=every": formula(lambda x: x / (1 + np.exp(-x))),
    "gelu/float32/input=3x89/data=every": as_op(curves.Gelu(approximate=True)),
    "rsqrt/float32/input=1x3x3x3/data=every": formula(lambda x: (1 + 2.0**-12) / np.sqrt(x)),
    "relu6/int16/input=1x33x31x5/reach=12.0/data=every": changed(activation=Activation.RELU),
    "leaky_relu/uint8/input=1x5x7x9/data=every": changed(alpha=0.2),
    "resize_bilinear/int8/input=1x9x8x1/size=4x5": changed(
        coordinates=resize.Coordinates.ASYMMETRIC
    ),
    "resize_bilinear/uint8/input=1x9x8x8/size=4x5": truncated,
    "resize_nearest/float32/input=2x8x12x17/size=4x3": changed(
        nearest=resize.Nearest.ROUND_PREFER_FLOOR
    ),
    "resize_nearest/int8/input=2x8x12x1/size=4x3/zero=max": changed(
        nearest=resize.Nearest.ROUND_PREFER_FLOOR
    ),
    "concatenation/int16/input=2x7x6/axis=1/parts=6x1": given(lambda *parts: parts[::-1]),
    "pad/int8/input=2x9x8/before=0x4x0/after=0x0x0": padded_with_stored_zero,
    "transpose/int32/input=5x7/order=1x0": given(
        lambda x: [x.holding(x.data.astype(np.float32).astype(np.int32))]
    ),
    "gather/int8/input=300x5/axis=0/indices=12": given(
        lambda x, places: [x, places.holding(places.data % 256)]
    ),
    "depth_to_space/int16/input=1x2x2x32/block=4": changed(channels_first=True),
    "quantize/uint8/input=3x89/data=far": truncated,
    "dequantize/int16/input=1x3x3x3/data=every": formula(
        lambda x: x.astype(np.float16).astype(float)
    ),
    "pad_pool/int8/input=1x4x4x8": pad_folded_into_the_pool,
    "twin_layers/int8/input=1x4x4x8": first_weights_cached,
    "residual_block/int8/input=1x5x6x4": truncated,
    "inverted_bottleneck/int8/input=1x5x6x4": truncated,
    "squeeze_excite/int8/input=2x6x3x3": truncated,
    "attention/int8/input=2x6x3x3": only(Softmax, changed(beta=0.8)),
    "depthwise_conv2d/int8/input=3x6x256x3/kernel=4x7": given(
        lambda x, w, *b: [x, w.holding(w.data[:, :, ::-1]), *b]
    ),
    "fully_connected/uint8/input=2x65/units=13": given(lambda x, w, *b: [x, w]),
    "add/int8/a=6x3/b=3": given(lambda a, b: [a, replace(b, quantization=a.quantization)]),
    "maximum/float32/a=15/b=15": formula(lambda a, b: np.maximum(np.maximum(a, b), 0)),
    "relu/int8/input=1x33x31x5/reach=1.0/data=every": lambda node, x: [
        x[0].real(np.maximum(x[0].data, 0))
    ],
    "split/int8/input=1x3x4x16/axis=3/parts=8x8": lambda node, x: (
        node.op.exact(x)[:1] * len(node.outputs)
    ),
    "reshape/int16/input=3x7/shape=21": lambda node, x: [
        x[0].real().reshape(node.op.shape, order="F")
    ],
    "slice/int8/input=6x40/begin=2x33/size=4x7": lambda node, x: [
        x[0].real()[tuple(map(slice, node.outputs[0].shape))]
    ],
    "strided_slice/int32/input=1x8x8x3/begin=0x0x1x0/end=1x8x8x3/stride=1x2x2x1": steps_of_one,
    "space_to_depth/int8/input=1x6x9x2/block=3": lambda node, x: [
        x[0].real().reshape(node.outputs[0].shape)
    ],
    "pad_conv/int8/input=2x6x3x3": only(movement.Pad, padded_with_stored_zero),
    "several_outputs/int16/input=1x4x4x8": changed(activation=Activation.RELU),
    "consumed_output/int8/input=1x5x6x4": only(Add, given(lambda a, b: [a, a])),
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
    built = case.build()
    actual = [simulate(built.graph, inputs, compute) for inputs in built.runs]
    expected = [built.bounds(run, Arithmetic()) for run in range(len(actual))]
    assert compare.wrong_form(actual, expected) is None
    return compare.wrong_values(actual, expected, 0, built.exact) is not None


def right(node, x):
    return node.op.exact(x)


def catches(case, wrong):
    return fails(case, wrong() if wrong is first_weights_cached else wrong)


@pytest.mark.parametrize("case_id", WRONG)
def test_a_wrong_version_is_caught_where_the_right_one_passes(case_id):
    cases = {case.id: case for case in quick_of(case_id.partition("/")[0])}
    if case_id not in cases or not catches(cases[case_id], WRONG[case_id]):
        start = "/".join(case_id.split("/")[:2])
        others = sorted((other for other in cases if other.startswith(start)), key=len)
        found = next((other for other in others if catches(cases[other], WRONG[case_id])), None)
        pytest.fail(f"store {found}, which catches it" if found else f"no {start} case catches it")
    assert not fails(cases[case_id], right)


def test_every_op_with_picked_cases_has_a_wrong_version():
    picked = {op for op, spec in SPECS.items() if isinstance(design.tried(spec), Space)}
    assert picked == {case_id.partition("/")[0] for case_id in WRONG}


def last_value_is_another(x):
    flat = x.ravel()
    others = flat[flat != flat[-1]]
    return np.append(flat[:-1], others[-1:] if others.size else flat[-1:]).reshape(x.shape)


def slightly_larger(x):
    return x * np.float32(1.001)


@pytest.mark.parametrize("op", SPECS)
def test_each_type_of_an_op_shows_one_wrong_value_and_float32_an_error_of_a_thousandth(op):
    def shows(case, change):
        built = case.build()
        with np.errstate(all="ignore"):
            sound = [simulate(built.graph, inputs, right) for inputs in built.runs]
        expected = built.every_bounds(Arithmetic())
        assert compare.wrong_values(sound, expected, 0, built.exact) is None, case.id
        actual = [[change(first), *others] for first, *others in sound]
        return compare.wrong_values(actual, expected, 0, built.exact)

    usual = (case for case in quick_of(op) if case.recipe.data not in UNSCALED_DATA)
    cases = sorted(usual, key=lambda case: case.spec.work)
    for dtype in SPECS[op].types if op != "fill" else ():  # whose values are all alike
        assert any(shows(x, last_value_is_another) for x in cases if x.recipe.dtype is dtype), dtype
    # A hybrid kernel may round its input to 8 bits.
    floats = (x for x in cases if x.recipe.dtype is DType.FLOAT32 and "hybrid" not in op)
    if (first := next(floats, None)) and first.build().graph.outputs[0].dtype is DType.FLOAT32:
        assert any(shows(case, slightly_larger) for case in (first, *floats))

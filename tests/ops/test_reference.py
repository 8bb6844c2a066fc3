"""The fast reference equals a naive one, and its bounds are as tight as they claim."""

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st

from npuvet.bounds import Bounds
from npuvet.ops import summation
from npuvet.ops.activation import Activation
from npuvet.ops.add import Add, AddSpec
from npuvet.ops.broadcast import Operands
from npuvet.ops.convolution import Conv, Conv2DSpec, DepthwiseConv, DepthwiseConv2DSpec
from npuvet.ops.fully_connected import FullyConnected, FullyConnectedSpec
from npuvet.ops.space import ARITHMETIC_DATA, Data
from npuvet.ops.window import Padding
from npuvet.precision import Arithmetic, OutOfRangeError, Precision
from npuvet.suites.case import OpCase
from npuvet.suites.recipe import Recipe
from npuvet.tensor import DType, Quantization, Tensor
from tests.ops import naive
from tests.tiers import IS_FULL

TYPES = (
    DType.UINT8,
    DType.INT8,
    DType.INT16,
    DType.UINT16,
    DType.FLOAT32,
)  # that its widths hold for
small = st.integers(1, 3)
pairs = st.tuples(small, small)
activations = st.sampled_from(Activation)


@st.composite
def convolutions(draw):
    choices = {
        "batch": draw(st.integers(1, 2)),
        "height": draw(st.integers(1, 6)),
        "width": draw(st.integers(1, 6)),
        "channels": draw(small),
        "kernel": draw(pairs),
        "stride": draw(pairs),
        "dilation": draw(pairs),
        "padding": draw(st.sampled_from(Padding)),
        "activation": draw(activations),
        "bias": draw(st.booleans()),
    }
    if draw(st.booleans()):
        return DepthwiseConv2DSpec.chosen(multiplier=draw(small), **choices)
    return Conv2DSpec.chosen(filters=draw(small), **choices)


dense_layers = st.builds(
    FullyConnectedSpec,
    input=st.tuples(small, small, st.sampled_from([1, 5, 300])),
    units=small,
    keep_dims=st.booleans(),
    activation=activations,
    bias=st.booleans(),
)
additions = st.builds(
    AddSpec,
    a=st.sampled_from([(), (4,), (3, 1), (2, 3, 4)]),
    b=st.sampled_from([(), (1, 4), (2, 1, 1), (2, 3, 4)]),
    operands=st.sampled_from([Operands.LIVE, Operands.CONSTANT_A, Operands.CONSTANT_B]),
    activation=activations,
)


@st.composite
def cases(draw):
    spec = draw(st.one_of(convolutions(), dense_layers, additions))
    dtype = draw(st.sampled_from([x for x in spec.types if x in TYPES]))
    per_channel = dtype is DType.INT8 and spec.weighted and draw(st.booleans())
    data, seed = draw(st.sampled_from([Data.EVERY, *ARITHMETIC_DATA])), draw(st.integers(0, 99))
    return OpCase(spec, Recipe(dtype=dtype, per_channel=per_channel, data=data, seed=seed))


def naive_result(built):
    """The real result of the first run, before the activation, and the size of its terms."""
    (node,) = built.graph.nodes
    given_inputs = dict(zip(built.graph.inputs, built.runs[0], strict=True))
    tensors = [x.holding(given_inputs.get(x, x.data)) for x in node.inputs]
    op, operands = node.op, [naive.rational(tensor) for tensor in tensors]
    if len(tensors) == 3 and not tensors[0].dtype.is_float:
        # A bias is in the accumulator's units. Its own float32 scale is only a rounded copy.
        x, weights, bias = tensors
        scales = [naive.Fraction(s) for s in weights.quantization.scales]
        operands[2] = (
            bias.data.astype(object) * np.array(scales) * naive.Fraction(x.quantization.scale)
        )

    def apply(x, other, bias=0):
        if isinstance(op, Add):
            return np.asarray(x + other, object)
        if isinstance(op, FullyConnected):
            return naive.fully_connected(x, other).reshape(node.outputs[0].shape) + bias
        same, depthwise = op.padding is Padding.SAME, isinstance(op, DepthwiseConv)
        return naive.convolution(x, other, op.stride, op.dilation, same, depthwise) + bias

    return apply(*operands), np.asarray(apply(*map(abs, operands)), float)


@settings(max_examples=250 if IS_FULL else 60)
@given(cases())
def test_exact_values_and_bounds_match_a_naive_reference(case):
    built = case.build()
    (node,), (output,) = built.graph.nodes, built.graph.outputs
    before, magnitude = naive_result(built)
    wanted = output.unrounded(np.asarray(naive.activate(before, node.op.activation), float))
    (exact,), (bounds,) = built.exact(0), built.bounds(0, Arithmetic())
    noise = 1e-13 * magnitude / output.quantization.scale + 1e-12 * (not output.dtype.is_float)

    assert exact.shape == bounds.low.shape == wanted.shape == output.shape
    assert (np.abs(exact - wanted) <= noise).all()
    assert ((bounds.low <= wanted + noise) & (wanted - noise <= bounds.high)).all()
    nearest, (low, high) = np.rint(wanted), bounds.storable()
    if output.dtype.is_float:
        terms = case.spec.terms + 2
        assert (high - low <= 2.01 * terms * 2.0**-23 * magnitude + 1e-30).all()
    else:
        assert ((low <= nearest) & (nearest <= high)).all()
        if not isinstance(node.op, Add):
            steps = np.abs(wanted - output.quantization.zero_point) + 1
            assert (np.maximum(high - wanted, wanted - low) <= 0.75 + steps * 2.0**-15).all()


@settings(max_examples=40)
@given(st.integers(1, 5000), st.sampled_from([1, 127, 255]), st.integers(0, 99))
def test_pieces_of_float32_lose_no_bit_of_the_largest_sums(length, largest, seed):
    random = np.random.default_rng(seed)
    x, weights = (largest - random.integers(0, 2, (3, length)) for _ in range(2))
    total = summation.Summation.exact_for(x, weights).product(x, weights)
    assert (total == x @ weights.T).all()


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(1, 9), st.integers(1, 60))
def test_tiles_cover_each_index_once_within_their_budget(shape, cost, budget):
    covered = np.zeros(shape, int)
    for tile in summation.tiles(tuple(shape), cost, budget):
        covered[tile] += 1
        assert covered[tile].size * cost <= max(budget, cost)
    assert (covered == 1).all()


def test_a_convolution_in_several_tiles_equals_an_integer_one():
    random = np.random.default_rng(0)
    x, weights = (
        random.integers(-255, 256, (2, 40, 50, 64)),
        random.integers(-255, 256, (3, 3, 3, 64)),
    )
    assert summation.TILE < 38 * 48 * 3 * 3 * 64
    total = Conv().contract(x, weights, summation.Summation.exact_for(x, weights))
    taps = (x[:, i : i + 38, j : j + 48] @ weights[:, i, j].T for i, j in np.ndindex(3, 3))
    assert (total == sum(taps)).all()


@settings(max_examples=60 if IS_FULL else 25)
@given(cases(), st.integers(0, 99))
def test_bounds_on_doubtful_inputs_hold_the_result_of_any_input_within_them(case, seed):
    built = case.build()
    (node,) = built.graph.nodes
    assume(node.inputs[0] in built.graph.inputs)
    values = dict(zip(built.graph.inputs, built.runs[0], strict=True))
    x, *rest = (tensor.holding(values.get(tensor, tensor.data)) for tensor in node.inputs)
    unit = np.abs(x.data).max() / 100 if x.dtype.is_float else 1
    below, above = np.random.default_rng(seed).integers(0, 3, (2, *x.shape)) * float(unit)
    doubtful = Bounds(x, np.asarray(x.data - below, float), np.asarray(x.data + above, float))

    (bounds,) = node.op.bounds([doubtful, *map(Bounds.known, rest)], node.outputs, Precision.FP32)
    result = node.outputs[0].unrounded(node.op.exact([x, *rest])[0])
    assert ((bounds.low <= result + 1e-9) & (result - 1e-9 <= bounds.high)).all()


def dense_bounds(x, weights, output, precision=Precision.FP32, activation=Activation.NONE):
    operands = [Bounds.known(x), Bounds.known(weights)]
    (bounds,) = FullyConnected(activation=activation).bounds(operands, [output], precision)
    return [end.ravel().tolist() for end in bounds.storable()]


def floats(*rows):
    return Tensor("", (), DType.FLOAT32).holding(np.array(rows, np.float32))


def int8(scale, *rows):
    return Tensor("", (), DType.INT8, Quantization((scale,), 0)).holding(np.array(rows, np.int8))


def test_an_integer_result_may_be_three_quarters_of_a_step_off_and_no_more():
    eighths = int8(1, [8], [9], [10], [12], [14], [15])
    assert dense_bounds(eighths, int8(1, [1]), int8(8)) == [[1, 1, 1, 1, 1, 2], [1, 1, 2, 2, 2, 2]]


def test_a_result_far_past_a_limit_must_equal_the_limit():
    x, relu6 = int8(1, [-100], [100]), Activation.RELU6
    assert dense_bounds(x, int8(1, [100]), int8(1)) == [[-128, 127], [-128, 127]]
    assert dense_bounds(x, int8(1, [100]), int8(0.25), activation=relu6) == [[0, 24], [0, 24]]


def test_small_whole_numbers_must_sum_exactly():
    assert dense_bounds(floats([1, -4, 3]), floats([2, 2, 4]), floats()) == [[6], [6]]


def test_whole_numbers_too_large_for_the_precision_may_round():
    (low,), (high,) = dense_bounds(floats([2048, 1]), floats([1, 1]), floats(), Precision.FP16)
    assert low < 2048 < 2050 < high


def test_a_sum_past_the_range_of_the_precision_cannot_be_judged():
    with pytest.raises(OutOfRangeError):
        dense_bounds(floats([60000, 60000]), floats([1, 1]), floats(), Precision.FP16)


def test_a_uint16_with_a_zero_point_of_0_keeps_its_top_bit():
    x = Tensor("x", (1, 1), DType.UINT16, Quantization((1.0,), 0), np.uint16([[60_000]]))
    assert FullyConnected().exact([x, x.holding(np.uint16([[2]]))])[0] == 120_000

"""More faults for the faulty compiler, written without sight of the generator of graphs."""

import itertools
import math

import numpy as np
from onnx import TensorProto, helper

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_LAYERS = ("Conv", "Gemm", "MatMul")
_POOLS = ("MaxPool", "AveragePool")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu")
_Q, _DQ = "QuantizeLinear", "DequantizeLinear"


def _attributes(node):
    values = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    return {name: value for name, value in values.items() if value != []}


def _operand(node, place):
    return node.input[place] if place < len(node.input) else ""


def _again(p, place, node, *inputs):
    """The op of `node` on other inputs, put before `place`."""
    return p.before(place, node.op_type, *inputs, **_attributes(node))


def _redirect(node, old, new):
    node.input[:] = [new if x == old else x for x in node.input]


def _known_shape(p, name):
    """Sizes and names of axes, or nothing if one is unknown."""
    shape = tuple(p.shape(name) or ())
    return () if None in shape else shape


def _is_by_channel(factor, rank):
    shape = (1,) * (rank - factor.ndim) + factor.shape
    return 1 < rank == len(shape) and factor.size == shape[1]


def _grid(p, node):
    """The scale and the zero point of a Q or DQ node, if they are constant and per tensor."""
    scale = p.constant(node.input[1])
    zero = p.constant(node.input[2]) if _operand(node, 2) else np.zeros(())
    if scale is None or zero is None or scale.size != 1 or scale.dtype != np.float32:
        return None
    if _attributes(node).get("block_size"):
        return None
    return scale.item(), zero.astype(np.float64).item()


# Algebra and constants.


def subtrahend_loses_its_brackets(p):
    """a - (b + c) becomes a - b + c, and a - (b - c) becomes a - b - c."""
    rewritten = set()  # Two in a row would undo each other.
    for inner, outer in p.chains(("Add", "Sub"), "Sub"):
        if inner.output[0] in rewritten:
            continue
        if outer.input[1] == inner.output[0] and p.type(outer.output[0]) in _FLOATS:
            head = p.before(outer, "Sub", outer.input[0], inner.input[0])
            p.become(outer, inner.op_type, head, inner.input[1])
            rewritten.add(outer.output[0])
            yield


def folded_factor_misses_the_bias(p):
    for layer, mul in p.chains(("Conv", "Gemm"), "Mul"):
        factor = p.constant(name := p.other(mul, layer))
        if factor is None or not _operand(layer, 2) or (factor == 1).all():
            continue
        if factor.size == 1 or _is_by_channel(factor, len(p.shape(layer.output[0]) or ())):
            product = _again(p, mul, layer, *layer.input[:2])
            bias = p.before(mul, "Sub", layer.output[0], product)
            p.become(mul, "Add", p.before(mul, "Mul", product, name), bias)
            yield


# Reordering.


def negative_factor_sinks_below_max_pool(p):
    for scaling, pool in p.chains(("Mul", "BatchNormalization"), ("MaxPool", "GlobalMaxPool")):
        x, name, *rest = scaling.input
        if scaling.op_type == "Mul" and p.constant(name) is None:
            x, name = name, x
        factor, is_single = p.constant(name), len(scaling.output) == len(pool.output) == 1
        if factor is None or not is_single or not p.are_alike(x, scaling.output[0]):
            continue
        if (factor < 0).any() and (rest or _is_by_channel(factor, len(p.shape(x)))):
            pooled = _again(p, pool, pool, x)
            p.become(pool, scaling.op_type, pooled, name, *rest, **_attributes(scaling))
            yield


def slice_rises_above_softmax(p):
    """Even if it cuts the axis that is normalized."""
    for softmax, cut in p.chains(("Softmax", "LogSoftmax"), "Slice"):
        whole, part = (_known_shape(p, x.output[0]) for x in (softmax, cut))
        axis = _attributes(softmax).get("axis", -1)
        if len(whole) == len(part) > max(axis, -axis - 1) and whole[axis] != part[axis]:
            early = _again(p, cut, cut, softmax.input[0], *cut.input[1:])
            p.become(cut, softmax.op_type, early, axis=axis)
            yield


# Fusions.


def norm_over_any_axes_is_a_layer_norm(p):
    """A spelled-out normalization is fused to one over the last axis."""
    opset = max((x.version for x in p.model.opset_import if x.domain in ("", "ai.onnx")), default=0)

    def last_mean(place, x):
        if opset < 18:
            return p.before(place, "ReduceMean", x, axes=[-1])
        return p.before(place, "ReduceMean", x, p.new(np.array([-1], np.int64)))

    kinds = ("ReduceMean", "Sub", ("Pow", "Mul"), "ReduceMean", "Add", "Sqrt", "Div")
    for mean, sub, _, variance, add, root, div in p.chains(*kinds):
        x = mean.input[0]
        is_norm = sub.input[0] == x and list(div.input) == [sub.output[0], root.output[0]]
        epsilon = p.constant(name := p.other(add, variance))
        if not is_norm or epsilon is None or epsilon.size != 1 or not p.are_alike(x, div.output[0]):
            continue
        if _known_shape(p, mean.output[0]) not in ((), (*p.shape(x)[:-1], 1)):
            centered = p.before(div, "Sub", x, last_mean(div, x))
            spread = last_mean(div, p.before(div, "Mul", centered, centered))
            deviation = p.before(div, "Sqrt", p.before(div, "Add", spread, name))
            p.become(div, "Div", centered, deviation)
            yield


def merged_siblings_share_an_activation(p):
    """Two layers on one input become a wider one, with the activation that one of them had."""
    for name, readers in list(p.readers.items()):
        layers = [x for x in readers if x.op_type in _LAYERS and x.input[0] == name]
        for first, second in itertools.permutations(layers, 2):
            own, others = p.readers[first.output[0]], p.readers[second.output[0]]
            if first.op_type != second.op_type or len(own) != 1:
                continue
            kind = own[0].op_type
            if kind in _ACTIVATIONS and all(x.op_type != kind for x in others):
                plain = _again(p, second, second, *second.input)
                p.become(second, kind, plain, **_attributes(own[0]))
                yield
                break


# Layouts.


def matmul_absorbs_a_transpose_of_batch_axes(p):
    """It becomes the flag for a transposed operand, which swaps only the last two axes."""
    for transpose, product in p.chains("Transpose", "MatMul"):
        x, result = transpose.input[0], transpose.output[0]
        rank = len(shape := _known_shape(p, x))
        order = _attributes(transpose).get("perm", list(reversed(range(rank))))
        if rank < 3 or len(order) != rank or rank - 1 != order[-2]:
            continue
        swap = [*range(rank - 2), rank - 1, rank - 2]
        lost = [order[n] for n in swap if shape[order[n]] != 1]
        if lost != sorted(lost):
            sizes = p.before(product, "Shape", result)
            sizes = p.before(product, "Gather", sizes, p.new(np.array(swap, np.int64)))
            stored = p.before(product, "Reshape", x, sizes)
            _redirect(product, result, p.before(product, "Transpose", stored, perm=swap))
            yield


def flatten_reads_channels_last(p):
    """The layout of a convolution or a pool is not restored before the axes are merged."""
    makers, views = ("Conv", *_POOLS), ("Flatten", "Reshape")
    for *_, last, view in (*p.chains(makers, views), *p.chains(makers, _ACTIVATIONS, views)):
        shape = _known_shape(p, x := last.output[0])
        is_mixed = len(shape) == 4 and shape[1] != 1 and shape[2:] != (1, 1)
        if is_mixed and 0 < len(p.shape(view.output[0]) or ()) < 4:
            stored = p.before(view, "Transpose", x, perm=[0, 2, 3, 1])
            view.input[0] = p.before(view, "Reshape", stored, p.before(view, "Shape", x))
            yield


# Quantization.


def fused_pad_ignores_the_zero_point(p):
    """A quantized Pad that is fused to the next window op fills in the integer 0."""
    windows = ("Conv", *_POOLS)
    chains = (*p.chains(_DQ, "Pad", windows), *p.chains(_DQ, "Pad", _Q, _DQ, windows))
    for source, pad, *_ in chains:
        grid = _grid(p, source)
        value = p.constant(pad.input[2]) if _operand(pad, 2) else np.zeros(())
        if not grid or not grid[1] or value is None or value.any():
            continue
        is_constant = _attributes(pad).get("mode", b"constant") == b"constant"
        is_float = p.type(pad.output[0]) == TensorProto.FLOAT
        if is_constant and is_float and pad.input[0] == source.output[0]:
            pad.input[:] = [*pad.input[:2], p.new(np.float32(-grid[0] * grid[1])), *pad.input[3:]]
            yield


def quantize_rises_above_a_fork(p):
    """It moves up through an op that keeps values, so the other branch gets its range too."""
    keepers = ("Relu", "Clip", "MaxPool", "Reshape", "Flatten", "Transpose", "Slice", "Gather")
    for keeper, quantize in p.chains(keepers, _Q):
        x, grid = keeper.input[0], _grid(p, quantize)
        if not grid or p.type(x) != TensorProto.FLOAT or (maker := p.makers.get(x)) is None:
            continue
        if maker.op_type == _DQ and _grid(p, maker) == grid:
            continue
        for reader in p.readers[x]:
            if reader is not keeper and x in reader.input and reader.op_type != "Shape":
                integers = _again(p, reader, quantize, x, *quantize.input[1:])
                _redirect(reader, x, p.before(reader, _DQ, integers, *quantize.input[1:]))
                yield


# Common subexpressions and buffers.


def twins_ignore_the_order_of_operands(p):
    seen = {}
    for (node,) in p.chains(("Sub", "Div", "Pow", "MatMul", "Concat", "Where")):
        key = (node.op_type, _attributes(node).get("axis"), *sorted(node.input))
        first = seen.setdefault(key, node)
        is_permuted = list(first.input) != list(node.input) and p.type(node.output[0]) in _FLOATS
        if is_permuted and p.are_alike(first.output[0], node.output[0]):
            p.become(node, "Identity", first.output[0])
            yield


def part_of_a_split_is_read_as_contiguous(p):
    """The parts are views into the buffer of the whole, and a layer ignores their strides."""
    for (split,) in p.chains("Split"):
        shapes = [_known_shape(p, x) for x in (split.input[0], *split.output)]
        if len(shapes) < 3 or not all(x and all(isinstance(n, int) for n in x) for x in shapes):
            continue
        if math.prod(shapes[0][: _attributes(split).get("axis", 0)]) == 1:
            continue
        ends = list(itertools.accumulate(map(math.prod, shapes[1:]), initial=0))
        for n, part in enumerate(split.output):
            for layer in (x for x in p.readers[part] if x.op_type in _LAYERS):
                everything, start, end, shape = (
                    p.new(np.array(x, np.int64))
                    for x in ([-1], [ends[n]], [ends[n + 1]], shapes[n + 1])
                )
                flat = p.before(layer, "Reshape", split.input[0], everything)
                run = p.before(layer, "Slice", flat, start, end)
                _redirect(layer, part, p.before(layer, "Reshape", run, shape))
                yield


FAULTS = [
    subtrahend_loses_its_brackets,
    folded_factor_misses_the_bias,
    negative_factor_sinks_below_max_pool,
    slice_rises_above_softmax,
    norm_over_any_axes_is_a_layer_norm,
    merged_siblings_share_an_activation,
    matmul_absorbs_a_transpose_of_batch_axes,
    flatten_reads_channels_last,
    fused_pad_ignores_the_zero_point,
    quantize_rises_above_a_fork,
    twins_ignore_the_order_of_operands,
    part_of_a_split_is_read_as_contiguous,
]

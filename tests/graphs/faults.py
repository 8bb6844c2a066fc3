"""Faults for the faulty compiler. No op is wrong alone: each needs the structure it looks for."""

import functools
import itertools

import numpy as np
import onnx
from onnx import helper

FAULTS = []

_UNARY = ("Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Exp", "Erf", "LeakyRelu")


def attribute(node, name, default=None):
    found = (helper.get_attribute_value(x) for x in node.attribute if x.name == name)
    return next(found, default)


def fault(function):
    """It rewrites a program, and yields once for each place where it does."""
    FAULTS.append(function)
    return function


def _is_zero_pad(pad):
    return attribute(pad, "mode", b"constant") == b"constant" and len(pad.input) == 2


def _folded_pad(p, pad, pool):
    pads = p.constant(pad.input[1])
    if not _is_zero_pad(pad) or pads is None or pads.size != 8 or attribute(pool, "auto_pad"):
        return False
    total = pads[[2, 3, 6, 7]] + attribute(pool, "pads")
    is_inside = (total < np.tile(attribute(pool, "kernel_shape"), 2)).all() and pads.min() >= 0
    if pads[[0, 1, 4, 5]].any() or not is_inside or attribute(pool, "ceil_mode"):
        return False
    pool.input[0] = pad.input[0]
    next(x for x in pool.attribute if x.name == "pads").ints[:] = total.tolist()
    return True


# Fusions that match too eagerly.


@fault
def pad_into_max_pool(p):
    yield from (1 for chain in p.chains("Pad", "MaxPool") if _folded_pad(p, *chain))


@fault
def pad_into_average_pool(p):
    yield from (1 for chain in p.chains("Pad", "AveragePool") if _folded_pad(p, *chain))


@fault
def any_pad_into_conv(p):
    for pad, conv in p.chains("Pad", "Conv"):
        if not _is_zero_pad(pad) and len(pad.input) < 4:
            conv.input[0] = p.before(conv, "Pad", *pad.input[:2])
            yield


@fault
def shift_into_padded_conv(p):
    for add, conv in p.chains("Add", "Conv"):
        shift, pads = p.constant(add.input[1]), attribute(conv, "pads", [])
        if shift is not None and shift.shape[2:] in ((), (1, 1)) and len(pads) == 4 and any(pads):
            sizes = p.new([0, 0, *pads[:2], 0, 0, *pads[2:]])
            conv.input[0] = p.before(
                conv, "Add", p.before(conv, "Pad", add.input[0], sizes), add.input[1]
            )
            next(x for x in conv.attribute if x.name == "pads").ints[:] = [0] * 4
            yield


@fault
def any_factor_into_conv(p):
    for conv, mul in p.chains("Conv", "Mul"):
        factor = p.constant(p.other(mul, conv))
        if factor is not None and factor.ndim == 4 and factor[0, 0].size > 1:
            by_channel = np.broadcast_to(factor[:, :, :1, :1], factor.shape)
            p.become(mul, "Mul", conv.output[0], p.new(by_channel))
            yield


@fault
def batch_norm_drops_conv_bias(p):
    for conv, _ in p.chains("Conv", "BatchNormalization"):
        if len(conv.input) > 2:
            del conv.input[2]
            yield


@fault
def activation_before_the_residual(p):
    for conv, add, relu in p.chains("Conv", "Add", "Relu"):
        if p.constant(other := p.other(add, conv)) is None:
            p.become(relu, "Add", p.before(relu, "Relu", conv.output[0]), other)
            yield


@fault
def any_addend_is_a_bias(p):
    for product, add in p.chains(("MatMul", "Gemm"), "Add"):
        other = p.other(add, product)
        if len(shape := p.shape(other) or ()) > 1 and shape[-2] != 1:
            first = p.before(add, "Gather", other, p.new([0]), axis=-2)
            spread = p.before(add, "Expand", first, p.before(add, "Shape", other))
            p.become(add, "Add", product.output[0], spread)
            yield


@fault
def divisor_becomes_the_matmuls_factor(p):
    for product, div in p.chains("MatMul", "Div"):
        if (number := p.constant(div.input[1])) is not None and number.size == 1:
            p.become(div, "Mul", product.output[0], div.input[1])
            yield


@fault
def silu_of_any_operand(p):
    for gate, mul in p.chains("Sigmoid", "Mul"):
        if (x := p.other(mul, gate)) != gate.input[0] and p.are_alike(x, gate.input[0]):
            p.become(mul, "Mul", x, p.before(mul, "Sigmoid", x))
            yield


@fault
def gelu_with_any_addend(p):
    for erf, add, _ in p.chains("Erf", "Add", "Mul"):
        number = p.constant(p.other(add, erf))
        if number is not None and number.size == 1 and number != 1:
            p.become(add, "Add", erf.output[0], p.new(np.ones_like(number)))
            yield


@fault
def norm_with_the_usual_epsilon(p):
    for mean, add, _ in p.chains("ReduceMean", "Add", "Sqrt"):
        if (number := p.constant(p.other(add, mean))) is not None:
            p.become(add, "Add", mean.output[0], p.new(np.full_like(number, 1e-5)))
            yield


@fault
def clip_swallows_relu(p):
    for relu, clip in p.chains("Relu", "Clip"):
        clip.input[0] = relu.input[0]
        yield


@fault
def second_clip_wins(p):
    for first, second in p.chains("Clip", "Clip"):
        second.input[0] = first.input[0]
        yield


@fault
def not_before_where_is_dropped(p):
    for negation, where in p.chains("Not", "Where"):
        where.input[0] = negation.input[0]
        yield


@fault
def casts_there_and_back_are_dropped(p):
    for first, second in p.chains("Cast", "Cast"):
        if p.type(first.input[0]) == attribute(second, "to"):
            p.become(second, "Identity", first.input[0])
            yield


@fault
def requantizing_is_dropped(p):
    """The second scale is read on the first one's integers."""
    for first, _, second in p.chains("QuantizeLinear", "DequantizeLinear", "QuantizeLinear"):
        if p.type(first.output[0]) == p.type(second.output[0]):
            p.become(second, "Identity", first.output[0])
            yield


@fault
def relu_after_a_quantized_add_is_dropped(p):
    for *_, relu in p.chains("Add", "QuantizeLinear", "DequantizeLinear", "Relu"):
        p.become(relu, "Identity", relu.input[0])
        yield


# Layout passes.


@fault
def transposes_compose_backward(p):
    for first, second in p.chains("Transpose", "Transpose"):
        a, b = attribute(first, "perm"), attribute(second, "perm")
        if a and b:
            p.become(second, "Transpose", first.input[0], perm=[b[n] for n in a])
            yield


@fault
def transpose_passes_softmax(p):
    for transpose, softmax in p.chains("Transpose", "Softmax"):
        if order := attribute(transpose, "perm"):
            axis = attribute(softmax, "axis", -1)
            early = p.before(softmax, "Softmax", transpose.input[0], axis=axis)
            p.become(softmax, "Transpose", early, perm=order)
            yield


@fault
def transpose_passes_pad(p):
    for transpose, pad in p.chains("Transpose", "Pad"):
        if (order := attribute(transpose, "perm")) and _is_zero_pad(pad):
            p.become(
                pad, "Transpose", p.before(pad, "Pad", transpose.input[0], pad.input[1]), perm=order
            )
            yield


@fault
def reshape_absorbs_transpose(p):
    for transpose, reshape in p.chains("Transpose", "Reshape"):
        if p.constant(reshape.input[1]).all():
            reshape.input[0] = transpose.input[0]
            yield


@fault
def slice_of_a_slice_starts_anew(p):
    for first, second in p.chains("Slice", "Slice"):
        if all(p.constant(x.input[1]).min() >= 0 for x in (first, second)):
            second.input[0] = first.input[0]
            yield


@fault
def nested_concat_goes_first(p):
    for inner, outer in p.chains("Concat", "Concat"):
        if outer.input[0] != inner.output[0]:
            outer.input.remove(inner.output[0])
            outer.input.insert(0, inner.output[0])
            yield


@fault
def concat_undoes_any_split(p):
    for split, concat in p.chains("Split", "Concat"):
        if len(parts := [x for x in concat.input if x in split.output]) > 1:
            ordered = iter(sorted(parts, key=list(split.output).index))
            concat.input[:] = [next(ordered) if x in parts else x for x in concat.input]
            yield


# Common subexpressions and constants.


@fault
def twins_ignore_attributes(p):
    for readers in list(p.readers.values()):
        for first, second in itertools.pairwise(readers):
            is_twin = first.op_type == second.op_type and list(first.input) == list(second.input)
            is_single = len(first.output) == len(second.output) == 1
            if is_twin and is_single and p.are_alike(first.output[0], second.output[0]):
                p.become(second, "Identity", first.output[0])
                yield


@fault
def shared_weights_are_packed_twice(p):
    for name, readers in list(p.readers.items()):
        layers = [x for x in readers if x.op_type in ("Conv", "Gemm") and x.input[1] == name]
        if len(layers) > 1 and (weights := p.constant(name)) is not None:
            layers[1].input[1] = p.new(weights[::-1])
            yield


@fault
def constants_are_folded_in_float16(p):
    for (node,) in p.chains((*_UNARY, "Mul", "Add", "Softmax")):
        first, *others = map(p.constant, node.input)
        if all(x is not None and x.dtype == np.float32 for x in (first, *others)):
            node.input[0] = p.new(first.astype(np.float16).astype(np.float32))
            yield


# Buffers.


@fault
def fused_relu_overwrites_an_output(p):
    def hook(place, _, outputs):
        outputs[place] = np.maximum(outputs[place], 0)

    for layer, _ in p.chains(("Conv", "Gemm", "MatMul"), "Relu"):
        if layer.output[0] in p.outputs:
            p.hooks.append(functools.partial(hook, p.outputs.index(layer.output[0])))
            yield


@fault
def in_place_despite_a_later_reader(p):
    for name, (first, *later) in [x for x in p.readers.items() if x[1] and x[0] in p.makers]:
        if first.op_type in _UNARY and later and p.are_alike(name, first.output[0]):
            later[-1].input[:] = [first.output[0] if x == name else x for x in later[-1].input]
            yield


@fault
def freed_after_three_readers(p):
    for name, readers in list(p.readers.items()):
        if name in p.makers and len(readers) > 3 and p.type(name) == onnx.TensorProto.FLOAT:
            lost = p.before(readers[3], "Sub", name, name)
            readers[3].input[:] = [lost if x == name else x for x in readers[3].input]
            yield


@fault
def unused_part_takes_the_next_ones_place(p):
    for (split,) in p.chains("Split"):
        first, second, *_ = [*split.output, None]
        if (
            second
            and not p.readers[first]
            and first not in p.outputs
            and p.are_alike(first, second)
        ):
            split.output[:2] = second, first
            yield


@fault
def unused_input_clears_the_first_output(p):
    if any(not p.readers[x.name] for x in p.graph.input):
        p.hooks.append(lambda _, outputs: outputs[0].fill(0))
        yield


@fault
def outputs_come_in_the_order_made(p):
    made = sorted(p.outputs, key=list(p.makers).index)
    if len(made) == 2 and made != p.outputs and p.are_alike(*made):
        p.hooks.append(lambda _, outputs: outputs.reverse())
        yield


# Free axes.


def _has_free_axes(p):
    return any(not isinstance(size, int) for x in p.graph.input for size in p.shape(x.name) or ())


@fault
def inner_buffer_does_not_grow(p):
    def hook(earlier, outputs):
        if earlier and outputs[0].size > max(x[0].size for x in earlier):
            outputs[0].reshape(-1)[earlier[0][0].size :] = 0

    if _has_free_axes(p) and p.chains("Mul", "Add"):
        p.hooks.append(hook)
        yield


@fault
def plan_of_a_returning_shape_is_stale(p):
    def hook(earlier, outputs):
        shapes = [x[0].shape for x in earlier]
        if outputs[0].shape in shapes[:-1] and outputs[0].shape != shapes[-1]:
            outputs[0] = earlier[shapes.index(outputs[0].shape)][0]

    if _has_free_axes(p) and p.chains("Transpose", ("Softmax", "ReduceSum", "ReduceMean")):
        p.hooks.append(hook)
        yield

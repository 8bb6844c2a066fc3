"""Models of one op, and plain integer arithmetic to hold their references to."""

import itertools

import numpy as np

from npuvet.formats.xmodel.reader import XModel
from tests.xmodel.writer import Subgraph, encode

RAMP = np.arange(-128, 128).reshape(1, 16, 16, 1)


def noise(*shape, seed=0):
    return np.random.RandomState(seed + len(shape) + sum(shape)).randint(-128, 128, shape)


def rounded(whole, shift):
    """To the nearest, halves upwards, and saturated."""
    whole = np.asarray(whole, np.int64)
    return np.clip(
        (whole + (1 << shift >> 1)) >> shift if shift > 0 else whole << -shift, -128, 127
    )


def patches(x, kernel, stride=(1, 1), pad=(0, 0, 0, 0), dilation=(1, 1), fill=0):
    """[row, column, tap row, tap column, channel], for attributes in the file's order."""
    (wide, tall), (left, right, top, bottom) = kernel, pad
    x = np.pad(x[0], [(top, bottom), (left, right), (0, 0)], constant_values=fill)
    height, width = (tall - 1) * dilation[1] + 1, (wide - 1) * dilation[0] + 1
    rows = range(0, x.shape[0] - height + 1, stride[1])
    columns = range(0, x.shape[1] - width + 1, stride[0])
    cut = [
        x[row : row + height : dilation[1], column : column + width : dilation[0]]
        for row, column in itertools.product(rows, columns)
    ]
    return np.reshape(cut, (len(rows), len(columns), tall, wide, -1))


def part_of(kind, inputs, shape, fix_point, constants=None, **attributes):
    """Inputs and constants are pairs of values and a fix point."""
    user, dpu = Subgraph("user", {"device": "USER"}), Subgraph("dpu", {"device": "DPU"})
    operands = [user.data(f"x{n}", x.shape, point) for n, (x, point) in enumerate(inputs)]
    held = {name: dpu.constant(name, *pair) for name, pair in (constants or {}).items()}
    dpu.add("y", kind, shape, *operands, fix_point=fix_point, **held, **attributes)
    (part,) = XModel(encode(user, dpu)).parts({})
    return part


def require_compiled(kind, inputs, expected, fix_point, constants=None, **attributes):
    """Gives what is unconfirmed in it."""
    exact = part_of(kind, inputs, expected.shape, fix_point, constants, **attributes).exact(None)
    return _require(exact, inputs, expected)


def source_exact(build, inputs, shape, fix_point):
    """`build` takes a graph and its quantized inputs, and gives the op to round last."""
    graph = Subgraph()
    operands = [
        graph.fix(f"x{n}", graph.data(f"float{n}", x.shape), point)
        for n, (x, point) in enumerate(inputs)
    ]
    graph.fix("y(pass)", build(graph, *operands), fix_point)
    return part_of("opaque", inputs, shape, fix_point).exact(XModel(encode(graph)))


def require_source(build, inputs, expected, fix_point):
    return _require(source_exact(build, inputs, expected.shape, fix_point), inputs, expected)


def quantized(graph, name, values, fix_point):
    return graph.fix(name, graph.constant(f"{name}_float", values / 2**fix_point), fix_point)


def _require(exact, inputs, expected):
    assert len(np.unique(expected)) >= min(expected.size // 2, 8), "the case must be able to fail"
    (output,) = exact.outputs([x.astype(np.int8) for x, _ in inputs])
    assert output.dtype == np.int8
    assert output.tolist() == expected.tolist()
    return exact.unconfirmed

"""Which of the source's inputs and outputs each compiled one is, and when the user is asked."""

import re
import shlex

import numpy as np
import pytest

from npuvet.errors import NpuvetError
from npuvet.formats.network import Edge
from npuvet.reference.source.layout import Layout
from npuvet.reference.source.matching import Matching, wishes
from npuvet.reference.source.pair import End


class Model:
    def __init__(self, *outputs):
        self.inputs, self.outputs = [edge("x", 2)], outputs


def edge(name, *shape, scale=None, type="int8", zero_point=0, **more):
    quantization = {"scales": (scale,), "zero_points": (zero_point,)} if scale else {}
    return Edge(name=name, type=type, shape=shape, **quantization, **more)


def pairs(compiled, source, given=None):
    wished = wishes(Model(*compiled), Model(*source), given or {})["output"]
    return Matching("output", compiled, [End(x, x) for x in source]).pairs(wished)


def places(*arguments):
    return [pair.place for pair in pairs(*arguments)]


def offers(compiled, source):
    """The options that the question names, as they would be typed."""
    with pytest.raises(NpuvetError) as question:
        pairs(compiled, source)
    words = re.findall(r"--match (\S+)", str(question.value))
    return [dict([shlex.split(word)[0].split("=")]) for word in words]


def test_names_shapes_and_quantization_each_settle_an_order():
    assert places([edge("b", 4), edge("a", 4)], [edge("a", 4), edge("b", 4)]) == [1, 0]
    assert places([edge("", 1, 5), edge("", 4, 1)], [edge("a", 4), edge("b", 5)]) == [1, 0]
    compiled = [edge("", 4, scale=0.3, type="uint8", zero_point=128), edge("", 4, scale=0.7)]
    assert places(compiled, [edge("a", 4, scale=0.2), edge("b", 4, scale=0.3)]) == [1, 0]


def test_order_alone_settles_nothing_and_each_offered_option_does():
    compiled, source = [edge("o", 4), edge("o", 4)], [edge("output1", 4), edge("y:0", 4)]
    assert [places(compiled, source, x) for x in offers(compiled, source)] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("compiled", "source", "order"),
    [
        ((1, 3, 4, 5), (1, 4, 5, 3), (0, 3, 1, 2)),
        ((4, 5, 3), (1, 3, 4, 5), (0, 2, 3, 1)),
        ((1, 3, 4, 5), (4, 5, 3), (2, 0, 1)),
        ((1, 1, 8, 8), (1, 8, 8, 1), (0, 1, 2, 3)),
        ((60,), (1, 4, 5, 3), (0, 1, 2, 3)),
    ],
)
def test_a_shape_tells_the_layout(compiled, source, order):
    (pair,) = pairs([edge("", *compiled)], [edge("y", *source)])
    values = np.arange(np.prod(source), dtype=np.int8).reshape(source)
    assert np.array_equal(pair.to_compiled(values), values.transpose(order).reshape(compiled))
    assert np.array_equal(pair.to_source(pair.to_compiled(values)), values)


def test_a_layout_that_shapes_leave_open_is_asked_for():
    cube = [edge("y", 1, 8, 8, 8)]
    assert [pairs(cube, cube, x)[0].layout for x in offers(cube, cube)] == list(Layout)


def test_a_free_axis_takes_the_compiled_size():
    (pair,) = pairs([edge("", 2, 6, 7, 3)], [edge("y", 1, 3, 1, 1, free={0: "", 2: "", 3: ""})])
    assert (pair.layout, pair.source_shape) == (Layout.NHWC, (2, 3, 6, 7))


@pytest.mark.parametrize(
    ("compiled", "given", "words"),
    [
        ([edge("", 7)], {}, "shape of none"),
        ([edge("", 2, 6)], {}, "reshaped:\n  --match output0=output0"),
        ([edge("", 3, 4), edge("", 3, 4)], {}, "not its source"),
        ([edge("", 7)], {"output0": "y"}, "differ in size"),
        ([edge("", 3, 4)], {"0": "0"}, "input0=0 or --match output0=0"),
        ([edge("", 3, 4)], {"output0": "x"}, "names no two"),
        ([edge("z", 3, 4)], {"output0": "y", "z": "y"}, "already matched"),
    ],
)
def test_what_does_not_fit_is_refused(compiled, given, words):
    with pytest.raises(NpuvetError, match=words):
        pairs(compiled, [edge("y", 3, 4)], given)

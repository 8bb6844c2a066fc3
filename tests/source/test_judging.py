"""Verdicts by a source. Models on real runtimes stand for the compiled ones."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from npuvet import formats
from npuvet.graph import Graph, Node
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.ops.fully_connected import FullyConnected
from npuvet.tensor import DType, Quantization, Tensor
from tests import networks
from tests.source.judging import verdict
from tests.source.quantized import quantized

EXACT = "onnxruntime:optimize=none"  # its integer kernels saturate on some processors
WEIGHTS = np.random.default_rng(0).integers(-127, 128, (12, 10), np.int8)
CNN = """
<ir_version: 10, opset_import: ["" : 21]>
cnn (float[batch, 3, 8, 10] x) => (float[batch, 5, 4, 6] y) {
    a = Conv(x, w1)
    b = Relu(a)
    c = Conv(b, w2)
    d = Tanh(c)
    y = Conv(d, w3)
}
"""


def dense(path, *, x=(0.02, 3), y=(0.06, -5), weights=WEIGHTS, float_ends=False):
    def tensor(name, shape, scale, zero_point, data=None):
        return Tensor(name, shape, DType.INT8, Quantization((scale,), zero_point), data)

    first, last = tensor("x", (4, 10), *x), tensor("y", (4, 12), *y)
    nodes = [Node(FullyConnected(), (first, tensor("w", (12, 10), 0.005, 0, weights)), (last,))]
    if float_ends:
        entry, exit = (Tensor(f"real_{x.name}", x.shape, DType.FLOAT32) for x in (first, last))
        nodes.insert(0, Node(Quantize(dtype=DType.INT8), (entry,), (first,)))
        nodes.append(Node(Dequantize(), (last,), (exit,)))
        first, last = entry, exit
    path.write_bytes(formats.write(Graph((first,), (last,), tuple(nodes)), "tflite").content)
    return path


@pytest.mark.full(but=["finer"])
@pytest.mark.parametrize(
    ("compiled", "source", "has_bounds"),
    [
        ({}, {"float_ends": True}, True),
        ({"float_ends": True}, {}, False),
        ({"y": (0.021, 9)}, {}, True),
        ({"y": (0.17, 9)}, {}, True),
        ({"x": (0.031, -7)}, {}, False),
    ],
    ids=["dropped conversions", "added conversions", "finer", "coarser", "other input"],
)
def test_other_edges_pass_and_a_wrong_weight_fails(compiled, source, has_bounds, tmp_path):
    source, wrong = dense(tmp_path / "source.tflite", **source), WEIGHTS.copy()
    wrong[3, 3] ^= -128
    for weights, wanted in ((WEIGHTS, "pass"), (wrong, "fail")):
        found = verdict(dense(tmp_path / "compiled.tflite", weights=weights, **compiled), source)
        assert found.both == (wanted, wanted if has_bounds else None)


def test_a_network_in_another_format_and_layout_passes(tmp_path):
    built = networks.find_case("conv2d/float32/input=1x7x6x3/kernel=3x3/filters=4").build()
    (node,), paths = built.graph.nodes, [tmp_path / name for name in ("a.onnx", "a.tflite")]
    for path in paths:
        path.write_bytes(formats.write(built.graph, path.suffix[1:]).content)
    found = verdict(*paths, {"output0": "0:nchw"})
    assert found.both == ("pass", "pass")
    assert found.notes[0].endswith("as NCHW.")
    x, weights, *bias = node.inputs
    turned = replace(node, inputs=(x, weights.holding(weights.values[:, ::-1].copy()), *bias))
    paths[0].write_bytes(formats.write(replace(built.graph, nodes=(turned,)), "onnx").content)
    assert verdict(*paths, {"output0": "0:nchw"}).both == ("fail", "fail")


def cnn(path, change=None):
    shapes = {"w1": (8, 3, 3, 3), "w2": (30, 8, 3, 3), "w3": (5, 30, 1, 1)}
    model = onnx.load(networks.onnx_model(path, CNN, **shapes))
    if change:
        weights = model.graph.initializer[1]
        values = change(onnx.numpy_helper.to_array(weights))
        weights.CopyFrom(onnx.numpy_helper.from_array(values.copy(), weights.name))
    onnx.save(model, path)
    return path


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_a_graph_that_a_tool_quantized_is_judged_by_its_float_source(dtype, tmp_path):
    data = np.random.default_rng(1).uniform(-1, 1, (20, 1, 3, 8, 10)).astype(np.float32)
    source = cnn(tmp_path / "source.onnx")
    wrong = cnn(tmp_path / "wrong.onnx", lambda weights: weights.swapaxes(2, 3))
    for model, wanted in ((source, "pass"), (wrong, "fail")):
        graph = quantized(model, tmp_path / "graph.onnx", data, dtype=dtype)
        found = verdict(graph, source, target=EXACT)
        assert found.both == (wanted, None)
    assert f"{np.iinfo(dtype).bits}-bit" in found.notes[-2]
    assert "% of how much it varies" in found.notes[-1]


def test_a_spread_that_would_pass_a_constant_gives_no_pass(tmp_path):
    source = cnn(tmp_path / "source.onnx")
    found = verdict(source, source, bits=2)
    assert found.spread == "skip"
    assert "a constant would pass" in found.notes[-1]

"""The readers tell which ops are random, have a body or are hybrid, and a cut can seed them."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from npuvet.formats import reading
from npuvet.formats.network import Cut
from tests import networks
from tests.networks import schema
from tests.tflite_files import File

OPSETS = 'opset_import: ["" : 17, "com.microsoft" : 1, "own" : 1]'
FUNCTIONS = f"""
<domain: "own", {OPSETS}> Noisy (a) => (b) {{ b = own.Draw(a) }}
<domain: "own", {OPSETS}> Draw (a) => (b) {{ b = RandomUniformLike(a) }}
<domain: "own", {OPSETS}> Drop (a, r, t) => (b) {{ b = Dropout(a, r, t) }}
"""


def branch(first, second="a = Identity(x)"):
    bodies = (f"g () => (float[4] a) {{ {text} }}" for text in (first, second))
    return "If<then_branch = {}, else_branch = {}>(c)".format(*bodies)


def onnx_network(folder, text):
    heading = "g (float[4] x, bool c) => (float[4] y) <bool no = {0}, float half = {0.5}>"
    text = f"<ir_version: 8, {OPSETS}> {heading} {{ {text} }} {FUNCTIONS}"
    return reading.read(networks.onnx_model(folder / "model.onnx", text))


def whole(network, seed):
    ends = {"inputs": network.inputs, "outputs": network.outputs}
    return network.cut(Cut(operations=network.operations, forms={}, fixed={}, seed=seed, **ends))


@pytest.mark.parametrize(
    ("text", "traits"),
    [
        ("Bernoulli(x)", "random"),
        ("own.RandomForest(x)", ""),
        ("Dropout(x, half)", ""),
        ("Dropout(x, half, no)", ""),
        ("Dropout(x, half, c)", "random"),
        ("com.microsoft.BiasDropout(x, x, x, half, c)", "random"),
        ("own.Noisy(x)", "random body"),
        ("own.Drop(x, half, no)", "body"),
        ("own.Drop(x, half, c)", "random body"),
        (branch("a = RandomNormalLike(x)"), "random body"),
        (branch("a = Dropout(x, half, no)"), "body"),
        (branch("a = " + branch("a = own.Noisy(x)")), "random body branch"),
        ("com.microsoft.MatMulNBits(x, x, x)", ""),
        ("com.microsoft.MatMulNBits<accuracy_level = 4>(x, x, x)", "hybrid"),
        (branch("a = com.microsoft.DynamicQuantizeMatMul(x, x, x)"), "body hybrid"),
    ],
)
def test_an_onnx_op_has_the_traits_of_all_that_it_runs(tmp_path, text, traits):
    (op,) = onnx_network(tmp_path, f"y = {text}").operations
    found = (op.is_random, op.has_body, op.inner_branches, op.is_hybrid)
    assert found == tuple(word in traits for word in ("random", "body", "branch", "hybrid"))


def test_a_seed_makes_each_random_onnx_op_repeat_draws_of_its_own(tmp_path):
    import onnxruntime

    inner = branch("a = RandomUniformLike<seed = 1.0>(x)")
    text = f"p = RandomUniformLike(x) q = own.Noisy(x) r = {inner} s = Dropout(p, half, c)"
    network = onnx_network(tmp_path, f"{text} y = Concat<axis = 0>(p, q, r, s)")

    def drawn(seed):
        session = onnxruntime.InferenceSession(whole(network, seed))
        return session.run(None, {"x": np.ones(4, np.float32), "c": np.array(True)})[0]

    before = whole(network, None)
    assert np.array_equal(drawn(0), drawn(0))
    assert len({*drawn(0)[:12], *drawn(1)[:12]}) == 24
    assert whole(network, None) == before


def test_a_tflite_branch_that_draws_is_random_and_takes_a_seed(tmp_path):
    file = File()
    main, outer, inner = file.subgraph(), file.subgraph(), file.subgraph()
    inner.input([], "bool")
    draws = [inner.op("RANDOM_UNIFORM", [inner.constant(np.int32([4]))], [4]) for _ in range(2)]
    inner.gives(inner.op("SUB", draws, [4]))
    for graph in (main, outer):
        flag, options = graph.input([], "bool"), schema.IfOptionsT(*[graph.number + 1] * 2)
        graph.gives(graph.op("IF", [flag, flag], [4], options=options))
    network = reading.read(file.save(tmp_path / "model.tflite"))
    (op,) = network.operations
    assert (op.is_random, op.has_body, op.inner_branches) == (True, True, 1)

    def drawn(seed):
        interpreter = Interpreter(model_content=whole(network, seed))
        interpreter.allocate_tensors()
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    assert np.array_equal(drawn(0), drawn(0))
    assert len({0, *drawn(0), *drawn(1)}) == 9


def test_a_tflite_op_is_hybrid_only_if_it_reads_integer_weights_itself(tmp_path):
    file = File()
    graph = file.subgraph()
    scaled = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[0])
    weights = graph.constant(np.ones((4, 4), np.int8), quantization=scaled)
    x = graph.op("FULLY_CONNECTED", [graph.input([1, 4]), weights, -1], [1, 4])
    floats = graph.op("DEQUANTIZE", [weights], [4, 4])
    graph.gives(graph.op("FULLY_CONNECTED", [x, floats, -1], [1, 4]))
    network = reading.read(file.save(tmp_path / "model.tflite"))
    assert [op.is_hybrid for op in network.operations] == [True, False, False]

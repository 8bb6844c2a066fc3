"""The exact answer from the uncompiled model."""

import hashlib

import numpy as np
import pytest

from npuvet.errors import NpuvetError
from npuvet.formats.compiled import NotExactError
from npuvet.formats.xmodel.reader import XModel
from tests.xmodel import models
from tests.xmodel.single_ops import (
    RAMP,
    noise,
    patches,
    quantized,
    require_source,
    rounded,
    source_exact,
)
from tests.xmodel.writer import encode

SOURCE, IMAGE = models.network_source(), noise(1, 7, 7, 64)


def part(content):
    return XModel(content).parts({})[0]


def test_the_source_stands_in_for_weights_of_unknown_layout():
    own = part(models.network()).exact(None)
    borrowed = part(models.network(dpu="DPUCVDX8G_ISA3_C32B3")).exact(XModel(SOURCE))
    for seed in range(10):
        inputs = [noise(*models.INPUT_SHAPE, seed=seed).astype(np.int8)]
        assert borrowed.outputs(inputs)[0].tolist() == own.outputs(inputs)[0].tolist()
    assert set(own.unconfirmed) < set(borrowed.unconfirmed)


@pytest.mark.parametrize(
    ("compiled", "source", "words"),
    [
        (models.network(), models.network_source(seed=5), "the weights 'first_weights' differ"),
        (models.network(), SOURCE.replace(b"features", b"fractals"), "no tensor 'features'"),
        (models.branches(), SOURCE, "no tensor 'z'"),
        (models.network(), models.network(), "must be the quantized .xmodel"),
    ],
    ids=["trained again", "renamed", "another", "compiled"],
)
def test_another_models_source_is_refused(compiled, source, words):
    with pytest.raises(NpuvetError, match=words):
        part(compiled).exact(XModel(source))


def test_another_fix_point_is_refused():
    inputs, dpu = models.network_subgraphs()
    inputs.ops[0].tensor["fix_point"] = 3
    with pytest.raises(NpuvetError, match="'image' does not have fix point 3"):
        part(encode(inputs, dpu)).exact(XModel(SOURCE))


@pytest.mark.parametrize(("compiled_from", "is_doubted"), [(SOURCE, False), (b"", True)], ids=bool)
def test_a_checksum_other_than_the_compilers_is_told(compiled_from, is_doubted):
    sums = {"model_int.xmodel": hashlib.md5(compiled_from).hexdigest()}
    exact = part(encode(*models.network_subgraphs(), files_md5sum=sums)).exact(XModel(SOURCE))
    assert any("checksum" in phrase for phrase in exact.unconfirmed) is is_doubted


def scaled(graph, x, factor):
    return graph.add("scaled", "mul", x.shape, x, graph.constant("factor", [factor]))


def test_the_quantizers_factor_after_a_mean_is_not_applied_twice():
    def pool(graph, x):
        window = {"kernel": [3, 3], "stride": [1, 1], "pad_mode": "SAME"}
        return scaled(graph, graph.add("pool", "avgpool2d", x.shape, x, **window), 63 / 64)

    def mean(graph, x):
        op = graph.add("mean", "reduction_mean", (1, 64), x, axis=[1, 2])
        return scaled(graph, op, 49 * 21 / 1024)

    sums = patches(IMAGE, [3, 3], pad=[1] * 4).sum(axis=(2, 3))[None]
    require_source(pool, [(IMAGE, 4)], rounded(sums * 7, 6), 4)
    require_source(mean, [(IMAGE, 4)], rounded(IMAGE.sum(axis=(1, 2)) * 21, 8), 6)


@pytest.mark.parametrize("is_one_op", [False, True])
def test_hard_swish(is_one_op):
    def build(graph, x):
        if is_one_op:
            return graph.add("swish", "hard-swish", x.shape, x)
        gate = scaled(graph, graph.add("gate", "hard-sigmoid", x.shape, x), 6 * 2731 / 16384)
        return graph.add("swish", "mul", x.shape, graph.fix("gate_fix", gate, 7), x)

    expected = rounded(RAMP * rounded(np.maximum(RAMP + 48, 0) * 2731, 11), 7)
    require_source(build, [(RAMP, 4)], expected, 4)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_dense_layer_after_a_transposition(is_transposed):
    x, weights, bias = noise(1, 2, 3, 4), noise(30, 24), noise(30)

    def build(graph, x):
        moved = graph.add("moved", "transpose", (1, 4, 2, 3), x, order=[0, 3, 1, 2])
        flat = graph.add("flat", "flatten", (1, 24), moved)
        held = quantized(graph, "weights", weights if is_transposed else weights.T, 7)
        options = {"bias": quantized(graph, "bias", bias, 6), "transpose_b": is_transposed}
        dense = graph.add("dense", "matmul", (1, 30), flat, held, **options)
        return graph.add("leaky", "leaky-relu", (1, 30), dense, alpha=26 / 256)

    total = x.transpose(0, 3, 1, 2).reshape(1, 24) @ weights.T + bias * 32
    require_source(build, [(x, 4)], rounded(total * np.where(total < 0, 26, 256), 17), 2)


def test_a_depthwise_convolution_padded_as_same_with_a_residual():
    x, other, weights = noise(1, 6, 6, 5), noise(1, 3, 3, 5), noise(1, 3, 3, 5)

    def build(graph, x, other):
        window = {"kernel": [3, 3], "stride": [2, 2], "pad_mode": "SAME"}
        held = quantized(graph, "weights", weights, 7)
        sums = graph.add("sums", "depthwise-conv2d", other.shape, x, weights=held, **window)
        limited = graph.fix("limited", graph.add("relu6", "relu6", other.shape, sums), 4)
        return graph.add("residual", "add", other.shape, limited, other)

    sums = (patches(x, [3, 3], [2, 2], [0, 1, 0, 1]) * weights[0]).sum(axis=(2, 3))[None]
    expected = rounded(rounded(sums, 7).clip(0, 96) * 2 + other, 2)
    require_source(build, [(x, 4), (other, 5)], expected, 3)


def test_pixels_are_shuffled_as_in_pytorch():
    x, expected = noise(1, 2, 3, 8), np.zeros((1, 4, 6, 2), int)
    for place in range(4):
        expected[:, place // 2 :: 2, place % 2 :: 2] = x[..., place::4]

    def build(graph, x):
        return graph.add("shuffled", "pixel-shuffle", expected.shape, x, scale=2, upscale=True)

    require_source(build, [(x, 4)], expected, 4)


@pytest.mark.parametrize(
    ("mode", "expected"), [("DPU", [-1, 0, 1, 2]), ("STD", [-2, -1, 1, 2]), ("PY3", [-2, 0, 0, 2])]
)
def test_a_constant_is_rounded_in_its_own_mode(mode, expected):
    def build(graph, x):
        halves = graph.constant("halves", [[-1.5, -0.5, 0.5, 1.5]])
        return graph.add("sum", "add", (1, 4), x, graph.fix("whole", halves, 0, f"{mode}_ROUND"))

    require_source(build, [(np.zeros((1, 4), int), 0)], np.array([expected]), 0)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda g, x: g.add("s", "sigmoid", x.shape, x), "does not know the DPU's arithmetic"),
        (lambda g, x: scaled(g, x, 0.3), "not quantized"),
        (lambda g, x: scaled(g, g.add("h", "hard-sigmoid", x.shape, x), 0.5), "scales by 0.5"),
        (lambda g, x: g.data("other", x.shape), "an input that the subgraph does not have"),
    ],
)
def test_what_a_dpu_would_do_in_an_unknown_way_is_not_guessed(build, words):
    with pytest.raises(NotExactError, match=f"{words}.*--expect"):
        source_exact(build, [(RAMP, 4)], RAMP.shape, 4)

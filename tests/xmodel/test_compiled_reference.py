"""The exact answer from a compiled graph, against plain integer arithmetic."""

import numpy as np
import pytest

from npuvet.formats.compiled import NotExactError
from npuvet.formats.xmodel.reader import XModel
from tests.xmodel import models
from tests.xmodel.single_ops import RAMP, noise, part_of, patches, require_compiled, rounded
from tests.xmodel.writer import encode

IMAGE = noise(1, 9, 7, 4)
WINDOW = {"kernel": [3, 2], "stride": [1, 2], "pad": [2, 0, 1, 3], "dilation": [2, 1]}
POINTWISE = {"kernel": [1, 1], "stride": [1, 1]}


def test_a_plain_convolution_is_all_confirmed():
    weights, bias, window = noise(5, 3, 3, 4), noise(5), {"kernel": [3, 3], "stride": [1, 1]}
    total = np.einsum("yxijc,fijc->yxf", patches(IMAGE, **window), weights)[None]
    constants = {"weights": (weights, 7), "bias": (bias, 8)}
    expected = rounded(total * 8 + bias, 11)
    assert not require_compiled("conv2d-fix", [(IMAGE, -2)], expected, -3, constants, **window)


def test_a_windows_attributes_are_read_width_first():
    weights = noise(5, 2, 3, 4)
    expected = rounded(np.einsum("yxijc,fijc->yxf", patches(IMAGE, **WINDOW), weights)[None], 9)
    told = require_compiled(
        "conv2d-fix", [(IMAGE, 4)], expected, 2, {"weights": (weights, 7)}, **WINDOW
    )
    assert {"padding", "strided convolution", "dilated convolution"} < set(told)


def test_depthwise_convolution():
    weights = noise(1, 2, 3, 4)
    expected = rounded((patches(IMAGE, **WINDOW) * weights[0]).sum(axis=(2, 3))[None], 8)
    assert "depthwise convolution" in require_compiled(
        "depthwise-conv2d-fix", [(IMAGE, 4)], expected, 3, {"weights": (weights, 7)}, **WINDOW
    )


def test_transposed_convolution_slides_its_kernel_over_the_spread_input():
    weights, spread = noise(2, 4, 3, 4), np.zeros((1, 25, 13, 4), int)
    spread[:, ::3, ::2] = IMAGE
    cut = patches(spread, [3, 4], pad=[2 - 1, 2 - 0, 3 - 2, 3 - 1])
    expected = rounded(np.einsum("yxijc,fijc->yxf", cut, weights)[None], 8)
    window = {"kernel": [3, 4], "stride": [2, 3], "pad": [1, 0, 2, 1]}
    require_compiled(
        "transposed-conv2d-fix", [(IMAGE, 4)], expected, 3, {"weights": (weights, 7)}, **window
    )


def gate(steps, fix_point):
    return rounded(np.maximum(steps + (3 << fix_point), 0) * 2731, 7 + fix_point)


TRIPLE = rounded(RAMP * 3, 1)
HARD = {"hsigmoid_in": 4, "shift_hsigmoid": 11}


@pytest.mark.parametrize(
    ("nonlinear", "attributes", "fix_point", "expected"),
    [
        ("RELU", {}, 4, TRIPLE.clip(0)),
        ("RELU6", {}, 4, TRIPLE.clip(0, 96)),
        ("LEAKYRELU", {}, 4, rounded(RAMP * np.where(RAMP < 0, 78, 768), 9)),
        ("LEAKYRELU", {"LEAKYRELU_alpha": 0.25}, 4, rounded(RAMP * np.where(RAMP < 0, 3, 12), 3)),
        ("PRELU", {"prelu_in": 5, "prelu_shift": 4}, 4, rounded(RAMP * (48 - 33 * (RAMP < 0)), 5)),
        ("HSIGMOID", HARD, 7, gate(TRIPLE, 4)),
        ("HSWISH", {**HARD, "shift_hswish": 8}, 3, rounded(TRIPLE * gate(TRIPLE, 4), 8)),
    ],
)
def test_a_fused_activation(nonlinear, attributes, fix_point, expected):
    weights, attributes = {"weights": (np.full((1, 1, 1, 1), 3), 1)}, attributes | POINTWISE
    assert require_compiled(
        "conv2d-fix", [(RAMP, 4)], expected, fix_point, weights, nonlinear=nonlinear, **attributes
    )


def test_hard_sigmoid():
    require_compiled("hard-sigmoid-fix", [(RAMP, 4)], gate(RAMP, 4), 7, **HARD)


def test_max_pooling_ignores_padding_and_may_hang_over_the_end():
    window, x = {"kernel": [2, 3], "stride": [2, 2]}, IMAGE // 2 - 64
    expected = patches(x, **window, pad=[0, 1, 1, 1], fill=-128).max(axis=(2, 3))[None]
    require_compiled("pool-fix", [(x, 4)], expected, 4, type="MAX", pad=[0, 0, 1, 1], **window)


@pytest.mark.parametrize(
    ("kernel", "factor", "shift"),
    [([2, 2], 1, 2), ([3, 3], 7, 6), ([5, 5], 10, 8), ([7, 7], 21, 10), ([3, 2], 85, 9)],
)
def test_average_pooling_multiplies_by_the_dpus_fraction(kernel, factor, shift):
    window = {"kernel": kernel, "stride": [1, 1], "pad": [1] * 4}
    expected = rounded(patches(IMAGE, **window).sum(axis=(2, 3))[None] * factor, shift - 1)
    told = require_compiled("pool-fix", [(IMAGE, 4)], expected, 5, type="AVG", **window)
    assert any("average pooling" in phrase for phrase in told)


def test_addition_keeps_two_bits_below_the_coarser_operand():
    coarse, fine = IMAGE // 32, noise(1, 9, 7, 4, seed=1)
    expected = rounded(coarse * 4 + (fine >> 3), -2)
    require_compiled("eltwise-fix", [(coarse, 1), (fine, 6)], expected, 5)


@pytest.mark.parametrize("kind", ["eltwise-fix", "depthwise-fix"])
def test_multiplication_broadcasts(kind):
    factors = noise(1, 1, 1, 4)
    require_compiled(kind, [(IMAGE, 4), (factors, 7)], rounded(IMAGE * factors, 6), 5, type="MUL")


def test_moves():
    x = [(IMAGE, 4)]
    joined = np.concatenate([IMAGE, IMAGE[..., :1]], 3)
    require_compiled("concat-fix", [*x, (IMAGE[..., :1], 4)], joined, 4, axis=-1)
    require_compiled("reshape-fix", x, IMAGE.reshape(1, -1), 4)
    require_compiled("upsample-fix", x, IMAGE.repeat(2, 1).repeat(3, 2), 4, mode="NEAREST")
    padded = np.pad(IMAGE, [(0, 0), (1, 2), (0, 3), (0, 0)])
    require_compiled("pad-fix", x, padded, 4, mode="CONSTANT", paddings=[0, 0, 1, 2, 0, 3, 0, 0])
    deep, wide = noise(1, 3, 2, 12), np.zeros((1, 6, 4, 3), int)
    for place in range(4):
        wide[:, place // 2 :: 2, place % 2 :: 2] = deep[..., 3 * place : 3 * place + 3]
    require_compiled("tile-fix", [(deep, 4)], wide, 4, stride=2, reverse=True)
    require_compiled("tile-fix", [(wide, 4)], deep, 4, stride=2, reverse=False)


@pytest.mark.parametrize(
    ("kind", "attributes", "words"),
    [
        ("softmax", {}, "does not know the DPU's arithmetic"),
        ("reshape-fix", {}, "another fix point"),
        ("eltwise-fix", {"type": "DIV"}, "combines its operands by 'DIV'"),
        ("eltwise-fix", {"nonlinear": "RELU6"}, "limit is in doubt"),
        ("eltwise-fix", {"nonlinear": "LEAKYRELU", "LEAKYRELU_alpha": 0.1}, "slope of 0.1"),
        ("eltwise-fix", {"nonlinear": 1}, "release that npuvet does not know"),
    ],
)
def test_unknown_arithmetic_is_not_guessed(kind, attributes, words):
    with pytest.raises(NotExactError, match=f"{words}.*--expect"):
        part_of(kind, [(IMAGE, 4)], IMAGE.shape, 3, **attributes).exact(None)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda dpu: dpu.attributes.update(dpu_name="DPUCV2DX8G_ISA1"), "layout.*DPUCV2DX8G"),
        (lambda dpu: setattr(dpu.ops[3], "kind", "depthwise-conv2d-fix"), "layout.*depthwise"),
        (lambda dpu: setattr(dpu.ops[3], "kind", "transposed-conv2d-fix"), "layout.*transposed"),
        (lambda dpu: dpu.ops[1].tensor.update(stride=[64, 16, 4, 1]), "layout.*strides"),
        (lambda dpu: dpu.ops[1].tensor.update(ddr_addr=330), "needs 108 bytes"),
    ],
)
def test_an_unknown_layout_is_not_guessed(change, words):
    inputs, dpu = models.network_subgraphs()
    change(dpu)
    with pytest.raises(NotExactError, match=f"{words}.*--reference.*--expect"):
        XModel(encode(inputs, dpu)).parts({})[0].exact(None)

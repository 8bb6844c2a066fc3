"""Convolution and pooling, compiled or not, as npuvet's own ops."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from npuvet.formats.xmodel.evaluation import Call, require_size
from npuvet.formats.xmodel.fixed_point import fix_point_of, reciprocal
from npuvet.ops.convolution import Conv, DepthwiseConv
from npuvet.ops.convolution_kinds import TransposedConv
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import Pads
from npuvet.ops.pooling import AveragePool, MaxPool
from npuvet.ops.window import NO_PADS, Padding, Pair, slides
from npuvet.tensor import Array, Tensor

MOST_WINDOW = 4096  # of a kernel, a stride, a dilation or a pad


@dataclass(frozen=True)
class Window:
    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pads: Pads = NO_PADS
    is_same: bool = False
    """Whether it is padded as TensorFlow's SAME."""

    @classmethod
    def of(cls, call: Call) -> Window:
        """The file gives width before height, and pads as left, right, top, bottom."""

        def pair(key: str, default: int | None = None) -> Pair:
            width, height = call.attributes.integers(key, 2, 1, MOST_WINDOW, default)
            return height, width

        left, right, top, bottom = call.attributes.integers("pad", 4, 0, MOST_WINDOW, 0)
        pads = top, left, bottom, right
        # The compiler has turned a compiled op's mode into pads.
        mode = "FLOOR" if call.node.kind.endswith("-fix") else call.attributes.text("pad_mode")
        if mode not in ("FLOOR", "CEIL", "SAME", "VALID") or (mode == "SAME" and any(pads)):
            raise call.unknown(f"has pads {list(pads)} in mode {mode[:40]!r}")
        window = cls(pair("kernel"), pair("stride"), pair("dilation", 1), pads, mode == "SAME")
        pairs = window.kernel, window.stride, window.dilation
        call.note("windows that are not square", any(a != b for a, b in pairs))
        return window

    def over(self, call: Call, x: Tensor) -> Window:
        """With all its padding given: that of SAME, and what a last window has past the end."""
        if len(call.node.shape) != 4:
            raise call.malformed("does not make an image")
        before, after = list(self.pads[:2]), list(self.pads[2:])
        for axis in (0, 1):
            extent = (self.kernel[axis] - 1) * self.dilation[axis] + 1
            reach = (call.node.shape[axis + 1] - 1) * self.stride[axis] + extent
            missing = max(reach - x.shape[axis + 1], 0)
            if self.is_same:
                before[axis], after[axis] = missing // 2, missing - missing // 2
            elif 0 < missing - before[axis] - after[axis] < self.stride[axis]:
                after[axis] = missing - before[axis]
        pads = before[0], before[1], after[0], after[1]
        paths = slides(x.shape, self.kernel, self.stride, self.dilation, Padding.VALID, pads)
        require_size(call.node, x.shape[0] * x.shape[3] * math.prod(p.padded for p in paths))
        call.note("padding", any(pads))
        return replace(self, pads=pads, is_same=False)


def convolution(call: Call) -> Array:
    """Dense, grouped, depthwise or transposed. The real sum with its bias."""
    x, weights, window = call.operand("input", 4), call.operand("weights", 4), Window.of(call)
    groups = call.attributes.integer("group", 1, x.shape[3], 1)
    if weights.shape[1:3] != window.kernel or weights.shape[3] * groups != x.shape[3]:
        raise call.malformed(f"has weights of {list(weights.shape)}, which do not fit")
    if call.node.kind.startswith("transposed"):
        return _transposed(call, x, weights, window, groups)
    window = window.over(call, x)
    call.note("strided convolution", window.stride != (1, 1))
    call.note("dilated convolution", window.dilation != (1, 1))
    call.note("grouped convolution", groups > 1)
    kind: type[Conv | DepthwiseConv] = Conv
    if call.node.kind.startswith("depthwise"):
        if weights.shape[0] > 1 or groups > 1:
            raise call.unknown("has several filters a channel, whose order npuvet does not know")
        call.note("depthwise convolution")
        kind = DepthwiseConv
    op = kind(stride=window.stride, dilation=window.dilation, pads=window.pads)
    return weighted(call, op, x, weights)


def _transposed(call: Call, x: Tensor, weights: Tensor, window: Window, groups: int) -> Array:
    has_gaps = any(k < s for k, s in zip(window.kernel, window.stride, strict=True))
    if groups > 1 or window.dilation != (1, 1) or (window.is_same and has_gaps):
        raise call.unknown("has groups, dilation or gaps, whose arithmetic npuvet does not know")
    call.note("transposed convolution")
    sides = (x.shape[1 + axis] * window.stride[axis] + 2 * window.kernel[axis] for axis in (0, 1))
    require_size(call.node, x.shape[0] * math.prod(sides) * max(x.shape[3], weights.shape[0]))
    padding = Padding.SAME if window.is_same else Padding.VALID
    op = TransposedConv(stride=window.stride, padding=padding, pads=window.pads)
    # XIR holds the kernel that slides over the spread-out input: the op's own, turned round.
    return weighted(call, op, x, weights.holding(weights.values[:, ::-1, ::-1]))


def weighted(call: Call, op: DotProduct, x: Tensor, weights: Tensor) -> Array:
    biases = call.operands("bias", 0, 1)
    for tensor in (x, weights, *biases):
        fix_point_of(call, tensor)
    if any(bias.shape != call.node.shape[-1:] for bias in biases):
        raise call.malformed("has a bias that does not fit")
    return np.asarray(sum((bias.real() for bias in biases), call.exact(op, [x, weights])))


def pool_window(call: Call) -> Window:
    x = call.operand("input", 4)
    if call.attributes.flag("global", False):
        return Window((x.shape[1], x.shape[2]))
    return replace(Window.of(call), dilation=(1, 1)).over(call, x)


def max_pool(call: Call) -> Array:
    window = pool_window(call)
    if any(pad >= window.kernel[side % 2] for side, pad in enumerate(window.pads)):
        raise call.unknown("has a window that holds nothing but padding")
    call.note("max pooling whose stride is not its size", window.kernel != window.stride)
    op = MaxPool(kernel=window.kernel, stride=window.stride, pads=window.pads)
    return call.exact(op, [call.operand()])


def average_pool(call: Call, window: Window) -> Array:
    """The exact sum, with padding as zeros, times an approximation of one over the count."""
    x, (height, width) = call.operand(), window.kernel
    step, count = 2.0 ** -fix_point_of(call, x), height * width
    factor = reciprocal(height, width)
    numerator, denominator = factor.as_integer_ratio()
    call.note(f"average pooling, with {numerator}/{denominator} for 1/{count}")
    op = AveragePool(kernel=window.kernel, stride=window.stride, pads=window.pads, count_pads=True)
    return np.asarray(np.rint(call.exact(op, [x]) * count / step) * step * factor)

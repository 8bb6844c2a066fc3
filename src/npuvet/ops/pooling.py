"""Average and max pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.fields import Image, Window
from npuvet.ops.formula import Formula
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.rounding import mean_error
from npuvet.ops.space import Data, Space, grid
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec
from npuvet.ops.window import NO_PADS, Padding, Pads, Pair, Slide, image_for, slides, windows
from npuvet.precision import Precision
from npuvet.tensor import Array, Quantization, Shape, Tensor


class Pool(FusedOp):
    kernel: Pair
    stride: Pair = (1, 1)
    padding: Padding = Padding.VALID
    pads: Pads = NO_PADS
    ceil: bool = False
    dilation: Pair = (1, 1)  # only an op of a model file has another

    def slides(self, x: Shape) -> tuple[Slide, Slide]:
        return slides(
            x, self.kernel, self.stride, self.dilation, self.padding, self.pads, self.ceil
        )

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        (x,) = inputs
        down, across = self.slides(x)
        return ((x[0], down.positions, across.positions, x[3]),)

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return inputs[0].quantization


class MaxPool(Pool, Passthrough):
    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,) = operands
        return [windows(x, *self.slides(x.shape), np.float64, -np.inf).max(axis=(3, 4))]


class AveragePool(Pool, Formula):
    """An exact sum, then a rounded division or a multiplier."""

    count_pads: bool = False  # whether padding counts in the divisor
    count_overhang: bool = False  # and with it, what a last window has past the padding

    rises = True

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """ONNX does not say whether an overhang counts. PyTorch leaves it out, and ONNX's own
        evaluator counts it, so neither can be called wrong."""
        (result,) = super().bounds(inputs, outputs, precision)
        if not (self.ceil and self.count_pads) or self.count_overhang:
            return (result,)
        (other,) = replace(self, count_overhang=True).bounds(inputs, outputs, precision)
        return (result.spanning(other),)

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        down, across = self.slides(x.shape)
        total = np.einsum("nyxijc->nyxc", windows(x, down, across, np.float64))
        return np.asarray(total / np.outer(self._counts(down), self._counts(across))[:, :, None])

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum."""
        return mean_error(math.prod(self.kernel), self.value(*sizes), precision)

    def terms(self, inputs: Sequence[Shape]) -> int:
        return math.prod(self.kernel)

    def _counts(self, slide: Slide) -> Array:
        before, after = slide.pads
        first, end = (
            (0, before + slide.size + after) if self.count_pads else (before, before + slide.size)
        )
        end = slide.padded if self.count_overhang else end
        starts = np.arange(slide.positions) * slide.stride
        taps = starts[:, None] + np.arange(slide.kernel) * slide.dilation
        return np.asarray(((first <= taps) & (taps < end)).sum(axis=1))


class MaxPoolSpec(OneInputSpec):
    input: Image
    kernel: Window
    stride: Window = (1, 1)
    padding: Padding = Padding.VALID
    pads: Pads = NO_PADS
    ceil: bool = False
    activation: Activation = Activation.NONE

    name = "max_pool2d"
    kind: ClassVar[type[Op]] = MaxPool

    def __post_init__(self) -> None:
        if any(pad >= self.kernel[side % 2] for side, pad in enumerate(self.pads)):
            raise ValueError("each pad must be smaller than the kernel")
        super().__post_init__()

    @property
    def slides(self) -> Sequence[Slide]:
        return tuple(self.op.slides(self.input))

    @property
    def terms(self) -> int:
        return math.prod(self.kernel)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, builder.operand(self.input, activation=self.activation))

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        return cls(input=image_for(choices), **choices)

    @classmethod
    def space(cls) -> Space:
        plain = {"padding": Padding.VALID, "activation": Activation.NONE}
        square = {"kernel": (3, 3), "stride": (2, 2), "height": 8, "width": 7, **plain}
        return Space(
            attributes={
                "kernel": [(2, 2), (3, 3), (1, 3), (5, 2)],
                "stride": [(1, 1), (2, 2), (3, 2)],
                "padding": list(Padding),
                "activation": [Activation.NONE, Activation.RELU6],
            },
            data=[Data.UNIFORM, Data.OFFSET],
            sizes={
                "batch": [1, 1, 2],
                "height": range(2, 10),
                "width": range(2, 10),
                "channels": [1, 2, 3, 5, 8, 16],
            },
            pinned=[
                *({"channels": size} for size in (17, 32, 63, 260)),
                *(
                    {"kernel": (n, n), "height": n, "width": n, "channels": 19, **plain}
                    for n in (7, 19)
                ),
                {"width": 130, "height": 3},
                {"activation": Activation.RELU},
                {"activation": Activation.RELU1},
                {**square, "pads": (1, 0, 2, 1)},
                {**square, "pads": (1, 1, 1, 1), "ceil": True},
                {**square, "ceil": True},
                # So many channels that in some the greatest value is a window's last.
                {"kernel": (9, 9), "height": 9, "width": 9, "channels": 400, **plain},
            ],
            network={
                "height": [7, 14, 56, 112],
                "width": [7, 14, 56, 112],
                "channels": [24, 64, 512],
            },
        )


class AveragePoolSpec(MaxPoolSpec):
    count_pads: bool = False

    name = "average_pool2d"
    kind = AveragePool

    @classmethod
    def space(cls) -> Space:
        space = super().space()
        counted = [{**choices, "count_pads": True} for choices in space.pinned if "pads" in choices]
        whole_images = grid(kernel=[(24, 24)], height=[24], width=[24], padding=[Padding.VALID])
        return replace(space, pinned=[*space.pinned, *counted], accumulating=whole_images)

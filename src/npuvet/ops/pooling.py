"""Average, max and Lp pooling, along one, two or three axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.fields import (
    Count,
    Dilation,
    Gaps,
    Image,
    Indices,
    Pads,
    Signal,
    Steps,
    Volume,
    Window,
)
from npuvet.ops.formula import Formula
from npuvet.ops.passthrough import Passthrough, centred_range
from npuvet.ops.reduction import lp_error
from npuvet.ops.rounding import mean_error
from npuvet.ops.space import BOTH, Choices, Data, Forms, Random, Space, grid
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec, require
from npuvet.ops.window import (
    NO_PADS,
    WINDOW_FORMS,
    AutoPad,
    Padding,
    Slide,
    image_for,
    slides,
    take_window,
    tap_axes,
    windows,
)
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, Array, DType, Quantization, Shape, Tensor


class Pool(FusedOp):
    kernel: Shape
    stride: Shape = (1, 1)
    padding: Padding = Padding.VALID
    pads: Shape = NO_PADS
    ceil: bool = False
    dilation: Shape = (1, 1)
    auto_pad: AutoPad = AutoPad.NOTSET

    clamps = True

    def slides(self, x: Shape) -> tuple[Slide, ...]:
        window = self.kernel, self.stride, self.dilation, self.padding, self.pads
        return slides(x, *window, self.ceil, self.auto_pad)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        (x,) = inputs
        return ((x[0], *(path.positions for path in self.slides(x)), x[-1]),)

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return inputs[0].quantization

    def totals(self, x: Array) -> Array:
        """The sum of each window."""
        view = windows(x, paths := self.slides(x.shape), np.float64)
        axes = list(range(view.ndim))
        return np.asarray(np.einsum(view, axes, [n for n in axes if n not in tap_axes(paths)]))

    def terms(self, inputs: Sequence[Shape]) -> int:
        return math.prod(self.kernel)


class MaxPool(Pool, Passthrough):
    compares = True

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,), paths = operands, self.slides(operands[0].shape)
        return [windows(x, paths, np.float64, -np.inf).max(axis=tap_axes(paths))]


class MaxPoolWithIndices(Pool):
    """It also gives the place of each window's first maximum, as ONNX counts: through the batch,
    then the channels, and then the other axes, which a `storage_order` of 1 takes backwards."""

    storage_order: int = 0

    jumps = True
    fuses = False
    takes_integers = True

    @cached_property
    def _plain(self) -> MaxPool:
        return MaxPool.taking(self)

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return super().shapes(inputs) * 2

    def output_types(self, inputs: Sequence[Tensor], count: int) -> tuple[DType, ...]:
        return inputs[0].dtype, DType.INT64

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return *self._plain.exact(inputs), self._places(inputs[0].real())

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0.

        Floats: none. Any place passes where rounding or flushing could change the winner.
        """
        low, high = centred_range(inputs[0], precision)
        is_open = self.totals(low != high) > 0
        is_open |= np.isneginf(self._plain.select([low])[0])
        places = Bounds.whole(outputs[1], self._places(low), is_open)
        return *self._plain.bounds(inputs, outputs[:1], precision), places

    def _places(self, x: Array) -> Array:
        sizes, paths = x.shape[1:-1], self.slides(x.shape)
        inner = np.arange(math.prod(sizes)).reshape(sizes, order="F" if self.storage_order else "C")
        planes = np.arange(len(x) * x.shape[-1]).reshape(len(x), *[1] * len(sizes), -1)
        numbers = planes * inner.size + inner[..., None]
        views = windows(x, paths, np.float64, -np.inf), windows(numbers, paths, np.int64)
        values, places = (
            view.reshape(*view.shape[: x.ndim - 1], -1, x.shape[-1]) for view in views
        )
        return np.take_along_axis(places, values.argmax(-2, keepdims=True), -2)[..., 0, :]


class LpPool(Pool, Formula):
    p: int = 2
    mean: bool = False  # whether it averages the powers, as TFLite does, where ONNX sums them

    def value(self, *operands: Array) -> Array:
        powers = self.totals(np.abs(operands[0]) ** self.p)
        counts = self.totals(np.ones(operands[0].shape)) if self.mean else 1
        return np.asarray((powers / counts) ** (1 / self.p))

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        return self.value(np.clip(0, lows[0], highs[0])), self.value(np.maximum(-lows[0], highs[0]))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: those of the powers and of their sum, through the root, and the root's own."""
        terms = math.prod(self.kernel)
        return lp_error(result, self.p, terms, precision, terms if self.mean else 1)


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
        counts = functools.reduce(np.multiply.outer, map(self._counts, self.slides(x.shape)))
        return np.asarray(self.totals(x) / counts[..., None])

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum."""
        return mean_error(math.prod(self.kernel), self.value(*sizes), precision)

    def _counts(self, slide: Slide) -> Array:
        before, after = slide.pads
        first, end = (
            (0, before + slide.size + after) if self.count_pads else (before, before + slide.size)
        )
        end = slide.padded if self.count_overhang else end
        taps = slide.taps + before
        return np.asarray(((first <= taps) & (taps < end)).sum(axis=1))


class PoolSpec(OneInputSpec):
    input: Image
    kernel: Window
    stride: Window = (1, 1)
    padding: Padding = Padding.VALID
    pads: Pads = NO_PADS
    ceil: bool = False
    activation: Activation = Activation.NONE
    dilation: Dilation = (1, 1)
    auto_pad: AutoPad = AutoPad.NOTSET

    tried: ClassVar[Choices] = {}  # more attributes of its forms
    operators: ClassVar[Sequence[str]] = ()

    def __post_init__(self) -> None:
        if any(pad >= self.kernel[side % len(self.kernel)] for side, pad in enumerate(self.pads)):
            raise ValueError("each pad must be smaller than the kernel")
        super().__post_init__()
        for path in self.slides if max(self.dilation) > 1 else ():
            has_values = ((path.taps >= 0) & (path.taps < path.size)).any(axis=1).all()
            require(has_values, "a window lands on nothing but padding")
        if self.auto_pad.padding(Padding.VALID) is Padding.SAME:
            is_settled = max(self.dilation) == 1 and not any(
                x.leaves_values_over for x in self.slides
            )
            require(
                is_settled,
                "with auto_pad, ONNX's sources differ on a dilation and on a padding below 0",
            )

    def require_fit(self, dtype: DType, operator: str) -> None:
        is_plain = self.activation is Activation.NONE and max(self.dilation) == 1
        require(is_plain or not operator, "that operator has no activation and no dilation")

    @property
    def slides(self) -> Sequence[Slide]:
        return tuple(self.op.slides(self.input))

    @property
    def terms(self) -> int:
        return math.prod(self.kernel)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, activation=self.activation, combined=self.terms)
        return builder.apply(self.op, x)

    @classmethod
    def forms(cls) -> Forms:
        depth = {"channels": 257, "length": 1025, "other": 65}
        return Forms(
            attributes={**WINDOW_FORMS, "ceil": BOTH, **cls.tried},
            varied={"activation": [Activation.NONE] * 5 + list(Activation)[1:]},
            depth={name: most for name, most in depth.items() if cls.stride[1:] or name != "other"},
            data=(Data.UNIFORM, Data.SPECIAL),
            operators=cls.operators,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        take_window(random, choices, len(cls.stride), is_pool=True)
        return cls(**choices)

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


class MaxPoolSpec(PoolSpec):
    """Words: with `indices`, it also gives the place of each maximum."""

    indices: bool = False
    storage_order: Count = 0

    name = "max_pool2d"
    kind = MaxPool
    tried: ClassVar[Choices] = {"places": (None, None, 0, 1)}

    def __post_init__(self) -> None:
        require(self.storage_order <= self.indices, "storage_order is 0, or with indices 1")
        require(
            not self.indices or self.activation is Activation.NONE, "indices go with no activation"
        )
        super().__post_init__()

    def require_fit(self, dtype: DType, operator: str) -> None:
        require(dtype.is_float or not self.indices, "indices need floats")

    @cached_property
    def op(self) -> Any:
        return (MaxPoolWithIndices if self.indices else MaxPool).taking(self)

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        order = choices.pop("places")
        return super().drawn(random, indices=order is not None, storage_order=order or 0, **choices)


class AveragePoolSpec(PoolSpec):
    count_pads: bool = False

    name = "average_pool2d"
    kind = AveragePool
    tried: ClassVar[Choices] = {"count_pads": BOTH}
    operators = ("com.microsoft.qlinearaveragepool",)

    @classmethod
    def space(cls) -> Space:
        space = super().space()
        counted = [{**choices, "count_pads": True} for choices in space.pinned if "pads" in choices]
        whole_images = grid(kernel=[(24, 24)], height=[24], width=[24], padding=[Padding.VALID])
        return replace(space, pinned=[*space.pinned, *counted], accumulating=whole_images)


class LpPoolSpec(PoolSpec):
    """Words: with `mean` it averages the powers, as TFLite's L2 pool does. ONNX sums them."""

    p: int = 2
    mean: bool = False

    name = "lp_pool2d"
    kind = LpPool
    types = FLOATS
    tried: ClassVar[Choices] = {"power": ((2, True), (2, True), (1, False), (2, False), (3, False))}

    def __post_init__(self) -> None:
        require(self.p <= 4 and (self.p == 2 or not self.mean), "p is up to 4, and 2 for a mean")
        super().__post_init__()

    def can_fail(self, dtype: DType) -> bool:
        is_coarse = self.p > 2 and dtype is DType.BFLOAT16
        return not is_coarse and (
            self.mean or self.activation in (Activation.NONE, Activation.RELU)
        )

    @classmethod
    def forms(cls) -> Forms:
        own: Choices = {
            "padded": ["same"],
            "dilated": [False],
            "ceil": [False],
            "power": [(2, True)],
        }
        return super().forms().but(pinned=grid(**own, activation=list(Activation)))

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        choices["p"], is_mean = choices.pop("power")
        return super().drawn(random, mean=is_mean and len(cls.stride) == 2, **choices)


class OfSignals(PoolSpec):
    input: Signal
    kernel: Annotated[Steps, 1]
    stride: Annotated[Steps, 1] = (1,)
    pads: Annotated[Indices, 2] = (0, 0)
    dilation: Annotated[Gaps, 1] = (1,)

    types = (*FLOATS[:2], DType.INT8)


class OfVolumes(PoolSpec):
    input: Volume
    kernel: Annotated[Steps, 3]
    stride: Annotated[Steps, 3] = (1, 1, 1)
    pads: Annotated[Indices, 6] = (0,) * 6
    dilation: Annotated[Gaps, 3] = (1, 1, 1)

    types = OfSignals.types


class MaxPool1DSpec(OfSignals, MaxPoolSpec):
    name = "max_pool1d"


class MaxPool3DSpec(OfVolumes, MaxPoolSpec):
    name = "max_pool3d"


class AveragePool1DSpec(OfSignals, AveragePoolSpec):
    name = "average_pool1d"


class AveragePool3DSpec(OfVolumes, AveragePoolSpec):
    name = "average_pool3d"


class LpPool1DSpec(OfSignals, LpPoolSpec):
    name = "lp_pool1d"
    types = FLOATS[:1]


class LpPool3DSpec(OfVolumes, LpPoolSpec):
    name = "lp_pool3d"
    types = FLOATS[:1]

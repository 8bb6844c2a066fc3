"""Bilinear and nearest-neighbour resizing."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.fields import Image
from npuvet.ops.passthrough import Passthrough, centred_range, unchanged
from npuvet.ops.rounding import TWO_ROUNDINGS, float_bounds, integer_bounds
from npuvet.ops.space import Forms, Random, Space
from npuvet.ops.spec import OneInputSpec, OpSpec
from npuvet.ops.window import Pair
from npuvet.precision import Precision
from npuvet.tensor import Array, Quantization, Shape, Tensor


class Coordinates(enum.Enum):
    """Where in the input each output pixel lies. The names are ONNX's."""

    HALF_PIXEL = "half_pixel"
    ASYMMETRIC = "asymmetric"
    ALIGN_CORNERS = "align_corners"
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"


class Nearest(enum.Enum):
    """How a place becomes a pixel."""

    USUAL = "usual"  # TFLite's: floor for asymmetric coordinates, and otherwise round_prefer_ceil
    ROUND_PREFER_FLOOR = "round_prefer_floor"
    CEIL = "ceil"


class Resize(FusedOp):
    size: Pair
    coordinates: Coordinates = Coordinates.HALF_PIXEL

    fuses = False

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return ((inputs[0][0], *self.size, inputs[0][3]),)

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return inputs[0].quantization

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return not inputs[0].is_whole and super().takes(inputs, outputs)

    def places(self, size: int, count: int) -> tuple[Array, Fraction]:
        """Where each of `count` outputs lies on an axis of `size`, and the step between them."""
        corners = self.coordinates is Coordinates.ALIGN_CORNERS
        step = Fraction(size - 1, max(count - 1, 1)) if corners else Fraction(size, count)
        centred = self.coordinates is Coordinates.HALF_PIXEL or (
            self.coordinates is Coordinates.PYTORCH_HALF_PIXEL and count > 1
        )
        halves = (2 * np.arange(count) + centred) * step.numerator - centred * step.denominator
        return halves / (2 * step.denominator), step


class ResizeBilinear(Resize):
    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return super().takes(inputs, outputs) and inputs[0].is_like(outputs[0])

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        x = inputs[0].real()
        for axis in (1, 2):
            x = _blend(x, self.places(x.shape[axis], self.size[axis - 1])[0], axis)
        return (x,)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """The extremes of the image around each place, as far as a kernel can misplace it.

        Integers: 0.75, around any place within the kernel's error. The reference kernel holds its
        step in 10 fraction bits, so there is no such error when doubling. ONNX gets the same range,
        which in int16 is dozens of steps.

        Floats: 6ε of the four pixels, and the effect of a rounded place.
        """
        (output,), (low, high) = outputs, centred_range(inputs[0], precision)
        size = np.maximum(-low, high)
        for axis in (1, 2):
            places, step = self.places(low.shape[axis], self.size[axis - 1])
            doubt = _float_doubt(places, step, precision)
            if not output.dtype.is_float:
                doubt = np.maximum(doubt, _fixed_point_doubt(len(places), step))
            # The image is straight between pixels, so its extremes are at an end or on a pixel.
            near = (
                places - doubt,
                np.clip(np.rint(places), places - doubt, places + doubt),
                places + doubt,
            )
            low = functools.reduce(np.minimum, [_blend(low, at, axis) for at in near])
            high = functools.reduce(np.maximum, [_blend(high, at, axis) for at in near])
            size = _blend(size, np.floor(places), axis) + _blend(size, np.ceil(places), axis)
        if not output.dtype.is_float:
            return (integer_bounds(output, low, high, TWO_ROUNDINGS, Activation.NONE),)
        # Each of two passes is a + (b - a) * t, which rounds three times.
        error = (high - low) / 2 + 6 * precision.storage.epsilon * size
        return (float_bounds(output, (low + high) / 2, error, Activation.NONE, precision.storage),)


class ResizeNearest(Resize, Passthrough):
    nearest: Nearest = Nearest.USUAL

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        (x,) = operands
        for axis in (1, 2):
            x = self._pick(x, self.places(x.shape[axis], self.size[axis - 1])[0], axis)
        return [x]

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0, but a place on the line between two pixels may be rounded to either."""
        low, high = centred_range(inputs[0], precision)
        for axis in (1, 2):
            places, step = self.places(low.shape[axis], self.size[axis - 1])
            doubt = _float_doubt(places, step, precision)
            sides = places - doubt, places + doubt
            low = np.minimum(*(self._pick(low, at, axis) for at in sides))
            high = np.maximum(*(self._pick(high, at, axis) for at in sides))
        return (unchanged(outputs[0], low, high, Activation.NONE),)

    def _pick(self, x: Array, places: Array, axis: int) -> Array:
        if self.nearest is not Nearest.USUAL:
            pixels = np.ceil(places - 0.5 * (self.nearest is Nearest.ROUND_PREFER_FLOOR))
        else:
            pixels = np.floor(places + 0.5 * (self.coordinates is not Coordinates.ASYMMETRIC))
        return x.take(pixels.astype(int), axis, mode="clip")


def _blend(x: Array, places: Array, axis: int) -> Array:
    before = np.floor(places)
    share = (places - before).reshape(-1, *[1] * (3 - axis))
    first, second = (x.take(before.astype(int) + side, axis, mode="clip") for side in (0, 1))
    return np.asarray(first + (second - first) * share)


def _float_doubt(places: Array, step: Fraction, precision: Precision) -> Array:
    """Four roundings: the step or its inverse, a product and two sums. None for a power of two."""
    exact = (step.numerator * step.denominator).bit_count() <= 1
    return np.asarray((not exact) * 4 * precision.accumulator.epsilon * (np.abs(places) + 1))


def _fixed_point_doubt(count: int, step: Fraction) -> Array:
    """LiteRT's integer kernels hold the step in 10 fraction bits, so its error adds up."""
    error = abs(float(step) - round(step * 1024) / 1024)
    return np.asarray(
        (np.arange(count) + 0.5) * error + (step.denominator > 512 or error > 0) * 2.0**-11
    )


class ResizeBilinearSpec(OneInputSpec):
    input: Image
    size: Pair
    coordinates: Coordinates = Coordinates.HALF_PIXEL

    name = "resize_bilinear"
    kind: ClassVar[type[Op]] = ResizeBilinear

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        batch, channels, (height, width, *size) = map(choices.pop, ("batch", "channels", "change"))
        return cls(input=(batch, height, width, channels), size=tuple(size), **choices)

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes={"coordinates": list(Coordinates)[:3]},
            depth={"channels": 257, "width": 257},
            has_constants=True,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        height, width = random.choice((2, 3, 5)), choices.pop("width")
        sizes = (max(size * random.choice((1, 2, 3, 4, 6)) // 2, 1) for size in (height, width))
        return cls.chosen(batch=random.choice((1, 2)), change=(height, width, *sizes), **choices)

    @classmethod
    def space(cls) -> Space:
        return Space(
            attributes={
                # Height and width, before and after.
                "change": [(3, 4, 6, 8), (4, 3, 7, 10), (9, 8, 4, 5), (2, 3, 16, 24)],
                "coordinates": list(Coordinates)[:3],
            },
            sizes={"batch": [1, 1, 2], "channels": [1, 3, 8, 17]},
            pinned=[
                {"change": (1, 1, 3, 3), "channels": 9},
                {"change": (2, 65, 3, 130), "channels": 3},
                {"change": (5, 6, 1, 9), "coordinates": Coordinates.PYTORCH_HALF_PIXEL},
            ],
            network={
                "change": [(13, 13, 26, 26), (33, 33, 129, 129), (240, 320, 96, 96)],
                "channels": [3, 21, 64],
            },
        )


class ResizeNearestSpec(ResizeBilinearSpec):
    nearest: Nearest = Nearest.USUAL

    name = "resize_nearest"
    kind = ResizeNearest

    @classmethod
    def space(cls) -> Space:
        space = super().space()
        others = [{"change": (8, 5, 4, 9), "nearest": nearest} for nearest in list(Nearest)[1:]]
        # Every place is on the line between two pixels, and no rounding can move it.
        ties = {"change": (8, 12, 4, 3), "coordinates": Coordinates.HALF_PIXEL}
        return replace(space, pinned=[*space.pinned, *others, ties])

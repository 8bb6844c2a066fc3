"""The geometry of a window that slides over a signal, an image or a volume."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import DTypeLike

from npuvet.ops.space import Choices, Random
from npuvet.tensor import Array, Shape

Pair = tuple[int, int]  # height, width
NO_PADS = (0, 0, 0, 0)


class Padding(enum.Enum):
    VALID = "valid"
    SAME = "same"


class AutoPad(enum.Enum):
    """ONNX's way to ask for a padding, in place of its sizes."""

    NOTSET = "notset"
    VALID = "valid"
    SAME_UPPER = "same_upper"
    SAME_LOWER = "same_lower"

    def padding(self, otherwise: Padding) -> Padding:
        return Padding.SAME if self.value.startswith("same") else otherwise


@dataclass(frozen=True)
class Slide:
    """A window's path along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    padding: Padding
    given: Pair = (0, 0)  # explicit padding, under VALID
    ceil: bool = False  # whether a last window may hang over the end, if it starts on the input
    lower: bool = False  # whether an odd one out goes before, under SAME

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @cached_property
    def positions(self) -> int:
        """The size of the output, which is below 1 if the window does not fit."""
        if self.padding is Padding.SAME:
            return (self.size - 1) // self.stride + 1
        steps, rest = divmod(self.size + sum(self.given) - self.extent, self.stride)
        overhangs = self.ceil and steps >= 0 and rest > 0
        return steps + 1 + (overhangs and (steps + 1) * self.stride < self.size + self.given[0])

    @cached_property
    def pads(self) -> Pair:
        """Padding before and after, without any overhang."""
        if self.padding is Padding.VALID:
            return self.given
        total = max(self._reach - self.size, 0)
        before = (total + self.lower) // 2
        return before, total - before

    @cached_property
    def padded(self) -> int:
        return max(self.size + sum(self.pads), self._reach)

    @property
    def taps(self) -> Array:
        """For each position and tap, its place on the input, which may be outside it."""
        starts = np.arange(self.positions) * self.stride - self.pads[0]
        return np.asarray(starts[:, None] + np.arange(self.kernel) * self.dilation)

    @property
    def leaves_values_over(self) -> bool:
        """Whether SAME would need a padding below 0, on which ONNX's sources disagree."""
        return self.padding is Padding.SAME and self._reach < self.size

    @property
    def _reach(self) -> int:
        return (self.positions - 1) * self.stride + self.extent


@lru_cache(maxsize=256)  # a case asks for its own many times over
def slides(
    x: Shape,
    kernel: Shape,
    stride: Shape,
    dilation: Shape,
    padding: Padding,
    pads: Shape,
    ceil: bool = False,
    auto_pad: AutoPad = AutoPad.NOTSET,
) -> tuple[Slide, ...]:
    """The path along each axis between the batch and the channels. Raises ValueError for none."""
    if auto_pad is not AutoPad.NOTSET and (any(pads) or ceil or padding is Padding.SAME):
        raise ValueError("auto_pad goes with no other padding, and not with ceil")
    if min(pads) < 0 or (padding is Padding.SAME and (any(pads) or ceil)):
        raise ValueError("pads cannot be negative, and with ceil they need padding=valid")
    axes = zip(
        x[1:-1], kernel, stride, dilation, pads[: len(kernel)], pads[len(kernel) :], strict=True
    )
    padding, lower = auto_pad.padding(padding), auto_pad is AutoPad.SAME_LOWER
    paths = tuple(Slide(n, k, s, d, padding, (a, b), ceil, lower) for n, k, s, d, a, b in axes)
    if any(path.positions < 1 for path in paths):
        raise ValueError("the kernel is larger than the input, which needs padding=same")
    return paths


def windows(x: Array, paths: Sequence[Slide], dtype: DTypeLike, fill: float = 0) -> Array:
    """A view of the padded input as [batch, each axis's position, each axis's tap, channel]."""
    padded = np.empty((len(x), *(path.padded for path in paths), x.shape[-1]), dtype)
    if padded.shape != x.shape:
        padded.fill(fill)
    padded[(slice(None), *(slice(path.pads[0], path.pads[0] + path.size) for path in paths))] = x
    item, *steps, channel = padded.strides
    shape = (*(path.positions for path in paths), *(path.kernel for path in paths))
    moves = [step * path.stride for step, path in zip(steps, paths, strict=True)]
    moves += [step * path.dilation for step, path in zip(steps, paths, strict=True)]
    return np.ndarray((len(x), *shape, x.shape[-1]), dtype, padded, 0, (item, *moves, channel))


def tap_axes(paths: Sequence[Slide]) -> tuple[int, ...]:
    """Those of the view that `windows` gives."""
    return tuple(range(1 + len(paths), 1 + 2 * len(paths)))


# How a window is padded, among the forms of an op.
PADDINGS = ("valid", "same", "pads", *list(AutoPad)[1:])
WINDOW_FORMS: Choices = {
    "padded": PADDINGS,
    "strided": (False, True),
    "dilated": (False, False, True),
}


def take_window(random: Random, choices: Choices, rank: int, *, is_pool: bool = False) -> None:
    """Turns the choices of `WINDOW_FORMS`, and `length`, `other` and `channels`, into words."""
    padded, strided, dilated = map(choices.pop, WINDOW_FORMS)
    kernel = [
        random.choice((1, 2, 3, 3, 4, 5)[is_pool : 6 if rank < 3 else 4]) for _ in range(rank)
    ]
    stride = [random.choice((1, 2, 2, 3)) if strided else 1 for _ in kernel]
    dilation = [random.choice((1, 2, 2, 3)) if dilated else 1 for _ in kernel]
    sizes = [random.choice((2, 3, 4)), choices.pop("other", 0), choices.pop("length")][-rank:]
    if padded == "pads":
        choices["pads"] = tuple(random.choice(range(taps)) for taps in kernel * 2)
    elif padded == "same":
        choices["padding"] = Padding.SAME
    elif isinstance(padded, AutoPad):
        choices["auto_pad"] = padded
    # Small sizes grow until the window fits.
    extents = [(taps - 1) * gap for taps, gap in zip(kernel, dilation, strict=True)]
    sizes = [size + more * (size <= more) for size, more in zip(sizes, extents, strict=True)]
    batch = random.choice((1, 1, 2, 3)) if max(sizes) < 200 else 1
    choices.update(kernel=tuple(kernel), stride=tuple(stride), dilation=tuple(dilation))
    choices["input"] = (batch, *sizes, choices.pop("channels"))


def _roomy(size: int, kernel: int, dilation: int, padding: Padding) -> int:
    """The size, grown if the window would not fit, or would land on nothing but padding."""
    if padding is Padding.VALID:
        need = (kernel - 1) * dilation
    else:
        need = 0 if kernel % 2 or dilation == 1 else dilation
    return size + need if size <= need else size


def image_for(choices: Choices) -> tuple[int, int, int, int]:
    """Takes an image's four sizes out of the choices, and makes room in it for their window."""
    batch, height, width, channels = map(choices.pop, ("batch", "height", "width", "channels"))
    kernel, dilation = choices["kernel"], choices.get("dilation", (1, 1))
    height, width = (
        _roomy(size, kernel[axis], dilation[axis], choices["padding"])
        for axis, size in enumerate((height, width))
    )
    return batch, height, width, channels

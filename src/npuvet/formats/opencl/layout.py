"""Reads a layout such as `(n n4) k -> k n n4`: a tensor's axes, and their order in memory."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from npuvet.device.opencl.plan import Layout
from npuvet.tensor import Shape

_NAME = r"[A-Za-z]+(?:[1-9][0-9]{0,3})?\b"
_AXIS = re.compile(rf"\s*(?:({_NAME})|\(\s*((?:{_NAME}\s*)+)\))\s*")
_MOST_VALUES = 1 << 27

Axes = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Pattern:
    """A name that ends in a number is a block of that size, and its axis is padded to fill it."""

    given: Axes
    stored: Axes

    @classmethod
    def parse(cls, text: str) -> Pattern:
        """Raises ValueError with the reason."""
        left, arrow, right = text.partition("->")
        if not arrow:
            raise ValueError("a layout is the tensor's axes and then those in memory: 'n k -> k n'")
        pattern = cls(_axes(left), _axes(right))
        names = _names(pattern.given)
        if len(set(names)) < len(names) or sorted(names) != sorted(_names(pattern.stored)):
            raise ValueError("each name must come once on each side of ->")
        if any(sum(not _block(name) for name in axis) != 1 for axis in pattern.given):
            raise ValueError("on the left, an axis is one name and any blocks, as in (n n4)")
        return pattern

    def of(self, shape: Shape) -> Layout:
        """Raises ValueError if it is no layout for this shape."""
        if len(shape) != len(self.given):
            raise ValueError(f"it has {len(self.given)} axes, and the tensor is {list(shape)}")
        sizes: dict[str, int] = {}
        for size, axis in zip(shape, self.given, strict=True):
            block = math.prod(_block(name) or 1 for name in axis)
            sizes |= {name: _block(name) or -(-size // block) for name in axis}
        if math.prod(sizes.values()) > _MOST_VALUES:
            raise ValueError(f"with its padding it passes {_MOST_VALUES:,} values")
        padded, stored = (
            [math.prod(sizes[name] for name in axis) for axis in side]
            for side in (self.given, self.stored)
        )
        order = [list(sizes).index(name) for name in _names(self.stored)]
        return Layout(padded, list(sizes.values()), order, stored)


def _axes(text: str) -> Axes:
    if not text.strip() or _AXIS.sub("", text):
        raise ValueError(f"{text.strip()!r} is not a list of axes, such as 'n (c c4)'")
    return tuple(tuple((one or several).split()) for one, several in _AXIS.findall(text))


def _names(axes: Axes) -> list[str]:
    return [name for axis in axes for name in axis]


def _block(name: str) -> int:
    return int(re.sub("[A-Za-z]", "", name) or 0)

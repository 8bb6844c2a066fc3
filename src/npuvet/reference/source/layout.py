"""The orders in which a compiler may keep the axes of a source's tensor."""

from __future__ import annotations

import enum
import math

import numpy as np

from npuvet.formats.network import Edge
from npuvet.reference.inputs.options import fits
from npuvet.tensor import Array, Shape


class Layout(enum.Enum):
    """Of a compiled tensor. The values are the words of `--match`."""

    SAME = "same"
    NCHW = "nchw"  # and the source has its channels last
    NHWC = "nhwc"  # and the source has them first

    def order(self, source: Shape) -> tuple[int, ...]:
        """The source's axes, as the compiled model has them."""
        axes = list(range(len(source)))
        first = 0 if len(source) == 3 and source[0] > 1 else 1  # an image with no batch
        if len(source) > 2 and self is Layout.NCHW:
            axes.insert(first, axes.pop())
        if len(source) > 2 and self is Layout.NHWC:
            axes.append(axes.pop(first))
        return tuple(axes)

    def arranged(self, source: Shape) -> Shape:
        return tuple(source[axis] for axis in self.order(source))

    def to_compiled(self, array: Array, shape: Shape) -> Array:
        return np.ascontiguousarray(array.transpose(self.order(array.shape))).reshape(shape)

    def to_source(self, array: Array, shape: Shape) -> Array:
        moved = array.reshape(self.arranged(shape)).transpose(np.argsort(self.order(shape)))
        return np.ascontiguousarray(moved).reshape(shape)

    def source_shape(self, compiled: Shape, source: Edge) -> Shape:
        """The source's own, with the compiled model's sizes on the axes that it leaves free."""
        own = compiled if source.shape is None else source.shape
        if not source.free or len(compiled) != len(own):
            return own
        shape = tuple(compiled[axis] for axis in np.argsort(self.order(own)))
        return shape if fits(shape, source) else own


def fitting(compiled: Shape, source: Edge) -> list[Layout]:
    """Those that the shapes allow, axes of 1 aside. Two that move no value differently are one."""
    shapes = {layout: layout.source_shape(compiled, source) for layout in Layout}
    # Where the axes of 1 are in place too, they tell more: 1x28x28x1 has only one reading.
    exact = {
        layout: shape for layout, shape in shapes.items() if layout.arranged(shape) == compiled
    }
    found: dict[Shape, Layout] = {}
    for layout, shape in (exact or shapes).items():
        if _long(layout.arranged(shape)) == _long(compiled):
            found.setdefault(tuple(x for x in layout.order(shape) if shape[x] > 1), layout)
    own = source.shape or ()
    is_flat = min(len(_long(compiled)), len(_long(own))) == 1
    return list(found.values()) or [Layout.SAME] * (is_flat and source.size == math.prod(compiled))


def _long(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)

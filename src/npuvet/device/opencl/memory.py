"""An operand in a device's memory: a buffer between two guards, or an image."""

from __future__ import annotations

import abc
import math
from typing import Any

import numpy as np

from ..target import MisconductError, RefusedError, poison
from .driver import Driver
from .plan import Operand

# A guard is as long as its buffer, within these limits: a tile may overhang by several rows.
_SHORTEST_GUARD, _LONGEST_GUARD = 1 << 14, 1 << 20
_CHANNEL_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}
_CHANNEL_TYPES = {"float16": "HALF_FLOAT", "float32": "FLOAT"}


class Memory(abc.ABC):
    """`handle` is what a kernel gets."""

    handle: Any

    def __init__(self, driver: Driver, operand: Operand, dtype: Any, label: str) -> None:
        self._driver, self.operand, self._dtype, self._label = driver, operand, dtype, label
        self._shape = tuple(operand.layout.stored if operand.layout else operand.shape)
        self.is_input = operand.source is not None and operand.result is None
        self._sent = np.empty(0, np.uint8)

    def fill(self, values: Any, run: int) -> Any:
        """With these values, or else as an output starts. Gives the event of the copy."""
        operand = self.operand
        if values is None:
            mark = 0 if operand.zeroed else poison(self._dtype, run)
            stored = np.full(self._shape, mark, self._dtype)
        else:
            with np.errstate(over="ignore"):  # the host skips a case that half cannot hold
                stored = values.astype(self._dtype, copy=False)
            stored = operand.layout.packed(stored) if operand.layout else stored
        self._sent = self._framed(stored, run)
        return self._copy(self._whole, self._sent)

    def fetch(self) -> tuple[Any, Any]:
        """Its values if it is an output, and the event of the copy. Raises MisconductError."""
        now, operand = np.empty_like(self._sent), self.operand
        event = self._copy(now, self._whole)
        stored = self._inside(now)
        if self.is_input:
            changed = _places(stored, self._inside(self._sent), self._dtype.itemsize)
            if len(changed):
                raise MisconductError(
                    f"changed its input {self._label}: {len(changed):,} of its values, "
                    f"from index {changed[0]:,}"
                )
        if operand.result is None:
            return None, event
        layout = operand.layout
        values = layout.unpacked(stored, operand.shape) if layout else stored.reshape(operand.shape)
        with np.errstate(all="ignore"):
            result = np.array(values, operand.dtype, order="C")
        if result.dtype.kind != "f" and (result != values).any():
            raise MisconductError(f"left values in {self._label} that are no {operand.dtype}")
        return result, event

    @property
    def _whole(self) -> Any:
        return self.handle

    @abc.abstractmethod
    def _framed(self, stored: Any, run: int) -> Any:
        """All that is sent to the device."""

    @abc.abstractmethod
    def _inside(self, framed: Any) -> Any:
        """The stored values in it."""

    @abc.abstractmethod
    def _copy(self, to: Any, origin: Any) -> Any: ...


class Buffer(Memory):
    """The kernel gets the middle of a larger buffer, unless the driver checks bounds itself."""

    def __init__(self, driver: Driver, operand: Operand, dtype: Any, label: str) -> None:
        super().__init__(driver, operand, dtype, label)
        cl, alignment = driver.cl, driver.device.mem_base_addr_align // 8
        self.size = math.prod(self._shape) * dtype.itemsize
        wanted = min(max(self.size, _SHORTEST_GUARD), _LONGEST_GUARD)
        self._guard = -(-wanted // alignment) * alignment if driver.needs_guards else 0
        if self.size + 2 * self._guard > driver.device.max_mem_alloc_size:
            raise RefusedError(f"{label} is larger than any buffer of this device")
        self._parent = cl.Buffer(
            driver.context, cl.mem_flags.READ_WRITE, self.size + 2 * self._guard
        )
        self.handle = (
            self._parent.get_sub_region(self._guard, self.size) if self._guard else self._parent
        )

    @property
    def _whole(self) -> Any:
        return self._parent

    def _framed(self, stored: Any, run: int) -> Any:
        # Around a float input lies NaN, which spoils any result that a stray read goes into.
        # Around an output lie small numbers, which even an addition changes. No two are the
        # same, or a copy from one guard to another would not show.
        if self.is_input:
            mark = 0xFF if self._dtype.kind == "f" else 0x5A + run % 2
        else:
            mark = 0x10 + (2 * (self.operand.result or 0) + run % 2) % 16
        framed = np.full(self.size + 2 * self._guard, mark, np.uint8)
        framed[self._guard : self._guard + self.size].view(self._dtype)[:] = stored.ravel()
        return framed

    def _inside(self, framed: Any) -> Any:
        start, end, width = self._guard, self._guard + self.size, self._dtype.itemsize
        for side, part, first in (
            ("past the end", np.s_[end:], self.size // width),
            ("before the start", np.s_[:start], -(start // width)),
        ):
            if len(places := _places(framed[part], self._sent[part], width) + first):
                raise MisconductError(
                    f"wrote {side} of {self._label}, whose length is {self.size // width:,}: "
                    f"from index {places[0]:,} to {places[-1]:,}"
                )
        return framed[start:end].view(self._dtype)

    def _copy(self, to: Any, origin: Any) -> Any:
        return self._driver.cl.enqueue_copy(self._driver.queue, to, origin)


class Image(Memory):
    """The last axis fills the pixels of a row, and the other axes are the rows."""

    def __init__(self, driver: Driver, operand: Operand, dtype: Any, label: str) -> None:
        super().__init__(driver, operand, dtype, label)
        cl, device = driver.cl, driver.device
        self._length = self._shape[-1] if self._shape else 1
        self._size = width, height = (
            -(-self._length // operand.channels),
            math.prod(self._shape[:-1]),
        )
        if not device.image_support:
            raise RefusedError("this device has no images")
        if width > device.image2d_max_width or height > device.image2d_max_height:
            raise RefusedError(f"{label} is {width} by {height}, too large for this device")
        whole = f"{'UN' * (dtype.kind == 'u')}SIGNED_INT{8 * dtype.itemsize}"
        order, kind = _CHANNEL_ORDERS[operand.channels], _CHANNEL_TYPES.get(dtype.name, whole)
        flags = cl.mem_flags.READ_ONLY if self.is_input else cl.mem_flags.READ_WRITE
        try:
            form = cl.ImageFormat(getattr(cl.channel_order, order), getattr(cl.channel_type, kind))
            create = getattr(cl, "create_image", cl.Image)
            self.handle = create(driver.context, flags, form, shape=self._size)
        except (AttributeError, cl.LogicError, cl.RuntimeError):
            raise RefusedError(f"this device has no {order} images of {dtype}") from None

    def _framed(self, stored: Any, run: int) -> Any:
        width, height = self._size
        rows = np.zeros((height, width * self.operand.channels), self._dtype)
        rows[:, : self._length] = stored.reshape(height, self._length)
        return rows

    def _inside(self, framed: Any) -> Any:
        return np.ascontiguousarray(framed[:, : self._length])

    def _copy(self, to: Any, origin: Any) -> Any:
        copy = self._driver.cl.enqueue_copy
        return copy(self._driver.queue, to, origin, origin=(0, 0), region=self._size)


def _places(now: Any, before: Any, width: int) -> Any:
    """The elements, of so many bytes each, whose bits differ."""
    return np.flatnonzero(now.view(f"u{width}") != before.view(f"u{width}"))

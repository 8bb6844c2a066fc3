"""A network in C as a session. Each has a process of its own, and so its own static arenas."""

from __future__ import annotations

import abc
import struct
from typing import Any, Sequence

import numpy as np

from ..target import MisconductError, Placement, RefusedError, Session, poison
from . import endings
from .bundle import Buffer, Bundle
from .program import Command, Program, Request


def _sizes(group: Sequence[Buffer]) -> bytes:
    each = (struct.pack("<3I", x.bytes, max(x.bytes, x.room), x.is_constant) for x in group)
    return struct.pack("<I", len(group)) + b"".join(each)


def _poisoned(output: Buffer, run: int) -> bytes:
    dtype = np.dtype(output.dtype)
    return np.full(output.shape, poison(dtype, run), dtype).tobytes()


class Network(Session):
    def __init__(self, bundle: Bundle, command: Command) -> None:
        self.bundle, self.program = bundle, Program(bundle, command)
        self._poisons = [b"".join(_poisoned(x, run) for x in bundle.outputs) for run in (0, 1)]
        self._poison = self._poisons[0]
        self._forms = [(np.dtype(x.dtype), tuple(x.shape)) for x in bundle.inputs]
        self._outputs = [(x.bytes, np.dtype(x.dtype), x.shape) for x in bundle.outputs]
        self._is_open = bundle.question != "description"
        if self._is_open:
            groups = (bundle.inputs, bundle.outputs, bundle.activations, bundle.states)
            self.program.ask(Request.OPEN, *map(_sizes, groups))

    @abc.abstractmethod
    def timed(self, clocks: Sequence[int]) -> None:
        """Hears the board's two counters before a run, and then after it."""

    def placement(self) -> Placement:
        return Placement([self.bundle.label], [])

    def poison(self, run: int) -> bool:
        self._poison = self._poisons[run % 2]
        return True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if self.bundle.question == "description":
            records = self.program.ask(Request.DESCRIBE).records
            pairs = (
                (np.array(x.values, np.uint32), np.frombuffer(x.data, np.uint8)) for x in records
            )
            return [array for pair in pairs for array in pair]
        outputs = self._infer(inputs)
        if self.bundle.question == "memory":
            return [np.array(self.program.ask(Request.MEMORY).values, np.uint32)]
        return outputs

    def _infer(self, inputs: Sequence[Any]) -> list[Any]:
        forms = [(x.dtype, x.shape) for x in inputs]
        if forms != self._forms:
            taken, given = (
                ", ".join(f"{dtype}{list(shape)}" for dtype, shape in each)
                for each in (self._forms, forms)
            )
            raise RefusedError(f"the network takes {taken}, and was given {given}")
        sent = [x.tobytes() for x in inputs]
        self.timed(self.program.ask(Request.RUN, self._poison, *sent).values)
        read = self.program.read
        outputs = [
            np.frombuffer(read(n), dtype).reshape(shape) for n, dtype, shape in self._outputs
        ]
        changed = [
            f"input {number} ({buffer.name})"
            for number, (buffer, before) in enumerate(zip(self.bundle.inputs, sent))
            if buffer.is_constant and read(len(before)) != before
        ]
        if changed:
            raise MisconductError(f"the network changed {changed[0]}, which it should only read")
        return outputs

    def close(self) -> None:
        if not self.program.is_alive:
            return
        try:
            if self._is_open:
                self.program.ask(Request.CLOSE)
        except (RuntimeError, MisconductError) as error:  # closing has no other way to fail
            endings.crash(str(error))
        self.program.end()

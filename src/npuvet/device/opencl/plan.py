"""The model format `opencl`: a program, its launches and their memory, with every size known."""

from __future__ import annotations

import dataclasses
import io
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

import numpy as np

from .. import wire

TYPES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}
ADDRESSING = ("none", "clamp", "clamp_to_edge")


class MistakeError(Exception):
    """A plan does not build, or does not fit its kernel's signature."""


@dataclass(frozen=True)
class Layout:
    """A tensor is `padded` with zeros, `split` into more axes, put in `order`, and `stored`."""

    padded: Sequence[int]
    split: Sequence[int]
    order: Sequence[int]
    stored: Sequence[int]

    def packed(self, values: Any) -> Any:
        whole = np.zeros(self.padded, values.dtype)
        whole[tuple(map(slice, values.shape))] = values
        return whole.reshape(self.split).transpose(self.order).reshape(self.stored)

    def unpacked(self, values: Any, shape: Sequence[int]) -> Any:
        ordered = values.reshape([self.split[axis] for axis in self.order])
        whole = ordered.transpose(np.argsort(self.order)).reshape(self.padded)
        return whole[tuple(map(slice, shape))]


@dataclass(frozen=True)
class Operand:
    """A block of memory. With neither `source` nor `result` it is scratch."""

    name: str
    shape: Sequence[int]
    dtype: str  # NumPy's name; empty for scratch, which is of its parameter's type
    source: int | None = None  # its place among a run's inputs and then the plan's constants
    result: int | None = None  # its place among the outputs
    layout: Layout | None = None
    channels: int = 4  # of a pixel, if the kernel takes it as an image
    zeroed: bool = False  # whether it starts as zeros, and not as poison


@dataclass(frozen=True)
class Argument:
    kind: str  # operand, null, absent (NULL, if the kernel has it at all), value, local or sampler
    value: Any = None  # an operand's place, one or more numbers, a count of bytes, or an addressing
    type: str = ""  # one of TYPES, where the signature does not tell


@dataclass(frozen=True)
class Stage:
    """One launch. `key` is where its spec describes it."""

    key: str
    name: str
    options: str
    arguments: Mapping[str, Argument]
    global_size: Sequence[int]
    local_size: Sequence[int] | None


@dataclass(frozen=True)
class Plan:
    source: str
    stages: Sequence[Stage]
    operands: Sequence[Operand]
    constants: Sequence[Any]
    work: int  # products, or values read
    flops: int = 0
    precision: str = "fp32"
    spec: str = ""  # the digest of the user's spec; empty for npuvet's own kernels

    def encode(self) -> bytes:
        header = dataclasses.asdict(dataclasses.replace(self, constants=()))
        return b"".join(wire.encode(header, self.constants))

    @classmethod
    def decode(cls, content: bytes) -> Plan:
        stream = io.BytesIO(content)

        def fill(buffer: memoryview) -> None:
            if stream.readinto(buffer) < len(buffer):
                raise wire.GarbledError("the plan is cut short")

        header, constants = wire.decode(fill)
        for stage in header["stages"]:
            stage["arguments"] = {k: Argument(**v) for k, v in stage["arguments"].items()}
        for operand in header["operands"]:
            operand["layout"] = operand["layout"] and Layout(**operand["layout"])
        header.update(
            stages=[Stage(**each) for each in header["stages"]],
            operands=[Operand(**each) for each in header["operands"]],
            constants=constants,
        )
        return cls(**header)

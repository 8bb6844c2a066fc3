"""A model's inputs and outputs, which the host sends along to a target that cannot read them."""

from __future__ import annotations

import io
from typing import Any, NamedTuple, Sequence

import numpy as np

from . import foreign, wire


class Port(NamedTuple):
    type: str
    shape: Sequence[int] | None
    """None if it depends on the inputs."""

    @property
    def dtype(self) -> Any:
        return foreign.dtype(self.type) if self.type in foreign.TYPES else np.dtype(self.type)


def as_declared(outputs: Sequence[Port], arrays: Sequence[Any]) -> list[Any]:
    """MLIR's integers have no sign, and some runtimes give a type that NumPy lacks as bytes."""

    def viewed(port: Port, array: Any) -> Any:
        is_raw = array.dtype.type is np.void and port.type in foreign.TYPES
        is_signless = port.type.startswith("uint") and port.type[1:] == array.dtype.name
        return array.view(port.dtype) if is_raw or is_signless else array

    return [*map(viewed, outputs, arrays), *arrays[len(outputs) :]]


def joined(inputs: Sequence[Any], outputs: Sequence[Any], content: bytes) -> bytes:
    return b"".join([*wire.encode({"inputs": inputs, "outputs": outputs}), content])


def parted(model: bytes) -> tuple[list[Port], list[Port], bytes]:
    stream = io.BytesIO(model)
    header = wire.decode(stream.readinto)[0]
    inputs, outputs = ([Port(*each) for each in header[side]] for side in ("inputs", "outputs"))
    return inputs, outputs, stream.read()

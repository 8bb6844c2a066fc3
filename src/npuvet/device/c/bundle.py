"""What the host sends for a network in C: a built program, and how to talk to it."""

from __future__ import annotations

import io
import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from typing import Any, Mapping, Sequence

import numpy as np

PROGRAM = "network"
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Buffer:
    """A tensor, or an arena of bytes."""

    name: str
    dtype: str
    shape: Sequence[int]
    room: int = 0
    """The bytes that the network wants for it, if that is more than it holds."""
    is_constant: bool = False
    """Whether the network promises to leave it alone."""

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Chip:
    """An image's place on an emulated machine."""

    machine: str
    ticks_per_instruction: float
    ticks_per_coarse_tick: int
    flash_bytes: int
    static_bytes: int
    stack_limit: int
    functions: Sequence[Sequence[Any]]
    """The address, size and name of each."""


@dataclass(frozen=True)
class Bundle:
    files: Mapping[str, bytes] = field(repr=False)
    """The program, and any library that must lie beside it."""
    label: str
    inputs: Sequence[Buffer] = ()
    outputs: Sequence[Buffer] = ()
    activations: Sequence[Buffer] = ()
    states: Sequence[Buffer] = ()
    chip: Chip | None = None
    question: str = ""
    """With `description` or `memory`, a run answers that in place of giving outputs."""

    def packed(self) -> bytes:
        manifest = asdict(self)
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in manifest.pop("files").items():
                archive.writestr(zipfile.ZipInfo(name), content)
            archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
        return stream.getvalue()

    @classmethod
    def unpacked(cls, content: bytes) -> Bundle:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(files.pop(_MANIFEST))
        for group in ("inputs", "outputs", "activations", "states"):
            manifest[group] = [Buffer(**each) for each in manifest[group]]
        manifest["chip"] = manifest["chip"] and Chip(**manifest["chip"])
        return cls(files, **manifest)

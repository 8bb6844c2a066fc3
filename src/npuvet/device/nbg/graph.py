"""What a graph takes, gives and does, read only after all that it points to is seen to exist."""

from __future__ import annotations

import enum
import math
import struct
from collections import Counter
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from . import tables
from .tables import Contents, DamagedError

# In the order of their codes.
_TYPES = (
    *("float32", "float16", "uint8", "int8", "uint16", "int16", "char", "bfloat16"),
    *("int32", "uint32", "int64", "uint64", "float64"),
)
_OBJECTS = ("tensor", "image", "array", "scalar")
_ENGINES = {1: "shader", 2: "NN", 3: "TP"}
_MOST_CODE = 31  # later tools add types and engines; a far higher number is damage
_MARKER = 0xFFF0  # from here on, a type, a layer or an index is none
_MOST_VALUES = 1 << 30


class Scheme(enum.Enum):
    """Of quantization. The values are the file's codes, and OpenVX's too."""

    NONE = 0
    DYNAMIC_FIXED_POINT = 1
    AFFINE = 2


@dataclass(frozen=True)
class Port:
    """An input or an output. The fields that its scheme does not use are neutral."""

    name: str
    dims: tuple[int, ...]
    """As stored, which is the reverse of NumPy's order."""
    type: str
    object: str
    scheme: Scheme
    position: int = 0
    scale: float = 1.0
    zero_point: int = 0


@dataclass(frozen=True)
class BinaryGraph:
    name: str
    version: int
    chip: int
    memory_pool: int
    layers: int
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    engines: Mapping[str, int]
    """How many operations run on each."""


def parse(content: bytes) -> BinaryGraph:
    """Raises DamagedError."""
    found = tables.find(content)
    inputs, outputs = (_ports(found, role) for role in ("input", "output"))
    _require(outputs, "it has no outputs")
    _require_pieces(found)
    engines = _engines(found)
    return BinaryGraph(
        *(found.name, found.version, found.chip, found.memory_pool, found.layers),
        *(inputs, outputs, engines),
    )


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise DamagedError(f"it is damaged: {problem}")


def _ports(found: Contents, role: str) -> list[Port]:
    is_typed, axes = found.version >> 16 == 2, 6 if found.version >= 0x1000B else 4
    name_bytes = tables.NAME_BYTES if found.version >= 0x10004 else 0
    layout = f"<I{4 * axes}s3I{0 if is_typed else 4}s4si{name_bytes}s"
    ports = []
    for number, entry in enumerate(found.table(role).entries(layout, role)):
        rank, sizes, code, kind, scheme, position, scale, zero_point, name = entry
        what = f"{role} {number}"
        _require(code <= _MOST_CODE and kind < len(_OBJECTS), f"{what} has no known type")
        _require(scheme < len(Scheme), f"{what} has no known kind of quantization")
        _require(rank <= axes and (rank or kind), f"{what} has {rank:,} axes")
        dims = struct.unpack_from(f"<{rank}I", sizes)
        _require(kind or 0 < math.prod(dims) <= _MOST_VALUES, f"{what} has the sizes {list(dims)}")
        type_name = _TYPES[code] if code < len(_TYPES) else f"type{code}"
        numbers: dict[str, Any] = {}
        if Scheme(scheme) is Scheme.DYNAMIC_FIXED_POINT:
            # Format 2.x keeps it, as a byte, where the scale would be.
            (point,) = (
                struct.unpack_from("<b", scale) if is_typed else struct.unpack("<i", position)
            )
            _require(abs(point) < 128, f"{what} has its fixed point at {point:,}")
            numbers = {"position": point, "scale": 2.0**-point}
        elif Scheme(scheme) is Scheme.AFFINE:
            (step,) = struct.unpack("<f", scale)
            # Tools also mark floats and indices as affine, and give those any scale, or none.
            is_short = type_name in ("uint8", "int8", "uint16", "int16")
            is_sound = step > 0 and abs(zero_point) <= 1 << 16 if is_short else step >= 0
            _require(is_sound and step < math.inf, f"{what} has an impossible scale or zero point")
            numbers = {"scale": step, "zero_point": zero_point}
        ports.append(
            Port(tables.text(name), dims, type_name, _OBJECTS[kind], Scheme(scheme), **numbers)
        )
    return ports


def _require_pieces(found: Contents) -> None:
    for name, index in found.tables.items():
        if name.endswith(" index"):
            whole = name[: -len(" index")]
            end = max((at + size for at, size in index.entries("<II", name) if size), default=0)
            _require(end <= len(found.table(whole).data), f"a piece of its {whole} is not there")


def _engines(found: Contents) -> dict[str, int]:
    def require_patches(first: int, count: int, what: str) -> None:
        is_there = not count or first + count <= len(found.table("patch"))
        _require(is_there, f"{what} has patches that are not there")

    for number, (state, *patches) in enumerate(found.table("start-up").entries("<3I", "start-up")):
        what = f"start-up step {number}"
        _require(state < len(found.table("start-up data index")), f"{what} has no data")
        require_patches(patches[0], patches[1], what)

    # Between the versions that are known, the states may be in a table that is not.
    states = max(len(found.table(f"{name} index")) for name in ("state", "load data")) or math.inf
    counts: Counter[str] = Counter()
    for number, entry in enumerate(found.table("operation").entries("<6I", "operation")):
        kind, index, layer, state, first_patch, patch_count = entry
        what = f"operation {number}"
        _require(kind <= _MOST_CODE or _MARKER <= kind <= 0xFFFF, f"{what} has no known type")
        require_patches(first_patch, patch_count, what)
        if kind in _ENGINES:
            _require(index < len(found.table(_ENGINES[kind])), f"{what} has no command")
            _require(state < states, f"{what} has no state")
            _require(layer < found.layers or layer & 0xFFFF >= _MARKER, f"{what} has no layer")
        if kind <= _MOST_CODE:
            counts[_ENGINES.get(kind, f"type{kind}")] += 1
    _require(len(found.table("operation")), "it has no operations")
    return dict(counts.most_common())

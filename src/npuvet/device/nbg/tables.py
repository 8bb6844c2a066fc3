"""Finds a graph's tables, in either format, and sees that each lies within the file."""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass
from typing import Any, Iterator, Mapping, Sequence

MAGIC = b"VPMN"
NAME_BYTES = 64

# Format 1.x lists its tables in this order. "X index" gives the pieces of X as (offset, size).
_LISTED = (
    *("input", "output", "layer", "operation", "load data index", "load data", "NN", "TP"),
    *("shader", "patch", "layer parameter", "software", "start-up", "start-up data index"),
    "start-up data",
)
_LISTED_LATER = {
    18: "program",
    19: "constant",
    20: "state",
    22: "weight index",
    23: "weight",
    24: "program index",
    25: "constant index",
    26: "state index",
}
_FIRST_WITH_LATER = 0x1001E
# Format 2.x gives each a type.
_TYPED = {
    1: "input",
    2: "output",
    3: "layer",
    4: "operation",
    7: "NN",
    8: "TP",
    9: "shader",
    10: "patch",
    13: "start-up",
    14: "start-up data index",
    15: "start-up data",
    19: "program",
    21: "state",
    23: "weight index",
    24: "weight",
    25: "program index",
    27: "state index",
    35: "network",
    37: "memory pool",
}
_FIRST_WITH_CHECKSUM = 0x20005
_RECORD = struct.Struct("<IQQ12xI")  # type, offset, size, and the size of an entry


class DamagedError(Exception):
    """The message completes "cannot read FILE: "."""


@dataclass(frozen=True)
class Table:
    data: memoryview = memoryview(b"")  # noqa: RUF009 (it is read-only)
    stride: int = 1

    def __len__(self) -> int:
        return len(self.data) // self.stride

    def entries(self, layout: str, what: str) -> Iterator[tuple[Any, ...]]:
        """The first fields of each."""
        if self.data and (self.stride < struct.calcsize(layout) or len(self.data) % self.stride):
            raise DamagedError(f"it is damaged: its {what} table does not hold whole entries")
        return (struct.unpack_from(layout, self.data, n * self.stride) for n in range(len(self)))


@dataclass(frozen=True)
class Contents:
    version: int
    chip: int
    name: str
    memory_pool: int
    layers: int
    tables: Mapping[str, Table]

    def table(self, name: str) -> Table:
        return self.tables.get(name, Table())


def text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def find(content: bytes) -> Contents:
    """Raises DamagedError."""
    data = memoryview(content)
    magic, version, chip = _fields(data, 0, "<4sII")
    if magic != MAGIC:
        raise DamagedError("it is not a Network Binary Graph")
    if version >> 16 not in (1, 2) or version & 0xFF00:
        raise DamagedError(
            f"it is damaged, or newer than npuvet: its format is 0x{version:X}, and not 1.x or 2.x"
        )
    return (_listed if version >> 16 == 1 else _typed)(data, version, chip)


def _piece(data: memoryview, offset: int, size: int, what: str, start: int = 0) -> memoryview:
    if size and offset + size > len(data):
        raise DamagedError(
            f"it is cut short or damaged: its {what} ends at byte {offset + size:,}, "
            f"and it has {len(data):,}"
        )
    if size and offset < start:
        raise DamagedError(f"it is damaged: its {what} lies within its header")
    return data[offset : offset + size]


def _fields(data: memoryview, offset: int, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, _piece(data, offset, struct.calcsize(layout), "header"))


def _require_counts(tables: Mapping[str, Table], inputs: int, outputs: int, layers: int) -> None:
    for name, count in (("input", inputs), ("output", outputs), ("layer", layers)):
        held = len(tables.get(name, ()))
        if held < count or (held > count and name != "layer"):
            raise DamagedError(f"it is damaged: it counts {count:,} {name}s, and lists {held:,}")


def _listed(data: memoryview, version: int, chip: int) -> Contents:
    name, layers, operations, inputs, outputs = _fields(data, 12, f"<{NAME_BYTES}s4I")
    pool_at = 348 if version >= 0x10003 else 92
    start = pool_at + (28 if version >= 0x10008 else 20)
    places = _places(data, start, 12 if version < 0x1000C else 15 if version < 0x1000E else 16)
    names = {**dict(enumerate(_LISTED)), **(_LISTED_LATER if version >= _FIRST_WITH_LATER else {})}
    port = 116 if version >= 0x1000B else 108 if version >= 0x10004 else 44
    strides = {
        "input": port,
        "output": port,
        "layer": 76 if version >= 0x10008 else 72,
        "operation": max(places[3][1] // max(operations, 1), 1),
        # Where entries differ by version or chip, the shortest, so that no sound index is refused.
        "NN": 128,
        "TP": 128,
        "shader": 8 if version >= 0x1000E else 4,
        "start-up": 12,
        "patch": 40 if version >= _FIRST_WITH_LATER and not places[9][1] % 40 else 24,
    }
    tables = {}
    for number, (offset, size) in enumerate(places):
        known = names.get(number, "")
        what = f"{known} table" if known else f"table {number}"
        stride = 8 if known.endswith(" index") else strides.get(known, 1)
        tables[known] = Table(_piece(data, offset, size, what, start + 8 * len(places)), stride)
    _require_counts(tables, inputs, outputs, layers)
    if len(tables["operation"]) != operations:
        raise DamagedError(f"it is damaged: its {operations:,} operations do not fit their table")
    return Contents(version, chip, text(name), _fields(data, pool_at, "<I")[0], layers, tables)


def _places(data: memoryview, start: int, least: int) -> Sequence[tuple[int, int]]:
    """Later versions list more tables. The list ends where the first table begins."""
    places = [_fields(data, start + 8 * number, "<II") for number in range(least)]
    end = min((offset for offset, size in places if size), default=0)
    count = min((end - start) // 8, 256)
    return places + [_fields(data, start + 8 * number, "<II") for number in range(least, count)]


def _typed(data: memoryview, version: int, chip: int) -> Contents:
    checksum, size, directory = _fields(data, 12, "<IQI")
    data = _piece(data, 0, size, "last table")
    if checksum and version >= _FIRST_WITH_CHECKSUM:
        own = zlib.crc32(data[16:], zlib.crc32(bytes(data[:12]) + bytes(4)))
        if own != checksum:
            raise DamagedError("it is damaged: its checksum does not fit its content")
    offset, stride, count = _fields(data, directory, "<3I")
    records = Table(_piece(data, offset, stride * count, "directory"), max(stride, 1))
    tables: dict[str, Table] = {}
    for kind, offset, size, stride in records.entries(_RECORD.format, "directory"):
        known = _TYPED.get(kind, "")
        piece = _piece(data, offset, size, f"{known} table" if known else f"table {kind}", 28)
        if known and known in tables:
            raise DamagedError(f"it is damaged: it has two {known} tables")
        tables[known] = Table(piece, max(stride, 1))
    network = list(tables.get("network", Table()).entries(f"<{NAME_BYTES}s3I", "network"))
    if not network:
        raise DamagedError("it is damaged: it has no network table")
    name, inputs, outputs, layers = network[0]
    _require_counts(tables, inputs, outputs, layers)
    pool = sum(size for (size,) in tables.get("memory pool", Table()).entries("<I", "memory pool"))
    return Contents(version, chip, text(name), pool, layers, tables)

"""Writes the tables of a Network Binary Graph, with no program in them, for the reader's tests."""

import struct
import zlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Port:
    dims: tuple = (3, 5, 4, 1)
    format: int = 2
    scheme: int = 2
    position: int = 77  # what the scheme does not select is junk, as in real files
    scale: float = 0.5
    zero_point: int = 7
    name: bytes = b"tensor"
    object: int = 0

    def packed(self, version):
        axes = 6 if version >= 0x1000B else 4
        dims = (*self.dims, *[1] * axes)[:axes]
        head = struct.pack(f"<{axes + 4}I", len(self.dims), *dims, *self._codes)
        if version >> 16 == 1:
            numbers = struct.pack("<ifi", self.position, self.scale, self.zero_point)
        elif self.scheme == 1:
            numbers = struct.pack("<b3si", self.position, b"\0\x80\x3f", self.zero_point)
        else:
            numbers = struct.pack("<fi", self.scale, self.zero_point)
        return head + numbers + self.name.ljust(64, b"\0") * (version >= 0x10004)

    @property
    def _codes(self):
        return self.format, self.object, self.scheme


# Type, index, layer, state, first patch, patches: a marker, a shader, two on NN and one on TP.
OPERATIONS = [(0xFFFF, 0xFFFF, 0xFFFF, 0, 0, 0), (1, 0, 0, 0, 0, 1), (2, 0, 0, 0, 1, 1)]
OPERATIONS += [(2, 1, 0, 0, 0, 0), (3, 0, 0, 1, 0, 2)]
PORT = Port()


def write(version, inputs=(PORT,), outputs=(PORT,), chip=0x88, operations=OPERATIONS, piece=8):
    """`piece` is the size of the second of two states, which share 16 bytes."""
    tables = {
        "inputs": b"".join(port.packed(version) for port in inputs),
        "outputs": b"".join(port.packed(version) for port in outputs),
        "layers": bytes(76),
        "operations": b"".join(struct.pack("<6I8x", *each) for each in operations),
        "index": struct.pack("<4I", 0, 8, 8, piece),
        "states": bytes(16),
        "nn": bytes(256),
        "tp": bytes(128),
        "shaders": bytes(8),
        "patches": bytes(80),
    }
    counts = len(operations), len(inputs), len(outputs)
    return (_first if version >> 16 == 1 else _second)(version, chip, counts, tables)


def _first(version, chip, counts, tables):
    head = struct.pack("<4sII64s4I", b"VPMN", version, chip, b"net", 1, *counts)
    head += bytes(256 * (version >= 0x10003)) + struct.pack("<I", 4096)
    head += bytes(24 if version >= 0x10008 else 16)
    listed = 12 if version < 0x1000C else 16 if version < 0x1001E else 27
    pieces = [*tables.values(), *[b""] * (listed - len(tables))]
    if listed == 27:
        pieces[26], pieces[20], pieces[4], pieces[5] = pieces[4], pieces[5], b"", b""
    offset = len(head) + 8 * listed
    for piece in pieces:
        head += struct.pack("<II", offset, len(piece))
        offset += len(piece)
    return head + b"".join(pieces)


def _second(version, chip, counts, tables):
    kinds = [1, 2, 3, 4, 27, 21, 7, 8, 9, 10, 35, 37]
    strides = [112, 112, 76, 32, 8, 1, 128, 128, 8, 40, 220, 8]
    network = struct.pack("<64s3I144x", b"net", *counts[1:], 1)
    pieces = [*tables.values(), network, struct.pack("<Q", 4096)]
    offset, records = 60 + 44 * len(kinds), b""
    for kind, stride, piece in zip(kinds, strides, pieces, strict=True):
        records += struct.pack("<IQQ12xI8x", kind, offset, len(piece), stride)
        offset += len(piece)
    head = struct.pack("<4s3IQI20x3I", b"VPMN", version, chip, 0, offset, 48, 60, 44, len(kinds))
    return signed(head + records + b"".join(pieces))


def signed(content):
    """Format 2.x, with the checksum that fits."""
    checksum = zlib.crc32(content[:12] + bytes(4) + content[16:])
    return content[:12] + struct.pack("<I", checksum) + content[16:]

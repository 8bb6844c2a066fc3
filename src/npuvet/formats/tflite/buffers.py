"""A TFLite model's constants."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.content import MOST_COPIED_BYTES, MOST_MODEL_BYTES, Content, ModelFiles
from npuvet.tensor import Array

FILE = "model.tflite"

_ALIGNMENT = 64
_LEAST_APART = 1 << 16  # bytes
_DATA, _OFFSET = 4, 6  # the places of a buffer's fields in its table


@dataclass(frozen=True)
class AlignedBuffer:
    """The schema aligns a buffer's data to 16 bytes, and its Python classes forget to."""

    data: Array

    def Pack(self, builder: Any) -> int:
        builder.Prep(16, self.data.nbytes)
        table = schema.BufferT()
        table.data = self.data.reshape(-1).view(np.uint8)
        return int(table.Pack(builder))


def with_buffers(model: Any, buffers: Sequence[Array]) -> Content:
    """A model's file, with these bytes as its buffers from number 1 on.

    Large ones are not copied, and follow the flatbuffer in the file. Up to 2 GiB they are still its
    own vectors. Past that it must name them by their offsets, which older runtimes cannot read.
    """
    size = sum(each.nbytes for each in buffers)
    is_large = size > MOST_COPIED_BYTES
    apart = {n: x for n, x in enumerate(buffers, 1) if is_large and x.nbytes >= _LEAST_APART}
    by_offset = size > MOST_MODEL_BYTES - MOST_COPIED_BYTES
    model.buffers = [schema.BufferT(), *map(AlignedBuffer, buffers)]
    for number, values in apart.items():
        model.buffers[number] = table = schema.BufferT()
        if by_offset:
            table.offset, table.size = 1, values.nbytes
        else:
            table.data = values[:0]
    builder = flatbuffers.Builder(4096 + size - sum(each.nbytes for each in apart.values()))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    head = memoryview(builder.Bytes)[builder.Head() :]
    if not apart:
        return bytes(head)
    root, pieces, end = schema.Model.GetRootAs(head), [head], len(head)
    for number, values in apart.items():
        start = end + 4 + -(end + 4) % _ALIGNMENT  # after its length, which a vector begins with
        table = root.Buffers(number)._tab
        field = table.Pos + table.Offset(_OFFSET if by_offset else _DATA)
        if by_offset:
            struct.pack_into("<Q", head, field, start)
        else:
            struct.pack_into("<I", head, field, start - 4 - field)
        length = struct.pack("<I", 0 if by_offset else values.nbytes)
        pieces += memoryview(length.rjust(start - end, b"\0")), values.data
        end = start + values.nbytes
    return ModelFiles({FILE: pieces})

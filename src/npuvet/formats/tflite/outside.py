"""Brings into a TFLite model's tables the data that it keeps outside its flatbuffer."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats import weight_files
from npuvet.formats.content import Extent
from npuvet.formats.network import MalformedError, require_weights
from npuvet.tensor import Array


def bring_in_appended(model: Any, content: Any) -> None:
    """A large model has its weights and custom options after the flatbuffer, in the same file."""
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
    for operator in (op for graph in model.subgraphs for op in graph.operators or ()):
        offset, size = operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
        if offset > 1:
            operator.customOptions = np.frombuffer(content, np.uint8, size, offset)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0


def bring_in_external(model: Any, folder: Path) -> bool:
    """Tells whether it has external buffers, each of which is in the file that its group names."""
    tensors = (tensor for graph in model.subgraphs for tensor in graph.tensors or ())
    external = [tensor for tensor in tensors if getattr(tensor, "externalBuffer", 0)]
    if not external:
        return False
    by_id, places = {each.id: each for each in model.externalBuffers}, {}
    wanted = [by_id[number] for number in dict.fromkeys(x.externalBuffer for x in external)]
    require_weights(sum(each.length for each in wanted))
    files: dict[Path, Array] = {}
    for each in wanted:
        if (packing := _text(each.packing)) not in ("", "unpacked"):
            raise MalformedError(
                f"its external buffers are packed as {packing[:80]!r}, which npuvet cannot read. "
                "Convert the model with its weights inside it"
            )
        name = _text(model.externalBufferGroups[each.group].name)
        path = weight_files.find(folder, name, each.offset + each.length)
        buffer, places[each.id] = schema.BufferT(), len(model.buffers)
        if path not in files:
            files[path] = Extent.whole(path).values()
        buffer.data = files[path][each.offset : each.offset + each.length]
        model.buffers.append(buffer)
    for tensor in external:
        tensor.buffer, tensor.externalBuffer = places[tensor.externalBuffer], 0
    return True


def _text(word: bytes | None) -> str:
    return (word or b"").decode(errors="replace")

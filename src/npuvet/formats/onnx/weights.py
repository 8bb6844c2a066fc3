"""Gives an ONNX model the weights that it keeps in other files: inside it, or beside it."""

from __future__ import annotations

import functools
import zlib
from pathlib import Path
from typing import Any

from npuvet.formats.content import MOST_COPIED_BYTES, Content, Extent, ModelFiles, Piece
from npuvet.formats.onnx import nodes, tensors
from npuvet.formats.onnx.library import messages

_MODEL = "model.onnx"
_PAGE = 1 << 16  # a runtime maps only a tensor that starts at a page's start


def of_file(content: bytes, model: Any, folder: Path, path: Path | None) -> Content:
    """The model as it was read."""
    extents = [tensors.extent(each, folder) for each in _external(model)]
    if sum(each.nbytes for each in extents) <= MOST_COPIED_BYTES:
        return _joined(content, folder) if extents else content
    files: dict[str, list[Piece]] = {_MODEL: [memoryview(content)]}
    files.update((str(x.path.relative_to(folder)), [Extent.whole(x.path)]) for x in extents)
    return ModelFiles(files, path, functools.partial(_joined, content, folder))


def of_cut(model: Any, folder: Path) -> Content:
    """Its weights get a file of their own, if they are large. That changes `model`."""
    external = [(each, tensors.extent(each, folder)) for each in _external(model)]
    if sum(extent.nbytes for _, extent in external) <= MOST_COPIED_BYTES:
        return _with_weights(model, folder)
    before, pieces, offset = model.SerializeToString(), list[Piece](), 0
    name = f"weights-{zlib.crc32(before):08x}.bin"
    for tensor, extent in external:
        tensor.ClearField("external_data")
        for key, value in {"location": name, "offset": offset, "length": extent.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        pieces += extent, memoryview(bytes(gap := -extent.nbytes % _PAGE))
        offset += extent.nbytes + gap
    files = {_MODEL: list[Piece]([memoryview(model.SerializeToString())]), name: pieces}
    return ModelFiles(files, None, functools.partial(_joined, before, folder))


def _external(model: Any) -> list[Any]:
    return list(filter(tensors.is_external, nodes.every_tensor(model.graph)))


def _joined(content: bytes, folder: Path) -> bytes:
    return _with_weights(messages.ModelProto.FromString(content), folder)


def _with_weights(model: Any, folder: Path) -> bytes:
    for tensor in _external(model):
        tensors.bring_in(tensor, folder)
    return bytes(model.SerializeToString())

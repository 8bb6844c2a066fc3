"""Reads what the harness tells of the struct that TVM's STM32 emitter exports."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuvet.formats.c.network import Description
from npuvet.formats.network import Edge, MalformedError
from npuvet.tensor import Array

_TEXTS = ("name", "date", "revision", "tool_version", "api_version")
_DLPACK_CODES = {0: "int", 1: "uint", 2: "float"}


def read(arrays: Sequence[Array]) -> Description:
    """The arrays alternate between a record's words and its bytes, as tvm_stm32.c sends them."""
    words, data = arrays[::2], [array.tobytes() for array in arrays[1::2]]
    texts = {key: text.decode(errors="replace") for key, text in zip(_TEXTS, data, strict=False)}
    nodes, inputs, activation_bytes, parameter_bytes = words[len(_TEXTS)].tolist()
    edges = [
        _edge(f"input{n}" if n < inputs else f"output{n - inputs}", words[at:], data[at:])
        for n, at in enumerate(range(len(_TEXTS) + 1, len(words), 2))
    ]
    return Description(
        inputs=edges[:inputs],
        outputs=edges[inputs:],
        arenas=[activation_bytes],
        nodes=nodes,
        parameter_bytes=parameter_bytes,
        texts=texts,
    )


def _edge(name: str, words: Sequence[Array], data: Sequence[bytes]) -> Edge:
    code, bits, lanes, axis = words[0].tolist()
    scales = tuple(np.frombuffer(data[1], np.float32).tolist())
    edge = Edge(
        name=name,
        type=f"{_DLPACK_CODES.get(code)}{bits}",
        shape=tuple(np.frombuffer(data[0], np.int64).tolist()),
        scales=scales,
        zero_points=tuple(words[1].view(np.int32).tolist()),
        axis=axis if len(scales) > 1 else 0,
    )
    if lanes != 1 or edge.dtype is None:
        raise MalformedError(
            f"{name} has the DLPack type ({code}, {bits}, {lanes}), unlike any array"
        )
    return edge

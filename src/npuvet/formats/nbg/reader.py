"""A Network Binary Graph as a compiled model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from npuvet.device.nbg import chips
from npuvet.device.nbg.graph import BinaryGraph, Port, Scheme, parse
from npuvet.device.nbg.tables import MAGIC, DamagedError
from npuvet.formats.compiled import Compiled
from npuvet.formats.nbg import FORMAT
from npuvet.formats.network import Edge, MalformedError

_RKNN_HEAD = 24
# A small version of the container, and then the tool's version or commit as text.
_PADDLE_LITE = re.compile(rb"[\0-\x09]\0(?=[ -~]{3})[ -~\0]{16}")


class Nbg(Compiled):
    format = FORMAT
    sources = "the .tflite or .onnx that it was compiled from"

    def __init__(self, content: bytes, graph: BinaryGraph, container: str) -> None:
        self._content, self.graph, self._container = content, graph, container
        self.inputs = list(map(_edge, graph.inputs))
        self.outputs = list(map(_edge, graph.outputs))
        self.ops = graph.engines

    def target_options(self) -> Mapping[str, str]:
        return {"chip": chips.spelled(self.graph.chip)}

    def facts(self) -> Mapping[str, Any]:
        graph = self.graph
        return {
            "name": graph.name,
            "version": graph.version,
            "chip_id": graph.chip,
            "chip": chips.CHIPS[graph.chip].product if graph.chip in chips.CHIPS else None,
            "container": self._container or None,
            "memory_pool_bytes": graph.memory_pool,
            "layers": graph.layers,
            "stored_inputs": list(map(_as_stored, graph.inputs)),
            "stored_outputs": list(map(_as_stored, graph.outputs)),
        }

    def rows(self) -> Sequence[tuple[str, str]]:
        graph, wrapped = self.graph, f", inside an .{self._container}" * bool(self._container)
        rows = [
            ("name", graph.name),
            ("version", f"{graph.version >> 16}.{graph.version & 0xFFFF} (0x{graph.version:X})"),
            ("chip", chips.described(graph.chip) + wrapped),
            ("layers", f"{graph.layers:,}"),
            ("memory pool", f"{graph.memory_pool:,} bytes"),
        ]
        for port in (*graph.inputs, *graph.outputs):
            if port.scheme is Scheme.DYNAMIC_FIXED_POINT:
                rows.append(("fixed point", f"{port.name} at position {port.position}"))
            if port.object != "tensor":
                rows.append((port.object, port.name))
        return rows


def read(content: bytes, folder: Path) -> Nbg:
    container = "rknn" if content.startswith(b"RKNN") else ""
    content = _unwrapped(content) if container else content
    if _PADDLE_LITE.match(content):
        raise MalformedError(
            "it is a Paddle-Lite model, which shares only the suffix .nb with VeriSilicon's "
            "Network Binary Graphs. Give npuvet the network as ONNX, which paddle2onnx writes"
        )
    if not MAGIC.startswith(content[:4]):
        raise MalformedError(f"it is not a Network Binary Graph. It begins {content[:16]!r}")
    try:
        return Nbg(content, parse(content), container)
    except DamagedError as error:
        raise MalformedError(str(error)) from None


def _unwrapped(content: bytes) -> bytes:
    if len(content) < _RKNN_HEAD + len(MAGIC):
        raise MalformedError("it is cut short within its header")
    if not content.startswith(MAGIC, _RKNN_HEAD):
        raise MalformedError(
            "this .rknn holds no plain Network Binary Graph. npuvet reads only those that are "
            "precompiled for the RV1109 or RV1126, and not encrypted. "
            "The RK3566, RK3588 and later have Rockchip's own NPU"
        )
    end = _RKNN_HEAD + int.from_bytes(content[16:_RKNN_HEAD], "little")
    if end > len(content):
        raise MalformedError(
            f"it is cut short or damaged: its graph ends at byte {end:,}, "
            f"and it has {len(content):,}"
        )
    return content[_RKNN_HEAD:end]


def _edge(port: Port) -> Edge:
    is_scaled = port.scheme is not Scheme.NONE and port.scale > 0 and "float" not in port.type
    return Edge(
        name=port.name,
        type="int8" if port.type == "char" else port.type,
        shape=port.dims[::-1],
        scales=(port.scale,) if is_scaled else (),
        zero_points=(port.zero_point,) if is_scaled else (),
    )


def _as_stored(port: Port) -> dict[str, Any]:
    numbers: dict[Scheme, dict[str, float]] = {
        Scheme.DYNAMIC_FIXED_POINT: {"position": port.position},
        Scheme.AFFINE: {"scale": port.scale, "zero_point": port.zero_point},
    }
    return {
        "name": port.name,
        "dims": list(port.dims),
        "type": port.type,
        "object": port.object,
        "quantization": port.scheme.name.lower(),
        **numbers.get(port.scheme, {}),
    }

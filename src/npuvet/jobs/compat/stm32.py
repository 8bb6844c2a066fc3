"""The work of TVM's STM32 test program: ten raw images in, a line of results for each out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from npuvet.errors import DeviceError, NpuvetError
from npuvet.files import readable
from npuvet.formats.c.network import CNetwork
from npuvet.formats.network import Edge
from npuvet.link.device import Connection, Device
from npuvet.link.execution import execute
from npuvet.outcome import Ending
from npuvet.tensor import Array, is_float

IMAGES = 10
_RESULTS = "tvm_results"
_TVM_HEADERS = ("include", "3rdparty/dlpack/include", "src/runtime/crt/contrib/stm32")
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "b": 1}


def header_folders(tvm: Path | None) -> list[Path]:
    return [tvm / each for each in _TVM_HEADERS] if tvm else []


def clear(build: Path) -> None:
    """So that no script takes an earlier run's results for those of one that failed."""
    build.mkdir(parents=True, exist_ok=True)
    for path in (build / f"{_RESULTS}.txt", *build.glob(f"{_RESULTS}_output[0-9]*.txt")):
        path.unlink(missing_ok=True)


def listing(network: CNetwork) -> Iterator[str]:
    texts = network.description.texts
    name, date, revision, tool = (
        texts.get(key, "") for key in ("name", "date", "revision", "tool_version")
    )
    activations, parameters = network.activation_bytes or 0, network.parameter_bytes or 0
    yield f'Creating the network "{name}"..'
    yield "Network configuration..."
    yield f" Model name         : {name}"
    yield f" Compile datetime     : {date}"
    yield f" Tool revision      : {revision} ({tool})"
    yield f" API version        : {texts.get('api_version', '')}"
    yield "Network info..."
    yield f"  nodes             : {network.description.nodes or 0}"
    yield f"  activation        : {activations} bytes"
    yield f"  params            : {parameters} bytes"
    yield f"  inputs/outputs    : {len(network.inputs)}/{len(network.outputs)}"
    yield f"Weights buffer     : {parameters} bytes"
    yield f"Activation buffer  : {activations} bytes"
    for heading, edges in (("Inputs:", network.inputs), ("Outputs:", network.outputs)):
        yield heading
        yield from (f"   {heading[0]}[{n}]  {_tensor(edge)}" for n, edge in enumerate(edges))


def _tensor(edge: Edge) -> str:
    dtype = np.dtype(edge.type)
    shape = "".join(f"{size}," for size in edge.shape or ())
    pairs = zip(edge.scales, edge.zero_points, strict=True)
    scaled = "".join(f", scale={scale:g}, zero_point={zero}" for scale, zero in pairs)
    kind = f"({_DLPACK_CODES[dtype.kind]}, {dtype.itemsize * 8}, 1)"
    return f"{kind} {edge.bytes} bytes, shape=({shape}){scaled}"


def run_images(
    network: CNetwork, connection: Connection, images: Path, build: Path, say: Callable[[str], None]
) -> None:
    """Raises NpuvetError or DeviceError, and then writes nothing."""
    paths = [images / f"{number:02}.raw" for number in range(IMAGES)]
    samples = [_inputs(path, network.inputs) for path in paths]
    with contextlib.closing(Device(connection)) as device:
        outcome = execute(device, network.content, samples, stateful=network.is_stateful)
    if outcome.ending is Ending.REFUSED:
        raise NpuvetError(f"{connection.target.name} refused the network {outcome.message}")
    if outcome.ending is not Ending.DONE:
        raise DeviceError(f"{outcome.ending.value}: {outcome.message}")
    for path in paths:
        say(f"Loading input image {path} ... ")
        say("Running the network")
    for number, edge in enumerate(network.outputs):
        rows = (edge.real(outputs[number]).astype(np.float32).flat for outputs in outcome.runs)
        lines = ("".join(f"{float(value):g} " for value in row) + "\n" for row in rows)
        (build / f"{_RESULTS}{f'_output{number}' * bool(number)}.txt").write_text("".join(lines))


def _inputs(path: Path, edges: Sequence[Edge]) -> list[Array]:
    """A byte for each value, of one input after another."""
    ends = np.cumsum([edge.size for edge in edges])
    with readable(path):
        if (size := path.stat().st_size) != ends[-1]:
            taken = " and ".join(edge.describe() for edge in edges)
            raise NpuvetError(
                f"{path} has {size:,} bytes, and the network takes {ends[-1]:,}: "
                f"one for each value of {taken}."
            )
        parts = np.split(np.frombuffer(path.read_bytes(), np.uint8), ends[:-1])
    return [
        _stored(edge, x.reshape(edge.shape or ())) for edge, x in zip(edges, parts, strict=True)
    ]


def _stored(edge: Edge, pixels: Array) -> Array:
    if edge.type == "uint8" and not edge.is_scaled:
        return pixels
    if not is_float(np.dtype(edge.type)) and len(edge.scales) != 1:
        raise NpuvetError(f"{edge.name} is {edge.type}, and has no one scale to quantize by.")
    return edge.holding(np.zeros(pixels.shape, edge.type)).nearest(pixels / 255)

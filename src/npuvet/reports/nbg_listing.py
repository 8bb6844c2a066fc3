"""A graph's inputs, outputs and times, in the lines of TIM-VX's nbg_runner."""

from __future__ import annotations

from collections.abc import Iterator

from npuvet.device.nbg.graph import Port, Scheme
from npuvet.errors import NpuvetError
from npuvet.formats.nbg.reader import Nbg
from npuvet.formats.network import Ports
from npuvet.judge.load import Track


def listing(model: Ports) -> Iterator[str]:
    """Raises NpuvetError for a model of another format."""
    if not isinstance(model, Nbg):
        raise NpuvetError(f"nbg-runner takes a Network Binary Graph, and this is {model.format}.")
    for role, ports in (("Input", model.graph.inputs), ("Output", model.graph.outputs)):
        yield f"Number of {role}s: {len(ports)}"
        for number, port in enumerate(ports):
            yield f" {role}: {number}"
            yield f"\tShape: {{ {''.join(f'{size} ' for size in port.dims)}}}"
            yield f"\tFormat: {port.type.upper()} - {_quantization(port)}"


def times(track: Track) -> Iterator[str]:
    """Those that were measured. The original times the graph's run alone, without its copies."""
    if track.timing and track.timing.load_ms is not None:
        yield f"Compile Time: {1000 * track.timing.load_ms:.0f}us"
    if track.timing and "device_ms" in track.timing.counters:
        yield f"Run Time: {1000 * track.timing.counters['device_ms']:.0f}us"


def _quantization(port: Port) -> str:
    """The original calls fixed point NONE, with junk for a scale. Here it has its true one."""
    name = "ASYMMETRIC_PER_TENSOR" if port.scheme is Scheme.AFFINE else port.scheme.name
    return f"{name}({port.scale:f}, {port.zero_point})"

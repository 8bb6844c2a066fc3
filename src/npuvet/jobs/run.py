"""The `run` job: a model's outputs on the user's inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npuvet.errors import DeviceError, NpuvetError, quoted_lines
from npuvet.files import StrPath
from npuvet.formats.network import Edge, unique_names
from npuvet.jobs.models import Opener
from npuvet.link.device import Connection, Device
from npuvet.link.execution import execute
from npuvet.link.lab import Lab, sole_site
from npuvet.link.matching import connection_for, content_for, sole_part
from npuvet.outcome import Ending
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import Inputs, require_plain
from npuvet.reference.source_file import Reference
from npuvet.reports.outputs import Inference, Outputs
from npuvet.tensor import Array
from npuvet.version import __version__


def run_model(
    path: StrPath,
    inputs: Inputs,
    *,
    raw: bool = False,
    reference: Reference | None = None,
    target: str | None = None,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
) -> Inference:
    """Run a model on files, as `npuvet run` does. It judges nothing.

    Outputs are dequantized unless `raw`. Raises NpuvetError or DeviceError.
    """
    site = sole_site(python, lab)
    network = sole_part(Opener(target, reference, site, timeout).open(Path(path)), target)
    require_plain(network)
    if not inputs.files:
        raise NpuvetError("give the model's inputs with --input. `npuvet inspect` lists them.")
    connection = connection_for(network, target, site, timeout)
    spec, loaded = connection.target, loading.load(network, inputs)
    samples = [each.arrays for each in loaded]
    spec.require_runs()
    content = content_for(spec, network, samples, is_asked=bool(inputs.shapes))
    with contextlib.closing(Device(connection)) as device:
        environment = device.start()
        outcome = execute(
            device,
            content,
            samples,
            stateful=network.is_stateful,
            output_bytes=sum(edge.bytes for edge in network.outputs),
            regardless=True,
        )
    said = quoted_lines(outcome.log.splitlines()[-6:])
    stage = "while compiling: " * outcome.in_compiler
    if outcome.ending is Ending.REFUSED:
        raise NpuvetError(f"{spec.name} refused the model {stage}{outcome.message}{said}")
    if outcome.ending is not Ending.DONE:
        raise DeviceError(f"{outcome.ending.value} on {spec.name}: {stage}{outcome.message}{said}")

    names = unique_names(network.outputs, "output")

    def named(arrays: Sequence[Array]) -> dict[str, Array]:
        pairs = zip(network.outputs, arrays, strict=False)
        return dict(zip(names, (x if raw else _real(edge, x) for edge, x in pairs), strict=False))

    return Inference(
        target=str(spec),
        versions={"npuvet": __version__, **environment.versions},
        hardware=environment.hardware,
        fallen_back=outcome.fallen_back,
        counters=outcome.counters,
        left_out=network.left_out,
        outputs=[Outputs(x.name, named(run)) for x, run in zip(loaded, outcome.runs, strict=True)],
    )


def _real(edge: Edge, stored: Array) -> Array:
    return edge.real(stored).astype(np.float32) if edge.is_scaled else stored

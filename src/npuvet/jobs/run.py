"""The `run` job: a model's outputs on the user's inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from npuvet.errors import DeviceError, NpuvetError, quoted_lines
from npuvet.files import StrPath
from npuvet.formats.network import Edge, unique_names
from npuvet.jobs import given
from npuvet.jobs.models import Opener
from npuvet.link.device import Connection, Device, Environment
from npuvet.link.execution import execute
from npuvet.link.lab import Lab, sole_site
from npuvet.link.matching import connection_for, content_for, sole_part
from npuvet.outcome import Ending, Outcome
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import require_plain
from npuvet.reference.sequence import text
from npuvet.reference.sequence.feed import Feed
from npuvet.reference.sequence.trajectory import require_room
from npuvet.reports.outputs import Inference, Outputs
from npuvet.tensor import Array
from npuvet.version import __version__


@given.public
def run_model(
    path: given.Model,
    inputs: given.AnyInputs,
    *,
    raw: bool = False,
    reference: given.AnyReference | None = None,
    target: given.Target | None = None,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
) -> Inference:
    """Run a model on files, as `npuvet run` does. It judges nothing.

    Outputs are dequantized unless `raw`. Raises NpuvetError or DeviceError.
    """
    path, inputs, target = given.model(path), given.inputs(inputs), given.target(target)
    reference = given.reference(reference)
    site = sole_site(python, lab)
    network = sole_part(Opener(target, reference, site, timeout).open(Path(path)), target)
    if not inputs.files and not inputs.steps:
        raise NpuvetError("give the model's inputs with --input. `npuvet inspect` lists them.")
    connection = connection_for(network, target, site, timeout)
    connection.target.require_runs()
    if inputs.steps:
        return _step_by_step(
            Path(path), Feed(Path(path), network, inputs, connection.target), connection, raw
        )
    require_plain(network)
    loaded = loading.load(network, inputs)
    samples = [each.arrays for each in loaded]
    content = content_for(connection.target, network, samples, is_asked=bool(inputs.shapes))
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
    _require_done(outcome, connection)
    edges = dict(zip(unique_names(network.outputs, "output"), network.outputs, strict=True))
    pairs = zip(loaded, outcome.runs, strict=True)
    outputs = [Outputs(x.name, _named(edges, run, raw)) for x, run in pairs]
    return replace(_inference(connection, environment, outcome, outputs), left_out=network.left_out)


def _step_by_step(path: Path, feed: Feed, connection: Connection, raw: bool) -> Inference:
    """Each next token is the one that the device itself finds the likeliest."""
    layout, sequence, outputs = feed.layout, feed.sequence(0), dict[int, Outputs]()
    tokenizer = text.Tokenizer(path) if layout.has_tokens and text.is_at_hand(path) else None
    every = {name: edge for own in layout.phases for name, edge in own.outputs.items()}
    edges, carried = {name: every[name] for name in layout.shown}, feed.carried()
    with contextlib.closing(Device(connection)) as device:
        environment = device.start()
        for call in sequence.calls:
            arrays = sequence.arrays(call)
            device.submit(None if call.start else carried, [arrays], regardless=True, keeps=True)
            _require_done(outcome := device.collect(), connection, f"at step {call.step} ")
            (shown,) = outcome.runs
            require_room(sum(x.nbytes for x in shown) * (call.step == 1), layout.steps)
            sequence.advance(call, shown, repeats=True)
            own = {
                x: y
                for x, y in _named(edges, shown, raw).items()
                if x in layout.phases[call.phase].outputs
            }
            outputs[call.step] = Outputs(f"step-{call.step}", own)
    inference = _inference(connection, environment, outcome, list(outputs.values()))
    tokens = sequence.tokens if layout.has_tokens and layout.decode.logits else []
    said = tokenizer.text(tokens) if tokenizer and tokens else None
    return replace(inference, stepping=feed.stepping, tokens=tokens, text=said)


def _require_done(outcome: Outcome, connection: Connection, when: str = "") -> None:
    name, said = connection.target.name, quoted_lines(outcome.log.splitlines()[-6:])
    problem = f"{when}{'while compiling: ' * outcome.in_compiler}{outcome.message}{said}"
    if outcome.ending is Ending.REFUSED:
        raise NpuvetError(f"{name} refused the model {problem}")
    if outcome.ending is not Ending.DONE:
        raise DeviceError(f"{outcome.ending.value} on {name}: {problem}")


def _inference(
    connection: Connection, environment: Environment, outcome: Outcome, outputs: Sequence[Outputs]
) -> Inference:
    return Inference(
        target=str(connection.target),
        versions={"npuvet": __version__, **environment.versions},
        hardware=environment.hardware,
        fallen_back=outcome.fallen_back,
        counters=outcome.counters,
        outputs=outputs,
    )


def _named(edges: Mapping[str, Edge], arrays: Sequence[Array], raw: bool) -> dict[str, Array]:
    pairs = zip(edges.items(), arrays, strict=False)
    return {name: x if raw else _real(edge, x) for (name, edge), x in pairs}


def _real(edge: Edge, stored: Array) -> Array:
    return edge.real(stored).astype(np.float32) if edge.is_scaled else stored

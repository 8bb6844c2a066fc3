"""The `inspect` job: what a model file holds, and what a target takes of it."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from npuvet.files import StrPath
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.formats.network import Edge, MalformedError, Network
from npuvet.jobs import given
from npuvet.jobs.models import Opener
from npuvet.link.lab import Lab, sole_site
from npuvet.link.site import TIMEOUT, Site
from npuvet.outcome import Ending
from npuvet.reference.inputs.options import chosen_shapes
from npuvet.reports.inspection import Delegation, Inspection, SignatureInfo, TensorInfo
from npuvet.tensor import Shape


@given.public
def inspect_model(
    path: given.Model,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    reference: given.AnyReference | None = None,
    target: given.Target | None = None,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = TIMEOUT,
) -> Inspection:
    """Describe a model, as `npuvet inspect` does. Only a `target` makes it load a runtime."""
    path, reference, target = given.model(path), given.reference(reference), given.target(target)
    site = sole_site(python, lab)
    model = Opener(target, reference, site, timeout).open(Path(path))
    sizes = chosen_shapes(model, shapes or {})
    if isinstance(model, Network) and any(sizes):
        model = model.sized([s or x.shape or () for s, x in zip(sizes, model.inputs, strict=True)])
    if isinstance(model, Compiled):
        inspection = _of_compiled(given.shown(path), model)
    else:
        inspection = _of_network(given.shown(path), model, sizes)
    if target is None:
        return inspection
    return replace(inspection, delegation=_delegation(model, target, site, timeout, any(sizes)))


def _delegation(
    model: ModelFile, target: str, site: Site, timeout: float, has_shapes: bool
) -> Delegation:
    from npuvet.link.device import Device  # the link takes as long to import as NumPy
    from npuvet.link.matching import connection_for, sole_part

    part = sole_part(model, target)
    connection = connection_for(part, target, site, timeout)
    content, operations = part.content, {}
    if isinstance(part, Network):
        operations = {operation.index: operation for operation in part.operations}
        is_sized = has_shapes or connection.target.fixes_sizes
        if is_sized and any(edge.free for edge in part.inputs):
            content = part.format.with_sizes(content, [edge.shape or () for edge in part.inputs])
    with contextlib.closing(Device(connection)) as device:
        device.submit(content, [])
        outcome = device.collect()
    found = outcome.compilation
    # By the file's own names, which a compiler has changed.
    ops = [
        replace(op, op=own.kind, name=own.name) if (own := operations.get(op.index)) else op
        for op in sorted(found.ops if found else (), key=lambda op: op.index)
    ]
    taken, left = ([op.op for op in ops if op.on_device is side] for side in (True, False))
    is_done = outcome.ending in (Ending.DONE, Ending.COMPILED)
    return Delegation(
        target=str(connection.target),
        delegated=dict(Counter(taken if ops else outcome.on_device).most_common()),
        fallen_back=dict(Counter(left if ops else outcome.fallen_back).most_common()),
        ending=Ending.DONE.value if is_done else outcome.ending.value,
        message="" if is_done else "while compiling: " * outcome.in_compiler + outcome.message,
        ops=ops,
        estimates=found.estimates if found else {},
        compile_seconds=found.seconds if found else None,
    )


def _of_compiled(path: str, model: Compiled) -> Inspection:
    return Inspection(
        path=path,
        format=model.format.name,
        inputs=[_info(edge, False) for edge in model.inputs],
        outputs=[_info(edge, False) for edge in model.outputs],
        ops=model.ops,
        macs=model.macs,
        parameter_bytes=model.parameter_bytes,
        peak_activation_bytes=model.activation_bytes,
        counted_for=[edge.shape for edge in model.inputs],
        uncounted_ops=0,
        facts=model.facts(),
        rows=model.rows(),
    )


def _of_network(path: str, network: Network, sizes: Sequence[Shape | None]) -> Inspection:
    is_open = network.format.has_open_sizes and any(
        edge.free and not shape for edge, shape in zip(network.inputs, sizes, strict=True)
    )
    operations = network.operations
    return Inspection(
        path=path,
        format=network.format.name,
        inputs=[_info(edge, is_open) for edge in network.inputs],
        outputs=[_info(edge, is_open) for edge in network.outputs],
        ops=dict(Counter(operation.kind for operation in operations).most_common()),
        macs=sum(operation.macs or 0 for operation in operations),
        parameter_bytes=network.parameter_bytes,
        peak_activation_bytes=network.peak_bytes(),
        counted_for=[edge.shape for edge in network.inputs],
        uncounted_ops=sum(
            op.macs is None or any(edge.shape is None for edge in op.outputs) for op in operations
        ),
        signatures=[_signature(network, name) for name in network.signatures],
    )


def _signature(network: Network, name: str) -> SignatureInfo:
    try:
        graph = network.signature(name)
    except MalformedError as error:
        return SignatureInfo(name=name, problem=str(error))
    return SignatureInfo(
        name=name,
        inputs=[_info(edge, False) for edge in graph.inputs],
        outputs=[_info(edge, False) for edge in graph.outputs],
        ops=dict(Counter(op.kind for op in graph.operations if op.index >= 0).most_common()),
        is_first=graph is network,
    )


def _info(edge: Edge, is_open: bool) -> TensorInfo:
    """If the model's sizes are still open, a free axis has none."""
    shape = tuple(
        None if is_open and axis in edge.free else size
        for axis, size in enumerate(edge.shape or ())
    )
    scales, zero_points = edge.scales, edge.zero_points
    return TensorInfo(
        name=edge.name,
        shape=None if edge.shape is None else shape,
        dtype=edge.type,
        scale=scales[0] if len(scales) == 1 else scales or None,
        zero_point=zero_points[0] if len(scales) == 1 else zero_points or None,
        free_axes=dict(edge.free),
    )

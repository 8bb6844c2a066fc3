"""Tells a model's inputs and outputs to a target that cannot read the model."""

from __future__ import annotations

import contextlib
from pathlib import Path

from npuvet.device.ports import Port, joined
from npuvet.formats.format import Format
from npuvet.formats.network import MalformedError
from npuvet.link.spec import TargetSpec


def sent(model: bytes, content: bytes, target: TargetSpec) -> bytes:
    """What the target's `load` gets. `content` is the model, or what a compiler made of it."""
    return joined(*of(model, target.format), content) if target.kind.needs_ports else content


def of(model: bytes, format: Format) -> tuple[list[Port], list[Port]]:
    """Its inputs and its outputs."""
    with contextlib.suppress(MalformedError):
        network = format.module("reader").read(model, Path())
        inputs, outputs = (
            [Port(x.type, None if x.free and format.has_open_sizes else x.shape) for x in edges]
            for edges in (network.inputs, network.outputs)
        )
        return inputs, outputs
    return [], []

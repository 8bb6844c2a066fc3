"""Tells a model's outputs to a target that cannot read the model."""

from __future__ import annotations

import contextlib
from pathlib import Path

from npuvet.device import wire
from npuvet.formats.format import Format
from npuvet.formats.network import MalformedError
from npuvet.link.spec import TargetSpec

Port = tuple[str, tuple[int, ...] | None]


def packed(model: bytes, target: TargetSpec) -> bytes:
    """What the target's `load` gets."""
    if not target.kind.needs_ports:
        return model
    return b"".join([*wire.encode({"outputs": outputs(model, target.format)}), model])


def outputs(model: bytes, format: Format) -> list[Port]:
    """Each one's type and shape. A shape that depends on the inputs is None."""
    with contextlib.suppress(MalformedError):
        edges = format.module("reader").read(model, Path()).outputs
        return [(x.type, None if x.free and format.has_open_sizes else x.shape) for x in edges]
    return []

"""Tells a model's outputs to a target that cannot read the model."""

from __future__ import annotations

import contextlib
from pathlib import Path

from npuvet import formats
from npuvet.device import wire
from npuvet.formats.network import MalformedError
from npuvet.link.spec import TargetSpec

Port = tuple[str, tuple[int, ...] | None]


def packed(model: bytes, target: TargetSpec) -> bytes:
    """What the target's `load` gets."""
    if not target.kind.needs_ports:
        return model
    return b"".join([*wire.encode({"outputs": outputs(model, target.format)}), model])


def outputs(model: bytes, format_name: str) -> list[Port]:
    """Each one's type and shape. A shape that depends on the inputs is None."""
    with contextlib.suppress(MalformedError):
        edges = formats.part(format_name, "reader").read(model, Path()).outputs
        is_onnx = format_name == "onnx"  # TFLite has sizes for its free axes too
        return [(x.type, None if x.free and is_onnx else x.shape) for x in edges]
    return []

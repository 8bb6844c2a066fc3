"""Matches a real model with a target."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from npuvet.errors import NpuvetError
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.formats.network import Ports
from npuvet.link.device import Connection
from npuvet.link.site import Site
from npuvet.link.spec import TargetSpec
from npuvet.tensor import Array


def connection_for(model: Ports, target: str | None, site: Site, timeout: float) -> Connection:
    spec = TargetSpec.for_model(target, model.format)
    if spec.format != model.format:
        raise NpuvetError(
            f"{spec} takes {spec.format} models, and this one is {model.format}. "
            "Give another --target, or none for the format's own."
        )
    if isinstance(model, Compiled):
        options = {**dict(spec.options), **model.target_options()}
        spec = replace(spec, options=tuple(options.items()))
    return Connection(spec, site, timeout)


def parts_of(model: ModelFile, target: str | None) -> Sequence[ModelFile]:
    """What the target runs of a file: all of it, or each part that is compiled for the device."""
    if isinstance(model, Compiled):
        return model.parts(dict(TargetSpec.for_model(target, model.format).options))
    return [model]


def sole_part(model: ModelFile, target: str | None) -> ModelFile:
    first, *others = parts = parts_of(model, target)
    if others:
        raise choice_error([connection_for(part, target, Site(), 1).target for part in parts])
    return first


def choice_error(specs: Sequence[TargetSpec]) -> NpuvetError:
    listed = "".join(f"\n  --target {shlex.quote(str(spec))}" for spec in specs[:8])
    return NpuvetError(f"the model has {len(specs)} parts for the device. Choose one:{listed}")


def require_shapes(spec: TargetSpec, network: Ports, samples: Sequence[Sequence[Array]]) -> None:
    for sample in () if spec.kind.resizes else samples:
        for edge, array in zip(network.inputs, sample, strict=True):
            if array.shape != edge.shape:
                raise NpuvetError(
                    f"{spec.name} cannot resize a model: {edge.name} must be "
                    f"{list(edge.shape or ())}, and not {list(array.shape)}."
                )

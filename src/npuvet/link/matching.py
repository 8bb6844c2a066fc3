"""Matches a real model with a target."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from npuvet.errors import NpuvetError
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.formats.content import Content
from npuvet.formats.network import Ports
from npuvet.link.device import Connection
from npuvet.link.site import Site
from npuvet.link.spec import TargetSpec
from npuvet.tensor import Array

_FREE_AXES = " If its compiled models do take any shape, say FREE_AXES = True in the plug-in."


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


def content_for(
    spec: TargetSpec, model: Ports, samples: Sequence[Sequence[Array]], *, is_asked: bool
) -> Content:
    """The whole model for these inputs. Most NPUs take no free axes, so their sizes are written
    into it if the target needs that, or the user has asked for them with `--shape`."""
    shapes = {tuple(array.shape for array in sample) for sample in samples}
    has_free = not model.format.is_compiled and any(edge.free for edge in model.inputs)
    is_sized = has_free and len(shapes) == 1 and (is_asked or spec.fixes_sizes)
    if spec.fixes_sizes and has_free and len(shapes) > 1:
        raise NpuvetError(
            f"{spec.name} cannot resize a model, and these inputs have {len(shapes)} shapes. "
            "Give those of one shape at a time." + _FREE_AXES * bool(spec.plugin)
        )
    if spec.fixes_sizes and not (is_sized and model.format.has_open_sizes):
        for edge, shape in (pair for x in shapes for pair in zip(model.inputs, x, strict=True)):
            if shape != edge.shape:
                raise NpuvetError(
                    f"{spec.name} cannot resize a model: {edge.name} must be "
                    f"{list(edge.shape or ())}, and not {list(shape)}."
                )
    return model.format.with_sizes(model.content, *shapes) if is_sized else model.content

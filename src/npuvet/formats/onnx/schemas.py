"""What ONNX's schemas say of a node that is to be written."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from onnx import defs, helper

from npuvet.formats.model import InexpressibleError
from npuvet.formats.onnx.types import TENSORS
from npuvet.tensor import DType

Types = tuple[DType | None, ...]  # of a node's inputs, where they are known


@functools.cache
def earliest(
    kind: str, opset: int, types: Types, attributes: tuple[str, ...]
) -> tuple[int, DType | None]:
    """The first opset from this one on that has such a node, and the type of its first result.

    Raises InexpressibleError if there is none.
    """
    lack = f"operator {kind}"
    for each in range(opset, defs.onnx_opset_version() + 1):
        if not defs.has(kind, each) or (schema := defs.get_schema(kind, each)).deprecated:
            continue
        formal = [*schema.inputs, *list(schema.inputs[-1:]) * len(types)]
        given = [(slot, dtype) for slot, dtype in zip(formal, types, strict=False) if dtype]
        if unknown := [dtype for slot, dtype in given if TENSORS[dtype] not in slot.types]:
            lack = f"{unknown[0].value} {kind}"
        elif len(types) <= schema.max_input and schema.attributes.keys() >= set(attributes):
            alike = (dtype for slot, dtype in given if slot.type_str == schema.outputs[0].type_str)
            return each, next(alike, None)
    raise InexpressibleError(f"ONNX has no {lack}")


@functools.cache
def defaults(kind: str, opset: int) -> Mapping[str, Any]:
    """Of its attributes, as they are written."""
    known = ((name, x.default_value) for name, x in defs.get_schema(kind, opset).attributes.items())
    return {name: helper.get_attribute_value(value) for name, value in known if value.name}

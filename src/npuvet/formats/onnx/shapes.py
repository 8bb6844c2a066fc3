"""The types and shapes of an ONNX model's tensors, by ONNX's own inference."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from npuvet.formats.network import Edge, Form
from npuvet.formats.onnx import nodes, size_arithmetic, tensors, types
from npuvet.formats.onnx.library import messages, shape_inference
from npuvet.tensor import Shape

_SMALL = 64  # values; a larger constant cannot be a shape, so inference needs only its size


def edges(
    model: Any,
    ordered: Sequence[Any],
    inputs: Sequence[Any],
    constants: Mapping[str, Any],
    sizes: Sequence[Shape] | None,
) -> dict[str, Edge]:
    """The edges that are not constants, by name. Without `sizes`, each free axis counts as 1."""
    found = {}
    for number, value in enumerate(inputs):
        found[value.name] = copy.deepcopy(value)
        if value.type.HasField("tensor_type") and (sizes or _has_rank(value)):
            shape = sizes[number] if sizes else _least_shape(value)
            set_shape(found[value.name], shape)
    small = {}
    for name, tensor in constants.items():
        found[name] = messages.ValueInfoProto(name=name)
        found[name].type.tensor_type.elem_type = tensor.data_type
        set_shape(found[name], tensor.dims)
        if math.prod(tensor.dims) <= _SMALL and not tensors.is_external(tensor):
            small[name] = tensors.to_array(tensor, Path())
    for node in ordered:
        if node.output and node.output[0] not in constants:
            _infer(model, node, found, small)

    own = {value.name: value for value in (*model.graph.value_info, *model.graph.output, *inputs)}
    ends = {value.name for value in (*inputs, *model.graph.output)}
    return {
        name: _edge(name, found.get(name), own.get(name), name in ends)
        for name in (own | found)
        if name not in constants
    }


def _infer(model: Any, node: Any, found: dict[str, Any], small: dict[str, Any]) -> None:
    """Add what can be told of a node's outputs.

    ONNX's inference goes one node at a time here, since over a whole model it loses track of the
    shapes that the model computes, as every transformer does.
    """
    sketch = messages.ModelProto(
        ir_version=max(model.ir_version, 4), opset_import=model.opset_import
    )
    sketch.graph.node.append(node)
    if nodes.is_twin(node):
        sketch.graph.node[0].domain = ""
        sketch.ClearField("opset_import")
        sketch.opset_import.add(version=21)
    elif not nodes.is_own(node):
        sketch.functions.extend(model.functions)
    elif node.op_type in nodes.POOLS:  # runtimes have always had the sizes of the later rule
        for opset in filter(nodes.is_own, sketch.opset_import):
            opset.version = max(opset.version, nodes.POOLS_SETTLED)
    for name in dict.fromkeys(filter(None, nodes.reads(node))):
        if small.get(name) is not None:
            sketch.graph.initializer.append(tensors.from_array(name, small[name]))
        else:
            sketch.graph.input.append(found.get(name) or messages.ValueInfoProto(name=name))
    # It gives up on an op that it finds wrong. A runtime will say more of that.
    with contextlib.suppress(shape_inference.InferenceError, RuntimeError, ValueError):
        inferred = shape_inference.infer_shapes(sketch.SerializeToString(), False, False, False)
        found.update((v.name, v) for v in messages.ModelProto.FromString(inferred).graph.value_info)

    first, result = found.get(node.input[0]) if node.input else None, found.get(node.output[0])
    if not first or not result or not _is_fixed(first) or not _is_fixed(result):
        return
    shape, dtype = _shape(result), types.NAMES.get(result.type.tensor_type.elem_type, "")
    if math.prod(shape) <= _SMALL:
        operands = [small.get(name) for name in filter(None, node.input)]
        small[result.name] = size_arithmetic.computed(node, _shape(first), operands, shape, dtype)


def declared(edge: Edge, form: Form | None) -> Any:
    """An input or output of a cut. What is not known is left for the runtime to find."""
    value = messages.ValueInfoProto(name=edge.name)
    if code := types.CODES.get(form.dtype.name if form else edge.type):
        value.type.tensor_type.elem_type = code
        if form and form.shape is not None:
            set_shape(value, form.shape)
    return value


def _edge(name: str, inferred: Any, own: Any, is_end: bool) -> Edge:
    values = [value for value in (inferred, own) if value and value.type.WhichOneof("value")]
    if values and not values[0].type.HasField("tensor_type"):
        return Edge(name=name, type=values[0].type.WhichOneof("value")[:-5], shape=None)
    kind = types.NAMES.get(values[0].type.tensor_type.elem_type, "unknown") if values else ""
    shape = next((_shape(v) for v in values if _is_fixed(v)), None)
    free = {}
    if is_end and own and _has_rank(own):
        free = {a: d.dim_param for a, d in enumerate(_dims(own)) if _is_free(d)}
        shape = _least_shape(own) if shape is None else shape
    return Edge(name=name, type=kind, shape=shape, free=free)


def _dims(value: Any) -> Any:
    return value.type.tensor_type.shape.dim


def _shape(value: Any) -> Shape:
    return tuple(dim.dim_value for dim in _dims(value))


def _has_rank(value: Any) -> bool:
    return bool(value.type.tensor_type.HasField("shape"))


def _is_fixed(value: Any) -> bool:
    return _has_rank(value) and not any(map(_is_free, _dims(value)))


def _is_free(dim: Any) -> bool:
    """Some converters write -1 for any size. A 0 is a size, as of a cache that starts empty."""
    return not dim.HasField("dim_value") or dim.dim_value < 0


def _least_shape(value: Any) -> Shape:
    return tuple(1 if _is_free(dim) else dim.dim_value for dim in _dims(value))


def set_shape(value: Any, sizes: Sequence[int | None]) -> None:
    dims = [messages.TensorShapeProto.Dimension(dim_value=size) for size in sizes]
    value.type.tensor_type.shape.CopyFrom(messages.TensorShapeProto(dim=dims))

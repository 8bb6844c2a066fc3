"""Turns the state that a TFLite runtime keeps into inputs and outputs, for the reference.

That state is in resource variables, or in the variable tensors that a recurrent op overwrites.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.network import MalformedError
from npuvet.formats.tflite import subgraphs
from npuvet.formats.tflite.subgraphs import listed
from npuvet.formats.tflite.types import NAMES


@dataclass
class _Rewired:
    """A subgraph's operators without those on resource variables, which go by their names."""

    operators: list[Any] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    first: dict[Any, int] = field(default_factory=dict)  # the tensor that is read before any is set
    last: dict[Any, int] = field(default_factory=dict)
    setups: list[int] = field(default_factory=list)


def exposed(model: Any, number: int) -> tuple[Any, int, int]:
    """A model with two more subgraphs, and their numbers.

    One is this subgraph with its state as last inputs and outputs. The other gives the first state.
    """
    model = copy.copy(model)
    reshape = schema.OperatorCodeT()
    reshape.builtinCode = reshape.deprecatedBuiltinCode = schema.BuiltinOperator.RESHAPE
    model.operatorCodes, model.buffers = [*model.operatorCodes, reshape], list(model.buffers)
    own = _rewired(model, graph := _copied(model.subgraphs[number]))
    start = _copied(model.subgraphs[own.setups[0]]) if own.setups else _copied(schema.SubGraphT())
    setup = _rewired(model, start)
    if not own.first.keys() <= setup.last.keys():
        raise MalformedError("it reads a variable that nothing gives a first value")
    start.operators, start.inputs = setup.operators, []
    start.outputs = [setup.last[name] for name in own.first]
    graph.operators, graph.inputs = [], [*listed(graph.inputs), *own.first.values()]
    graph.outputs = [*own.outputs, *(own.last[name] for name in own.first)]
    for operator in own.operators:
        graph.operators.append(operator)
        for place in (n for n in operator.inputs if n >= 0 and graph.tensors[n].isVariable):
            if place in graph.inputs:
                raise MalformedError("two of its ops share a variable tensor")
            graph.operators.append(_copying(model, graph, operator, place))
            graph.inputs.append(place)
            graph.outputs.append(len(graph.tensors) - 1)
            start.tensors.append(_cleared(model, graph.tensors[place]))
            start.outputs.append(len(start.tensors) - 1)
    model.subgraphs = [*model.subgraphs, graph, start]
    return model, len(model.subgraphs) - 2, len(model.subgraphs) - 1


def _copied(graph: Any) -> Any:
    graph = copy.copy(graph)
    graph.tensors = list(graph.tensors or ())
    return graph


def _rewired(model: Any, graph: Any) -> _Rewired:
    found, names, same = _Rewired(), dict[int, Any](), dict[int, int]()
    for operator in map(copy.copy, graph.operators or ()):
        kind, options = subgraphs.kind(model, operator), operator.builtinOptions
        inputs = operator.inputs = [same.get(n, n) for n in listed(operator.inputs)]
        if kind == "CALL_ONCE":
            found.setups += subgraphs.called(operator)
        elif kind == "VAR_HANDLE":
            names[operator.outputs[0]] = options.container or b"", options.sharedName or b""
        elif kind == "ASSIGN_VARIABLE":
            found.last[names[inputs[0]]] = inputs[1]
        elif kind == "READ_VARIABLE":
            name, output = names[inputs[0]], int(operator.outputs[0])
            if name not in found.last:
                found.first[name] = found.last[name] = output
            same[output] = found.last[name]
        else:
            bodies = (model.subgraphs[n] for n in subgraphs.reached(model, [operator]))
            inner = (tensor for body in bodies for tensor in body.tensors or ())
            if any(x.isVariable or x.type == schema.TensorType.RESOURCE for x in inner):
                raise MalformedError(f"it keeps state inside a {kind}")
            found.operators.append(operator)
    found.outputs = [same.get(n, n) for n in listed(graph.outputs)]
    return found


def _copying(model: Any, graph: Any, writer: Any, place: int) -> Any:
    """An op that copies a variable tensor, into the shape of a recurrent layer's last state."""
    tensor, operator = copy.copy(graph.tensors[place]), schema.OperatorT()
    shape = listed(tensor.shape)
    shape.insert(not getattr(writer.builtinOptions, "timeMajor", False), 1)
    tensor.shape, tensor.shapeSignature, tensor.isVariable = shape, None, False
    graph.tensors.append(tensor)
    operator.opcodeIndex = len(model.operatorCodes) - 1
    operator.inputs, operator.outputs = [place], [len(graph.tensors) - 1]
    operator.builtinOptionsType = schema.BuiltinOptions.ReshapeOptions
    operator.builtinOptions = schema.ReshapeOptionsT()
    operator.builtinOptions.newShape = shape
    return operator


def _cleared(model: Any, variable: Any) -> Any:
    """A constant of what LiteRT resets a variable tensor to: 0, or for int8 its zero point."""
    tensor, buffer = copy.copy(variable), schema.BufferT()
    zeros = listed(variable.quantization and variable.quantization.zeroPoint)
    zero = zeros[0] if zeros and variable.type == schema.TensorType.INT8 else 0
    values = np.full(listed(variable.shape), zero, NAMES[variable.type])
    buffer.data = values.reshape(-1).view(np.uint8)
    tensor.buffer, tensor.isVariable = len(model.buffers), False
    model.buffers.append(buffer)
    return tensor

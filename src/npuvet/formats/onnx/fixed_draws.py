"""Gives the random nodes inside branches, loops and functions a table to read from instead.

A draw in there cannot become an input of the model: its shape may change from turn to turn.
"""

from __future__ import annotations

from statistics import NormalDist
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from npuvet.formats.onnx import nodes, tensors

_LENGTH, _STRIDE = 1021, 631  # a prime, so that no row of a tensor repeats the one before it
_FIRST_OPSET, _WITH_CAST_LIKE = 11, 15
_KINDS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")


def fix(model: Any, opset: int) -> bool:
    """Tells whether there were any."""
    inner = [body for node in model.graph.node for body in nodes.bodies(node)]
    found = [_fix(each, opset) for each in (*inner, *model.functions) if opset >= _FIRST_OPSET]
    return any(found)


def _fix(graph: Any, opset: int) -> bool:
    found, members = False, []
    for node in graph.node:
        for body in nodes.bodies(node):
            found |= _fix(body, opset)
        is_fixed = nodes.kind(node) in _KINDS and not any(a.ref_attr_name for a in node.attribute)
        members += _lookup(node, opset) if is_fixed else [node]
        found |= is_fixed
    del graph.node[:]
    graph.node.extend(members)
    return found


def _lookup(node: Any, opset: int) -> list[Any]:
    given, members = nodes.attributes(node), list[Any]()

    def add(kind: str, *operands: str, **attributes: Any) -> str:
        name = f"{node.output[0]}/draw{len(members)}"
        members.append(helper.make_node(kind, operands, [name], **attributes))
        return name

    def constant(values: Any, dtype: str = "int64") -> str:
        return add("Constant", value=tensors.from_array("", np.array(values, dtype)))

    shares = (np.arange(1, _LENGTH + 1) * _STRIDE % _LENGTH + 0.5) / _LENGTH
    if "Normal" in node.op_type:
        table = np.array([NormalDist().inv_cdf(share) for share in shares])
        table = given.get("mean", 0) + given.get("scale", 1) * table
    else:
        table = given.get("low", 0) + (given.get("high", 1) - given.get("low", 0)) * shares
    shape = add("Shape", node.input[0]) if node.input else constant(given["shape"])
    size = add("Size", node.input[0]) if node.input else constant(np.prod(given["shape"]))
    places = add("Mod", add("Range", constant(0), size, constant(1)), constant(_LENGTH))
    values = add("Reshape", add("Gather", constant(table, "float32"), places), shape)
    if node.op_type == "Bernoulli":
        values = add("Less", values, add("Cast", node.input[0], to=TensorProto.FLOAT))
    if node.input and "dtype" not in given and opset >= _WITH_CAST_LIKE:
        add("CastLike", values, node.input[0])
    else:
        add("Cast", values, to=given.get("dtype", TensorProto.FLOAT))
    members[-1].output[0] = node.output[0]
    return members

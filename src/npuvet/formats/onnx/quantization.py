"""Which tensors of an ONNX model are quantized, and how. Only the nodes around them tell."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from npuvet.formats.network import Edge
from npuvet.formats.onnx import nodes
from npuvet.formats.onnx.nodes import DEQUANTIZE, QUANTIZE
from npuvet.tensor import Array

Constant = Callable[[str], Array | None]


@dataclass(frozen=True)
class Signature:
    """An op that is given each tensor's scale and zero point, as two inputs in a row."""

    plain: str
    """The op on real numbers that it stands for."""
    scaled: Sequence[int]
    """The places of the operands that have their scales right after them."""
    result: int
    """The place of the result's scale."""
    bias: int | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Of the attributes, where they are not the plain op's."""


_OF_TWO = {name: Signature(name, (0, 3), 6) for name in ("Add", "Mul")}
_OF_ONE = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
SIGNATURES = {
    "QLinearConv": Signature("Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": Signature("MatMul", (0, 3), 6),
    "com.microsoft.QGemm": Signature("Gemm", (0, 3), 7, bias=6),
    **{f"com.microsoft.QLinear{name}": each for name, each in _OF_TWO.items()},
    **{f"com.microsoft.QLinear{name}": Signature(name, (0,), 3) for name in _OF_ONE},
    "com.microsoft.QLinearSoftmax": Signature("Softmax", (0,), 3, defaults={"axis": -1}),
}


def signature(node: Any) -> Signature | None:
    if nodes.kind(node) == "com.microsoft.QLinearConcat":
        return Signature("Concat", range(2, len(node.input), 3), 0)
    return SIGNATURES.get(nodes.kind(node))


def scaled(graph: Any, edges: Mapping[str, Edge], constant: Constant) -> dict[str, Edge]:
    """The integer tensors on whose scale all nodes agree. A zero point tells their type."""
    found: dict[str, list[Edge | None]] = {}
    for node in graph.node:
        for name, parameters, axis in claims(node):
            parameters = () if nodes.attributes(node).get("block_size") else parameters
            edge = edges.get(name) or Edge(name=name, type="", shape=None)
            arrays = [constant(each) for each in parameters if each]
            found.setdefault(name, []).append(_as_claimed(edge, arrays, axis))
    return {
        name: one
        for name, (one, *others) in found.items()
        if one and all(other and vars(other) == vars(one) for other in others)
    }


def claims(node: Any) -> Iterator[tuple[str, Sequence[str], int]]:
    """Tensors, each with the names of its scale and zero point, and their axis."""
    kind, inputs = nodes.kind(node), node.input
    if kind in (QUANTIZE, DEQUANTIZE) and inputs and node.output:
        given = nodes.attributes(node)
        yield node.output[0] if kind == QUANTIZE else inputs[0], inputs[1:3], given.get("axis", 1)
    elif (found := signature(node)) and node.output:
        is_by_row = found.plain == "Conv" or nodes.attributes(node).get("transB")
        for place in (place for place in found.scaled if place < len(inputs)):
            yield inputs[place], inputs[place + 1 : place + 3], 0 if is_by_row else -1
        yield node.output[0], inputs[found.result : found.result + 2], -1


def _as_claimed(edge: Edge, arrays: Sequence[Array | None], axis: int) -> Edge | None:
    given = [array.ravel() for array in arrays if array is not None]
    if not given or len(given) < len(arrays):
        return None
    scales, zero_points = tuple(given[0].tolist()), (0,) * given[0].size
    if given[1:]:
        edge = replace(edge, type=edge.type or given[1].dtype.name)
        zero_points = tuple(given[1].tolist()) * (len(scales) if given[1].size == 1 else 1)
    if edge.dtype is None or edge.dtype.is_foreign or len(scales) != len(zero_points):
        return None
    if not all(0 < scale < math.inf for scale in scales):
        return None
    rank = len(edge.shape or ())
    axis = axis % rank if len(scales) > 1 and rank else 0
    return replace(edge, scales=scales, zero_points=zero_points, axis=axis)

"""Decides which nodes of a graph have their channels first, as ONNX's ops on images need them.

A model takes and gives each tensor in the layout of the op that first reads it, or that makes it,
and keeps that layout through every op that can follow it. Transposes would be extra ops, which a
device might leave to the CPU and which keep a compiler from fusing. So they come only between an op
on images and one that can have no other layout than the graph's.
"""

from collections.abc import Sequence
from dataclasses import replace

from npuvet.formats.onnx.ops import row_for
from npuvet.formats.onnx.ops.row import Row
from npuvet.graph import Graph, Node
from npuvet.ops.movement import Concatenation, Pad, Split
from npuvet.ops.reduction import Mean, ReduceMax, ReduceMin, Sum
from npuvet.tensor import Tensor

_REDUCTIONS = (Sum, Mean, ReduceMax, ReduceMin)


def channels_first(graph: Graph, rows: Sequence[Row]) -> tuple[list[bool], dict[Tensor, bool]]:
    """For each node, and for each input and result."""
    if not any(row.images for row in rows):
        return [False] * len(rows), {}
    pairs = list(zip(rows, graph.nodes, strict=True))
    wanted: dict[Tensor, bool] = {}  # by its first reader
    for row, node in pairs[::-1]:
        is_passed_on = _takes_either(node) and any(map(wanted.get, node.outputs))
        wanted.update(dict.fromkeys(node.inputs, row.images or is_passed_on))
    chosen, held = [], dict[Tensor, bool]()
    for row, node in pairs:
        settled = [held[x] for x in node.inputs if x in held] or map(wanted.get, node.outputs)
        chosen.append(row.images or (_takes_either(node) and any(settled)))
        for x in (x for x in (*node.inputs, *node.outputs) if x.data is None and len(x.shape) > 2):
            held.setdefault(x, chosen[-1])
    return chosen, held


def has_transposes(graph: Graph) -> bool:
    chosen, held = channels_first(graph, [row_for(node.op) for node in graph.nodes])
    pairs = zip(graph.nodes, chosen, strict=True)
    return any(held.get(x, own) is not own for node, own in pairs for x in node.inputs)


def with_full_constants(node: Node) -> Node:
    """A constant that broadcasts needs all of its axes before they can be moved."""
    rank = len(node.outputs[0].shape)
    if not node.op.elementwise or rank < 3:
        return node
    inputs = (
        x.holding(x.data.reshape((1,) * (rank - x.data.ndim) + x.shape))
        if x.data is not None and 0 < x.data.ndim < rank
        else x
        for x in node.inputs
    )
    return replace(node, inputs=tuple(inputs))


def _takes_either(node: Node) -> bool:
    op, rank = node.op, len(node.outputs[0].shape)
    if not all(x.quantization.is_per_tensor for x in (*node.inputs, *node.outputs)):
        return False
    if op.elementwise:
        return all(x.data is not None or len(x.shape) in (0, rank) for x in node.inputs)
    is_reduction = type(op) in _REDUCTIONS and len(node.inputs[0].shape) == rank
    return is_reduction or isinstance(op, Concatenation | Split | Pad)

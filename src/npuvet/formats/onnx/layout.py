"""Decides which nodes of a graph have their channels first, as ONNX's ops on images need them.

A graph with such an op takes and gives all tensors in that layout, and keeps it through every op
that can follow it. Transposes would be extra ops, which a device might leave to the CPU and which
keep a compiler from fusing. So they come only where an op can have no other layout than its own.
"""

from collections.abc import Sequence
from dataclasses import replace

from npuvet.formats.model import InexpressibleError
from npuvet.formats.onnx.ops import row_for
from npuvet.formats.onnx.ops.row import Row
from npuvet.graph import Graph, Node
from npuvet.ops.movement import Concatenation, Pad, Split
from npuvet.ops.reduction import Mean, ReduceMax, ReduceMin, Sum

_REDUCTIONS = (Sum, Mean, ReduceMax, ReduceMin)


def channels_first(graph: Graph, rows: Sequence[Row]) -> list[bool]:
    """For each node. One that can have either layout takes that of its first operand."""
    if not any(row.images for row in rows):
        return [False] * len(rows)
    held = dict.fromkeys(graph.inputs, True)
    chosen = []
    for row, node in zip(rows, graph.nodes, strict=True):
        first = next((held[x] for x in node.inputs if x in held), True)
        chosen.append(row.images or (first and _takes_either(node)))
        held.update(dict.fromkeys(node.outputs, chosen[-1]))
    return chosen


def has_transposes(graph: Graph) -> bool:
    try:
        chosen = channels_first(graph, [row_for(node.op) for node in graph.nodes])
    except InexpressibleError:
        return False
    plain = (node for node, is_first in zip(graph.nodes, chosen, strict=True) if not is_first)
    return any(chosen) and any(
        len(x.shape) > 2 for node in plain for x in (*node.inputs, *node.outputs)
    )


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
    if any(len(x.quantization.scales) > 1 for x in (*node.inputs, *node.outputs)):
        return False
    if op.elementwise:
        return all(x.data is not None or len(x.shape) in (0, rank) for x in node.inputs)
    is_reduction = type(op) in _REDUCTIONS and len(node.inputs[0].shape) == rank
    return is_reduction or isinstance(op, Concatenation | Split | Pad)

"""What exporters do to an ONNX decoder, and npuvet must see through."""

from __future__ import annotations

from typing import Any

from npuvet.formats.onnx import nodes

GROUP_QUERY = "com.microsoft.GroupQueryAttention"


def take_branch(model: Any, flag: str, value: bool) -> None:
    """Puts the nodes of one branch in place of each If that reads this input.

    optimum merges the prefill and the later steps of a decoder into two such branches.
    """
    graph, members = model.graph, []
    for node in graph.node:
        if nodes.kind(node) != "If" or node.input[:] != [flag]:
            members.append(node)
            continue
        (body,) = (
            x.g for x in node.attribute if x.name == ("then" if value else "else") + "_branch"
        )
        members += body.node
        graph.initializer.extend(body.initializer)
        graph.sparse_initializer.extend(body.sparse_initializer)
        for inner, outer in zip(body.output, node.output, strict=True):
            if inner.name != outer:
                members.append(type(node)(op_type="Identity", input=[inner.name], output=[outer]))
    kept = type(graph)(node=members)
    graph.ClearField("node")
    graph.node.extend(kept.node)


def set_head_sizes(graph: Any) -> None:
    """ONNX Runtime's model builder leaves a cache's last axis free, though only one size fits."""
    values = {x.name: x.type.tensor_type.shape.dim for x in (*graph.value_info, *graph.input)}
    sizes = {}
    for node in graph.node:
        if nodes.kind(node) == GROUP_QUERY and len(node.input) > 3:
            query, cache = (values.get(node.input[n], ()) for n in (0, 3))
            given = nodes.attributes(node)
            heads = given.get("num_heads", 0) + 2 * given.get("kv_num_heads", 0) * (
                not node.input[1]
            )
            if query and cache and query[-1].dim_value > 0 and cache[-1].dim_param and heads > 0:
                sizes[cache[-1].dim_param] = query[-1].dim_value // heads
    for value in (*graph.input, *graph.output) if sizes else ():
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]

"""Faults that need several ops in one graph."""

from __future__ import annotations

from dataclasses import replace

from npuvet.graph import Graph, Node
from npuvet.judge.diagnosis.evidence import Replay
from npuvet.judge.diagnosis.faults.catalog import Forms, fault
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.movement import Pad
from npuvet.ops.pooling import Pool
from npuvet.tensor import DType, Shape, Tensor


def _with_nodes(graph: Graph, nodes: list[Node]) -> Graph:
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


@fault(None)
def weights_are_shared(replay: Replay) -> Forms:
    first: dict[Shape, Tensor] = {}
    nodes = []
    for node in replay.graph.nodes:
        if isinstance(node.op, DotProduct) and node.inputs[1].data is not None:
            x, weights, *bias = node.inputs
            taken = weights.holding(first.setdefault(weights.shape, weights).values)
            node = replace(node, inputs=(x, taken, *bias))
        nodes.append(node)
    words = "a layer takes the weights of an earlier one of the same shape"
    yield words, replay.of_graph(_with_nodes(replay.graph, nodes))


@fault(None)
def pad_is_folded_into_the_pool(replay: Replay) -> Forms:
    pad, pool = replay.graph.nodes[-2:]
    if isinstance(pad.op, Pad) and isinstance(pool.op, Pool):
        op = replace(pool.op, pads=(*pad.op.before[1:3], *pad.op.after[1:3]))
        nodes = [*replay.graph.nodes[:-2], Node(op, pad.inputs, pool.outputs)]
        words = "the pad becomes the pool's own padding, which a pool does not count"
        yield words, replay.of_graph(_with_nodes(replay.graph, nodes))


@fault(None, quantized=True)
def inner_tensors_do_not_saturate(replay: Replay) -> Forms:
    graph = replay.graph
    inner = {x for node in graph.nodes for x in node.outputs} - set(graph.outputs)
    wide = {x: replace(x, dtype=DType.INT32) for x in inner}
    nodes = [
        Node(
            node.op, *(tuple(wide.get(x, x) for x in each) for each in (node.inputs, node.outputs))
        )
        for node in graph.nodes
    ]
    words = "a tensor between two ops does not saturate at the ends of its type"
    yield words, replay.of_graph(_with_nodes(graph, nodes))

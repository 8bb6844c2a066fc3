"""Carries exact values, or bounds, through a graph."""

from collections.abc import Sequence

from npuvet.bounds import Bounds
from npuvet.graph import Graph
from npuvet.precision import Precision
from npuvet.tensor import Array, Tensor


def bounds(graph: Graph, inputs: Sequence[Array], precision: Precision) -> list[Bounds]:
    """What a sound device may give for each output.

    Each op widens its result by the doubt in its operands, so inner tensors may be rounded in
    any sound way, or not at all.
    """
    state = {tensor: Bounds.known(held) for tensor, held in _given(graph, inputs).items()}
    for node in graph.nodes:
        results = node.op.bounds([state[x] for x in node.inputs], node.outputs, precision)
        state.update(zip(node.outputs, results, strict=True))
    return [state[output] for output in graph.outputs]


def exact(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Each output's value before rounding, in stored units. Inner tensors round to nearest."""
    state = _given(graph, inputs)
    real = {}
    for node in graph.nodes:
        results = node.op.exact([state[x] for x in node.inputs])
        for output, result in zip(node.outputs, results, strict=True):
            real[output] = result
            state[output] = output.holding(output.nearest(result))
    return [output.unrounded(real[output]) for output in graph.outputs]


def _given(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Tensor]:
    given = {tensor: tensor for tensor in graph.tensors if tensor.data is not None}
    return given | {x: x.holding(data) for x, data in zip(graph.inputs, inputs, strict=True)}

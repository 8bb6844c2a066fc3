"""Carries exact values, or bounds, through a graph."""

from collections.abc import Sequence

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Graph, Node
from npuvet.ops.activation import Activation
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.rounding import integer_bounds
from npuvet.precision import Arithmetic, Precision
from npuvet.tensor import Array, DType, Tensor


def bounds(graph: Graph, inputs: Sequence[Array], arithmetic: Arithmetic) -> list[Bounds]:
    """What a sound device may give for each output.

    Each op widens its result by the doubt in its operands, so inner tensors may be rounded in
    any sound way, or not at all.
    """
    state = {tensor: Bounds.known(held) for tensor, held in _given(graph, inputs).items()}
    for node in graph.nodes:
        operands = [state[x] for x in node.inputs]
        results = node.op.bounds(operands, node.outputs, arithmetic.precision)
        if (
            arithmetic.via_float
            and node.outputs[0].dtype.is_quantized
            and not isinstance(node.op, Passthrough)
        ):
            results = (_with_float_path(node, operands, results[0], arithmetic.precision),)
        state.update(zip(node.outputs, results, strict=True))
    return [state[output] for output in graph.outputs]


def _with_float_path(
    node: Node, operands: Sequence[Bounds], integer: Bounds, precision: Precision
) -> Bounds:
    """The bounds, widened to hold what dequantizing, the float op and quantizing can give."""
    epsilon = precision.storage.epsilon

    def dequantized(operand: Bounds) -> Bounds:
        # The float op counts one rounding. A bias has two more, to nearest: itself and its scale.
        low, high = operand.tensor.real(operand.low), operand.tensor.real(operand.high)
        as_float = Tensor("", operand.tensor.shape, DType.FLOAT32)
        return Bounds(as_float, low - epsilon * np.abs(low), high + epsilon * np.abs(high))

    output = integer.tensor
    as_float = Tensor("", output.shape, DType.FLOAT32)
    (real,) = node.op.bounds(list(map(dequantized, operands)), [as_float], precision)
    scale = output.quantization.scale
    # Quantizing may multiply by a rounded reciprocal, and add the zero point before it rounds.
    allowance = 0.5 + epsilon * abs(output.quantization.zero_point)
    rounded = integer_bounds(
        output,
        real.low / scale,
        real.high / scale,
        allowance,
        Activation.NONE,
        relative=3 * epsilon,
    )
    return integer.spanning(rounded)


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

"""Carries exact values, or bounds, through a graph."""

from collections.abc import Sequence

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Graph, Node
from npuvet.ops.activation import Activation
from npuvet.ops.cast import Cast
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.rounding import integer_bounds, magnitudes
from npuvet.precision import Arithmetic, Precision
from npuvet.tensor import Array, DType, Tensor

_FAR_STEPS = 2.0**17  # past any quantized type


def bounds(graph: Graph, inputs: Sequence[Array], arithmetic: Arithmetic) -> list[Bounds]:
    """What a sound device may give for each output.

    Each op widens its result by the doubt in its operands, so inner tensors may be rounded in
    any sound way, or not at all.
    """
    state = {tensor: Bounds.known(held) for tensor, held in given(graph, inputs).items()}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            results = of_node(node, [state[x] for x in node.inputs], arithmetic)
            state.update(zip(node.outputs, results, strict=True))
    return [state[output] for output in graph.outputs]


def of_node(node: Node, operands: Sequence[Bounds], arithmetic: Arithmetic) -> Sequence[Bounds]:
    precision, first = node.precision(arithmetic.precision), node.outputs[0]
    results = node.op.bounds(operands, node.outputs, precision)
    if arithmetic.via_float and first.is_scaled and first.is_computable:
        is_rounded = not isinstance(node.op, Passthrough) and not node.op.shares_quantization
        if is_rounded:
            return (_with_float_path(node, operands, results[0], precision), *results[1:])
    if arithmetic.saturates and isinstance(node.op, Cast) and first.is_whole:
        return (node.op.or_saturated(operands[0], results[0]),)
    if arithmetic.saturates and node.op.clamps:
        return (results[0].saturable(), *results[1:])
    return results


def _with_float_path(
    node: Node, operands: Sequence[Bounds], integer: Bounds, precision: Precision
) -> Bounds:
    """The bounds, widened to hold what dequantizing, the float op and quantizing can give."""
    epsilon = precision.storage.epsilon

    def dequantized(operand: Bounds) -> Bounds:
        if operand.tensor.is_whole:
            return operand
        # The float op counts one rounding. A bias has two more, to nearest: itself and its scale.
        low, high = operand.tensor.real(operand.low), operand.tensor.real(operand.high)
        room = 2 * epsilon * np.nan_to_num(magnitudes(low, high), posinf=0)
        return Bounds(Tensor("", operand.tensor.shape, DType.FLOAT32), low - room, high + room)

    output = integer.tensor
    as_floats = [Tensor("", x.shape, DType.FLOAT32) if x.is_scaled else x for x in node.outputs]
    real = node.op.bounds(list(map(dequantized, operands)), as_floats, precision)[0]
    scale = output.quantization.scale
    # Quantizing may multiply by a rounded reciprocal, and add the zero point before it rounds.
    allowance = 0.5 + epsilon * abs(output.quantization.zero_point)
    low, high = (np.clip(end / scale, -_FAR_STEPS, _FAR_STEPS) for end in (real.low, real.high))
    rounded = integer_bounds(output, low, high, allowance, Activation.NONE, relative=3 * epsilon)
    return integer.spanning(rounded)


def exact(graph: Graph, inputs: Sequence[Array], *, clips: bool = True) -> list[Array]:
    """Each output's value before rounding, in stored units. Inner tensors round to nearest."""
    state = given(graph, inputs)
    real = {}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            results = node.op.exact([state[x] for x in node.inputs])
            for output, result in zip(node.outputs, results, strict=True):
                real[output] = np.asarray(result)
                if node is not graph.nodes[-1]:
                    state[output] = output.holding(output.nearest(result))
        return [output.unrounded(real[output], clips=clips) for output in graph.outputs]


def given(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Tensor]:
    """The constants and the inputs, each with its values."""
    constants = {tensor: tensor for tensor in graph.tensors if tensor.data is not None}
    return constants | {x: x.holding(data) for x, data in zip(graph.inputs, inputs, strict=True)}

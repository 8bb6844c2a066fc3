"""What each ONNX operator means, in npuvet's ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npuvet.formats.importing import (
    Call,
    ImportedStep,
    Operands,
    Values,
    meaning_of,
    moved,
    require,
    transposed,
)
from npuvet.formats.network import Edge, Operation
from npuvet.formats.onnx import image_meanings, nodes, quantization
from npuvet.formats.onnx.groups import ACTIVATIONS
from npuvet.formats.onnx.nodes import DEQUANTIZE, QUANTIZE
from npuvet.formats.onnx.reader import OnnxNetwork
from npuvet.formats.steps import Step
from npuvet.graph import Op
from npuvet.ops import binary, curves, movement, reduction, unary
from npuvet.ops.activation import Activation, FusedOp
from npuvet.ops.add import Add, Sub
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.batch_norm import BatchNorm
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.resize import Resize
from npuvet.ops.softmax import Softmax
from npuvet.tensor import Array, DType

# From a node's attributes, with its model's `opset` and number of `outputs`, and its operands.
Row = Callable[[dict[str, Any], Operands], Call]


def meaning(network: OnnxNetwork, step: Step, values: Values) -> ImportedStep:
    """Raises UnimportableError."""
    operation = step.operation
    signature = quantization.signature(operation.native)
    kind = signature.plain if signature else operation.kind
    require(kind in _ROWS and len(step.outputs) == len(operation.outputs))
    place = step.operations.index(operation)
    before, after = step.operations[:place], step.operations[place + 1 :]
    require(all(other.kind in (QUANTIZE, *ACTIVATIONS) for other in after))
    given = {"opset": network.opset, **nodes.attributes(operation.native)}
    given.update(outputs=len(step.outputs), dtype=step.outputs[0].dtype)
    edges = [network.stored(edge) if before else edge for edge in operation.inputs]
    if operation.kind in ("MatMul", "Gemm") and not before:
        # ONNX Runtime may quantize the other operand too, to multiply by weights that it reads so.
        require(all(network.stored(edge) is edge for edge in edges if edge not in step.inputs))
    if signature:
        require(not given.get("channels_last"))
        bias = edges[signature.bias :][:1] if signature.bias else []
        edges = [*(edges[place] for place in signature.scaled), *bias]
    call = _ROWS[kind](given, Operands(edges, values))
    requantizes = bool(before or signature or kind in (QUANTIZE, DEQUANTIZE))
    if not requantizes and any(x.is_scaled for x in call.operands):
        # Such an op works on the stored integers, and knows nothing of their scale.
        require(isinstance(call.op, Passthrough) and kind not in ("Pad", *ACTIVATIONS))

    for other in after:
        if other.kind in ACTIVATIONS:
            op = call.op
            require(isinstance(op, FusedOp) and not isinstance(op, Resize | unary.Clamp))
            call = replace(call, op=replace(op, activation=_fused(other, values)))  # type: ignore[type-var]
    if signature and isinstance(call.op, DotProduct) and len(call.operands) == 3:
        *factors, term = call.operands
        require(term.dtype is DType.INT32 and all(each.is_scaled for each in factors))
        term = DotProduct.bias(term.name, factors[0], factors[1], term.values)
        call = replace(call, operands=[*factors, term])
    if before and isinstance(call.op, DotProduct) and len(call.operands) == 3:
        x, weights, own = (each.quantization.scales for each in call.operands)
        require(np.allclose(own, np.multiply(x, weights), rtol=1e-6, atol=0))
    # The quantizers may come in another order than the results that they read.
    results = [_quantized(edge, after) for edge in operation.outputs]
    require(results == list(step.outputs))
    return meaning_of(call, results, requantizes=requantizes)


def _quantized(edge: Edge, after: Sequence[Operation]) -> Edge:
    for operation in after:
        edge = operation.outputs[0] if operation.inputs[0] is edge else edge
    return edge


def _limits(given: dict[str, Any], operands: Operands) -> tuple[float, float]:
    low, high = (
        float(operands.array(number).item()) if operands.has(number) else given.get(name, default)
        for number, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    return low, high


def _activation(limits: tuple[float, float]) -> Activation:
    found = [activation for activation in Activation if activation.limits == limits]
    require(found)
    return found[0]


def _fused(operation: Operation, values: Values) -> Activation:
    if operation.kind == "Relu":
        return Activation.RELU
    given = nodes.attributes(operation.native)
    return _activation(_limits(given, Operands(operation.inputs, values)))


def _clip(given: dict[str, Any], operands: Operands) -> Call:
    x, limits = operands.tensor(0), _limits(given, operands)
    if x.is_scaled:
        return Call(unary.Clamp(activation=_activation(limits)), [x])
    return moved(x, np.clip(x.values, np.float32(limits[0]), np.float32(limits[1])))


def _gemm(given: dict[str, Any], operands: Operands) -> Call:
    require(given.get("alpha", 1) == given.get("beta", 1) == 1)
    x, weights, *bias = operands.tensors()
    x = transposed(x, (1, 0)) if given.get("transA") else x
    weights = weights if given.get("transB") else transposed(weights, (1, 0))
    return Call(FullyConnected(), [x, weights, *bias])


def _matmul(given: dict[str, Any], operands: Operands) -> Call:
    a, b = operands.tensors()
    if len(b.shape) == 2:
        return Call(FullyConnected(keep_dims=True), [a, transposed(b, (1, 0))])
    return Call(BatchMatMul(), [a, b])


def _batch_norm(given: dict[str, Any], operands: Operands) -> Call:
    x, *others = operands.tensors()
    require(not x.is_scaled and given["opset"] >= 7 and given.get("spatial", 1))
    require(not given.get("training_mode"))
    by_channel = [each.holding(each.values.reshape(-1, *[1] * len(x.shape[2:]))) for each in others]
    return Call(BatchNorm(epsilon=given.get("epsilon", 1e-5)), [x, *by_channel])


def _axes(given: dict[str, Any], operands: Operands) -> tuple[int, ...] | None:
    return operands.numbers(1) if operands.has(1) else given.get("axes")


def _reduction(kind: type[reduction.Reduction]) -> Row:
    def row(given: dict[str, Any], operands: Operands) -> Call:
        x, axes = operands.tensor(0), _axes(given, operands)
        require(axes or not given.get("noop_with_empty_axes"))
        axes = axes or tuple(range(len(x.shape)))
        return Call(kind(axes=axes, keep_dims=bool(given.get("keepdims", 1))), [x])

    return row


def _global(kind: type[reduction.Reduction]) -> Row:
    def row(given: dict[str, Any], operands: Operands) -> Call:
        x = operands.tensor(0)
        return Call(kind(axes=tuple(range(2, len(x.shape))), keep_dims=True), [x])

    return row


def _arg_max(given: dict[str, Any], operands: Operands) -> Call:
    require(not given.get("select_last_index"))
    axis = given.get("axis", 0)
    kept = (axis,) if given.get("keepdims", 1) else ()
    op = reduction.ArgMax(axes=(axis,))
    return Call(op, operands.tensors(), lambda places: np.expand_dims(places, kept))


def _softmax(given: dict[str, Any], operands: Operands) -> Call:
    x = operands.tensor(0)
    if given["opset"] >= 13:
        return Call(Softmax(axis=given.get("axis", -1)), [x])
    rows = x.values.reshape(math.prod(x.shape[: given.get("axis", 1)]), -1)
    return Call(Softmax(), [x.holding(rows)], lambda shares: shares.reshape(x.shape))


def _split(given: dict[str, Any], operands: Operands) -> Call:
    x, axis, count = operands.tensor(0), given.get("axis", 0), given["outputs"]
    parts = operands.numbers(1) if operands.has(1) else given.get("split")
    return Call(
        movement.Split(axis=axis, parts=parts or (-(-x.shape[axis] // count),) * count), [x]
    )


def _padded(x: Array, given: dict[str, Any], operands: Operands) -> Array:
    pads = operands.numbers(1) if operands.has(1) else given["pads"]
    require(not operands.has(3) and min(pads) >= 0)
    widths, mode = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True)), given.get("mode")
    if mode not in (None, "constant"):
        require(all(max(pair) < size for pair, size in zip(widths, x.shape, strict=True)))
        return np.asarray(np.pad(x, widths, mode))
    value = operands.array(2).item() if operands.has(2) else given.get("value", 0)
    edge = operands.edge(0)
    require(not (edge.is_scaled and (value or (operands.has(2) and operands.edge(2).is_scaled))))
    return np.pad(x, widths, constant_values=edge.zero_points[0] if edge.is_scaled else value)


def _reshaped(x: Array, given: dict[str, Any], operands: Operands) -> Array:
    require(not given.get("allowzero") or all(operands.numbers(1)))
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(operands.numbers(1))])


def _sliced(x: Array, given: dict[str, Any], operands: Operands) -> Array:
    numbers = [operands.numbers(n) if operands.has(n) else None for n in range(1, 5)]
    return x[nodes.slices(given, x.ndim, numbers)]


def _moving(move: Callable[[Any, dict[str, Any], Operands], Any]) -> Row:
    def row(given: dict[str, Any], operands: Operands) -> Call:
        x = operands.tensor(0)
        return moved(x, move(x.values, given, operands))

    return row


def _plain(op: Callable[[dict[str, Any]], Op], count: int | None = None) -> Row:
    def row(given: dict[str, Any], operands: Operands) -> Call:
        # Before opset 7, `broadcast` meant another rule.
        require(count in (None, len(operands.edges)) and "broadcast" not in given)
        return Call(op(given), operands.tensors())

    return row


_ROWS: dict[str, Row] = {
    **image_meanings.ROWS,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "BatchNormalization": _batch_norm,
    "Add": _plain(lambda given: Add()),
    "Sum": _plain(lambda given: Add(), 2),
    "Sub": _plain(lambda given: Sub()),
    "Mul": _plain(lambda given: binary.Mul()),
    "Max": _plain(lambda given: binary.Maximum(), 2),
    "Min": _plain(lambda given: binary.Minimum(), 2),
    "PRelu": _plain(lambda given: binary.PRelu()),
    "ReduceMean": _reduction(reduction.Mean),
    "ReduceSum": _reduction(reduction.Sum),
    "ReduceMax": _reduction(reduction.ReduceMax),
    "GlobalAveragePool": _global(reduction.Mean),
    "GlobalMaxPool": _global(reduction.ReduceMax),
    "ArgMax": _arg_max,
    "Softmax": _softmax,
    "Relu": _plain(lambda given: unary.Clamp(activation=Activation.RELU)),
    "Clip": _clip,
    "LeakyRelu": _plain(lambda given: unary.LeakyRelu(alpha=given.get("alpha", 0.01))),
    "Sigmoid": _plain(lambda given: curves.Logistic()),
    "Tanh": _plain(lambda given: curves.Tanh()),
    "HardSwish": _plain(lambda given: curves.HardSwish()),
    "Gelu": _plain(lambda given: curves.Gelu(approximate=given.get("approximate") == "tanh")),
    "Concat": _plain(lambda given: movement.Concatenation(axis=given["axis"])),
    "Split": _split,
    "Pad": _moving(_padded),
    "Reshape": _moving(_reshaped),
    "Slice": _moving(_sliced),
    "Identity": _moving(lambda x, given, _: x),
    "Flatten": _moving(lambda x, g, _: x.reshape(math.prod(x.shape[: g.get("axis", 1)]), -1)),
    "Squeeze": _moving(lambda x, given, operands: x.squeeze(_axes(given, operands))),
    "Unsqueeze": _moving(lambda x, g, operands: np.expand_dims(x, _axes(g, operands) or ())),
    "Transpose": _moving(lambda x, given, _: x.transpose(given.get("perm"))),
    "Gather": _moving(lambda x, g, operands: x.take(operands.array(1), g.get("axis", 0))),
    "Tile": _moving(lambda x, given, operands: np.tile(x, operands.numbers(1))),
    "Expand": _moving(lambda x, given, operands: x * np.ones(operands.numbers(1), x.dtype)),
    QUANTIZE: lambda given, operands: Call(Quantize(dtype=given["dtype"]), operands.tensors(1)),
    DEQUANTIZE: lambda given, operands: Call(Dequantize(), operands.tensors(1)),
}

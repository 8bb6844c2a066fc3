"""Imports a step of an ONNX model: a node, with the conversions and the activation around it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from npuvet.formats.importing import FileOp, ImportedStep, Values, as_step, require
from npuvet.formats.network import Edge, Operation
from npuvet.formats.onnx import nodes, opsets, quantization, types
from npuvet.formats.onnx.groups import ACTIVATIONS
from npuvet.formats.onnx.nodes import DEQUANTIZE, QUANTIZE
from npuvet.formats.onnx.ops import BY_NAME
from npuvet.formats.onnx.ops.elementwise import clip_activation
from npuvet.formats.onnx.reader import OnnxNetwork
from npuvet.formats.steps import Step
from npuvet.ops.activation import Activation
from npuvet.ops.dot_product import DotProduct
from npuvet.tensor import UNQUANTIZED, DType, Quantization


class _Outline(NamedTuple):
    """What the file says of a step, whatever its operands hold."""

    kind: str
    signature: quantization.Signature | None
    before: Sequence[Operation]
    after: Sequence[Operation]
    given: Mapping[str, Any]
    edges: Sequence[Edge | None]
    claiming: Sequence[Operation]
    """The ops that give scales to tensors which have none from the reader."""


_OUTLINES: WeakKeyDictionary[Step, _Outline] = WeakKeyDictionary()


def _outline(network: OnnxNetwork, step: Step) -> _Outline:
    operation = step.operation
    signature = quantization.signature(operation.native)
    kind = signature.plain if signature else operation.kind
    require(0 < len(step.outputs) == len(operation.outputs))
    place = step.operations.index(operation)
    before, after = step.operations[:place], step.operations[place + 1 :]
    require(all(other.kind == DEQUANTIZE for other in before))
    require(all(other.kind in (QUANTIZE, *ACTIVATIONS) for other in after))
    require(not operation.dispute)
    require(all(opsets.is_known(each.native, network.opset) for each in step.operations))
    require(all(map(_divides_fully, step.operations)))
    given = {**(signature.defaults if signature else {}), **nodes.attributes(operation.native)}
    given = {"opset": network.opset, **given, "native": operation.native}
    edges = [network.stored(edge) if before else edge for edge in operation.inputs]
    if signature:
        require(not given.get("channels_last"))
        bias = edges[signature.bias :][:1] if signature.bias else []
        edges = [*(edges[place] for place in signature.scaled), *bias]
    # The quantizers may come in another order than the results that they read.
    require([_quantized(edge, after) for edge in operation.outputs] == list(step.outputs))
    of_weights = [network.dequantizers[x] for x in operation.inputs if x in network.dequantizers]
    every = dict.fromkeys((*step.operations, *(of_weights if before else ())))
    claiming = [each for each in every if _has_late_scales(each)]
    return _Outline(kind, signature, before, after, given, edges, claiming)


def import_step(network: OnnxNetwork, step: Step, values: Values) -> ImportedStep:
    """Raises UnimportableError."""
    outline = _OUTLINES.get(step) or _OUTLINES.setdefault(step, _outline(network, step))
    kind, signature, before, after, given, edges, claiming = outline
    operation = step.operation
    require(kind in BY_NAME)
    scales = dict(found for each in claiming for found in _late_scales(each, values))
    source = FileOp(
        edges, values, given, step.outputs, () if signature else operation.inputs, scales
    )
    requantizes = bool(before or signature or kind in (QUANTIZE, DEQUANTIZE))
    call = BY_NAME[kind].imported(source)
    if not requantizes and any(x and x.is_scaled for x in (*edges, *step.outputs)):
        # Such an op works on the stored integers, and knows nothing of their scale.
        is_alike = (
            len({x.quantization for x in call.operands} | {x.quantization for x in step.outputs})
            == 1
        )
        if not (call.op.shares_quantization and is_alike) or kind == "Pad":
            plain = dict.fromkeys(filter(None, (*edges, *step.outputs)), UNQUANTIZED)
            call = BY_NAME[kind].imported(source := replace(source, scales=plain))

    for other in after:
        if other.kind in ACTIVATIONS:
            require(call.op.fuses)
            clip = FileOp(other.inputs, values, nodes.attributes(other.native))
            call = call.fusing(Activation.RELU if other.kind == "Relu" else clip_activation(clip))
    if signature and isinstance(call.op, DotProduct) and len(call.operands) == 3:
        *factors, term = call.operands
        require(term.dtype is DType.INT32 and all(each.is_scaled for each in factors))
        term = DotProduct.bias(term.name, factors[0], factors[1], term.values)
        call = replace(call, operands=[*factors, term])
    if before and isinstance(call.op, DotProduct) and len(call.operands) == 3:
        x, weights, own = (each.quantization.scales for each in call.operands)
        require(np.allclose(own, np.multiply(x, weights), rtol=1e-6, atol=0))
    return as_step(call, source, requantizes=requantizes)


def _has_late_scales(operation: Operation) -> bool:
    unscaled = {x.name for x in (*operation.inputs, *operation.outputs) if x and not x.is_scaled}
    return any(name in unscaled for name, _, _ in quantization.claims(operation.native))


def _late_scales(operation: Operation, values: Values) -> Iterator[tuple[Edge, Quantization]]:
    """Those that the reader leaves out: computed ones, those of blocks, and of narrow types."""
    edges = {edge.name: edge for edge in (*operation.inputs, *operation.outputs) if edge}
    block = nodes.attributes(operation.native).get("block_size", 0)
    for name, parameters, axis in quantization.claims(operation.native):
        if name in edges and not edges[name].is_scaled:
            scales, *zero_points = (values(edges[each]) for each in parameters if each)
            require((np.isfinite(scales) & (scales > 0)).all())
            is_made = edges[name] in operation.outputs
            rank = values(edges[operation.native.input[0] if is_made else name]).ndim
            zeros = zero_points[0].astype(np.float64) if zero_points else np.zeros(1)
            yield edges[name], Quantization.of(scales, zeros, axis % max(rank, 1), block)


def _divides_fully(operation: Operation) -> bool:
    """From opset 23 on, a quantizer may ask to divide by its scale in a narrower type."""
    if operation.kind != QUANTIZE:
        return True
    x, scale = (edge.type if edge else "" for edge in operation.inputs[:2])
    asked = types.NAMES.get(nodes.attributes(operation.native).get("precision", 0)) or scale
    return asked in (x, "", "float32", "float64") or not x


def _quantized(edge: Edge, after: Sequence[Operation]) -> Edge:
    for operation in after:
        edge = operation.outputs[0] if operation.inputs[0] is edge else edge
    return edge

"""Imports a step of an ONNX model: a node, with the conversions and the activation around it."""

from collections.abc import Sequence
from dataclasses import replace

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
from npuvet.tensor import DType


def import_step(network: OnnxNetwork, step: Step, values: Values) -> ImportedStep:
    """Raises UnimportableError."""
    operation = step.operation
    signature = quantization.signature(operation.native)
    kind = signature.plain if signature else operation.kind
    require(kind in BY_NAME and 0 < len(step.outputs) == len(operation.outputs))
    place = step.operations.index(operation)
    before, after = step.operations[:place], step.operations[place + 1 :]
    require(all(other.kind in (QUANTIZE, *ACTIVATIONS) for other in after))
    require(not operation.dispute)
    require(all(opsets.is_known(each.native, network.opset) for each in step.operations))
    require(all(map(_divides_fully, step.operations)))
    defaults = signature.defaults if signature else {}
    given = {"opset": network.opset, **defaults, **nodes.attributes(operation.native)}
    edges = [network.stored(edge) if before else edge for edge in operation.inputs]
    if signature:
        require(not given.get("channels_last"))
        bias = edges[signature.bias :][:1] if signature.bias else []
        edges = [*(edges[place] for place in signature.scaled), *bias]
    as_read = () if signature else operation.inputs
    call = BY_NAME[kind].imported(FileOp(edges, values, given, step.outputs, as_read))
    requantizes = bool(before or signature or kind in (QUANTIZE, DEQUANTIZE))
    if not requantizes and any(x.is_scaled for x in call.operands):
        # Such an op works on the stored integers, and knows nothing of their scale.
        require(call.op.shares_quantization and kind not in ("Pad", *ACTIVATIONS))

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
    # The quantizers may come in another order than the results that they read.
    results = [_quantized(edge, after) for edge in operation.outputs]
    require(results == list(step.outputs))
    return as_step(call, results, requantizes=requantizes)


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

"""Joins the nodes of one op into the operator that ONNX Runtime's quantizer or optimizer writes."""

from __future__ import annotations

from typing import Any

from onnx import helper, numpy_helper

from npuvet.formats.onnx.draft import Draft
from npuvet.formats.onnx.nodes import DEQUANTIZE
from npuvet.formats.onnx.quantization import SIGNATURES, Signature

_CONCAT = "com.microsoft.QLinearConcat"
_ACTIVATED = ("com.microsoft.FusedConv", "com.microsoft.FusedGemm")
OPERATORS = {name.lower(): name for name in (*SIGNATURES, _CONCAT, *_ACTIVATED)}


def fuse(draft: Draft, operator: str) -> None:
    """The draft ends with the op, and the quantizer or the activation that follows it."""
    name, (*earlier, node, last) = OPERATORS[operator], draft.nodes
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    inputs = list(node.input)
    if name in _ACTIVATED:
        limits = [x for x in draft.constants if x.name in last.input[1:]]
        values = [float(numpy_helper.to_array(x)) for x in limits]
        attributes.update(activation=last.op_type, activation_params=values or None)
    else:
        conversions = {x.output[0]: list(x.input) for x in earlier if x.op_type == DEQUANTIZE}
        earlier = [x for x in earlier if x.output[0] not in inputs]
        signature = SIGNATURES.get(name) or Signature("Concat", range(2, 3 * len(inputs), 3), 0)
        inputs = _placed(signature, [conversions[x] for x in inputs], last.input[1:])
        attributes.update(
            {"opset": 13, "axis": attributes.get("axis", -1)} if "Softmax" in name else {}
        )
    domain, _, kind = name.rpartition(".")
    draft.nodes = [
        *earlier,
        helper.make_node(kind, inputs, last.output, node.name, domain=domain, **attributes),
    ]
    read = {each for node in draft.nodes for each in node.input}
    draft.constants = [x for x in draft.constants if x.name in read]


def _placed(signature: Signature, operands: list[list[str]], result: Any) -> list[str]:
    places = dict(enumerate(result, signature.result))
    for place, operand in zip(signature.scaled, operands, strict=False):
        places.update(enumerate(operand, place))
    if signature.bias and operands[2:]:
        places[signature.bias] = operands[2][0]
    return [places.get(place, "") for place in range(max(places) + 1)]

"""Writes a Graph as an ONNX model."""

from dataclasses import replace

from onnx import ValueInfoProto, helper

from npuvet.formats.model import Model
from npuvet.formats.onnx import fusing, layout
from npuvet.formats.onnx.draft import Draft, TooEarlyError
from npuvet.formats.onnx.ops import row_for
from npuvet.formats.onnx.ops.row import Row
from npuvet.formats.onnx.types import CODES, TYPES
from npuvet.graph import Graph, Node
from npuvet.ops.activation import Activation
from npuvet.tensor import DType, Tensor

_USUAL_OPSET = 19
# The first IR version that has each opset, which old runtimes still read, by the last such opset.
_IR_VERSIONS = {11: 6, 14: 7, 18: 8, 20: 9, 22: 10, 23: 11, 24: 12}
_LATER_IR_VERSION = 13


def write(graph: Graph) -> Model:
    return _finished(_drafted(graph), graph)


def opset_for(graph: Graph) -> int:
    opset = _drafted(graph).opset
    return opset if graph.spelling.opset or opset != _USUAL_OPSET else 0


def _drafted(graph: Graph) -> Draft:
    *others, last = graph.nodes
    operator = graph.spelling.operator
    rows = [
        *(row_for(node.op) for node in others),
        row_for(last.op, "" if operator in fusing.OPERATORS else operator),
    ]
    needs = (TYPES[x.dtype].opset for x in graph.tensors if x.is_scaled)
    opset = max(graph.spelling.opset or _USUAL_OPSET, *needs, 0)
    layouts, held = layout.channels_first(graph, rows)
    while True:
        draft = Draft(graph, opset, held)
        try:
            for row, node, channels_first in zip(rows, graph.nodes, layouts, strict=True):
                _export(draft, row, node, channels_first)
        except TooEarlyError as error:
            opset = error.opset
        else:
            if operator in fusing.OPERATORS:
                fusing.fuse(draft, operator)
            return draft


def _export(draft: Draft, row: Row, node: Node, channels_first: bool) -> None:
    node = layout.with_full_constants(node) if channels_first else node
    node = replace(node, inputs=draft.laid_out(node.inputs, channels_first))
    floats = (
        x.dtype for x in (*node.inputs, *node.outputs) if x.dtype.is_float and x.dtype.is_computed
    )
    draft.floats = next(floats, DType.FLOAT32)
    results = row.exported(draft, node.op, node)
    if isinstance(results, str):
        activation, output = getattr(node.op, "activation", Activation.NONE), node.outputs[0]
        results = [draft.activated(results, activation, output.dtype if output.is_whole else None)]
    for real, output in zip(results, node.outputs, strict=True):
        draft.store(real, output, **row.storing(node.op))


def _finished(draft: Draft, graph: Graph) -> Model:
    def declared(tensor: Tensor) -> ValueInfoProto:
        free = graph.free.get(tensor, {})
        shape = [(free[n] or None) if n in free else size for n, size in enumerate(tensor.shape)]
        if draft.held.get(tensor):
            shape.insert(1, shape.pop())
        return helper.make_tensor_value_info(tensor.name, TYPES[tensor.dtype].code, shape)

    ports = graph.inputs, graph.outputs
    inputs, outputs = (list(map(declared, tensors)) for tensors in ports)
    inputs += (
        helper.make_tensor_value_info(name, CODES[x.dtype.name], x.shape)
        for name, x in draft.given.items()
    )
    domains = {"": draft.opset, **{node.domain: 1 for node in draft.nodes if node.domain}}
    model = helper.make_model(
        helper.make_graph(draft.nodes, "case", inputs, outputs, draft.constants),
        opset_imports=[helper.make_opsetid(*each) for each in domains.items()],
        ir_version=next(
            (x for last, x in _IR_VERSIONS.items() if draft.opset <= last), _LATER_IR_VERSION
        ),
        producer_name="npuvet",
    )
    moved = ([n for n, x in enumerate(tensors) if draft.held.get(x)] for tensors in ports)
    return Model(model.SerializeToString(), draft.given, False, *moved)

"""Writes a Graph as an ONNX model."""

from onnx import ValueInfoProto, helper

from npuvet.formats.model import Model
from npuvet.formats.onnx.draft import Draft
from npuvet.formats.onnx.ops import row_for
from npuvet.formats.onnx.types import TYPES
from npuvet.graph import Graph, Node
from npuvet.ops.activation import Activation
from npuvet.tensor import Tensor

# The first of each opset, which old runtimes still read.
_IR_VERSIONS = {19: 9, 20: 9, 21: 10, 22: 10}


def write(graph: Graph) -> Model:
    # A graph of images is NCHW throughout. Transposes in it would be extra ops, which a device
    # might leave to the CPU.
    draft = Draft(channels_first=any(row_for(node.op).images for node in graph.nodes))
    for node in graph.nodes:
        _export(draft, node)

    def declared(tensor: Tensor) -> ValueInfoProto:
        dtype = TYPES[tensor.dtype].code
        return helper.make_tensor_value_info(tensor.name, dtype, draft.per_axis(tensor.shape))

    inputs, outputs = (list(map(declared, tensors)) for tensors in (graph.inputs, graph.outputs))
    model = helper.make_model(
        helper.make_graph(draft.nodes, "case", inputs, outputs, draft.constants),
        opset_imports=[helper.make_opsetid("", draft.opset)],
        ir_version=_IR_VERSIONS[draft.opset],
        producer_name="npuvet",
    )
    return Model(model.SerializeToString(), draft.layout.channels_first)


def _export(draft: Draft, node: Node) -> None:
    row = row_for(node.op)
    draft.require_opset(row.opset)
    results = row.exported(draft, node.op, node)
    if isinstance(results, str):
        results = [draft.activated(results, getattr(node.op, "activation", Activation.NONE))]
    for real, output in zip(results, node.outputs, strict=True):
        draft.store(real, output)

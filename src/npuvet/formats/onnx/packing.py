"""Writes several of npuvet's own ONNX models as one, in which each keeps its very nodes."""

from collections.abc import Sequence

from onnx import ModelProto, compose

from npuvet.formats.model import Model, member_prefix, members_inputs


def family(model: Model) -> object:
    """What the members of a pack must share, since an opset decides what each op means."""
    return ModelProto.FromString(model.content).opset_import[0].version


def packed(models: Sequence[Model], input_counts: Sequence[int]) -> bytes:
    members = [ModelProto.FromString(each.content) for each in models]
    whole = ModelProto(ir_version=members[0].ir_version, producer_name="npuvet")
    whole.opset_import.extend({x.domain: x for each in members for x in each.opset_import}.values())
    whole.graph.name = "pack"
    graphs = [
        compose.add_prefix_graph(each.graph, member_prefix(number), inplace=True)
        for number, each in enumerate(members)
    ]
    for graph in graphs:
        for field in ("node", "initializer", "output"):
            getattr(whole.graph, field).extend(getattr(graph, field))
    whole.graph.input.extend(members_inputs([graph.input for graph in graphs], input_counts))
    return bytes(whole.SerializeToString())

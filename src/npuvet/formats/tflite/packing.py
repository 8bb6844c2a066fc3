"""Writes several of npuvet's own TFLite models as one, in which each keeps its very operators."""

from collections.abc import Sequence

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.model import Model, member_prefix, members_inputs
from npuvet.formats.tflite.buffers import AlignedBuffer
from npuvet.formats.tflite.cutting import block_tensors
from npuvet.formats.tflite.subgraphs import listed


def family(model: Model) -> object:
    """What the members of a pack must share, which is nothing: each operator has its version."""
    return None


def packed(models: Sequence[Model], input_counts: Sequence[int]) -> bytes:
    graph = schema.SubGraphT(tensors=[], outputs=[], operators=[])
    whole = schema.ModelT(
        version=3, description="npuvet", operatorCodes=[], subgraphs=[graph], buffers=[]
    )
    whole.buffers.append(schema.BufferT())
    inputs = []
    for number, model in enumerate(models):
        member = schema.ModelT.InitFromPackedBuf(model.content)
        (own,), first = member.subgraphs, len(graph.tensors)
        for tensor in own.tensors:
            tensor.name = member_prefix(number).encode() + tensor.name
            data, tensor.buffer = member.buffers[tensor.buffer].data, 0
            if data is not None and len(data):
                tensor.buffer = len(whole.buffers)
                whole.buffers.append(AlignedBuffer(data))
            for field, place in block_tensors(tensor).items():
                setattr(tensor.quantization.details, field, _moved([place], first)[0])
        for operator in own.operators:
            operator.opcodeIndex += len(whole.operatorCodes)
            for field in ("inputs", "outputs", "intermediates"):
                setattr(operator, field, _moved(getattr(operator, field), first) or None)
        whole.operatorCodes += member.operatorCodes
        graph.tensors += own.tensors
        graph.operators += own.operators
        graph.outputs += _moved(own.outputs, first)
        inputs.append(_moved(own.inputs, first))
    graph.inputs = members_inputs(inputs, input_counts)
    builder = flatbuffers.Builder(4096 + sum(len(model.content) for model in models))
    builder.Finish(whole.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _moved(tensors: object, first: int) -> list[int]:
    return [place + first if place >= 0 else place for place in listed(tensors)]

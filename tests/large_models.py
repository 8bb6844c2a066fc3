"""Stacks of dense layers, with weights of any size, which are never all in memory at once."""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import Builder
from onnx import helper

from tests.tflite_files import File

_HEAD_BYTES = 1 << 20  # room for a TFLite model's flatbuffer


def _write_weights(file, layers, width, is_sparse):
    """A sparse file has only each layer's first rows, and so takes no room on the disk."""
    start, random = file.tell(), np.random.default_rng(0)
    for layer in range(layers):
        file.seek(start + 4 * width * width * layer)
        values = random.standard_normal((16 if is_sparse else width, width), np.float32)
        file.write(values * np.float32(width**-0.5))
    file.truncate(start + 4 * width * width * layers)


def onnx_stack(folder, layers, width, *, is_sparse=False, batch=1):
    nodes, weights, size = [], [], 4 * width * width
    for layer in range(layers):
        tensor = onnx.TensorProto(
            name=f"w{layer}", data_type=1, dims=[width, width], data_location=1
        )
        for key, value in {"location": "weights", "offset": layer * size, "length": size}.items():
            tensor.external_data.add(key=key, value=str(value))
        weights.append(tensor)
        nodes.append(helper.make_node("Gemm", [f"x{layer}", f"w{layer}"], [f"y{layer}"], transB=1))
        nodes.append(helper.make_node("Tanh", [f"y{layer}"], [f"x{layer + 1}"]))
    ends = ([helper.make_tensor_value_info(f"x{n}", 1, [batch, width])] for n in (0, layers))
    graph, opsets = helper.make_graph(nodes, "stack", *ends, weights), [helper.make_opsetid("", 18)]
    path = folder / "stack.onnx"
    path.write_bytes(
        helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()
    )
    with (folder / "weights").open("wb") as file:
        _write_weights(file, layers, width, is_sparse)
    return path


def tflite_stack(folder, layers, width, *, is_sparse=False):
    """As the converter writes a large model: with its buffers after the flatbuffer."""
    file, row, size = File(), [1, width], 4 * width * width
    graph = file.subgraph()
    x = graph.input(row)
    for layer in range(layers):
        file.model.buffers.append(schema.BufferT(offset=_HEAD_BYTES + layer * size, size=size))
        weights = graph.tensor([width, width], buffer=layer + 1)
        x = graph.op(
            "FULLY_CONNECTED", [x, weights, -1], row, options=schema.FullyConnectedOptionsT()
        )
        x = graph.op("TANH", [x], row)
    graph.gives(x)
    builder, path = Builder(), folder / "stack.tflite"
    builder.Finish(file.model.Pack(builder), file_identifier=b"TFL3")
    with path.open("wb") as stream:
        stream.write(bytes(builder.Output()).ljust(_HEAD_BYTES, b"\0"))
        _write_weights(stream, layers, width, is_sparse)
    return path

"""Float models with their quantized forms, and ways to quantize one layer badly."""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper
from onnxruntime import quantization

from npuvet import formats
from npuvet.ops.activation import Activation
from npuvet.ops.add import Add
from npuvet.ops.convolution import Conv, DepthwiseConv
from npuvet.ops.window import Padding
from npuvet.suites.builder import build
from npuvet.suites.recipe import Recipe
from npuvet.tensor import DType
from tests import networks
from tests.check.faulty import written
from tests.source.quantized import Calibration

CNN = """(float[1, 3, 8, 8] image) => (float[1, 7] logits) {
    a = Conv<pads = [1, 1, 1, 1]>(image, w1)
    normed = BatchNormalization(a, gain, shift, shift, gain)
    b = Relu(normed)
    c = Conv<pads = [1, 1, 1, 1]>(b, w2)
    d = Conv<pads = [1, 1, 1, 1]>(b, w3)
    e = Add(c, d)
    f = Relu(e)
    g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)
    h = Flatten(g)
    logits = MatMul(h, w4)
}"""
CNN_WEIGHTS = {"w1": (6, 3, 3, 3), "w2": (8, 6, 3, 3), "w3": (8, 6, 3, 3), "w4": (128, 7)}


def images(count, shape=(3, 8, 8)):
    return np.random.default_rng(1).uniform(-1, 1, (count, *shape)).astype(np.float32)


def cnn(folder):
    gain, shift = np.float32([0.5, 1, 2, 3, 1.5, 0.7]), np.float32([0.3, -1, 0, 1, 0.5, -0.2])
    return named(written(folder / "cnn.onnx", CNN, gain=gain, shift=shift, **CNN_WEIGHTS))


def residual(path):
    """In int8 and either format: 1x12x12x3 in, and 10 scores out. Few biases drown its inputs."""

    def connect(builder):
        def layer(op, x, *weights, bias=False):
            return builder.weighted(op, x, weights, bias=bias, reach=4, whole=True)

        same, relu = {"padding": Padding.SAME}, {"activation": Activation.RELU}
        x = builder.operand((1, 12, 12, 3))
        x = layer(Conv(**same, **relu, stride=(2, 2)), x, 19, 3, 3, 3, bias=True)
        y = layer(DepthwiseConv(**same, **relu), x, 1, 3, 3, 19)
        y = layer(Conv(), layer(Conv(**relu), y, 19, 1, 1, 19), 19, 1, 1, 19)
        y = layer(Conv(**same), *builder.apply(Add(**relu), x, y), 8, 3, 3, 19)
        return [layer(Conv(), y, 10, 6, 6, 8)]

    graph = build("residual", Recipe(dtype=DType.INT8, runs=8), connect).graph
    path.write_bytes(formats.write(graph, path.suffix[1:]).content)
    return path


def named(path):
    """Each node is named for its result."""
    return edited(path, path, lambda graph: [setattr(x, "name", x.output[0]) for x in graph.node])


def edited(path, out, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, out)
    return out


def static(source, out, calibration, **options):
    """By ONNX Runtime's tools, which fold a norm into its convolution and drop each ReLU."""
    quantization.quant_pre_process(source, out, skip_symbolic_shape=True)
    data = Calibration(onnx.load(source).graph.input[0].name, calibration[:, None])
    quantization.quantize_static(out, out, data, **options)
    return out


def dynamic(source, out, **options):
    quantization.quantize_dynamic(source, out, op_types_to_quantize=["MatMul"], **options)
    return out


def nameless(path, out):
    """With no name that tells of its source."""

    def change(graph):
        names = {"": ""}
        for each in (*graph.input, *graph.output, *graph.initializer):
            each.name = names.setdefault(each.name, f"t{len(names)}")
        for node in graph.node:
            node.name = ""
            for own in (node.input, node.output):
                own[:] = [names.setdefault(name, f"t{len(names)}") for name in own]
        del graph.value_info[:]

    return edited(path, out, change)


def coarse(values, levels=3):
    """As if each sign had only so many levels."""
    step = np.abs(values.astype(int)).max() / levels
    return np.rint(np.rint(values / step) * step).astype(values.dtype)


def clipped(values):
    """As if the range had been taken far too narrow."""
    most = int(values.std())
    return values.clip(-most, most)


def with_weights(path, out, index, change):
    """The stored weights of the op of this index, in either format, after the change."""
    if path.suffix == ".tflite":

        def change_buffer(model):
            graph = model.subgraphs[0]
            buffer = model.buffers[graph.tensors[graph.operators[index].inputs[1]].buffer]
            buffer.data = change(np.frombuffer(buffer.data, np.int8)).view(np.uint8)

        out.write_bytes(path.read_bytes())
        return networks.edited(out, change_buffer)

    def change_tensor(graph):
        name = graph.node[index].input[1]
        name = next((x.input[0] for x in graph.node if name in x.output), name)
        (tensor,) = (x for x in graph.initializer if x.name == name)
        tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))

    return edited(path, out, change_tensor)


def with_range(path, out, index, factor):
    """The result of a TFLite op gets so many times its range. Its readers' biases follow."""

    def change(model):
        graph = model.subgraphs[0]
        result = graph.operators[index].outputs[0]
        graph.tensors[result].quantization.scale = graph.tensors[result].quantization.scale * factor
        for reader in (
            x
            for x in graph.operators
            if x.inputs[0] == result and max(x.inputs[2:], default=-1) >= 0
        ):
            bias = graph.tensors[reader.inputs[2]]
            bias.quantization.scale = bias.quantization.scale * factor
            values = np.frombuffer(model.buffers[bias.buffer].data, np.int32)
            model.buffers[bias.buffer].data = np.int32(np.rint(values / factor)).view(np.uint8)

    out.write_bytes(path.read_bytes())
    return networks.edited(out, change)


def in_float(path, out):
    """A source that an int8 TFLite model might have had, with other names for its tensors."""
    random = np.random.default_rng(0)

    def change(model):
        for number, tensor in enumerate(model.subgraphs[0].tensors):
            table, buffer = tensor.quantization, model.buffers[tensor.buffer]
            if buffer.data is not None and len(buffer.data):
                kind = np.int8 if tensor.type == schema.TensorType.INT8 else np.int32
                stored = np.frombuffer(buffer.data, kind).reshape(tensor.shape)
                after = len(tensor.shape) - 1 - table.quantizedDimension * (stored.ndim > 1)
                scales = np.reshape(table.scale, (-1, *[1] * after))
                real = (stored + random.uniform(-0.5, 0.5, stored.shape)) * scales
                buffer.data = np.float32(real).ravel().view(np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
            tensor.name = f"float{number}"

    out.write_bytes(path.read_bytes())
    return networks.edited(out, change)

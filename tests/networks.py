"""Small networks of many ops, as model files."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import Builder

from npuvet import formats
from npuvet.ops.activation import Activation
from npuvet.ops.add import Add
from npuvet.ops.convolution import Conv, DepthwiseConv
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.reduction import Mean
from npuvet.ops.softmax import Softmax
from npuvet.ops.window import Padding
from npuvet.suites.builder import build
from npuvet.suites.catalog import find_case
from npuvet.suites.recipe import Recipe
from npuvet.tensor import DType

CLASSIFIER_OPS = ["CONV_2D", "DEPTHWISE_CONV_2D", "CONV_2D", "CONV_2D", "ADD", "CONV_2D"]
CLASSIFIER_OPS += ["FULLY_CONNECTED", "SOFTMAX"]


def classifier(folder, dtype="int8", format="tflite"):
    """1x12x12x3 in and 10 scores out. Ops 2 and 3 have weights of one shape."""

    def connect(builder):
        def layer(op, x, *weights, reach=4):
            return builder.weighted(op, x, weights, bias=True, reach=reach, whole=True)

        same, relu = {"padding": Padding.SAME}, {"activation": Activation.RELU}
        x = layer(Conv(**same, **relu, stride=(2, 2)), builder.operand((1, 12, 12, 3)), 8, 3, 3, 3)
        y = layer(DepthwiseConv(**same, **relu), x, 1, 3, 3, 8)
        y = layer(Conv(), layer(Conv(**relu), y, 8, 1, 1, 8), 8, 1, 1, 8)
        (y,) = builder.apply(Add(**relu), x, y)
        y = layer(Conv(**same), y, 19, 3, 3, 8)
        if format == "onnx":
            return builder.apply(Mean(axes=(1, 2), keep_dims=True), y)
        return builder.apply(Softmax(), layer(FullyConnected(), y, 10, 6 * 6 * 19, reach=2))

    built = build("classifier", Recipe(dtype=DType(dtype), runs=8), connect)
    return _saved(folder / f"classifier_{dtype}.{format}", built.graph, format)


def of_case(folder, case_id, format="tflite"):
    name = case_id.partition("/")[0]
    return _saved(folder / f"{name}.{format}", find_case(case_id).build().graph, format)


def _saved(path, graph, format):
    path.write_bytes(formats.write(graph, format).content)
    return path


def edited(path, change):
    """Rewrites a TFLite file after `change` has had its model."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    change(model)
    builder = Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
    return path


def with_operator(path, index, name, custom=None):
    """Turns one operator of a TFLite file into another that has no options."""

    def change(model):
        code = schema.OperatorCodeT()
        code.builtinCode, code.customCode = getattr(schema.BuiltinOperator, name), custom
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        model.operatorCodes.append(code)
        operator = model.subgraphs[0].operators[index]
        operator.opcodeIndex, operator.builtinOptions = len(model.operatorCodes) - 1, None
        operator.builtinOptionsType = 0

    return edited(path, change)


def recurrent(folder):
    """A sequence RNN, whose state lasts from one run to the next."""

    def change(model):
        graph, values = model.subgraphs[0], np.random.default_rng(0).uniform(-1, 1, 25)
        model.buffers.append(schema.BufferT(data=np.float32(values).view(np.uint8)))
        graph.tensors += [
            schema.TensorT(name="again", shape=[5, 5], buffer=len(model.buffers) - 1),
            schema.TensorT(name="state", shape=[1, 5], isVariable=True),
        ]
        operator, count = graph.operators[0], len(graph.tensors)
        x, weights, bias = operator.inputs
        operator.inputs = [x, weights, count - 2, bias, count - 1]
        operator.builtinOptionsType = schema.BuiltinOptions.SequenceRNNOptions
        operator.builtinOptions = schema.SequenceRNNOptionsT(
            fusedActivationFunction=schema.ActivationFunctionType.TANH
        )

    path = of_case(folder, "fully_connected/float32/input=1x3x4/units=5/keep_dims=yes")
    return edited(with_operator(path, 0, "UNIDIRECTIONAL_SEQUENCE_RNN"), change)


def onnx_model(path, text, **weights):
    """From ONNX's own text form. Each of `weights` is a shape."""
    import onnx

    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in weights.items():
        values = random.normal(size=shape).astype(np.float32) / np.float32(shape[0] ** 0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


ENCODER = """
<ir_version: 7, opset_import: ["" : 11]>
encoder (int64[batch, length] ids, int64[batch, length] attention_mask)
    => (float[batch, length, 16] out)
<float one = {1}, float lowest = {-3.4028235e38}, int64[2] first = {0, 1}, int64[1] width = {16}>
{
    x = Gather(table, ids)
    kept = Cast<to = 1>(attention_mask)
    dropped = Sub(one, kept)
    far = Mul(dropped, lowest)
    mask = Unsqueeze<axes = [1]>(far)
    query = MatMul(x, w1)
    key = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(query, key)
    masked = Add(scores, mask)
    shares = Softmax<axis = 2>(masked)
    mixed = MatMul(shares, x)
    bent = Elu<alpha = 0.7>(mixed)
    leaky = LeakyRelu<alpha = 0.3>(x)
    both = Add(bent, leaky)
    sizes = Shape(x)
    outer = Gather(sizes, first)
    shape = Concat<axis = 0>(outer, width)
    again = Reshape(both, shape)
    out = MatMul(again, w2)
}
"""


def encoder(folder):
    """Token ids, a mask, free axes and a shape that it computes, as a transformer has."""
    return onnx_model(folder / "encoder.onnx", ENCODER, table=(5, 16), w1=(16, 16), w2=(16, 16))

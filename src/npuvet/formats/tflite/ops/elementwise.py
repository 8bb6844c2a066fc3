"""The ops of TFLite that work element by element."""

from npuvet.formats.importing import Call, FileOp, moved
from npuvet.formats.tflite.ops.row import Export, Row
from npuvet.graph import Node
from npuvet.ops import add, binary, curves, unary
from npuvet.ops.activation import Activation
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.tensor import DType


def _since_five_axes(node: Node) -> int:
    """Broadcasting over more than four axes came with version 3."""
    a, b = node.inputs
    return 3 if a.shape != b.shape and len(node.outputs[0].shape) > 4 else 1


class _Add(Row):
    def exported(self, op: add.Add, node: Node) -> Export:
        since = _since_five_axes(node) if isinstance(op, add.Sub) else 1
        # The other way, int16 needs scales that are powers of two.
        return Export({"potScaleInt16": False}, since=since)


class _Mul(Row):
    def exported(self, op: binary.Mul, node: Node) -> Export:
        a, b, output = (x.quantization.scale for x in (*node.inputs, *node.outputs))
        return Export(since=3 if node.outputs[0].is_scaled and a * b >= output else 1)


class _Extreme(Row):
    def exported(self, op: binary.Maximum, node: Node) -> Export:
        return Export(since=_since_five_axes(node))


class _Clamp(Row):
    def exports(self, op: unary.Clamp) -> bool:
        return op.activation is _CLAMPS[self.name]

    def imported(self, source: FileOp) -> Call:
        return Call(unary.Clamp(activation=_CLAMPS[self.name]), source.tensors())


class _Quantize(Row):
    def exported(self, op: Quantize, node: Node) -> Export:
        return Export(since=2 if op.dtype.bits > 8 else 1)

    def imported(self, source: FileOp) -> Call:
        return self.call(source, dtype=source.outputs[0].dtype)


class _Dequantize(Row):
    def imported(self, source: FileOp) -> Call:
        x = source.tensor(0)
        return moved(x, x.values) if x.dtype is DType.FLOAT32 else Call(Dequantize(), [x])


_CLAMPS = {"RELU": Activation.RELU, "RELU6": Activation.RELU6, "RELU_N1_TO_1": Activation.RELU1}

ROWS = [
    _Add("ADD", add.Add, (1, 2, 3, 1), "Add"),
    _Add("SUB", add.Sub, (1, 2, 5, 1), "Sub"),
    _Mul("MUL", binary.Mul, (1, 2, 4, 1), "Mul"),
    _Extreme("MAXIMUM", binary.Maximum, (1, 2, 4, 1), "MaximumMinimum"),
    _Extreme("MINIMUM", binary.Minimum, (1, 2, 4, 1), "MaximumMinimum"),
    Row("SQUARED_DIFFERENCE", binary.SquaredDifference, (0, 2, 0, 1), "SquaredDifference"),
    Row("PRELU", binary.PRelu, (1, 1, 1, 1)),
    _Clamp("RELU", unary.Clamp, (2, 2, 3, 1)),
    _Clamp("RELU6", unary.Clamp, (1, 2, 3, 1)),
    _Clamp("RELU_N1_TO_1"),
    Row("LEAKY_RELU", unary.LeakyRelu, (1, 1, 2, 1), "LeakyRelu", {"alpha": "alpha"}),
    Row("LOGISTIC", curves.Logistic, (1, 2, 3, 1)),
    Row("TANH", curves.Tanh, (1, 2, 3, 1)),
    Row("HARD_SWISH", curves.HardSwish, (1, 1, 0, 1), "HardSwish"),
    Row("GELU", curves.Gelu, (2, 2, 1, 1), "Gelu", {"approximate": "approximate"}),
    Row("RSQRT", curves.Rsqrt, (0, 2, 3, 1)),
    _Quantize("QUANTIZE", Quantize, (1, 1, 1, 1), "Quantize"),
    _Dequantize("DEQUANTIZE", Dequantize, (1, 2, 3, 0), "Dequantize"),
]

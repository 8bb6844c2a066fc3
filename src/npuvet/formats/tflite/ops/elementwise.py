"""The ops of TFLite that work element by element."""

from typing import Any

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.tflite.ops.row import Export, Row, require_expressible
from npuvet.formats.tflite.types import CODES
from npuvet.graph import Node
from npuvet.ops import add, binary, curves, division, elementary, gates, logic, unary, variadic
from npuvet.ops.activation import Activation
from npuvet.ops.cast import Cast
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.tensor import FLOAT8, DType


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


class _Div(Row):
    def exported(self, op: division.Div, node: Node) -> Export:
        return Export(since=min(_since_five_axes(node), 2))


class _Shift(Row):
    def exported(self, op: logic.BitShift, node: Node) -> Export:
        require_expressible(op.direction is logic.Direction.RIGHT, "shift to the left")
        return Export()

    def imported(self, source: FileOp) -> Call:
        x, by = source.tensors()
        require(((by.values >= 0) & (by.values < x.dtype.bits)).all())
        return self.call(source)


class _Clamp(Row):
    def exports(self, node: Node) -> bool:
        return getattr(node.op, "activation", None) is _CLAMPS[self.name]

    def imported(self, source: FileOp) -> Call:
        return Call(unary.Clamp(activation=_CLAMPS[self.name]), source.tensors())


class _Unit(Row):
    def exported(self, op: unary.Clip, node: Node) -> Export:
        require_expressible((op.low, op.high) == (0, 1), "clip but from 0 to 1")
        return Export()

    def imported(self, source: FileOp) -> Call:
        return self.call(source, low=0.0, high=1.0)


class _Fixed(Row):
    """An operator that has its op's attributes only at their defaults."""

    def exported(self, op: Any, node: Node) -> Export:
        require_expressible(op == type(op)(), f"{self.name} but the usual one")
        return Export()


class _Alike(Row):
    """An operator whose operands have one type, and for ADD_N one shape."""

    def exported(self, op: Any, node: Node) -> Export:
        require_expressible(len({x.dtype for x in node.inputs}) == 1, "operands of two types")
        is_broadcast = len({x.shape for x in node.inputs}) > 1 and self.name in ("ADD_N", "ATAN2")
        require_expressible(not is_broadcast, f"{self.name} that broadcasts")
        require_expressible(len(node.inputs) > 1, "sum of one operand")
        return Export()


class _Quantize(Row):
    def exported(self, op: Quantize, node: Node) -> Export:
        own = node.outputs[0].quantization
        require_expressible(
            op.dtype in (DType.UINT8, DType.INT8, DType.INT16), f"quantized {op.dtype.value}"
        )
        require_expressible(not own.block, "blocks")
        require_expressible(
            op.dtype.has_zero_point or not (own.zero_point or own.zero_points),
            "int16 with a zero point",
        )
        return Export(since=3 if len(own.scales) > 1 else 2 if op.dtype.bits > 8 else 1)

    def imported(self, source: FileOp) -> Call:
        return self.call(source, dtype=source.outputs[0].dtype)


class _Dequantize(Row):
    def exported(self, op: Dequantize, node: Node) -> Export:
        (x,), own = node.inputs, node.inputs[0].quantization
        require_expressible(op.dtype is DType.FLOAT32, f"DEQUANTIZE to {op.dtype.value}")
        require_expressible(not own.block, "blocks but for a hybrid kernel")
        is_plain = len(own.scales) == 1 and not own.zero_point
        require_expressible(
            x.dtype is not DType.INT16 or is_plain, "int16 with a zero point, or by channel"
        )
        return Export(since=5 if len(own.scales) > 1 else 1)

    def imported(self, source: FileOp) -> Call:
        x = source.tensor(0)
        return Call(Dequantize() if x.is_scaled else Cast(to=DType.FLOAT32), [x])


class _Cast(Row):
    def exported(self, op: Cast, node: Node) -> Export:
        ends = {node.inputs[0].dtype, op.to}
        require_expressible(ends.isdisjoint(FLOAT8), "CAST of float8")
        fields = {"inDataType": CODES[node.inputs[0].dtype], "outDataType": CODES[op.to]}
        return Export(fields, since=self.version(op.to.value, False))

    def imported(self, source: FileOp) -> Call:
        require(source.outputs[0].dtype not in (None, *FLOAT8))
        return self.call(source, to=source.outputs[0].dtype)


class _Select(Row):
    def imported(self, source: FileOp) -> Call:
        flags, a, b = source.tensors()
        if self.name == "SELECT":  # a list of flags is for the first axis
            flags = flags.holding(
                flags.values.reshape(flags.shape + (1,) * (len(a.shape) - len(flags.shape)))
            )
        return Call(logic.Where(), [flags, a, b])


_CLAMPS = {"RELU": Activation.RELU, "RELU6": Activation.RELU6, "RELU_N1_TO_1": Activation.RELU1}
_FLOAT, _WHOLE = (0, 0, 0, 1), "int32 int64"
_BITS = "uint8 int8 uint16 int16 int32"
_CASTS = "bool uint8 int8:3 int16 uint16:4 int32 int64 float16:5 bfloat16:7"

ROWS = [
    _Add("ADD", add.Add, (1, 2, 3, 1), "Add", also="int16:5 int32 int64:4 float16:6"),
    _Add("SUB", add.Sub, (1, 2, 5, 1), "Sub", also="int32 int64:4"),
    _Mul("MUL", binary.Mul, (1, 2, 4, 1), "Mul", also="int16:7 int32 int64:5 float16:8"),
    _Extreme(
        "MAXIMUM",
        binary.Maximum,
        (1, 2, 4, 1),
        "MaximumMinimum",
        also=f"{_WHOLE} float16 bfloat16 int16 int8 uint8",
    ),
    _Extreme(
        "MINIMUM",
        binary.Minimum,
        (1, 2, 4, 1),
        "MaximumMinimum",
        also=f"{_WHOLE} float16 bfloat16 int16 int8 uint8",
    ),
    Row(
        "SQUARED_DIFFERENCE",
        binary.SquaredDifference,
        (0, 2, 0, 1),
        "SquaredDifference",
        also="int32",
    ),
    Row("PRELU", binary.PRelu, (1, 1, 1, 1)),
    _Div("DIV", division.Div, (1, 1, 0, 1), "Div", also="int32"),
    Row("FLOOR_DIV", division.FloorDiv, (0, 0, 0, 2), "FloorDiv", also="int8:3 int16:3 int32"),
    _Fixed("FLOOR_MOD", division.Mod, _FLOAT, "FloorMod", also=f"int8:2 int16:2 {_WHOLE}"),
    _Alike("POW", division.Pow, _FLOAT, "Pow", also="int32"),
    _Alike("ATAN2", division.Atan2, _FLOAT, "ATan2"),
    _Alike("ADD_N", variadic.AddN, _FLOAT, "AddN", also="int32"),
    _Clamp("RELU", unary.Clamp, (2, 2, 3, 1)),
    _Clamp("RELU6", unary.Clamp, (1, 2, 3, 1)),
    _Clamp("RELU_N1_TO_1", unary.Clamp, (1, 1, 0, 1)),
    _Unit("RELU_0_TO_1", unary.Clip, (1, 1, 0, 1)),
    Row("LEAKY_RELU", unary.LeakyRelu, (1, 1, 2, 1), "LeakyRelu", {"alpha": "alpha"}),
    Row("ABS", unary.Abs, (0, 2, 3, 1), "Abs", also="int16:4 int32:5"),
    Row("NEG", unary.Neg, _FLOAT, "Neg", also=f"{_WHOLE} float16 bfloat16 int8"),
    Row("SIGN", unary.Sign, _FLOAT, "Sign", also="int32:2"),
    Row("FLOOR", unary.Floor, _FLOAT, also="float16 bfloat16"),
    Row("CEIL", unary.Ceil, _FLOAT),
    Row("ROUND", unary.Round, _FLOAT, also="float16 bfloat16"),
    Row("SQUARE", unary.Square, _FLOAT, "Square"),
    Row("LOGISTIC", curves.Logistic, (1, 2, 3, 1), also="float16 bfloat16"),
    Row("TANH", curves.Tanh, (1, 2, 3, 1), also="float16 bfloat16"),
    Row("HARD_SWISH", curves.HardSwish, (1, 1, 0, 1), "HardSwish"),
    Row("GELU", curves.Gelu, (2, 2, 1, 1), "Gelu", {"approximate": "approximate"}, also="float16"),
    Row("RSQRT", curves.Rsqrt, (0, 2, 3, 1)),
    _Fixed("ELU", gates.Elu, (0, 1, 0, 1)),
    Row("SQRT", elementary.Sqrt, (0, 2, 2, 1)),
    Row("EXP", elementary.Exp, (0, 2, 2, 1), "Exp"),
    Row("LOG", elementary.Log, (0, 2, 2, 1)),
    Row("SIN", elementary.Sin, _FLOAT, also="float16"),
    Row("COS", elementary.Cos, _FLOAT, "Cos", also="float16"),
    Row("EQUAL", logic.Equal, (1, 2, 5, 1), "Equal", also=f"bool {_WHOLE} float16"),
    Row("NOT_EQUAL", logic.NotEqual, (1, 2, 4, 1), "NotEqual", also=f"bool {_WHOLE} float16"),
    Row("LESS", logic.Less, (1, 2, 3, 1), "Less", also=f"{_WHOLE} float16 bfloat16"),
    Row("LESS_EQUAL", logic.LessEqual, (1, 2, 0, 1), "LessEqual", also=f"{_WHOLE} float16"),
    Row("GREATER", logic.Greater, (1, 2, 0, 1), "Greater", also=f"{_WHOLE} float16 bfloat16"),
    Row(
        "GREATER_EQUAL", logic.GreaterEqual, (1, 2, 3, 1), "GreaterEqual", also=f"{_WHOLE} float16"
    ),
    Row("LOGICAL_AND", logic.And, (), "LogicalAnd", also="bool"),
    Row("LOGICAL_OR", logic.Or, (), "LogicalOr", also="bool"),
    Row("LOGICAL_NOT", logic.Not, (), "LogicalNot", also="bool"),
    Row("BITWISE_XOR", logic.BitwiseXor, (), "BitwiseXor", also=_BITS),
    _Shift("RIGHT_SHIFT", logic.BitShift, (), "RightShift", also=_BITS),
    _Select(
        "SELECT_V2",
        logic.Where,
        (1, 1, 1, 1),
        "SelectV2",
        also=f"bool {_WHOLE} float16 bfloat16",
        typed_by=1,
    ),
    _Select(
        "SELECT",
        logic.Where,
        (1, 1, 1, 1),
        "Select",
        also=f"bool {_WHOLE} float16 bfloat16",
        typed_by=1,
    ),
    _Cast("CAST", Cast, _FLOAT, "Cast", also=_CASTS),
    _Quantize("QUANTIZE", Quantize, (1, 1, 1, 1), "Quantize"),
    _Dequantize(
        "DEQUANTIZE", Dequantize, (1, 2, 3, 0), "Dequantize", also="float16:3 int4:6 uint4:8"
    ),
]

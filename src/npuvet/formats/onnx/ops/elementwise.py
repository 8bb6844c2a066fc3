"""The ops of ONNX that work element by element."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.onnx.nodes import DEQUANTIZE, QUANTIZE
from npuvet.formats.onnx.ops.row import MICROSOFT, Draft, Row, named
from npuvet.formats.onnx.types import BY_CODE, TYPES
from npuvet.graph import Node, Op
from npuvet.ops import add, binary, curves, division, elementary, gates, logic, unary, variadic
from npuvet.ops.activation import Activation
from npuvet.ops.cast import Cast
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.tensor import FLOAT8, DType


class _Variadic(Row):
    """Of two operands, it is imported as the op for two."""

    def imported(self, source: FileOp) -> Call:
        for_two = _FOR_TWO.get(self.name)
        return Call(
            for_two() if for_two and len(source.edges) == 2 else _FOR_ANY[self.name](),
            source.tensors(),
        )


_FOR_TWO: dict[str, Callable[[], Op]] = {
    "Sum": add.Add,
    "Max": binary.Maximum,
    "Min": binary.Minimum,
}
_FOR_ANY: dict[str, type[Op]] = {
    "Sum": variadic.AddN,
    "Mean": variadic.MeanN,
    "Max": variadic.MaximumN,
    "Min": variadic.MinimumN,
}


class _Chain(Row):
    """Several operators, each of which reads the last one's result. Mul squares it."""

    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        operands = list(map(draft.read, node.inputs))
        for kind in self.name.split(", "):
            operands = [draft.node(kind, *operands * (2 if kind == "Mul" else 1))]
        return operands[0]


class _Square(_Chain):
    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        return draft.node("Mul", *[draft.read(node.inputs[0])] * 2)


class _Conversion(Row):
    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        """It is nothing but the conversions, or the activation, that every op has around it."""
        return draft.read(node.inputs[0])

    def storing(self, op: Any) -> dict[str, Any]:
        return {} if getattr(op, "saturate", True) else {"saturate": 0}

    def imported(self, source: FileOp) -> Call:
        given, declared = source.options, source.outputs[0].dtype
        like = 2 if self.kind is Quantize else 1
        usual = source.tensor(like).dtype if source.has(like) else DType.UINT8
        dtype = declared or (BY_CODE[given["output_dtype"]] if given.get("output_dtype") else usual)
        own = {"saturate": bool(given.get("saturate", 1))} if self.kind is Quantize else {}
        return Call(self.op(source, dtype=dtype, **own), source.tensors(1))


class _Clip(Row):
    def exported(self, draft: Draft, op: unary.Clip, node: Node) -> str:
        (x,) = node.inputs
        dtype = (x.dtype if x.is_whole else draft.floats).numpy
        limits = (
            draft.argument(at, dtype) if math.isfinite(at) else "" for at in (op.low, op.high)
        )
        return draft.node(self.name, draft.read(x), *limits)

    def imported(self, source: FileOp) -> Call:
        x, (low, high) = source.tensor(0), _limits(source)
        if x.is_scaled and (found := [each for each in Activation if each.limits == (low, high)]):
            return Call(unary.Clamp(activation=found[0]), [x])
        return Call(unary.Clip(low=low, high=high), [x])


def _limits(source: FileOp) -> tuple[float, ...]:
    return tuple(
        source.array(number).item() if source.has(number) else source.options.get(*default)
        for number, default in ((1, ("min", -math.inf)), (2, ("max", math.inf)))
    )


def clip_activation(source: FileOp) -> Activation:
    found = [activation for activation in Activation if activation.limits == _limits(source)]
    require(found)
    return found[0]


def with_activation(call: Call, source: FileOp) -> Call:
    """With the one that ONNX Runtime's optimizer has fused into the operator, if any."""
    given = source.options
    name, listed = given.get("activation"), given.get("activation_params")
    if not name:
        return call
    alpha, beta, *_ = (
        (*listed, 0, 0) if listed else (given.get("activation_alpha"), given.get("activation_beta"))
    )
    if call.op.fuses and name == "Relu":
        return call.fusing(Activation.RELU)
    known: dict[str, Op] = {
        "Relu": unary.Clamp(activation=Activation.RELU),
        "Clip": unary.Clip(low=alpha, high=beta),
        "LeakyRelu": unary.LeakyRelu(alpha=alpha),
        "HardSigmoid": unary.HardSigmoid(alpha=alpha, beta=beta),
        "Sigmoid": curves.Logistic(),
        "Tanh": curves.Tanh(),
    }
    return replace(call, then=known[name])


class _Relu(Row):
    def imported(self, source: FileOp) -> Call:
        return Call(unary.Clamp(activation=Activation.RELU), source.tensors())


class _Gelu(Row):
    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        form = "tanh" if op.approximate else "none"
        return draft.node(self.name, *map(draft.read, node.inputs), approximate=form)

    def imported(self, source: FileOp) -> Call:
        return Call(
            self.op(source, approximate=source.options.get("approximate") == "tanh"),
            source.tensors(),
        )


class _BiasGelu(Row):
    """ONNX Runtime has three operators for it."""

    def exported(self, draft: Draft, op: gates.BiasGelu, node: Node) -> str:
        name = "FastGelu" if op.approximate else "BiasGelu" if node.inputs[1:] else "Gelu"
        return draft.node(MICROSOFT + name, *map(draft.read, node.inputs))

    def imported(self, source: FileOp) -> Call:
        kind = gates.BiasGelu if source.has(1) else curves.Gelu
        return Call(kind(approximate="Fast" in self.name), source.tensors())


class _Pow(Row):
    def inputs(self, draft: Draft, op: Any, node: Node) -> list[str]:
        draft.require_opset(12 if node.inputs[1].is_whole else 1)
        return super().inputs(draft, op, node)


class _Mod(Row):
    def inputs(self, draft: Draft, op: division.Mod, node: Node) -> list[str]:
        draft.require_opset(1 if op.fmod or node.inputs[0].is_whole else 28)
        return super().inputs(draft, op, node)


class _Shift(Row):
    def exported(self, draft: Draft, op: logic.BitShift, node: Node) -> str:
        return draft.node(self.name, *map(draft.read, node.inputs), direction=op.direction.name)

    def imported(self, source: FileOp) -> Call:
        """Before opset 28, a shift past the last bit had no defined result."""
        x, by = source.tensors()
        is_inside = ((by.values >= 0) & (by.values < x.dtype.bits)).all()
        require(is_inside or source.options["opset"] >= 28)
        return Call(self.op(source), [x, by])


class _Cast(Row):
    def exported(self, draft: Draft, op: Cast, node: Node) -> str:
        (x,), saturate = node.inputs, None if op.saturate else 0
        draft.require_opset(19 if op.to in FLOAT8 else 13 if op.to.is_foreign else 1)
        if self.name == "CastLike":
            return draft.node(
                self.name, x.name, draft.constant([0], op.to.numpy), saturate=saturate
            )
        return draft.node(self.name, x.name, to=TYPES[op.to].code, saturate=saturate)

    def imported(self, source: FileOp) -> Call:
        given = source.options
        to = source.tensor(1).dtype if self.name == "CastLike" else BY_CODE[given["to"]]
        return Call(Cast(to=to, saturate=bool(given.get("saturate", 1))), source.tensors(1))


def _dropout(x: Any, source: FileOp) -> Any:
    require(not (source.has(2) and source.array(2)) and source.options["opset"] >= 7)
    require(not source.has(1) or 0 <= source.array(1) < 1)
    return x


def _plain(module: Any, names: str) -> list[Row]:
    """Operators with no attributes, whose ops have the same names."""
    return [Row(name, getattr(module, name)) for name in names.split()]


_ALPHA = named("alpha")

ROWS = [
    *_plain(add, "Add Sub"),
    *_plain(binary, "Mul PRelu"),
    *_plain(unary, "Abs Neg Sign Floor Ceil Round"),
    *_plain(curves, "Tanh HardSwish"),
    *_plain(gates, "Softplus Softsign Mish"),
    *_plain(elementary, "Sqrt Reciprocal Exp Expm1 Log Log1p Erf"),
    *_plain(elementary, "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh"),
    *_plain(logic, "Equal Less Greater And Or Xor Not Where"),
    *_plain(logic, "BitwiseAnd BitwiseOr BitwiseXor BitwiseNot"),
    *(_Variadic(name, kind) for name, kind in _FOR_ANY.items()),
    _Variadic("Max", binary.Maximum),
    _Variadic("Min", binary.Minimum),
    Row("Div", division.Div),
    _Pow("Pow", division.Pow),
    _Mod("Mod", division.Mod, named("fmod")),
    _Chain("Sub, Mul", binary.SquaredDifference),
    _Chain("Sqrt, Reciprocal", curves.Rsqrt),
    _Chain("Equal, Not", logic.NotEqual),
    _Square("Mul", unary.Square),
    Row("LessOrEqual", logic.LessEqual),
    Row("GreaterOrEqual", logic.GreaterEqual),
    _Shift("BitShift", logic.BitShift, named("direction")),
    Row("IsNaN", logic.IsNan),
    Row("IsInf", logic.IsInf, named("detect_negative", "detect_positive")),
    _Clip("Clip", unary.Clip),
    _Conversion("Clip", unary.Clamp),
    _Relu("Relu"),
    Row("LeakyRelu", unary.LeakyRelu, _ALPHA, {"alpha": 0.01}),
    Row("HardSigmoid", unary.HardSigmoid, named("alpha", "beta")),
    Row("ThresholdedRelu", unary.ThresholdedRelu, _ALPHA),
    Row("Shrink", unary.Shrink, named("lambd", "bias")),
    Row("Sigmoid", curves.Logistic),
    Row("Elu", gates.Elu, _ALPHA),
    Row("Celu", gates.Celu, _ALPHA),
    Row(
        "Selu",
        gates.Selu,
        named("alpha", "gamma"),
        {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323},
    ),
    Row("Swish", gates.Silu, _ALPHA),
    Row(MICROSOFT + "QuickGelu", gates.Silu, _ALPHA, {"alpha": 1.702}),
    Row("SwiGLU", gates.SwiGlu, _ALPHA),
    _Gelu("Gelu", curves.Gelu),
    _Gelu("GeGLU", gates.GeGlu),
    *(_BiasGelu(MICROSOFT + name, gates.BiasGelu) for name in ("BiasGelu", "FastGelu", "Gelu")),
    _Conversion(QUANTIZE, Quantize),
    _Conversion(DEQUANTIZE, Dequantize),
    _Cast("Cast", Cast),
    _Cast("CastLike", Cast),
    Row("Dropout", move=_dropout),
]

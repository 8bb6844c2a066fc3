"""The ops of ONNX that work element by element."""

import math
from typing import Any

import numpy as np

from npuvet.formats.importing import Call, FileOp, moved, require
from npuvet.formats.onnx.nodes import DEQUANTIZE, QUANTIZE
from npuvet.formats.onnx.ops.row import Draft, Row
from npuvet.graph import Node
from npuvet.ops import add, binary, curves, unary
from npuvet.ops.activation import Activation
from npuvet.ops.batch_norm import BatchNorm
from npuvet.ops.conversion import Dequantize, Quantize


class _Variadic(Row):
    def imported(self, source: FileOp) -> Call:
        """Of any number of operands, npuvet has the op for two."""
        require(len(source.edges) == 2)
        return super().imported(source)


class _SquaredDifference(Row):
    def exported(self, draft: Draft, op: binary.SquaredDifference, node: Node) -> str:
        difference = draft.node("Sub", *map(draft.read, node.inputs))
        return draft.node("Mul", difference, difference)


class _Conversion(Row):
    def exported(self, draft: Draft, op: Any, node: Node) -> str:
        """It is nothing but the conversions, or the activation, that every op has around it."""
        return draft.read(node.inputs[0])

    def imported(self, source: FileOp) -> Call:
        own = {"dtype": source.outputs[0].dtype} if self.kind is Quantize else {}
        return Call(self.op(source, **own), source.tensors(1))


class _Clip(_Conversion):
    def imported(self, source: FileOp) -> Call:
        x = source.tensor(0)
        if x.is_scaled:
            return Call(unary.Clamp(activation=clip_activation(source)), [x])
        low, high = map(np.float32, _limits(source))
        return moved(x, np.clip(x.values, low, high))


def _limits(source: FileOp) -> tuple[float, ...]:
    return tuple(
        float(source.array(number).item()) if source.has(number) else source.options.get(*default)
        for number, default in ((1, ("min", -math.inf)), (2, ("max", math.inf)))
    )


def clip_activation(source: FileOp) -> Activation:
    found = [activation for activation in Activation if activation.limits == _limits(source)]
    require(found)
    return found[0]


class _Relu(Row):
    def imported(self, source: FileOp) -> Call:
        return Call(unary.Clamp(activation=Activation.RELU), source.tensors())


class _Gelu(Row):
    def exported(self, draft: Draft, op: curves.Gelu, node: Node) -> str:
        form = "tanh" if op.approximate else "none"
        return draft.node("Gelu", draft.read(node.inputs[0]), approximate=form)

    def imported(self, source: FileOp) -> Call:
        op = curves.Gelu(approximate=source.options.get("approximate") == "tanh")
        return Call(op, source.tensors())


class _Rsqrt(Row):
    def exported(self, draft: Draft, op: curves.Rsqrt, node: Node) -> str:
        return draft.node("Reciprocal", draft.node("Sqrt", draft.read(node.inputs[0])))


class _BatchNorm(Row):
    def imported(self, source: FileOp) -> Call:
        (x, *others), given = source.tensors(), source.options
        require(not x.is_scaled and given["opset"] >= 7 and given.get("spatial", 1))
        require(not given.get("training_mode"))
        shape = (-1, *[1] * len(x.shape[2:]))
        by_channel = [each.holding(each.values.reshape(shape)) for each in others]
        return Call(BatchNorm(epsilon=given.get("epsilon", 1e-5)), [x, *by_channel])


ROWS = [
    Row("Add", add.Add),
    _Variadic("Sum", add.Add),
    Row("Sub", add.Sub),
    Row("Mul", binary.Mul),
    _Variadic("Max", binary.Maximum),
    _Variadic("Min", binary.Minimum),
    _SquaredDifference("Sub, Mul", binary.SquaredDifference),
    Row("PRelu", binary.PRelu),
    _Clip("Clip", unary.Clamp),
    _Relu("Relu"),
    Row("LeakyRelu", unary.LeakyRelu, {"alpha": "alpha"}, {"alpha": 0.01}),
    Row("Sigmoid", curves.Logistic),
    Row("Tanh", curves.Tanh),
    Row("HardSwish", curves.HardSwish),
    _Gelu("Gelu", curves.Gelu, opset=20),
    _Rsqrt("Sqrt, Reciprocal", curves.Rsqrt),
    _BatchNorm("BatchNormalization"),
    _Conversion(QUANTIZE, Quantize),
    _Conversion(DEQUANTIZE, Dequantize),
]

"""Quantizing, requantizing and dequantizing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from npuvet.bounds import Bounds
from npuvet.ops.formula import Allowance, Formula
from npuvet.ops.space import Choices, Data, Space
from npuvet.ops.spec import Builder
from npuvet.ops.unary import Linear, UnarySpec
from npuvet.precision import Precision
from npuvet.tensor import QUANTIZED, Array, DType, Tensor


class Conversion(Formula):
    """The same real value in another type."""

    def value(self, *operands: Array) -> Array:
        return operands[0]

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return all(x.is_computable for x in (*inputs, *outputs))


class Quantize(Conversion, Linear):
    """From floats, or from another quantization."""

    dtype: DType

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return self.dtype

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """From floats: one rounding, after a division or a rounded reciprocal and a product.

        Integers: from floats, 0.5 and three roundings of float32. From integers, as leaky_relu.
        """
        if not inputs[0].tensor.dtype.is_float:
            return super().allowance(inputs, output)
        return Allowance(0.5 + 2.0**-23 * abs(output.quantization.zero_point), 3 * 2.0**-23)


class Dequantize(Conversion):
    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return DType.FLOAT32

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """A kernel may round stored * scale and zero point * scale each, and then subtract.

        Floats: 2ε of the result and of the zero point's value.
        """
        (x,), (result,) = inputs, super().bounds(inputs, outputs, precision)
        offset = abs(x.tensor.quantization.zero_point) * x.tensor.quantization.scale
        error = 2 * precision.storage.epsilon * (offset + abs(result.high))
        return (Bounds(result.tensor, result.low - error, result.high + error),)


class QuantizeSpec(UnarySpec):
    """Words: the type is the output's. With `again`, the input has that type too."""

    again: bool = False

    name = "quantize"
    kind = Quantize
    types = QUANTIZED
    fixed: ClassVar[Choices] = {"dtype": DType.INT8}  # for its shapes, since the type is the case's
    attributes: ClassVar[Choices] = {"again": [False, True]}

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(
            self.input, reach=self.reach, dtype=None if self.again else DType.FLOAT32
        )
        return builder.apply(Quantize(dtype=builder.dtype), x)

    @classmethod
    def space(cls) -> Space:
        return replace(super().space(), data=[Data.EVERY, Data.CLIP, Data.FAR])


DequantizeSpec = UnarySpec.of("dequantize", Dequantize, types=QUANTIZED)

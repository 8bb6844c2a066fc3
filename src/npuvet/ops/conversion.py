"""Quantizing, requantizing and dequantizing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.formula import Allowance, Formula
from npuvet.ops.space import Choices, Data, Space
from npuvet.ops.spec import QUANTIZED, Builder
from npuvet.ops.unary import Linear, UnarySpec
from npuvet.precision import Precision
from npuvet.tensor import Array, DType, Tensor


@dataclass(frozen=True, kw_only=True)
class Quantize(Linear):
    """From floats, or from another quantization."""

    dtype: DType

    def value(self, *operands: Array) -> Array:
        return operands[0]

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return self.dtype

    def allowance(self, inputs: Sequence[Bounds], output: Tensor) -> Allowance:
        """From floats: one rounding, after a division or a rounded reciprocal and a product."""
        if not inputs[0].tensor.dtype.is_float:
            return super().allowance(inputs, output)
        return Allowance(0.5 + 2.0**-23 * abs(output.quantization.zero_point), 3 * 2.0**-23)


@dataclass(frozen=True, kw_only=True)
class Dequantize(Formula):
    def value(self, *operands: Array) -> Array:
        return operands[0]

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return DType.FLOAT32

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """A kernel may round stored * scale and zero point * scale each, and then subtract."""
        (x,), (result,) = inputs, super().bounds(inputs, outputs, precision)
        offset = abs(x.tensor.quantization.zero_point) * x.tensor.quantization.scale
        error = 2 * precision.storage.epsilon * (offset + abs(result.high))
        return (Bounds(result.tensor, result.low - error, result.high + error),)


@dataclass(frozen=True, kw_only=True)
class QuantizeSpec(UnarySpec):
    """Its type is the output's. With `again`, the input has that type too."""

    again: bool = False

    name: ClassVar[str] = "quantize"
    types: ClassVar[tuple[DType, ...]] = QUANTIZED

    @property
    def op(self) -> Op:
        return Quantize(dtype=DType.INT8)  # for its shapes, since the type is the case's

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(
            self.input, reach=self.reach, dtype=None if self.again else DType.FLOAT32
        )
        return builder.apply(Quantize(dtype=builder.dtype), x)

    @classmethod
    def own_attributes(cls) -> Choices:
        return {"again": [False, True]}

    @classmethod
    def space(cls) -> Space:
        return replace(super().space(), data=[Data.EVERY, Data.CLIP, Data.FAR])


@dataclass(frozen=True, kw_only=True)
class DequantizeSpec(UnarySpec):
    name: ClassVar[str] = "dequantize"
    types: ClassVar[tuple[DType, ...]] = QUANTIZED

    @property
    def op(self) -> Op:
        return Dequantize()

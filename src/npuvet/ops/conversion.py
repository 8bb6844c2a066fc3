"""Quantizing, requantizing and dequantizing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.add import Add
from npuvet.ops.cast import nearest_floats
from npuvet.ops.fields import Axis, Count
from npuvet.ops.formula import Allowance, Formula, real_range
from npuvet.ops.space import BOTH, Choices, Data, Forms, Space
from npuvet.ops.spec import Builder, OneInputSpec, along_an_axis, require, require_axes
from npuvet.ops.unary import Linear, UnarySpec
from npuvet.ops.weight_types import WeightType, scales_for, stored_values
from npuvet.precision import Precision
from npuvet.tensor import FLOAT8, FLOATS, QUANTIZED, Array, DType, Quantization, Shape, Tensor

_PAST_ANY_TYPE = 2.0**20  # steps


class Conversion(Formula):
    """The same real value in another type."""

    def value(self, *operands: Array) -> Array:
        return operands[0]

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return all(x.is_scaled or x.is_computable for x in (*inputs, *outputs))


class Quantize(Conversion, Linear):
    """From floats, or from another quantization."""

    dtype: DType
    quantization: Quantization | None = None  # if a case does not fit one
    saturate: bool = True  # whether float8 stops at its largest number

    scales_output = True

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization | None:
        return self.quantization

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Floats: the nearest number to any quotient that div allows."""
        (x,), (output,) = inputs, outputs
        if (
            output.is_computable
            and precision is Precision.FP32
            and np.isfinite(x.low + x.high).all()
        ):
            return super().bounds(inputs, outputs, precision)
        scales, zero_points = output.quantization.spread(output.shape)
        epsilon, ends = precision.storage.epsilon, []
        for end, side in zip(real_range(x, precision), (-1, 1), strict=True):
            steps = np.clip(end / scales, -_PAST_ANY_TYPE, _PAST_ANY_TYPE)
            is_exact = np.frexp(scales)[0] == 0.5
            ends.append(steps + side * 3 * epsilon * np.abs(steps) * ~is_exact)
        if held := output.dtype.format:
            largest = held.largest if self.saturate else np.inf
            low, high = (np.clip(end, -largest, largest) for end in ends)
            return (nearest_floats(output, low, high, held),)
        room = 0.5 + epsilon * (np.abs(zero_points) + np.abs(ends[0]) * np.any(zero_points))
        low, high = np.ceil(ends[0] - room) + zero_points, np.floor(ends[1] + room) + zero_points
        least, most = output.dtype.limits
        low, high = np.nan_to_num(low, nan=least), np.nan_to_num(high, nan=most)
        return (Bounds(output, np.clip(low, least, most), np.clip(high, least, most)),)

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
    dtype: DType = DType.FLOAT32

    elementwise = True

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return self.dtype

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """A kernel may round stored * scale and zero point * scale each, and then subtract.

        Floats: 2ε of the result and of the zero point's value.
        """
        (x,), (result,) = inputs, super().bounds(inputs, outputs, precision)
        scales, zero_points = x.tensor.quantization.spread(x.low.shape)
        size = np.abs(zero_points * scales) + np.nan_to_num(np.abs(result.high), posinf=0)
        error = 2 * precision.storage.epsilon * size
        return (Bounds(result.tensor, result.low - error, result.high + error),)


class QuantizeSpec(UnarySpec):
    """Words: the type is the output's. With `again`, the input has that type too."""

    again: bool = False

    name = "quantize"
    kind = Quantize
    types = QUANTIZED
    tried: ClassVar[Choices] = {"again": BOTH}
    fixed: ClassVar[Choices] = {"dtype": DType.INT8}  # for its shapes, since the type is the case's
    attributes: ClassVar[Choices] = {"again": [False, True]}

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(
            self.input, reach=self.reach, dtype=None if self.again else DType.FLOAT32
        )
        return builder.apply(Quantize(dtype=builder.dtype), x)

    @classmethod
    def forms(cls) -> Forms:
        return super().forms().but(scaled_data=(Data.CLIP, Data.VAST))

    @classmethod
    def space(cls) -> Space:
        return replace(super().space(), data=[Data.EVERY, Data.CLIP, Data.FAR])


class DequantizeSpec(UnarySpec):
    """Words: `to` is the type of the output."""

    to: DType = DType.FLOAT32

    name = "dequantize"
    kind = Dequantize
    types = QUANTIZED
    tried: ClassVar[Choices] = {"to": FLOATS[:2]}

    def __post_init__(self) -> None:
        require(self.to in FLOATS, "to is float32, float16 or bfloat16")
        super().__post_init__()

    @cached_property
    def op(self) -> Dequantize:
        return Dequantize(dtype=self.to)

    def require_fit(self, dtype: DType, operator: str) -> None:
        require(self.to is DType.FLOAT32 or dtype.bits == 8, "a 16-bit float needs 8-bit integers")

    def build(self, builder: Builder) -> Sequence[Tensor]:
        if self.to is DType.FLOAT32:
            return super().build(builder)
        # The scale has the output's type too.
        x = builder.drawn(
            lambda _: builder.random.integers(*builder.dtype.limits, self.input),
            builder.dtype,
            quantization=scales_for(
                builder.random, WeightType(builder.dtype, has_zero_points=True), self.input, 0
            ),
        )
        return builder.apply(self.op, x)


class AxisConversionSpec(OneInputSpec):
    """Words: the type is that of the floats, and `stored` the other. Each place along `axis` has
    a scale, or with a `block` so many in a row share one.
    """

    stored: DType = DType.INT8
    axis: Axis = -1
    block: Count = 0
    zero_points: bool = False

    types = FLOATS[:2]
    stored_types: ClassVar[Sequence[DType]] = (*QUANTIZED, *FLOAT8)

    def __post_init__(self) -> None:
        require_axes([self.axis], self.input)
        names = ", ".join(dtype.value for dtype in self.stored_types)
        require(self.stored in self.stored_types, f"stored is one of {names}")
        require(not (self.zero_points and self.stored.is_float), "float8 has no zero point")
        super().__post_init__()

    @property
    def output(self) -> Shape:
        return self.input

    def require_fit(self, dtype: DType, operator: str) -> None:
        is_held = dtype.bits > 16 or self.stored.bits < 16
        require(is_held, "16-bit integers need float32")

    def quantization(self, builder: Builder) -> Quantization:
        kind = WeightType(self.stored, True, self.block, self.zero_points)
        return scales_for(builder.random, kind, self.input, self.axis % len(self.input))

    @classmethod
    def forms(cls) -> Forms:
        forms = along_an_axis(1025, stored=cls.stored_types, block=(0, 0, 4, 16), zero_points=BOTH)
        return forms.but(varied={"rank": (2, 3, 4)})


class QuantizeAxisSpec(AxisConversionSpec):
    saturate: bool = True

    name = "quantize_axis"
    kind = Quantize

    def __post_init__(self) -> None:
        require(self.saturate or self.stored.is_float, "only float8 can saturate or not")
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        op = Quantize(
            dtype=self.stored, quantization=self.quantization(builder), saturate=self.saturate
        )
        return builder.apply(op, builder.operand(self.input, reach=1))

    @classmethod
    def forms(cls) -> Forms:
        forms = super().forms()
        varied = {**forms.varied, "saturate": (True, *BOTH)}
        return forms.but(varied=varied, data=(Data.UNIFORM, Data.SPECIAL, Data.WIDE))


class DequantizeAxisSpec(AxisConversionSpec):
    """Words: 4-bit values are a constant, which is added to an input."""

    name = "dequantize_axis"
    kind = Dequantize
    stored_types = (*AxisConversionSpec.stored_types, DType.INT4, DType.UINT4)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        is_constant = self.stored.bits == 4
        x = builder.drawn(
            lambda _: stored_values(builder.random, self.stored, self.input),
            self.stored,
            constant=is_constant,
            quantization=self.quantization(builder),
        )
        (real,) = builder.apply(Dequantize(dtype=builder.dtype), x)
        return (
            builder.apply(Add(), builder.operand(self.input, reach=1), real)
            if is_constant
            else [real]
        )

"""Products of plain integers, and the quantizer that finds its own scale for them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.batch_matmul import PRODUCT_DEPTH, STACKS, BatchMatMul, product_shape, take_matrices
from npuvet.ops.convolution import Conv
from npuvet.ops.convolution_kinds import GroupedConv2DSpec
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.estimate import Estimate
from npuvet.ops.fields import Operand
from npuvet.ops.formula import sure_values
from npuvet.ops.rounding import float_range, float_span
from npuvet.ops.space import BOTH, Choices, Data, Forms, Random
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec, SingleOpSpec, require
from npuvet.ops.staged import Staged
from npuvet.ops.summation import Summation
from npuvet.precision import Precision
from npuvet.tensor import UNQUANTIZED, Array, DType, Quantization, Shape, Tensor

_BYTES = (DType.UINT8, DType.INT8)


def centred_product(product: DotProduct, x: Array, weights: Array, *zero_points: Array) -> Array:
    zeros: list[Any] = [*zero_points, np.int16(0), np.int16(0)]
    a, b = (np.subtract(a, z, dtype=np.int16) for a, z in zip((x, weights), zeros, strict=False))
    return product.contract(a, b, Summation.exact_for(a, b))


class IntegerProduct(Op):
    """Takes two operands of 8 bits, and perhaps zero points that broadcast to each."""

    product: DotProduct = BatchMatMul()

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return self.product.shapes(inputs[:2])

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return DType.INT32

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return all(x.dtype in _BYTES for x in inputs) and outputs[0].is_whole

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return (centred_product(self.product, *(x.values for x in inputs)).astype(np.int64),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0."""
        total = centred_product(self.product, *map(sure_values, inputs))
        return (Bounds.whole(outputs[0], total, np.abs(total) >= 2**31),)


class ConvInteger(IntegerProduct):
    pass


class MatMulIntegerToFloat(Staged):
    def steps(
        self,
        a: Array,
        b: Array,
        a_scale: Estimate,
        b_scale: Estimate,
        a_zero: Array | None = None,
        b_zero: Array | None = None,
        bias: Estimate | None = None,
    ) -> Sequence[Estimate]:
        """A kernel may dequantize first, and then sum in floats."""
        zeros = [np.zeros((), np.int16) if zero is None else zero for zero in (a_zero, b_zero)]
        sizes = (
            np.abs(np.subtract(x, zero, dtype=np.int16))
            for x, zero in zip((a, b), zeros, strict=True)
        )
        total, most = (
            centred_product(BatchMatMul(), a, b, *zeros),
            centred_product(BatchMatMul(), *sizes),
        )
        roundings = a.shape[-1] + 2
        converted = Estimate.of(total, a_scale.manner).widened(lambda unit: unit * roundings * most)
        scaled = converted * (a_scale * b_scale)
        return [scaled if bias is None else scaled + bias]

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        return [product_shape(operands[0], operands[1])]

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return inputs[2].dtype


class DynamicQuantize(Op):
    """Gives uint8 values, and the scale and the zero point that stretch them over the input."""

    jumps = True

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return inputs[0], (), ()

    def output_types(self, inputs: Sequence[Tensor], count: int) -> tuple[DType, ...]:
        return DType.UINT8, DType.FLOAT32, DType.UINT8

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return UNQUANTIZED

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """ONNX does not say what scale an input of zeros gets."""
        x = inputs[0].values
        return inputs[0].dtype is DType.FLOAT32 and bool(x.any() and np.isfinite(x).all())

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        x = inputs[0].real()
        scale = np.asarray((x.max(initial=0) - x.min(initial=0)) / 255)
        zero_point = np.rint(-x.min(initial=0) / scale)
        return np.asarray(np.clip(x / scale + zero_point, 0, 255)), scale, np.asarray(zero_point)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """The scale takes a difference and a division, and each value one more division.

        Integers: 0.5, and 7ε of the quotient. Where the zero point is at a tie, either will do.
        """
        low, high = float_range(inputs[0], precision.storage)
        share = 3.5 * precision.storage.epsilon
        widths = low.max(initial=0) - high.min(initial=0), high.max(initial=0) - low.min(initial=0)
        finest, coarsest = widths[0] / 255 * (1 - share), widths[1] / 255 * (1 + share)

        def rounded(least: Array, most: Array) -> tuple[Array, Array]:
            least, most = (
                np.minimum(least / finest, least / coarsest),
                np.maximum(most / finest, most / coarsest),
            )
            return np.ceil(least - share * np.abs(least) - 0.5), np.floor(
                most + share * np.abs(most) + 0.5
            )

        zero, steps = rounded(-high.min(initial=0), -low.min(initial=0)), rounded(low, high)
        ends = [
            np.clip(np.nan_to_num(x + z, nan=end), 0, 255)
            for x, z, end in zip(steps, zero, (0, 255), strict=True)
        ]
        zeros = [
            np.clip(np.nan_to_num(z, nan=end), 0, 255)
            for z, end in zip(zero, (0, 255), strict=True)
        ]
        scales = np.asarray(finest), np.asarray(coarsest)
        return (
            Bounds(outputs[0], *map(np.asarray, ends)),
            float_span(outputs[1], *scales, 0.0, Activation.NONE, precision.storage),
            Bounds(outputs[2], *map(np.asarray, zeros)),
        )


class DynamicQuantizeSpec(OneInputSpec):
    negative: bool = False

    name = "dynamic_quantize"
    kind = DynamicQuantize
    types = (DType.FLOAT32,)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        change = np.negative if self.negative else None
        return builder.apply(self.op, builder.operand(self.input, change=change))

    @classmethod
    def forms(cls) -> Forms:
        data = (Data.UNIFORM, Data.OFFSET, Data.EXTREME, Data.TINY, Data.PEAK)
        return super().forms().but({"negative": BOTH}, data=data)


class IntegerSpec(SingleOpSpec):
    """Words: the type is the first operand's, and `stored` the second's. With `by_channel`, that
    has a zero point for each of the output's channels.
    """

    stored: DType = DType.INT8
    zero_points: bool = True
    by_channel: bool = False

    types = _BYTES
    quantizes = False
    weighted = False
    storing: ClassVar[Choices] = {
        "stored": _BYTES,
        "zero_points": BOTH,
        "by_channel": (False, *BOTH),
    }

    def __post_init__(self) -> None:
        require(self.stored in _BYTES, "stored is uint8 or int8")
        require(self.zero_points or not self.by_channel, "by_channel needs zero_points")
        require(self.terms <= 1 << 15, "a sum of more than 32,768 terms could overflow int32")
        super().__post_init__()

    def zeros(self, builder: Builder, channels: Shape) -> list[Tensor]:
        if not self.zero_points:
            return []
        shape = channels if self.by_channel else ()
        own = builder.operand((), usual=True)
        return [own, builder.operand(shape, dtype=self.stored, constant=True, usual=True)]


class MatMulIntegerSpec(IntegerSpec):
    a: Operand
    b: Operand
    constant_b: bool = True

    name = "matmul_integer"
    kind: ClassVar[type[Op]] = IntegerProduct

    def __post_init__(self) -> None:
        require(all(1 <= len(x) <= 6 for x in (self.a, self.b)), "a and b need 1 to 6 axes")
        require(len(self.b) == 2 or not self.by_channel, "by_channel needs a matrix as b")
        super().__post_init__()

    @property
    def terms(self) -> int:
        return self.a[-1]

    def factors(self, builder: Builder) -> list[Tensor]:
        a = builder.operand(self.a)
        return [a, builder.operand(self.b, dtype=self.stored, constant=self.constant_b)]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, *self.factors(builder), *self.zeros(builder, self.b[-1:]))

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes=cls.storing,
            varied={"stacks": (*STACKS[:1] * 3, *STACKS), "constant_b": (True, *BOTH)},
            depth=PRODUCT_DEPTH,
            data=(Data.UNIFORM, Data.EXTREME),
            has_constants=True,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        take_matrices(choices)
        return cls(**choices)


class MatMulIntegerToFloatSpec(MatMulIntegerSpec):
    bias: bool = False

    name = "matmul_integer_to_float"
    kind = MatMulIntegerToFloat
    storing: ClassVar[Choices] = {**IntegerSpec.storing, "bias": BOTH}

    def __post_init__(self) -> None:
        require(len(self.a) > 1 and len(self.b) == 2, "a needs 2 axes or more, and b is a matrix")
        super().__post_init__()

    @cached_property
    def op(self) -> Op:
        return MatMulIntegerToFloat(
            optional=("a_zero", "b_zero") * self.zero_points + ("bias",) * self.bias
        )

    @cached_property
    def output(self) -> Shape:
        return product_shape(self.a, self.b)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        def floats(shape: Shape, reach: float, **more: Any) -> Tensor:
            return builder.operand(shape, reach=reach, dtype=DType.FLOAT32, usual=True, **more)

        factors, columns = self.factors(builder), self.b[-1:]
        scales = (
            floats((), 0.1, positive=True),
            floats(columns * self.by_channel, 0.01, positive=True, constant=True),
        )
        bias = [floats(columns, 1, constant=True) for _ in range(self.bias)]
        return builder.apply(self.op, *factors, *scales, *self.zeros(builder, columns), *bias)


class ConvIntegerSpec(IntegerSpec, GroupedConv2DSpec):
    groups: int = 1
    bias: bool = False

    name = "conv_integer"
    kind = ConvInteger
    tried: ClassVar[Choices] = {"groups": (1, 1, 2)}

    def __post_init__(self) -> None:
        require(
            not self.bias and self.activation is Activation.NONE, "it has no bias and no activation"
        )
        super().__post_init__()

    @cached_property
    def product(self) -> Conv:
        return Conv.taking(self)

    @cached_property
    def op(self) -> Op:
        return ConvInteger(product=self.product)

    @property
    def slides(self) -> Any:
        return self.product.slides(self.input, self.weights)

    @property
    def terms(self) -> int:
        return self.product.terms(self.input_shapes)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x, weights = (
            builder.operand(self.input),
            builder.operand(self.weights, dtype=self.stored, constant=True),
        )
        return builder.apply(self.op, x, weights, *self.zeros(builder, (self.filters, 1, 1, 1)))

    @classmethod
    def forms(cls) -> Forms:
        forms = super().forms()
        data = (Data.UNIFORM, Data.EXTREME)
        return Forms(attributes=cls.storing, varied=forms.attributes, depth=forms.depth, data=data)

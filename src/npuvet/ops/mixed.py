"""Layers whose weights are of another type than goes with their input: narrow, or in blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from npuvet.ops.activation import Activation
from npuvet.ops.batch_matmul import STACKS, BatchMatMulSpec
from npuvet.ops.convolution import Conv2DSpec, DepthwiseConv2DSpec
from npuvet.ops.fields import Count
from npuvet.ops.fully_connected import FullyConnected, FullyConnectedSpec
from npuvet.ops.space import BOTH, Choices, Data, Forms
from npuvet.ops.spec import Builder, SingleOpSpec, require
from npuvet.ops.weight_types import WeightType
from npuvet.tensor import FLOAT8, FLOATS, QUANTIZED, DType, Tensor

_NARROW = (DType.INT8, DType.INT4)


class MixedSpec(SingleOpSpec):
    """Words: `stored` is the type of the weights. They have one scale, one `by_channel`, or one for
    each `block` of so many terms, and `zero_points` that differ likewise.
    """

    stored: DType = DType.INT8
    by_channel: bool = False
    block: Count = 0
    zero_points: bool = False

    weighted = False  # since its own words say how they are scaled
    stored_types: ClassVar[Sequence[DType]] = (
        *_NARROW,
        DType.UINT8,
        DType.UINT4,
        DType.FLOAT16,
        *FLOAT8,
    )
    blocks: ClassVar[Sequence[int]] = (0,)
    storing: ClassVar[Choices] = {"by_channel": BOTH, "zero_points": BOTH}

    def __post_init__(self) -> None:
        names = ", ".join(dtype.value for dtype in self.stored_types)
        require(self.stored in self.stored_types, f"stored is one of {names}")
        require(not self.block or any(self.blocks), "only a dense layer has blocks")
        require(not (self.block and self.by_channel), "it has blocks or channels, and not both")
        require(not (self.stored.is_float and self.zero_points), "a float has no zero point")
        is_scaled = self.block or self.by_channel
        require(not (self.stored is DType.FLOAT16 and is_scaled), "float16 has no scale")
        super().__post_init__()

    def require_fit(self, dtype: DType, operator: str) -> None:
        is_whole = not self.stored.is_float and not self.block
        require(
            dtype.is_float or is_whole, "a quantized input needs integer weights, with no blocks"
        )
        require(dtype is not self.stored or dtype.is_quantized, "the weights need another type")
        require(operator != "qlinearconv" or self.stored.bits == 8, "that operator needs 8 bits")
        super().require_fit(dtype, operator)

    @property
    def weight_type(self) -> WeightType:
        return WeightType(self.stored, self.by_channel, self.block, self.zero_points)

    @classmethod
    def forms(cls) -> Forms:
        forms = super().forms()
        return replace(
            forms,
            attributes={"stored": cls.stored_types, "block": cls.blocks, **cls.storing},
            varied={**forms.attributes, **forms.varied},
            data=(Data.UNIFORM,),
            operators=[name for name in forms.operators if name in ("matmul", "qlinearconv")],
            has_constants=False,
        )


_MIXED_TYPES = (*FLOATS, *QUANTIZED)


class MixedFullyConnectedSpec(MixedSpec, FullyConnectedSpec):
    name = "mixed_fully_connected"
    types = _MIXED_TYPES
    blocks = (0, 0, 16, 32)


class MixedConv2DSpec(MixedSpec, Conv2DSpec):
    name = "mixed_conv2d"
    types = _MIXED_TYPES


class MixedDepthwiseConv2DSpec(MixedSpec, DepthwiseConv2DSpec):
    name = "mixed_depthwise_conv2d"
    types = (*FLOATS[:2], *QUANTIZED[:2])


class HybridSpec(MixedSpec):
    """Words: the kernel quantizes its input to 8 bits, if `asymmetric` with a zero point."""

    asymmetric: bool = False

    types = FLOATS[:1]
    fixed: ClassVar[Choices] = {"hybrid": True}
    stored_types: ClassVar[Sequence[DType]] = _NARROW
    storing: ClassVar[Choices] = {"by_channel": BOTH, "asymmetric": BOTH}

    @classmethod
    def forms(cls) -> Forms:
        return super().forms().but(operators=(), data=(Data.UNIFORM, Data.OFFSET, Data.SPARSE))


class HybridFullyConnectedSpec(HybridSpec, FullyConnectedSpec):
    name = "hybrid_fully_connected"
    blocks = (0, 0, 32)
    stored_types = (*_NARROW, DType.UINT8)
    storing: ClassVar[Choices] = {**HybridSpec.storing, "zero_points": (False, False, True)}


class HybridConv2DSpec(HybridSpec, Conv2DSpec):
    name = "hybrid_conv2d"
    storing: ClassVar[Choices] = {"by_channel": BOTH}


class HybridDepthwiseConv2DSpec(HybridSpec, DepthwiseConv2DSpec):
    name = "hybrid_depthwise_conv2d"
    stored_types = _NARROW[:1]
    storing: ClassVar[Choices] = {"by_channel": [True]}


class HybridBatchMatMulSpec(HybridSpec, BatchMatMulSpec):
    name = "hybrid_batch_matmul"
    stored_types = _NARROW[:1]
    storing: ClassVar[Choices] = {"asymmetric": BOTH}

    def __post_init__(self) -> None:
        is_plain = not (self.twice or self.constant_b or self.by_channel or self.zero_points)
        require(is_plain, "b is always a constant with one scale")
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        a = builder.operand(self.a, terms=self.terms)
        return [builder.weighted(self.op, a, self.b, bias=False, stored=self.weight_type)]

    @classmethod
    def forms(cls) -> Forms:
        forms = super().forms()
        own = {"stacks": STACKS[:6], "twice": [False], "constant_b": [False]}
        return forms.but(varied={**forms.varied, **own})


class MatMulNBits(FullyConnected):
    accuracy_level: int = 0  # the least precision that it may compute in: fp32, fp16, bf16 or int8


class MatMulNBitsSpec(MixedSpec, FullyConnectedSpec):
    """Words: an `accuracy_level` of 4 lets the kernel quantize its input."""

    stored: DType = DType.UINT4
    block: Count = 32
    keep_dims: bool = True
    accuracy_level: Count = 0

    name = "matmul_nbits"
    kind = MatMulNBits
    types = FLOATS[:2]
    stored_types = (DType.UINT4, DType.UINT8)
    blocks = (16, 32, 64, 128)
    storing: ClassVar[Choices] = {"zero_points": BOTH, "accuracy_level": (0, 1, 4)}

    def __post_init__(self) -> None:
        require(
            self.block >= 16 and self.block.bit_count() == 1, "a block is a power of 2 from 16 up"
        )
        require(self.accuracy_level in (0, 1, 4), "accuracy_level is 0, 1 or 4")
        require(
            self.keep_dims and self.activation is Activation.NONE,
            "it keeps the axes, and has no activation",
        )
        super().__post_init__()

    @cached_property
    def op(self) -> Any:
        level = self.accuracy_level
        return MatMulNBits(keep_dims=True, accuracy_level=level, hybrid=level == 4)

    @classmethod
    def forms(cls) -> Forms:
        layouts = [((), "keep"), ((3,), "keep")]
        return super().forms().but(varied={"layout": layouts, "bias": BOTH}, operators=())

"""Casting from one plain type to another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.activation import Activation
from npuvet.ops.formula import sure_values
from npuvet.ops.rounding import float_range, float_span
from npuvet.ops.space import BOTH, Data, Forms
from npuvet.ops.spec import Builder, OneInputSpec, require
from npuvet.precision import SINGLE, FloatFormat, Precision
from npuvet.tensor import (
    FLOAT8,
    FLOATS,
    INTEGERS,
    QUANTIZED,
    UNQUANTIZED,
    Array,
    DType,
    Quantization,
    Shape,
    Tensor,
)

_TYPES = (*FLOATS, *INTEGERS, *QUANTIZED, DType.BOOL, *FLOAT8)


class Cast(Op):
    """A float is cut toward zero to give an integer, and an integer loses its high bits."""

    to: DType
    saturate: bool = True  # whether float8 stops at its largest number

    jumps = True
    elementwise = True
    clamps = True

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (inputs[0],)

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return self.to

    def output_quantization(self, inputs: Sequence[Tensor]) -> Quantization:
        return UNQUANTIZED

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return self.to.bits != 4 and not any(x.is_scaled for x in (*inputs, *outputs))

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        x = inputs[0].numbers()
        if self.to.format:
            largest = self.to.format.largest if self.to in FLOAT8 and self.saturate else np.inf
            return (np.asarray(np.clip(x.astype(np.float64), -largest, largest)),)
        return (np.asarray(x != 0) if self.to is DType.BOOL else x.astype(self.to.numpy),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0. A float that the type cannot hold has no defined result.

        Floats: the nearest number, at a tie either, or in float8 the even one. It may be rounded
        to float32 on its way.
        """
        (x,), (output,), own = inputs, outputs, inputs[0].tensor.dtype
        if own.format is None:
            values = sure_values(x)
            if output.is_whole:
                return (Bounds.whole(output, self.exact([x.tensor.holding(values)])[0]),)
            low = high = values.astype(np.float64)
        else:
            # This node's precision may be only its output's.
            is_own = own is not DType.FLOAT32 or self.to.precision is precision
            low, high = float_range(x, own.format if is_own else precision.storage)
        if self.to is DType.BOOL:
            is_open = (low <= 0) & (high >= 0) & (low < high)
            return (Bounds.whole(output, low != 0, is_open),)
        if self.to.format is None:
            least, most = self.to.limits
            low, high = np.trunc(low), np.trunc(high)
            is_open = ~((low >= least) & (high < most + 1))
            ends = (Bounds.whole(output, np.where(is_open, 0, end), is_open) for end in (low, high))
            return (Bounds.spanning(*ends),)
        held = self.to.format
        if held is SINGLE and precision.storage is not SINGLE and own.precision is None:
            return (_narrowed(output, low, high, precision.storage),)
        if self.to in FLOAT8 and self.saturate:
            low, high = (np.clip(end, -held.largest, held.largest) for end in (low, high))
        return (nearest_floats(output, low, high, held),)

    def or_saturated(self, x: Bounds, result: Bounds) -> Bounds:
        """TFLite does not say whether an integer that does not fit wraps or stops at the end."""
        if not x.tensor.is_whole or DType.BOOL in (x.tensor.dtype, self.to):
            return result
        held = np.clip(x.low.astype(np.int64), *self.to.limits)
        return result.spanning(Bounds.whole(result.tensor, held))


def _narrowed(output: Tensor, low: Array, high: Array, storage: FloatFormat) -> Bounds:
    """For a device that holds float32 in less. Past that range, any larger number will do."""
    most = storage.largest * (1 - 2 * storage.epsilon)
    least, greatest = (np.asarray(np.clip(end, -most, most)) for end in (low, high))
    near = float_span(output, least, greatest, 0.0, Activation.NONE, storage)
    return Bounds(
        output, np.where(low < -most, -np.inf, near.low), np.where(high > most, np.inf, near.high)
    )


def nearest_floats(output: Tensor, low: Array, high: Array, held: FloatFormat) -> Bounds:
    """Bounds on any value of a range, rounded to the nearest number of a format."""
    ends = []
    for end, side in ((low, -1), (high, 1)):
        near = _nearest(end, held)
        if held.bits > 4:  # where ONNX does not say how a tie goes
            room = np.where(np.isinf(end) | held.holds(end), 0, np.abs(end))
            near = _nearest(
                end + side * room * (SINGLE.epsilon / 2 if held.bits < 24 else 2.0**-50), held
            )
            near = np.where((np.abs(end) < held.tiny) & (side * near < 0), 0, near)
        elif not np.array_equal(once := _nearest(end, SINGLE), end, equal_nan=True):
            near = side * np.maximum(side * near, side * _nearest(once, held))
        near = np.where(
            np.abs(near) > held.largest, near * (np.inf if held.has_infinity else np.nan), near
        )
        ends.append(near)
    is_open = np.isnan(ends[0]) | np.isnan(ends[1])
    return Bounds(output, np.where(is_open, -np.inf, ends[0]), np.where(is_open, np.inf, ends[1]))


def _nearest(values: Array, held: FloatFormat) -> Array:
    exponents = np.maximum(np.frexp(values)[1], 2 - held.max_exponent) - held.bits
    return np.asarray(np.ldexp(np.rint(np.ldexp(values, -exponents)), exponents))


class CastSpec(OneInputSpec):
    """Words: the type is the input's."""

    to: DType
    saturate: bool = True

    name = "cast"
    kind = Cast
    types = _TYPES
    quantizes = False

    def __post_init__(self) -> None:
        require(self.to in _TYPES, f"to is one of {', '.join(x.value for x in _TYPES)}")
        require(self.saturate or self.to in FLOAT8, "only float8 can saturate or not")
        super().__post_init__()

    def require_fit(self, dtype: DType, operator: str) -> None:
        require(dtype is not self.to or dtype is DType.FLOAT32, "it casts to another type")

    def build(self, builder: Builder) -> Sequence[Tensor]:
        """A float goes as far as an integer that it is cast to, and some values fit any type."""
        source, reach = builder.dtype.format, 500.0 if self.to in FLOAT8 else None
        if source:
            farthest = 2.0 ** min(self.to.bits, 40) / 2 if self.to.format is None else 300
            reach = min(farthest, source.largest)
        is_unsigned = source is not None and self.to.format is None and not self.to.limits[0]

        def with_small(values: Array) -> Array:
            small = 0 if self.to is DType.BOOL else values & 127
            return np.where(builder.random.fractions(values.shape) < 0.3, small, values)

        x = builder.operand(
            self.input,
            reach=reach,
            positive=is_unsigned and self.to is not DType.BOOL,
            change=with_small if self.to is DType.BOOL or not (source or self.to.format) else None,
        )
        return builder.apply(self.op, x)

    @classmethod
    def forms(cls) -> Forms:
        forms = super().forms()
        return forms.but(
            {"to": _TYPES},
            varied={**forms.varied, "saturate": (True, *BOTH)},
            data=(Data.UNIFORM, Data.SPECIAL, Data.TIES, Data.WIDE),
            operators=["castlike"],
            pairs_in_every_type=True,
        )

"""Division, remainders, powers and the angle of a point."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.ops.activation import Activation
from npuvet.ops.broadcast import Binary, BroadcastSpec, Operands
from npuvet.ops.estimate import DIVISION
from npuvet.ops.formula import Formula, finite, real_range
from npuvet.ops.rounding import float_span
from npuvet.ops.space import BOTH, Choices, Data
from npuvet.ops.spec import Builder, require
from npuvet.precision import SINGLE, Precision
from npuvet.tensor import FLOATS, INTEGERS, Array, DType, Tensor, is_float


class Div(Formula, Binary):
    """Integers are cut toward zero, in TFLite and in ONNX."""

    takes_integers = True
    clamps = True

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return super().takes(inputs, outputs) and _can_divide(*inputs)

    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0] / operands[1])

    def whole(self, *operands: Array) -> Array:
        a, b = operands
        return np.asarray((a - np.fmod(a, b)) // b)

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        low, high = super().extremes(lows, highs)
        return np.where(np.signbit(lows[1]) != np.signbit(highs[1]), np.nan, low), high

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 2.5ε of the result, as OpenCL and Vulkan allow. A reciprocal may take the
        divisor's place, and be flushed if it is subnormal.
        """
        storage = precision.storage
        return np.asarray(result * (DIVISION * storage.epsilon + (sizes[1] > 1 / storage.tiny)))


class FloorDiv(Div):
    jumps = True
    clamps = False

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.floor(super().value(*operands)))

    def whole(self, *operands: Array) -> Array:
        return np.asarray(operands[0] // operands[1])

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0.

        Floats: the floor of any quotient that div allows. A whole quotient must come out whole.
        """
        if outputs[0].is_whole:
            return super().bounds(inputs, outputs, precision)
        low, high = (np.floor(end) for end in _quotients(inputs, precision))
        return (float_span(outputs[0], low, high, 0.0, Activation.NONE, precision.storage),)


class Mod(Formula, Binary):
    fmod: bool = False  # whether it takes the sign of the dividend, and not that of the divisor

    jumps = True
    takes_integers = True

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return super().takes(inputs, outputs) and _can_divide(*inputs)

    def value(self, *operands: Array) -> Array:
        return np.asarray((np.fmod if self.fmod else np.mod)(*operands))

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """ONNX defines it as a − b × the rounded quotient, which a kernel may compute as written.

        Integers: 0.

        Floats: 2ε of the dividend, and a whole divisor where the quotient is too close to call.
        """
        if outputs[0].is_whole:
            return super().bounds(inputs, outputs, precision)
        (a, a_high), (b, b_high) = (real_range(x, precision) for x in inputs)
        value, cut = self.value(a, b), np.trunc if self.fmod else np.floor
        least, most = map(cut, _quotients(inputs, precision))
        steps = np.maximum(np.abs(least), np.abs(most))
        error = 2 * precision.storage.epsilon * np.abs(a - value) + (a_high - a)
        error = error + np.where(steps > 0, steps * (b_high - b) + (most - least) * np.abs(b), 0)
        error = error + precision.storage.tiny * (a != a_high)
        # Beside an infinite divisor the formula gives NaN, and the C library a number.
        error = np.where(np.isinf(b), np.inf, error)
        value = np.where(np.isinf(value), np.nan, value)
        return (float_span(outputs[0], value, value, error, Activation.NONE, precision.storage),)


def _can_divide(a: Tensor, b: Tensor) -> bool:
    """A runtime may rightly stop at an integer quotient that is undefined."""
    if not b.is_whole:
        return True
    return bool(b.values.all() and not ((a.values == a.dtype.limits[0]) & (b.values == -1)).any())


def _quotients(inputs: Sequence[Bounds], precision: Precision) -> tuple[Array, Array]:
    lows, highs = zip(*(real_range(x, precision) for x in inputs), strict=True)
    low, high = Div().extremes(lows, highs)
    error = Div().float_error([np.abs(x) for x in lows], np.abs(high), precision)
    is_whole = (low == high) & (np.fmod(lows[0], lows[1]) == 0) & precision.storage.holds(low)
    error = error + precision.storage.rounding_error(np.abs(high))
    error = np.where(
        (is_whole & (np.abs(lows[1]) <= 1 / precision.storage.tiny)) | np.isinf(high), 0, error
    )
    return np.asarray(low - error), np.asarray(high + error)


class Pow(Formula, Binary):
    """The exponent may be of another type than the base."""

    turns = (0,)
    takes_integers = True

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        base, exponent = inputs
        is_whole = exponent.is_whole or base.dtype.is_float or base.is_scaled
        is_whole = is_whole or bool((exponent.values == np.floor(exponent.values)).all())
        return is_whole and super().takes([base], outputs)

    def value(self, *operands: Array) -> Array:
        return finite(np.asarray(np.power(*operands)), *operands)

    def whole(self, *operands: Array) -> Array:
        """No format says what a negative exponent gives, which here is a result that is far off."""
        base, exponent = operands
        power = np.power(base, np.abs(exponent).astype(base.dtype))
        return np.where(exponent < 0, np.iinfo(base.dtype).max, power)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """A kernel may take exp(y log x), which magnifies the log's error, or multiply out a small
        whole exponent. For those, only a kernel that computes in float32 may take the log.

        Floats: (8 + 4|y| + 5|log of the result|)ε of the result. For a whole y up to 4,
        (2.5 + |y|)ε, or the first in float32.
        """
        storage, exponent = precision.storage, np.minimum(sizes[1], 1 / precision.storage.epsilon)
        units = 8 + 4 * exponent + 5 * np.abs(np.log(np.clip(result, storage.tiny, 1e300)))
        multiplied = (DIVISION + exponent) * storage.epsilon
        multiplied = np.maximum(multiplied, units * min(storage.epsilon, SINGLE.epsilon))
        is_small = (exponent <= 4) & (exponent == np.floor(exponent))
        return np.asarray(result * np.where(is_small, multiplied, units * storage.epsilon))


class Atan2(Formula, Binary):
    jumps = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(np.arctan2(*operands))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 6ε of the result, as OpenCL allows."""
        return result * (6 * precision.storage.epsilon)


class DivisionSpec(BroadcastSpec):
    types = (*FLOATS, *INTEGERS)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.operands is not Operands.TWICE, "a value divided by itself tells nothing")

    def options(self, builder: Builder, place: int) -> Choices:
        """An integer divisor is never 0 or −1, which may stop the process."""
        if builder.has_reals and self.kind is FloorDiv and place:  # where TFLite stops at a 0
            return {"change": lambda values: np.where(values == 0, 3, values)}
        if builder.has_reals:
            return {"positive": place == 1 and not builder.dtype.is_float}
        return {"change": _divisors, "factors": 2} if place else {}


def _divisors(values: Array) -> Array:
    return np.where((values == 0) | (values == -1), 3, values)


class DivSpec(DivisionSpec):
    activation: Activation = Activation.NONE

    name = "div"
    kind = Div
    types = (*DivisionSpec.types, DType.UINT8, DType.INT8)
    tried: ClassVar[Choices] = {"activation": list(Activation)}
    plain = (DType.UINT8, DType.INT8)


class PowSpec(BroadcastSpec):
    """Words: `b` is the exponent. It is `whole`, or else the base is positive. With `mixed`, it is
    of the type int64.
    """

    whole: bool = False
    mixed: bool = False

    name = "pow"
    kind = Pow
    types = (*FLOATS, *INTEGERS)
    tried: ClassVar[Choices] = {"whole": BOTH, "mixed": BOTH}
    data = (Data.UNIFORM, Data.SPECIAL, Data.TIES, Data.WIDE)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.whole or not self.mixed, "an exponent of int64 is whole")
        require(self.operands is not Operands.TWICE or not self.whole, "one tensor has one kind")

    def require_fit(self, dtype: DType, operator: str) -> None:
        require(self.whole or dtype.is_float, "an integer needs whole=yes")

    def options(self, builder: Builder, place: int) -> Choices:
        if not builder.has_reals:
            exponent = {"reach": 5, "change": functools.partial(_whole, 0), "usual": True}
            own = exponent if place else {"factors": 5}
        elif not place:
            return {"reach": 4, "positive": not self.whole}
        elif self.whole:
            own = {"reach": 5, "change": functools.partial(_whole, -5), "usual": True}
        else:
            own = {"reach": 3, "change": _halves_among, "usual": True}
        return own | ({"dtype": DType.INT64} if self.mixed and place else {})


def _whole(least: int, values: Array) -> Array:
    whole = np.rint(values) if is_float(values.dtype) else values
    return np.where(whole < least, -whole, whole)


def _halves_among(values: Array) -> Array:
    """Kernels have short cuts for 0.5, −0.5, 1, 2 and 3."""
    halves = np.rint(2 * values) / 2
    return np.where(np.abs(values - halves) < 0.15, halves, values)


FloorDivSpec = DivisionSpec.of(
    "floor_div",
    FloorDiv,
    types=(*FLOATS[:2], DType.INT32, DType.INT16, DType.INT8),
    quantizes=False,
)
ModSpec = DivisionSpec.of(
    "mod",
    Mod,
    types=(*DivisionSpec.types, DType.INT16, DType.INT8, DType.UINT8),
    quantizes=False,
    tried={"fmod": BOTH},
)
Atan2Spec = BroadcastSpec.of("atan2", Atan2, types=FLOATS[:1])

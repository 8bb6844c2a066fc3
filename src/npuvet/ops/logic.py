"""Comparisons, logic, operations on bits, and choosing by a flag."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.ops.broadcast import Binary, Broadcast, BroadcastSpec, Operands
from npuvet.ops.fields import Operand
from npuvet.ops.formula import real_range, sure_values
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.rounding import MULTIPLIER_ERROR, TWO_ROUNDINGS
from npuvet.ops.space import BOTH, Choices, Data, Forms, Random
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec, SingleOpSpec, require, take_shape
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, INTEGERS, QUANTIZED, Array, DType, Shape, Tensor, computable


class Comparison(Binary):
    function: ClassVar[np.ufunc]

    jumps = True
    takes_integers = True

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return DType.BOOL

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return (np.asarray(self.function(*(x.numbers() for x in inputs))),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """TFLite's kernel rescales quantized operands to 256ths.

        Integers: 0. Either answer passes where rounding the operands could change it, which for
        quantized ones is to 1/256.
        """
        a, b = inputs
        if a.tensor.is_whole:
            return (Bounds.whole(outputs[0], self.function(sure_values(a), sure_values(b))),)
        (a_low, a_high), (b_low, b_high) = (real_range(x, precision) for x in inputs)
        if a.tensor.is_scaled:
            room = 2 * TWO_ROUNDINGS / 256 + MULTIPLIER_ERROR * (np.abs(a_high) + np.abs(b_high))
            is_same = a.tensor.is_like(b.tensor) & (a_low == b_high) & (a_high == b_low)
            room = np.where(is_same, 0, room)
            a_low, a_high = a_low - room, a_high + room
        meeting = np.clip(a_low, b_low, b_high)
        pairs = ((a_low, b_high), (a_high, b_low), (np.clip(meeting, a_low, a_high), meeting))
        answers = np.array([self.function(*pair) for pair in pairs])
        return (Bounds.whole(outputs[0], answers[0], answers.any(0) != answers.all(0)),)


class Equal(Comparison):
    function = np.equal


class NotEqual(Comparison):
    function = np.not_equal


class Less(Comparison):
    function = np.less


class LessEqual(Comparison):
    function = np.less_equal


class Greater(Comparison):
    function = np.greater


class GreaterEqual(Comparison):
    function = np.greater_equal


class Exact(Op):
    """A function of stored values, element by element, that has one right result."""

    function: ClassVar[np.ufunc]

    elementwise = True

    def result(self, *operands: Array) -> Array:
        return np.asarray(self.function(*operands))

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (np.broadcast_shapes(*inputs),)

    def takes(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        return not any(x.is_scaled for x in (*inputs, *outputs))

    def exact(self, inputs: Sequence[Tensor]) -> tuple[Array, ...]:
        return (self.result(*(computable(x.values) for x in inputs)),)

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0."""
        return (Bounds.whole(outputs[0], self.result(*map(sure_values, inputs))),)


class And(Exact, Binary):
    function = np.logical_and


class Or(Exact, Binary):
    function = np.logical_or


class Xor(Exact, Binary):
    function = np.logical_xor


class Not(Exact):
    function = np.logical_not


class BitwiseAnd(Exact, Binary):
    function = np.bitwise_and


class BitwiseOr(Exact, Binary):
    function = np.bitwise_or


class BitwiseXor(Exact, Binary):
    function = np.bitwise_xor


class BitwiseNot(Exact):
    function = np.invert


class Direction(enum.Enum):
    LEFT = "left"
    RIGHT = "right"


class BitShift(Exact, Binary):
    """A shift that is negative or past the last bit leaves only the sign, as ONNX has it."""

    direction: Direction = Direction.RIGHT

    def result(self, *operands: Array) -> Array:
        x, by = operands
        is_inside = (by >= 0) & (by < 8 * x.dtype.itemsize)
        by = np.where(is_inside, by, 8 * x.dtype.itemsize - 1).astype(x.dtype)
        if self.direction is Direction.LEFT:
            return np.asarray((x << by) * is_inside)
        return np.asarray((x >> by) * (is_inside | (x < 0)))


class IsNan(Exact):
    function = np.isnan

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return DType.BOOL

    def bounds(
        self, inputs: Sequence[Bounds], outputs: Sequence[Tensor], precision: Precision
    ) -> tuple[Bounds, ...]:
        """Integers: 0. Either answer passes where a narrower precision could overflow."""
        (x,) = inputs
        own = x.tensor.dtype.format
        is_open = np.isinf(x.low) & (x.low < x.high)
        if own and own.bits > precision.storage.bits:
            is_open = is_open | (precision.storage.is_far(x.low) & np.isfinite(x.low))
        return (Bounds.whole(outputs[0], self.result(x.low), is_open),)


class IsInf(IsNan):
    detect_negative: bool = True
    detect_positive: bool = True

    def result(self, *operands: Array) -> Array:
        (x,) = operands
        return np.asarray(np.isinf(x) & np.where(x < 0, self.detect_negative, self.detect_positive))


class Where(Passthrough):
    """Takes flags, the values for where they are set, and those for where they are not."""

    elementwise = True
    index_operands = (0,)
    fuses = False

    def output_type(self, inputs: Sequence[Tensor]) -> DType:
        return inputs[1].dtype

    def output_quantization(self, inputs: Sequence[Tensor]) -> Any:
        return inputs[1].quantization

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (np.broadcast_shapes(*inputs),)

    def select(self, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.where(*operands)]


class ComparisonSpec(BroadcastSpec):
    """Operands of one shape share their quantization, so that some of them are equal."""

    types = (*FLOATS, *INTEGERS, DType.INT8, DType.UINT8)
    data = (Data.UNIFORM, Data.SMALL, Data.SPECIAL, Data.TIES)
    plain = (DType.INT8, DType.UINT8)
    tells_apart = True

    def options(self, builder: Builder, place: int) -> Choices:
        if self.kind not in (Equal, NotEqual) or builder.dtype is DType.BOOL:
            return {"reach": 8} if builder.has_reals else {}

        def with_ones(values: Array) -> Array:
            is_one = builder.random.fractions(values.shape) < (0.3 if values.size > 8 else 0.7)
            return np.where(is_one, 1, values)

        return {"change": with_ones} | ({"reach": 8} if builder.has_reals else {})

    @classmethod
    def forms(cls) -> Forms:
        forms = super().forms()
        data = (Data.SMALL, *cls.data) if cls.kind in (Equal, NotEqual) else cls.data
        return forms.but(data=data, scaled_data=())

    @property
    def alike(self) -> bool:
        return self.kind in (Equal, NotEqual) or self.a == self.b


class BitShiftSpec(BroadcastSpec):
    """Words: `b` is the shift, from 0 to one less than the type's bits."""

    direction: Direction = Direction.RIGHT

    name = "bit_shift"
    kind = BitShift
    types = (DType.UINT8, DType.UINT16, DType.INT8, DType.INT16, *INTEGERS)
    quantizes = False
    tried: ClassVar[Choices] = {"direction": list(Direction)}
    data = (Data.UNIFORM, Data.SPECIAL)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.operands is not Operands.TWICE, "the shift is a tensor of its own")

    def options(self, builder: Builder, place: int) -> Choices:
        bits = builder.dtype.bits
        return {"change": lambda values: values % bits, "usual": True} if place else {}


class FlagSpec(OneInputSpec):
    """Its floats are numbers, NaNs and infinities."""

    types = FLOATS

    def build(self, builder: Builder) -> Sequence[Tensor]:
        def mixed(values: Array) -> Array:
            places = builder.random.integers(0, 5, values.shape)
            return np.where(places < 3, np.array([np.nan, np.inf, -np.inf])[places % 3], values)

        return builder.apply(self.op, builder.operand(self.input, change=mixed))

    @classmethod
    def forms(cls) -> Forms:
        own = {field.name: BOTH for field in fields(cls.kind)}
        return super().forms().but(own, data=(Data.UNIFORM, Data.SPECIAL))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(any(vars(self.op).values()) or not vars(self.op), "it must detect something")


class WhereSpec(SingleOpSpec):
    """Words: `condition`, `a` and `b` are shapes, or `scalar`."""

    condition: Operand
    a: Operand
    b: Operand
    constant_b: bool = False

    name = "where"
    kind = Where
    types = (*FLOATS, *INTEGERS, *QUANTIZED[:3], DType.BOOL)

    def __post_init__(self) -> None:
        require(max(map(len, self.input_shapes)) <= 6, "an operand has at most 6 axes")
        super().__post_init__()

    def require_fit(self, dtype: DType, operator: str) -> None:
        is_alike = self.condition == self.a == self.b
        require(operator != "select" or is_alike, "select needs operands of one shape")

    def build(self, builder: Builder) -> Sequence[Tensor]:
        flags, a = builder.operand(self.condition, dtype=DType.BOOL), builder.operand(self.a)
        b = builder.operand(self.b, like=a, constant=self.constant_b)
        return builder.apply(self.op, flags, a, b)

    @classmethod
    def forms(cls) -> Forms:
        kinds = [Broadcast.ALL, Broadcast.ALL, *list(Broadcast)[1:]]
        return OneInputSpec.forms().but(
            {"flags": kinds, "values": kinds, "constant_b": BOTH},
            data=(Data.UNIFORM, Data.SPECIAL),
            operators=["select"],
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        shape, _ = take_shape(random, choices)
        a, b = random.shuffled(choices.pop("values").shapes(shape))
        return cls(condition=choices.pop("flags").shapes(shape)[1], a=a, b=b, **choices)


_FLAGS: Choices = {"types": (DType.BOOL,)}
_BITS: Choices = {"types": (*INTEGERS, *QUANTIZED), "quantizes": False}
_TWO_OF_BITS: Choices = {**_BITS, "data": (Data.UNIFORM, Data.SPECIAL)}
_WITH_FLAGS = (*ComparisonSpec.types, DType.BOOL)

EqualSpec = ComparisonSpec.of("equal", Equal, types=_WITH_FLAGS)
NotEqualSpec = ComparisonSpec.of("not_equal", NotEqual, types=_WITH_FLAGS)
LessSpec = ComparisonSpec.of("less", Less)
LessEqualSpec = ComparisonSpec.of("less_equal", LessEqual)
GreaterSpec = ComparisonSpec.of("greater", Greater)
GreaterEqualSpec = ComparisonSpec.of("greater_equal", GreaterEqual)
LogicalAndSpec = BroadcastSpec.of("logical_and", And, **_FLAGS)
LogicalOrSpec = BroadcastSpec.of("logical_or", Or, **_FLAGS)
LogicalXorSpec = BroadcastSpec.of("logical_xor", Xor, tells_apart=True, **_FLAGS)
LogicalNotSpec = OneInputSpec.of("logical_not", Not, **_FLAGS)
BitwiseAndSpec = BroadcastSpec.of("bitwise_and", BitwiseAnd, **_TWO_OF_BITS)
BitwiseOrSpec = BroadcastSpec.of("bitwise_or", BitwiseOr, **_TWO_OF_BITS)
BitwiseXorSpec = BroadcastSpec.of("bitwise_xor", BitwiseXor, tells_apart=True, **_TWO_OF_BITS)
BitwiseNotSpec = OneInputSpec.of("bitwise_not", BitwiseNot, **_BITS)
IsNanSpec = FlagSpec.of("is_nan", IsNan)
IsInfSpec = FlagSpec.of("is_inf", IsInf)

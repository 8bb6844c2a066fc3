"""The cases of the functions of one value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from npuvet.graph import Op
from npuvet.ops import unary
from npuvet.ops.activation import Activation
from npuvet.ops.layer import Builder, OneInputLayer
from npuvet.ops.space import Choices, Data, Space
from npuvet.tensor import Tensor


@dataclass(frozen=True, kw_only=True)
class UnaryLayer(OneInputLayer):
    """`reach` is about the largest real input."""

    reach: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reach <= 0:
            raise ValueError("reach must be above 0")

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, builder.operand(self.input, reach=self.reach))

    @classmethod
    def own_attributes(cls) -> Choices:
        return {"reach": [1.0, 4.0, 12.0]}

    @classmethod
    def space(cls) -> Space:
        # Each of these shapes has room for all 256 values.
        shapes = [(256,), (1, 5, 7, 9), (2, 3, 3, 16), (3, 89), (1, 17, 16)]
        return Space(
            attributes=cls.own_attributes(),
            data=[Data.EVERY],
            sizes={"input": shapes},
            pinned=[{"input": shape} for shape in [(1, 7), (1, 3, 3, 3), (1, 33, 31, 5)]],
            network={"input": [(1, 112, 112, 32), (1, 14, 14, 672), (1, 197, 1536), (8, 1000)]},
        )


@dataclass(frozen=True, kw_only=True)
class ReluLayer(UnaryLayer):
    name: ClassVar[str] = "relu"

    @property
    def op(self) -> Op:
        return unary.Clamp(activation=Activation.RELU)


@dataclass(frozen=True, kw_only=True)
class Relu6Layer(UnaryLayer):
    name: ClassVar[str] = "relu6"

    @property
    def op(self) -> Op:
        return unary.Clamp(activation=Activation.RELU6)


@dataclass(frozen=True, kw_only=True)
class LeakyReluLayer(UnaryLayer):
    alpha: float = 0.1

    name: ClassVar[str] = "leaky_relu"

    @property
    def op(self) -> Op:
        return unary.LeakyRelu(alpha=self.alpha)

    @classmethod
    def own_attributes(cls) -> Choices:
        return {"alpha": [0.01, 0.1, 0.25, 1.5]}


@dataclass(frozen=True, kw_only=True)
class LogisticLayer(UnaryLayer):
    name: ClassVar[str] = "logistic"

    @property
    def op(self) -> Op:
        return unary.Logistic()


@dataclass(frozen=True, kw_only=True)
class TanhLayer(UnaryLayer):
    name: ClassVar[str] = "tanh"

    @property
    def op(self) -> Op:
        return unary.Tanh()


@dataclass(frozen=True, kw_only=True)
class HardSwishLayer(UnaryLayer):
    name: ClassVar[str] = "hard_swish"

    @property
    def op(self) -> Op:
        return unary.HardSwish()


@dataclass(frozen=True, kw_only=True)
class GeluLayer(UnaryLayer):
    approximate: bool = False

    name: ClassVar[str] = "gelu"

    @property
    def op(self) -> Op:
        return unary.Gelu(approximate=self.approximate)

    @classmethod
    def own_attributes(cls) -> Choices:
        return {**super().own_attributes(), "approximate": [False, True]}


@dataclass(frozen=True, kw_only=True)
class RsqrtLayer(UnaryLayer):
    name: ClassVar[str] = "rsqrt"

    @property
    def op(self) -> Op:
        return unary.Rsqrt()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, builder.operand(self.input, reach=self.reach, positive=True))

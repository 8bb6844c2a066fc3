"""Activations that are built on an exp, and those that gate one operand by another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuvet.ops.curves import CURVE_ROUNDINGS, Curve, Gelu
from npuvet.ops.estimate import DIVISION, Estimate
from npuvet.ops.space import BOTH, Data, Forms
from npuvet.ops.spec import Builder
from npuvet.ops.staged import Staged
from npuvet.ops.unary import FLOATS_AND_INT8, UnarySpec, single
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, Array, Tensor


class Elu(Curve):
    alpha: float = 1.0

    turns = (0,)

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        return np.where(x > 0, x, single(self.alpha) * np.expm1(np.minimum(x, 0)))

    def curvature(self, x: Array, spacing: float) -> Array:
        """Unless alpha is 1, there is a corner at 0."""
        corner = 2 * abs(1 - self.alpha) / spacing * (np.abs(x) <= spacing)
        return np.asarray(abs(self.alpha) + corner)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 8ε of alpha, as for exp(x) − 1, and ε of the result."""
        return np.asarray((CURVE_ROUNDINGS * abs(self.alpha) + result) * precision.storage.epsilon)


class Selu(Elu):
    alpha: float = 1.6733
    gamma: float = 1.0507

    def value(self, *operands: Array) -> Array:
        return single(self.gamma) * super().value(*operands)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: gamma times that of elu, and ε of the result."""
        own = abs(self.gamma) * super().float_error(sizes, result, precision)
        return np.asarray(own + result * precision.storage.epsilon)


class Celu(Elu):
    def value(self, *operands: Array) -> Array:
        (x,), alpha = operands, single(self.alpha)
        return np.asarray(np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0))


class Softplus(Curve):
    def value(self, *operands: Array) -> Array:
        return np.asarray(np.logaddexp(operands[0], 0))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 8ε of 1 or of the input, as for log(1 + exp(x)) and x + log(1 + exp(−x))."""
        return np.asarray(CURVE_ROUNDINGS * precision.storage.epsilon * np.maximum(sizes[0], 1))


class Softsign(Curve):
    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0] / (1 + np.abs(operands[0])))

    def curvature(self, x: Array, spacing: float) -> float:
        return 2

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 3.5ε of the result, for a sum and a division, whose reciprocal may be flushed."""
        storage = precision.storage
        return np.asarray(
            result * ((1 + DIVISION) * storage.epsilon + (sizes[0] >= 1 / storage.tiny))
        )


class Mish(Curve):
    turns = (-1.19242,)

    def value(self, *operands: Array) -> Array:
        return np.asarray(operands[0] * np.tanh(np.logaddexp(operands[0], 0)))


class Silu(Curve):
    """x times the logistic of alpha x, which is also called swish."""

    alpha: float = 1.0

    def value(self, *operands: Array) -> Array:
        (x,) = operands
        return np.asarray(x / (1 + np.exp(-single(self.alpha) * x)))

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        turn = np.clip(-1.27846454 / (self.alpha or 1), lows[0], highs[0])
        values = [self.value(x) for x in (*lows, *highs, turn)]
        return np.minimum.reduce(values), np.maximum.reduce(values)

    def curvature(self, x: Array, spacing: float) -> float:
        return abs(self.alpha) / 2


class BiasGelu(Staged):
    approximate: bool = False

    def steps(self, x: Estimate, bias: Estimate | None = None) -> Sequence[Estimate]:
        return [(x if bias is None else x + bias).through(Gelu(approximate=self.approximate))]


class SwiGlu(Staged):
    alpha: float = 1.0

    elementwise = True

    def steps(self, gate: Estimate, x: Estimate) -> Sequence[Estimate]:
        return [gate.through(Silu(alpha=self.alpha)) * x]


class GeGlu(Staged):
    approximate: bool = False

    elementwise = True

    def steps(self, gate: Estimate, x: Estimate) -> Sequence[Estimate]:
        return [gate.through(Gelu(approximate=self.approximate)) * x]


class BiasGeluSpec(UnarySpec):
    """Words: the bias has a value for each place of the last axis."""

    approximate: bool = False
    bias: bool = True

    name = "bias_gelu"
    kind = BiasGelu
    types = FLOATS[:2]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        x = builder.operand(self.input, reach=self.reach)
        bias = [builder.operand(self.input[-1:], reach=1, constant=True, usual=True)] * self.bias
        return builder.apply(self.op, x, *bias)

    @classmethod
    def forms(cls) -> Forms:
        attributes = {"approximate": BOTH, "bias": BOTH}
        return super().forms().but(attributes, data=(Data.EVERY, Data.WIDE), has_constants=True)


class GatedSpec(UnarySpec):
    """Words: the gate and the value both have the shape `input`."""

    types = FLOATS

    def build(self, builder: Builder) -> Sequence[Tensor]:
        gate = builder.operand(self.input, reach=self.reach)
        return builder.apply(self.op, gate, builder.operand(self.input, reach=2, usual=True))


EluSpec = UnarySpec.of("elu", Elu, types=FLOATS_AND_INT8, tried={"alpha": [1.0, 0.5, 2.0]})
SeluSpec = UnarySpec.of(
    "selu", Selu, types=FLOATS, tried={"alpha": [1.6733, 0.5], "gamma": [1.0507, 3.0]}
)
CeluSpec = UnarySpec.of("celu", Celu, types=FLOATS[:2], tried={"alpha": [1.0, 0.5, 2.0]})
SoftplusSpec = UnarySpec.of("softplus", Softplus, types=FLOATS_AND_INT8, reaches=[4.0, 12.0, 100.0])
SoftsignSpec = UnarySpec.of("softsign", Softsign, types=FLOATS)
MishSpec = UnarySpec.of("mish", Mish, types=FLOATS_AND_INT8, reaches=[4.0, 12.0, 100.0])
SiluSpec = UnarySpec.of(
    "silu",
    Silu,
    types=FLOATS_AND_INT8,
    tried={"alpha": [1.0, 1.702]},
    reaches=[4.0, 12.0, 100.0],
    operators=["com.microsoft.quickgelu"],
)
SwigluSpec = GatedSpec.of("swiglu", SwiGlu, tried={"alpha": [1.0, 1.702]})
GegluSpec = GatedSpec.of("geglu", GeGlu, tried={"approximate": BOTH})

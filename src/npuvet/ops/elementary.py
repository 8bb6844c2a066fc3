"""Roots, exponentials, logarithms and trigonometry.

Their allowances are those of OpenCL's full profile. Vulkan's are added where a GPU builds the
function from an exp or a log.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from npuvet.ops.curves import CURVE_ROUNDINGS, Curve, Logistic, erf
from npuvet.ops.estimate import DIVISION
from npuvet.ops.formula import finite
from npuvet.ops.unary import FLOATS_AND_INT8, SIGNED, UnarySpec
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, Array

_PAST_EXP = 750  # from here on, an exp is 0 or infinite in every type


class Elementary(Curve):
    function: ClassVar[np.ufunc]
    units: ClassVar[float]

    def value(self, *operands: Array) -> Array:
        return np.asarray(self.function(operands[0]))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: {units}ε of the result."""
        return result * (self.units * precision.storage.epsilon)


class Sqrt(Elementary):
    function, units, least = np.sqrt, 3, 0
    approximates = False

    def curvature(self, x: Array, spacing: float) -> Array:
        """Next to 0, no more than would take a line past its own two entries."""
        start = np.maximum(x - spacing, spacing / 128)
        return np.asarray(np.minimum(0.25 * start**-1.5, 8 * np.sqrt(2 * spacing) / spacing**2))


class Reciprocal(Elementary):
    function, units = np.reciprocal, DIVISION
    approximates = False

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        has_pole = np.signbit(lows[0]) != np.signbit(highs[0])
        return np.where(has_pole, np.nan, 1 / highs[0]), np.asarray(1 / lows[0])


class Exp(Elementary):
    function: ClassVar[np.ufunc] = np.exp

    def value(self, *operands: Array) -> Array:
        return finite(super().value(*operands), *operands)

    def curvature(self, x: Array, spacing: float) -> Array:
        return np.asarray(np.exp(x + spacing))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: (3 + 2|x|)ε of the result, and the least normal number."""
        units = 3 + 2 * np.minimum(sizes[0], _PAST_EXP)
        return np.asarray(result * units * precision.storage.epsilon + precision.storage.tiny)


class Expm1(Exp):
    function = np.expm1


class Log(Elementary):
    function, least = np.log, 2.0**-126

    def curvature(self, x: Array, spacing: float) -> Array:
        start = np.maximum(x - spacing, spacing / 128)
        return np.asarray(np.minimum(start**-2.0, 8 * np.log((x + spacing) / start) / spacing**2))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 3ε of the result, and between 0.5 and 2 another 4ε, absolute."""
        return np.asarray((3 * result + 4 * (result < math.log(2))) * precision.storage.epsilon)


class Log1p(Elementary):
    function, units = np.log1p, 3


class Sin(Elementary):
    function: ClassVar[np.ufunc] = np.sin

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        """Its slope is at most 1."""
        middle, radius = self.value((lows[0] + highs[0]) / 2), (highs[0] - lows[0]) / 2
        return np.maximum(middle - radius, -1), np.minimum(middle + radius, 1)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 4ε of the result, and ε of the input, which is rounded as it is reduced."""
        epsilon = precision.storage.epsilon
        return np.asarray(4 * epsilon * result + np.minimum(epsilon * sizes[0], 2))


class Cos(Sin):
    function = np.cos


class Tan(Elementary):
    function = np.tan

    def extremes(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        low, high = self.value(*lows), self.value(*highs)
        return np.where((low > high) | (highs[0] - lows[0] >= math.pi), np.nan, low), high

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: those of a sine and a cosine, and their quotient's. Next to a pole, any."""
        epsilon = precision.storage.epsilon
        turned = epsilon * sizes[0]
        error = (8 + DIVISION) * epsilon * result + 2 * turned * (1 + result**2)
        return np.where(turned * (1 + result) < 0.25, error, np.inf)


class Asin(Elementary):
    function: ClassVar[np.ufunc] = np.arcsin

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: 8ε of 1 or of the result, as for a few operations on terms of that size."""
        return np.asarray(CURVE_ROUNDINGS * precision.storage.epsilon * np.maximum(result, 1))


class Acos(Asin):
    function = np.arccos


class Atan(Elementary):
    function, units = np.arctan, 5


class Sinh(Exp):
    function: ClassVar[np.ufunc] = np.sinh

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: those of two exps, which are added or taken from each other."""
        return super().float_error(sizes, result + 1, precision)


class Cosh(Sinh):
    function, turns = np.cosh, (0,)


class Asinh(Asin):
    function = np.arcsinh


class Atanh(Asin):
    function = np.arctanh


class Acosh(Asin):
    function = np.arccosh

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: as asinh, and next to 1 the effect of rounding x² before 1 is taken off."""
        epsilon = precision.storage.epsilon
        near_one = np.minimum(epsilon / np.tanh(result), math.sqrt(2 * epsilon))
        return np.asarray(super().float_error(sizes, result, precision) + near_one)


class Erf(Curve):
    def value(self, *operands: Array) -> Array:
        return erf(operands[0])

    float_error = Logistic.float_error


_TABLED = (*FLOATS, *SIGNED)
_UNIT = {"types": FLOATS, "reaches": [1.0]}

SqrtSpec = UnarySpec.of("sqrt", Sqrt, types=_TABLED, positive=True)
ReciprocalSpec = UnarySpec.of("reciprocal", Reciprocal, types=FLOATS)
ExpSpec = UnarySpec.of("exp", Exp, types=_TABLED, reaches=[1.0, 4.0, 10.0])
Expm1Spec = UnarySpec.of("expm1", Expm1, types=FLOATS, reaches=[0.001, 4.0])
LogSpec = UnarySpec.of("log", Log, types=_TABLED, positive=True)
Log1PSpec = UnarySpec.of("log1p", Log1p, types=FLOATS, reaches=[0.001, 1.0])
SinSpec = UnarySpec.of("sin", Sin, types=FLOATS_AND_INT8, reaches=[1.0, 4.0, 100.0])
CosSpec = UnarySpec.of("cos", Cos, types=FLOATS_AND_INT8, reaches=[1.0, 4.0, 100.0])
TanSpec = UnarySpec.of("tan", Tan, types=FLOATS)
AsinSpec = UnarySpec.of("asin", Asin, **_UNIT)
AcosSpec = UnarySpec.of("acos", Acos, **_UNIT)
AtanSpec = UnarySpec.of("atan", Atan, types=FLOATS)
SinhSpec = UnarySpec.of("sinh", Sinh, types=FLOATS)
CoshSpec = UnarySpec.of("cosh", Cosh, types=FLOATS)
AsinhSpec = UnarySpec.of("asinh", Asinh, types=FLOATS)
AcoshSpec = UnarySpec.of("acosh", Acosh, types=FLOATS, reaches=[4.0, 12.0], positive=True)
AtanhSpec = UnarySpec.of("atanh", Atanh, **_UNIT)
ErfSpec = UnarySpec.of("erf", Erf, types=FLOATS_AND_INT8)

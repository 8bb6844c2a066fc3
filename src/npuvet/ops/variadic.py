"""The sum, mean, maximum and minimum of any number of operands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuvet.ops.binary import Maximum, Minimum
from npuvet.ops.formula import Formula
from npuvet.ops.rounding import sum_error
from npuvet.ops.space import BOTH, Data, Forms
from npuvet.ops.spec import Builder, OneInputSpec, require
from npuvet.precision import Precision
from npuvet.tensor import FLOATS, INTEGERS, Array, DType, Shape, Tensor

MOST_OPERANDS = 300


class AddN(Formula):
    elementwise = True
    clamps = True
    rises = True
    takes_integers = True

    def value(self, *operands: Array) -> Array:
        return np.asarray(sum(operands[1:], operands[0]))

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of a sum, each of whose partial sums may be stored."""
        magnitude = AddN.value(self, *sizes)
        stored = (len(sizes) - 1) * precision.storage.rounding_error(magnitude)
        return np.asarray(np.maximum(sum_error(len(sizes) - 1, magnitude, precision), stored))

    def terms(self, inputs: Sequence[Shape]) -> int:
        return len(inputs)


class MeanN(AddN):
    takes_integers = False

    def value(self, *operands: Array) -> Array:
        return super().value(*operands) / len(operands)

    def float_error(self, sizes: Sequence[Array], result: Array, precision: Precision) -> Array:
        """Floats: that of add_n, and 2ε of the result for a reciprocal and a product."""
        summed = super().float_error(sizes, result, precision) / len(sizes)
        return np.asarray(summed + 2 * precision.storage.rounding_error(result))


class MaximumN(Maximum):
    pass


class MinimumN(Minimum):
    pass


class VariadicSpec(OneInputSpec):
    """Words: it has `count` operands. With `broadcast`, every other one has only the last axis.
    With `twice`, the last is the first again.
    """

    count: int = 3
    broadcast: bool = False
    twice: bool = False

    def __post_init__(self) -> None:
        require(self.count <= MOST_OPERANDS, f"it has at most {MOST_OPERANDS} operands")
        super().__post_init__()

    @property
    def terms(self) -> int:
        return self.count

    @property
    def footprint(self) -> int:
        return super().footprint * self.count

    def build(self, builder: Builder) -> Sequence[Tensor]:
        shapes = [
            self.input[-1:] if self.broadcast and n % 2 else self.input for n in range(self.count)
        ]
        is_repeated = self.twice and self.count > 1
        operands = [
            builder.operand(x, terms=self.count) for x in shapes[: self.count - is_repeated]
        ]
        return builder.apply(self.op, *operands, *operands[:1] * is_repeated)

    @classmethod
    def forms(cls) -> Forms:
        return (
            super()
            .forms()
            .but(
                {"broadcast": BOTH, "twice": BOTH},
                depth={"length": 1025, "other": 17, "count": 65},
                data=(Data.UNIFORM, Data.SPECIAL),
            )
        )


AddNSpec = VariadicSpec.of("add_n", AddN, types=(*FLOATS, DType.INT32))
MeanNSpec = VariadicSpec.of("mean_n", MeanN, types=FLOATS)
MaximumNSpec = VariadicSpec.of("maximum_n", MaximumN, types=(*FLOATS[:2], *INTEGERS))
MinimumNSpec = VariadicSpec.of("minimum_n", MinimumN, types=(*FLOATS[:2], *INTEGERS))

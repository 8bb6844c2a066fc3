"""Products of stacks of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.graph import Node
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import Operand
from npuvet.ops.space import BOTH, VOCABULARY, Choices, Data, Forms, Random, Space, grid
from npuvet.ops.spec import Builder, OpSpec, SingleOpSpec, require
from npuvet.ops.summation import Summation
from npuvet.tensor import INTEGERS, REALS, Array, DType, Shape, Tensor


class BatchMatMul(DotProduct):
    """The axes before the last two broadcast. Both operands may be live.

    A vector is a row if it comes first, and otherwise a column. The output has no axis for it.
    """

    transpose_a: bool = False
    transpose_b: bool = False

    scales_by_channel = False
    takes_integers = True
    channel_axis = -1

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        return (product_shape(inputs[0], inputs[1], self.transpose_a, self.transpose_b),)

    def terms(self, inputs: Sequence[Shape]) -> int:
        return inputs[0][-2 if self.transpose_a else -1]

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        a = x.swapaxes(-1, -2) if self.transpose_a else x
        b = weights.swapaxes(-1, -2) if self.transpose_b else weights
        dtype = summation.dtype if a.shape[-1] <= summation.piece else np.float64
        return np.asarray(a.astype(dtype) @ b.astype(dtype), np.float64)


def product_shape(
    a: Shape, b: Shape, transpose_a: bool = False, transpose_b: bool = False
) -> Shape:
    *rows, depth = a[:-3:-1] if transpose_a else a[-2:]
    other_depth, *columns = b[:-3:-1] if transpose_b else b[-2:]
    if depth != other_depth:
        raise ValueError("the inner sizes of a and b differ")
    return (*np.broadcast_shapes(a[:-2], b[:-2]), *rows, *columns)


# The axes before the last two, of each operand. None stands for a vector.
STACKS = (
    ((), ()),
    ((2,), (2,)),
    ((2, 3), (2, 3)),
    ((3,), ()),
    ((), (2,)),
    ((2, 1), (3,)),
    ((2, 1, 2, 1), (1, 2, 1, 2)),
    (None, (2,)),
    ((2,), None),
    (None, None),
)
PRODUCT_DEPTH = {"depth": 4099, "columns": VOCABULARY, "rows": 129}


def take_matrices(choices: Choices) -> None:
    """Turns `stacks`, `rows`, `depth` and `columns` into the shapes `a` and `b`."""
    (stack_a, stack_b), rows, depth, columns = map(
        choices.pop, ("stacks", "rows", "depth", "columns")
    )
    a = (depth, rows) if choices.get("transpose_a") else (rows, depth)
    b = (columns, depth) if choices.get("transpose_b") else (depth, columns)
    choices["a"] = (depth,) if stack_a is None else (*stack_a, *a)
    choices["b"] = (depth,) if stack_b is None else (*stack_b, *b)


class BatchMatMulSpec(SingleOpSpec):
    """Words: with `twice`, `a` is both operands."""

    a: Operand
    b: Operand
    transpose_a: bool = False
    transpose_b: bool = False
    constant_b: bool = False
    twice: bool = False

    name = "batch_matmul"
    kind = BatchMatMul
    types = (*REALS, *INTEGERS)

    def __post_init__(self) -> None:
        for shape, is_turned in ((self.a, self.transpose_a), (self.b, self.transpose_b)):
            require(
                1 + is_turned <= len(shape) <= 6, "a and b need 1 to 6 axes, or 2 to be transposed"
            )
        require(
            not self.twice or (self.a == self.b and not self.constant_b),
            "twice needs a live a and b of one shape",
        )
        if self.terms > 1 << 15:
            raise ValueError("a sum of more than 32,768 terms could overflow int32")
        self.require_limits(self.b)

    @property
    def terms(self) -> int:
        return int(self.op.terms(self.input_shapes))

    def build(self, builder: Builder) -> Sequence[Tensor]:
        # Plain integers keep their sums within the 53 bits in which those are computed.
        own: Choices = {} if builder.has_reals else {"factors": 3 if builder.dtype.bits > 32 else 2}
        a = builder.operand(self.a, terms=self.terms, **own)
        own.update({} if builder.has_reals else {"terms": self.terms})
        b = a if self.twice else builder.operand(self.b, constant=self.constant_b, **own)
        return builder.apply(self.op, a, b)

    def require_fit(self, dtype: DType, operator: str) -> None:
        is_turned = self.transpose_a or (self.transpose_b and not self.constant_b)
        require(not (operator and is_turned), "that operator cannot transpose")

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes={"stacks": STACKS, "constant_b": BOTH},
            varied={
                "transpose_a": (False, *BOTH),
                "transpose_b": BOTH,
                "twice": (False,) * 7 + (True,),
            },
            depth=PRODUCT_DEPTH,
            data=(Data.UNIFORM, Data.SMALL),
            operators=["qlinearmatmul"],
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        if choices["twice"]:
            choices.update(transpose_a=False, transpose_b=True)
        take_matrices(choices)
        return cls(**choices | {"b": choices["a" if choices["twice"] else "b"]})

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        return {"constant_b": is_constant[1]}

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        take_matrices(choices)
        return cls(**choices)

    @classmethod
    def space(cls) -> Space:
        both, small = [False, True], [1, 2, 3, 4, 5, 7, 8, 16]
        return Space(
            attributes={
                "stacks": [((2,), (2,)), ((2, 3), (2, 3)), ((3,), ()), ((2, 1), (3,))],
                "transpose_a": both,
                "transpose_b": both,
                "constant_b": both,
            },
            data=[Data.UNIFORM, Data.OFFSET, Data.SMALL],
            sizes={"rows": small, "depth": small, "columns": small},
            pinned=[
                *grid(depth=[17, 31, 64, 65, 257]),
                *grid(rows=[17, 65]),
                *grid(columns=[17, 33, 130]),
                {"stacks": ((), ())},
            ],
            network={"rows": [49, 128, 197], "depth": [32, 64, 197], "columns": [32, 64, 197]},
        )

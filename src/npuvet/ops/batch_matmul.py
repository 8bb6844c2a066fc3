"""Products of stacks of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.graph import Node
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.fields import Operand
from npuvet.ops.space import Choices, Data, Space, grid
from npuvet.ops.spec import Builder, OpSpec, SingleOpSpec
from npuvet.ops.summation import Summation
from npuvet.tensor import Array, Shape, Tensor


class BatchMatMul(DotProduct):
    """The axes before the last two broadcast. Both operands may be live."""

    transpose_a: bool = False
    transpose_b: bool = False

    scales_by_channel = False

    def shapes(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        a, b = inputs
        rows, depth = a[:-3:-1] if self.transpose_a else a[-2:]
        other_depth, columns = b[:-3:-1] if self.transpose_b else b[-2:]
        if depth != other_depth:
            raise ValueError("the inner sizes of a and b differ")
        return ((*np.broadcast_shapes(a[:-2], b[:-2]), rows, columns),)

    def terms(self, inputs: Sequence[Shape]) -> int:
        return inputs[0][-2 if self.transpose_a else -1]

    def contract(self, x: Array, weights: Array, summation: Summation) -> Array:
        a = x.swapaxes(-1, -2) if self.transpose_a else x
        b = weights.swapaxes(-1, -2) if self.transpose_b else weights
        dtype = summation.dtype if a.shape[-1] <= summation.piece else np.float64
        return np.asarray(a.astype(dtype) @ b.astype(dtype), np.float64)


class BatchMatMulSpec(SingleOpSpec):
    a: Operand
    b: Operand
    transpose_a: bool = False
    transpose_b: bool = False
    constant_b: bool = False

    name = "batch_matmul"
    kind = BatchMatMul

    def __post_init__(self) -> None:
        if not all(2 <= len(shape) <= 5 for shape in (self.a, self.b)):
            raise ValueError("a and b need 2 to 5 axes")
        if self.terms > 1 << 15:
            raise ValueError("a sum of more than 32,768 terms could overflow int32")
        self.require_limits(self.b)

    @property
    def terms(self) -> int:
        return int(self.op.terms(self.input_shapes))

    def build(self, builder: Builder) -> Sequence[Tensor]:
        a = builder.operand(self.a, terms=self.terms)
        return builder.apply(self.op, a, builder.operand(self.b, constant=self.constant_b))

    @classmethod
    def fields_from(cls, node: Node, is_constant: Sequence[bool]) -> Choices:
        return {"constant_b": is_constant[1]}

    @classmethod
    def chosen(cls, **choices: Any) -> OpSpec:
        (stack_a, stack_b), rows, depth, columns = map(
            choices.pop, ("stacks", "rows", "depth", "columns")
        )
        a = (depth, rows) if choices["transpose_a"] else (rows, depth)
        b = (columns, depth) if choices["transpose_b"] else (depth, columns)
        return cls(a=(*stack_a, *a), b=(*stack_b, *b), **choices)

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

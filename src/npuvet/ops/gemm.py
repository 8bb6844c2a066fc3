"""Scaled products of matrices, and sums of products along any axes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npuvet.graph import Op
from npuvet.ops.batch_matmul import PRODUCT_DEPTH, STACKS, product_shape, take_matrices
from npuvet.ops.broadcast import Broadcast
from npuvet.ops.estimate import Estimate, contracted
from npuvet.ops.fields import Operand
from npuvet.ops.space import BOTH, Forms, Random
from npuvet.ops.spec import Builder, OpSpec, SingleOpSpec, require, vagueness
from npuvet.ops.staged import Staged
from npuvet.ops.unary import single
from npuvet.tensor import FLOATS, DType, Shape, Tensor


class Gemm(Staged):
    """alpha × a × b + beta × c. The axes before the last two broadcast."""

    alpha: float = 1.0
    beta: float = 1.0
    transpose_a: bool = False
    transpose_b: bool = False

    def steps(self, a: Estimate, b: Estimate, c: Estimate | None = None) -> Sequence[Estimate]:
        """Alpha may scale an operand first, and the sum may start from c."""
        a, b = (
            x.moved(lambda x: x.swapaxes(-1, -2)) if turns else x
            for x, turns in ((a, self.transpose_a), (b, self.transpose_b))
        )
        scaled = a * single(self.alpha)
        if c is None or not self.beta:
            return [(scaled @ b).or_as(lambda: (a @ b) * single(self.alpha))]
        first = c * single(self.beta)
        return [(scaled @ b + first).widened(lambda _: first.in_a_sum(a.shape[-1]))]

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        return [product_shape(operands[0], operands[1], self.transpose_a, self.transpose_b)]

    def terms(self, inputs: Sequence[Shape]) -> int:
        return inputs[0][-2 if self.transpose_a else -1]


class FusedMatMul(Gemm):
    pass


class Einsum(Staged):
    equation: str

    def steps(self, *operands: Estimate) -> Sequence[Estimate]:
        return [
            contracted(
                functools.partial(np.einsum, self.equation, optimize=len(operands) > 1), operands
            )
        ]

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        hollow = [np.broadcast_to(np.float32(0), shape) for shape in operands]
        return [np.shape(np.einsum(self.equation, *hollow, optimize=len(operands) > 1))]


class FusedMatMulSpec(SingleOpSpec):
    a: Operand
    b: Operand
    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    constant_b: bool = False

    name = "fused_matmul"
    kind: ClassVar[type[Op]] = FusedMatMul
    types = FLOATS[:2]

    def __post_init__(self) -> None:
        require(all(2 <= len(x) <= 6 for x in (self.a, self.b)), "a and b need 2 to 6 axes")
        super().__post_init__()

    @property
    def terms(self) -> int:
        return int(self.op.terms(self.input_shapes))

    def can_fail(self, dtype: DType) -> bool:
        return vagueness(self.terms, dtype) < 2

    def factors(self, builder: Builder) -> list[Tensor]:
        a = builder.operand(self.a, terms=self.terms, reach=2)
        return [a, builder.operand(self.b, reach=1, constant=self.constant_b, usual=True)]

    def build(self, builder: Builder) -> Sequence[Tensor]:
        return builder.apply(self.op, *self.factors(builder))

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes={"transpose_a": BOTH, "transpose_b": BOTH, "alpha": (1.0, 0.125, -1.5)},
            varied={"stacks": STACKS[:7], "constant_b": BOTH},
            depth=PRODUCT_DEPTH,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        take_matrices(choices)
        return cls(**choices)


class GemmSpec(FusedMatMulSpec):
    """Words: `c` is a shape, or `scalar`, and counts only with `bias`."""

    c: Operand = ()
    bias: bool = False
    beta: float = 1.0

    name = "gemm"
    kind = Gemm
    types = FLOATS

    def __post_init__(self) -> None:
        require(len(self.a) == len(self.b) == 2, "a and b are matrices")
        require(
            np.broadcast_shapes(self.c, self.output) == self.output,
            "c must broadcast to the product",
        )
        require(self.bias or not self.c, "c needs bias=yes")
        super().__post_init__()

    def build(self, builder: Builder) -> Sequence[Tensor]:
        factors, reach = self.factors(builder), math.sqrt(min(self.terms, 16))
        bias = [
            builder.operand(self.c, reach=reach, constant=self.constant_b, usual=True)
            for _ in range(self.bias)
        ]
        return builder.apply(self.op, *factors, *bias)

    @classmethod
    def forms(cls) -> Forms:
        own = {"beta": (1.0, 0.0, -0.5), "c": (None, *list(Broadcast)[:4])}
        return super().forms().but(own, varied={"stacks": STACKS[:1], "constant_b": BOTH})

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        if kept := choices.pop("c"):
            choices.update(bias=True, c=kept.shapes((choices["rows"], choices["columns"]))[1])
        return super().drawn(random, **choices)


_EQUATIONS = (
    "ij.jk-ik",
    "bij.bjk-bik",
    "bhid.bhjd-bhij",
    "bihd.bjhd-bhij",
    "_ij._jk-_ik",
    "ij.kj-ki",
    "i.j-ij",
    "ij.ij-i",
    "ij.j",
    "ij.jk.kb-ib",
    "bij-ji",
    "ij-i",
    "bii-bi",
)


class EinsumSpec(SingleOpSpec):
    """Words: in the `equation`, a dot stands for a comma, a dash for the arrow, and an underscore
    for two axes under an ellipsis. `sizes` are those of its letters, in the alphabet's order.
    """

    equation: str
    sizes: Operand

    name = "einsum"
    kind = Einsum
    types = FLOATS[:2]

    def __post_init__(self) -> None:
        is_valid = re.fullmatch(r"_?[a-z]{1,6}(\._?[a-z]{1,6}){0,2}(-_?[a-z]{0,6})?", self.equation)
        require(is_valid, "the equation is such as ij.jk-ik")
        require(len(self._letters) == len(self.sizes), "it needs a size for each letter")
        require(math.prod(self.sizes) <= 1 << 30, "it has too many products")
        super().__post_init__()

    @property
    def _letters(self) -> list[str]:
        return sorted(set(filter(str.isalpha, self.equation)))

    @cached_property
    def op(self) -> Op:
        return Einsum(
            equation=self.equation.replace(".", ",").replace("-", "->").replace("_", "...")
        )

    @property
    def input_shapes(self) -> list[Shape]:
        sizes = {name: (size,) for name, size in zip(self._letters, self.sizes, strict=True)}
        terms = self.equation.partition("-")[0].split(".")
        return [sum((sizes.get(name, (2, 1)) for name in term), ()) for term in terms]

    @property
    def operand_shapes(self) -> dict[str, Shape]:
        return dict(zip("abc", self.input_shapes, strict=False))

    @property
    def terms(self) -> int:
        return max(math.prod(self.sizes) // math.prod(self.output), 1)

    def build(self, builder: Builder) -> Sequence[Tensor]:
        first, *others = self.input_shapes
        x = builder.operand(first, terms=self.terms, reach=2)
        return builder.apply(self.op, x, *(builder.operand(shape, reach=1) for shape in others))

    @classmethod
    def forms(cls) -> Forms:
        return Forms(attributes={"equation": _EQUATIONS}, depth={"i": 129, "j": 257, "k": 129})

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        letters = sorted(set(filter(str.isalpha, choices["equation"])))
        sizes = tuple(choices.get(name) or random.choice((2, 3)) for name in letters)
        return cls(equation=choices["equation"], sizes=sizes)

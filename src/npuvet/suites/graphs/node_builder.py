"""Builds one node of a graph through its op's own spec, which is handed the node's operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuvet.graph import Node, Op
from npuvet.ops.conversion import Quantize
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.spec import require
from npuvet.suites import fitting
from npuvet.suites.builder import GraphBuilder
from npuvet.suites.draw import Draw
from npuvet.suites.recipe import Recipe
from npuvet.tensor import Array, DType, Quantization, Shape, Tensor

_REACH = 4  # of a layer's results, which keeps values in range however deep a graph is
_WHOLE_REACH = 16  # of wide integers, so that many ops in a row cannot overflow


@dataclass(frozen=True)
class Given:
    tensor: Tensor
    runs: Sequence[Array]
    fitted: Sequence[Array]
    """The values to which what follows from it is fitted, which all have one shape."""


class NodeBuilder(GraphBuilder):
    """Its data comes from the graph's seed and the node's label, and so outlasts other nodes."""

    def __init__(
        self,
        label: str,
        recipe: Recipe,
        operands: Sequence[Given | float | None] = (),
        shared: Tensor | None = None,
        *,
        is_op: bool = True,
    ) -> None:
        """Each operand answers one of the spec's requests, in their order. None is drawn."""
        super().__init__(Draw(f"graph {recipe.seed} {label}"), recipe)
        self._label, self._waiting, self._shared = label, list(operands), shared
        self._results_named, self._is_converting, self._requests = 0, False, 0
        self._is_op = is_op
        given = [x for x in operands if isinstance(x, Given)]
        self._values.update((x.tensor, list(x.fitted)) for x in given)
        self._first = next((x for x in given if not x.tensor.is_whole), None)

    @property
    def nodes(self) -> Sequence[Node]:
        require(not self._waiting, "it has more operands than its op takes")
        require(self._shared is None, "it has no weights to share")
        return self._nodes

    @property
    def inputs(self) -> Sequence[Tensor]:
        """Those that it has drawn."""
        return self._inputs

    def values(self, tensor: Tensor) -> Sequence[Array]:
        return self._values[tensor]

    def operand(self, shape: Shape, **asked: Any) -> Tensor:
        given = self._waiting.pop(0) if self._waiting else None
        self._requests += 1
        dtype, like = asked.get("dtype") or self.dtype, asked.get("like")
        if given is None:
            asked.update(reach=self._reach(dtype, asked), gains=(1,))
            return super().operand(shape, **asked)
        if not isinstance(given, Given):
            number = self.filled(shape, given, dtype, like)
            given = Given(number, self._values[number], self._values[number])
        x = given.tensor
        is_scaled = self._recipe.is_scaled(dtype)
        require(x.shape == tuple(shape), f"{x.name} should have the shape {list(shape)}")
        require(
            x.dtype is dtype and x.is_scaled == is_scaled,
            f"{x.name} should be {'quantized' if is_scaled else 'plain'} {dtype.value}",
        )
        require(is_readable(x), f"{x.name} should have one scale, and a usual zero point")
        require(x.data is not None or not asked.get("constant"), f"{x.name} should be a constant")
        if asked.get("positive"):
            require(
                all((x.real(run) > 0).all() for run in given.runs), f"{x.name} should be positive"
            )
        # Such a change keeps a divisor from 0, or a shift within its type.
        if (change := asked.get("change")) and x.is_whole and self._requests > 1:
            is_kept = dtype is DType.BOOL or all(
                np.array_equal(change(run), run) for run in given.runs
            )
            require(is_kept, f"{x.name} has values for which the op is not defined")
        return x if like is None or x.is_like(like) else self._converted(x, like)

    def filled(
        self, shape: Shape, number: float, dtype: DType, like: Tensor | None = None
    ) -> Tensor:
        """A constant that holds one number. A scale is chosen such that it holds it closely."""
        if not self._recipe.is_scaled(dtype):
            least, most = (
                (-dtype.format.largest, dtype.format.largest) if dtype.format else dtype.limits
            )
            is_held = least <= number <= most and (dtype.is_float or number == int(number))
            require(is_held, f"{dtype.value} cannot hold {number}")
            return self.constant(np.full(shape, number), dtype)
        least, most = dtype.limits
        zero = (least if number >= 0 else most) if dtype.has_zero_point else 0
        steps = most - least if dtype.has_zero_point else most
        own = Quantization((float(np.float32((abs(number) or 1) / steps)),), zero)
        form = Tensor("", shape, dtype, like.quantization if like else own)
        stored = form.nearest(np.full(shape, number))
        return self.drawn(lambda _: stored, dtype, constant=True, quantization=form.quantization)

    def weighted(
        self, op: DotProduct, x: Tensor, weights: Shape, *, bias: bool, **asked: Any
    ) -> Tensor:
        if (shared := self._shared) is None:
            asked.update(reach=_REACH, whole=True)
            return super().weighted(op, x, weights, bias=bias, **asked)
        stored, self._shared = asked.get("stored"), None
        dtype = stored.dtype if stored else x.dtype.weights
        is_alike = shared.data is not None and shared.shape == weights and shared.dtype is dtype
        is_turned = (
            len(shared.quantization.scales) > 1 and shared.quantization.axis != op.channel_axis
        )
        require(is_alike and not is_turned, "the weights that it shares do not fit it")
        self._values[shared] = [shared.values] * self._recipe.runs
        return self._applied(op, x, shared, bias)

    def _converted(self, x: Tensor, like: Tensor) -> Tensor:
        """To the quantization of another operand, as a converter does it."""
        self._is_converting = True
        (result,) = self.apply(Quantize(dtype=like.dtype, quantization=like.quantization), x)
        self._is_converting = False
        return result

    def _results(
        self, op: Op, inputs: Sequence[Tensor], reals: Sequence[Array], unit: float
    ) -> tuple[Tensor, ...]:
        results = super()._results(op, inputs, reals, unit)
        for x, real in zip(results, reals, strict=True):
            require_defined(x, real)
        return results

    def _reach(self, dtype: DType, asked: dict[str, Any]) -> float | None:
        """One that is drawn must neither drown the one that is given, nor vanish beside it."""
        if not dtype.is_float and not self._recipe.is_scaled(dtype):
            return asked.get("reach") or (_WHOLE_REACH if dtype.bits > 16 else None)
        if asked.get("reach") or self._first is None:
            return asked.get("reach") or _REACH
        largest = float(np.abs(self._first.tensor.real(self._first.fitted[0])).max())
        return min(max(fitting.power_of_two(largest), 1), _REACH)

    def _name(self, role: str, number: int) -> str:
        if not self._is_op:
            return self._label
        if role != "result" or self._is_converting:
            return f"{self._label}_{role}{number}"
        self._results_named += 1
        return self._label + f".{self._results_named - 1}" * (self._results_named > 1)


def is_readable(x: Tensor) -> bool:
    """Whether other ops can take it, as they cannot what has a scale for each place on an axis."""
    is_usual = x.dtype.is_quantized and x.is_computable and x.quantization.is_per_tensor
    return is_usual or not x.is_scaled


def require_defined(result: Tensor, real: Array) -> None:
    """No format says which integer stands for a quotient by 0."""
    is_defined = not result.is_scaled or np.isfinite(real).all()
    require(is_defined, "it is not defined for all of these values")

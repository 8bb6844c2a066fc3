"""A step of a real model as npuvet's own op, where there is one that means just the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.formats.network import Edge
from npuvet.graph import Graph, Node, Op
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.conversion import Dequantize, Quantize
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.movement import Reshape
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.reduction import ArgMax
from npuvet.ops.resize import Resize
from npuvet.tensor import UNQUANTIZED, Array, DType, Quantization, Tensor

Values = Callable[[Edge], Array]

_QUANTIZED = (DType.UINT8, DType.INT8, DType.INT16)


class UnimportableError(Exception):
    """npuvet has no exact reference for the step: for its op, or for these types or options."""


@dataclass(frozen=True)
class ImportedStep:
    """A graph whose operands are all constants, laid out as its ops want them."""

    graph: Graph
    restore: Callable[[Array], Array]
    """Lays an output of the graph out as the step's."""


@dataclass(frozen=True)
class Operands:
    edges: Sequence[Edge | None]
    values: Values

    def has(self, number: int) -> bool:
        return number < len(self.edges) and self.edges[number] is not None

    def edge(self, number: int) -> Edge:
        require(self.has(number))
        edge = self.edges[number]
        assert edge is not None
        return edge

    def array(self, number: int) -> Array:
        return self.values(self.edge(number))

    def numbers(self, number: int) -> tuple[int, ...]:
        return tuple(self.array(number).ravel().tolist())

    def tensor(self, number: int) -> Tensor:
        edge, data = self.edge(number), self.array(number)
        require(data.size > 0 and len(set(edge.zero_points)) <= 1)
        return edge.holding(data.astype(np.float32) if data.dtype == np.float16 else data)

    def tensors(self, count: int | None = None) -> list[Tensor]:
        """The first `count` operands that are given, or all."""
        return [self.tensor(n) for n in range(count or len(self.edges)) if self.has(n)]


@dataclass(frozen=True)
class Call:
    op: Op
    operands: Sequence[Tensor]
    restore: Callable[[Array], Array] = np.asarray


def require(condition: object) -> None:
    if not condition:
        raise UnimportableError


def moved(x: Tensor, result: Array) -> Call:
    """An op whose result NumPy has already picked from the stored values of `x`."""
    require(result.size)
    return Call(Reshape(shape=result.shape), [x.holding(np.asarray(result))])


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    if len(x.quantization.scales) > 1:
        axis = list(order).index(x.quantization.axis)
        x = replace(x, quantization=replace(x.quantization, axis=axis))
    return x.holding(x.values.transpose(order))


def meaning_of(call: Call, results: Sequence[Edge], *, requantizes: bool) -> ImportedStep:
    """With `requantizes`, an op that only moves values may change their quantization."""
    op, operands, first = call.op, list(call.operands), call.operands[0]
    shapes = op.shapes([x.shape for x in operands])
    require(len(shapes) == len(results) and all(min(shape, default=1) > 0 for shape in shapes))
    outputs = tuple(_output(*each, op) for each in zip(results, shapes, strict=True))

    if isinstance(op, DotProduct):
        _require_sums(op, operands)
    ends = [*(operands[:1] if isinstance(op, DotProduct) else operands), *outputs]
    ends = ends[:-1] if isinstance(op, ArgMax) else ends
    require(all(x.dtype is DType.FLOAT32 or _is_quantized(x) for x in ends))
    if not isinstance(op, Quantize | Dequantize):
        require(all(x.is_scaled == first.is_scaled for x in ends))

    if isinstance(op, Resize) and not isinstance(op, Passthrough):
        require(_is_alike(first, outputs[0]))
    nodes = []
    if isinstance(op, Passthrough):
        like = outputs[0]
        require(all(_is_alike(x, like) for x in outputs))
        for number, x in enumerate(operands):
            if not _is_alike(x, like):
                require(requantizes)
                operands[number] = replace(like, shape=x.shape)
                nodes.append(Node(Quantize(dtype=like.dtype), (x,), (operands[number],)))
    return ImportedStep(
        Graph((), outputs, (*nodes, Node(op, tuple(operands), outputs))), call.restore
    )


def _output(edge: Edge, shape: tuple[int, ...], op: Op) -> Tensor:
    if isinstance(op, ArgMax):
        return Tensor(edge.name, shape, DType.INT32)
    dtype = DType.FLOAT32 if edge.dtype is DType.FLOAT16 else edge.dtype
    require(dtype)
    assert dtype is not None
    scaled = Quantization(edge.scales, edge.zero_points[0]) if edge.scales else UNQUANTIZED
    return Tensor(edge.name, shape, dtype, scaled)


def _is_quantized(x: Tensor) -> bool:
    """As the allowances assume: one scale, and in 16 bits no zero point."""
    quantization = x.quantization
    return (
        x.is_scaled
        and x.dtype in _QUANTIZED
        and len(quantization.scales) == 1
        and not (x.dtype is DType.INT16 and quantization.zero_point)
    )


def _is_alike(a: Tensor, b: Tensor) -> bool:
    return a.dtype is b.dtype and a.quantization == b.quantization


def _require_sums(op: DotProduct, operands: Sequence[Tensor]) -> None:
    """All floats, or all integers with the bias in the accumulator's units."""
    x, weights, *bias = operands
    if x.dtype.is_float:
        require(all(each.dtype is DType.FLOAT32 for each in operands))
        return
    scales = weights.quantization.scales
    by_channel = weights.quantization.axis == op.channel_axis and weights.dtype in _QUANTIZED[:2]
    require(
        _is_quantized(weights)
        or (len(scales) > 1 and by_channel and not isinstance(op, BatchMatMul))
    )
    for term in bias:
        require(term.dtype in (DType.INT32, DType.INT64) and not term.quantization.zero_point)

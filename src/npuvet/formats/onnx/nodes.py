"""What an ONNX node reads, holds and costs."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npuvet.formats.network import Edge
from npuvet.formats.onnx.library import messages

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
POOLS = ("MaxPool", "AveragePool", "LpPool", "QLinearAveragePool")
POOLS_SETTLED = 22  # before this opset, the shape rule keeps a window that starts past the input

_FIELDS = {
    messages.AttributeProto.FLOAT: "f",
    messages.AttributeProto.INT: "i",
    messages.AttributeProto.STRING: "s",
    messages.AttributeProto.FLOATS: "floats",
    messages.AttributeProto.INTS: "ints",
}
# The place of the weights among each kind's inputs.
CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "FusedConv": 1}
_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul", "QGemm", "MatMulNBits")


def is_own(message: Any) -> bool:
    """Whether a node or an opset is of ONNX's own domain."""
    return message.domain in ("", "ai.onnx")


def is_twin(node: Any) -> bool:
    """ONNX Runtime has copies of ONNX's conversions, for 4 and 16 bits before opset 21."""
    return node.domain == "com.microsoft" and node.op_type in (QUANTIZE, DEQUANTIZE)


def kind(node: Any) -> str:
    return str(node.op_type if is_own(node) or is_twin(node) else f"{node.domain}.{node.op_type}")


def in_order(graph: Any) -> list[tuple[int, Any]]:
    """The nodes with their places in the file, each after those whose results it reads.

    ONNX asks for that order, but its runtimes do not, and some converters do not keep to it.
    """
    every = list(graph.node)
    unmade = {name for node in every for name in node.output if name}
    waiting: dict[str, list[int]] = {}
    ready, order = list(range(len(every))), []
    while ready:
        index = heapq.heappop(ready)
        if lacking := next((name for name in reads(every[index]) if name in unmade), None):
            waiting.setdefault(lacking, []).append(index)
            continue
        order.append(index)
        for name in every[index].output:
            unmade.discard(name)
            for reader in waiting.pop(name, ()):
                heapq.heappush(ready, reader)
    order += sorted(index for cycle in waiting.values() for index in cycle)
    return [(index, every[index]) for index in order]


def attributes(node: Any) -> dict[str, Any]:
    """Its numbers, lists of numbers and words."""
    values: dict[str, Any] = {}
    for attribute in node.attribute:
        if field := _FIELDS.get(attribute.type):
            value = getattr(attribute, field)
            if field == "s":
                value = value.decode(errors="replace")
            values[attribute.name] = tuple(value) if len(field) > 1 else value
    return values


def constants(graph: Any) -> dict[str, Any]:
    """A graph's initializers and the tensors of its Constant nodes, by name."""
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if kind(node) == "Constant" and node.output:
            found.update((node.output[0], a.t) for a in node.attribute if a.name == "value")
    return found


def sparse_constants(graph: Any) -> dict[str, Any]:
    """The same, of those that list only their values which are not 0."""
    found = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    for node in graph.node:
        if kind(node) == "Constant" and node.output:
            held = (a.sparse_tensor for a in node.attribute if a.name == "sparse_value")
            found.update((node.output[0], tensor) for tensor in held)
    return found


def every_tensor(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for sparse in sparse_constants(graph).values():
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for body in bodies(node):
            yield from every_tensor(body)


def reads(node: Any) -> list[str]:
    """Its inputs, and then the outer tensors that its loop or branches use."""
    outer: dict[str, None] = {}
    for body in bodies(node):
        own = {"", *(each.name for each in (*body.input, *body.initializer))}
        own.update(each.values.name for each in body.sparse_initializer)
        own.update(name for inner in body.node for name in inner.output)
        used = [*(name for inner in body.node for name in reads(inner)), *_names(body.output)]
        outer.update(dict.fromkeys(name for name in used if name not in own))
    return [*node.input, *outer]


def slices(given: Mapping[str, Any], rank: int, numbers: Sequence[Any]) -> tuple[slice, ...]:
    """A Slice as NumPy's, from its operands or, before opset 10, its attributes."""
    padded: list[Any] = [*numbers, None, None, None, None]
    starts, ends, axes, steps = padded[:4]
    if starts is None:
        return slices({}, rank, [given["starts"], given["ends"], given.get("axes")])
    cuts = [slice(None)] * rank
    for number, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[number])
        cuts[axis] = slice(int(starts[number]), int(ends[number]), step)
    return tuple(cuts)


def macs(node: Any, inputs: Sequence[Edge | None], outputs: Sequence[Edge]) -> int | None:
    shapes: list[Any] = [edge and edge.shape for edge in inputs]
    result: Any = outputs[0].shape if outputs else None
    try:
        if node.op_type in CONVOLUTIONS:
            return int(math.prod(result) * math.prod(shapes[CONVOLUTIONS[node.op_type]][1:]))
        if node.op_type == "ConvTranspose":
            return int(math.prod(shapes[0]) * math.prod(shapes[1][1:]))
        if node.op_type in _PRODUCTS:
            return int(math.prod(result) * shapes[0][0 if attributes(node).get("transA") else -1])
        if node.op_type in ("LSTM", "GRU", "RNN"):
            return int(math.prod(shapes[0][:-1]) * sum(map(math.prod, shapes[1:3])))
    except (TypeError, IndexError):  # a shape is unknown
        return None
    return None if node.op_type == "Einsum" or any(True for _ in bodies(node)) else 0


def bodies(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _names(values: Sequence[Any]) -> list[str]:
    return [value.name for value in values]

"""Plans the launch of one of npuvet's own kernels, which are in kernels.cl."""

from __future__ import annotations

import functools
import math
from importlib import resources

import numpy as np

from npuvet.device.opencl.plan import Argument, Stage
from npuvet.formats.model import InexpressibleError, Model
from npuvet.formats.opencl.layout import Pattern
from npuvet.formats.opencl.operands import Operands
from npuvet.graph import Graph, Node
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.fully_connected import FullyConnected
from npuvet.precision import Precision
from npuvet.tensor import DType, Tensor

LACK = "npuvet's own OpenCL kernels are for fully_connected and batch_matmul in float32"

_ROWS, _LANES, _TILE = 6, 16, 8
_GROUP = (8, 2)  # fixed, since PoCL compiles a kernel anew for each size of group
_PANELS, _PADDED = Pattern.parse("(n n16) k -> n k n16"), Pattern.parse("(n n16) -> n n16")

Launch = tuple[str, dict[str, Argument], list[int], list[int]]


def write(graph: Graph, precision: Precision = Precision.FP32) -> Model:
    """At fp16 the kernels store and compute in half."""
    node, *others = graph.nodes
    is_known = isinstance(node.op, FullyConnected | BatchMatMul)
    if others or not is_known or node.outputs[0].dtype is not DType.FLOAT32:
        raise InexpressibleError(LACK)
    operands = Operands(graph)
    name, arguments, items, group = (_dense if isinstance(node.op, FullyConnected) else _matmul)(
        node, operands
    )
    arguments["y"] = operands.tensor("output", node.outputs[0])
    options = f"-DROWS={_ROWS} -DLANES={_LANES} -DTILE={_TILE}"
    options += " -DHALF" * (precision is Precision.FP16)
    whole_groups = [-(-count // size) * size for count, size in zip(items, group, strict=True)]
    stage = Stage(name, name, options, arguments, whole_groups, group)
    return operands.model(_source(), [stage], precision)


@functools.cache
def _source() -> str:
    return '#line 1 "kernels.cl"\n' + (resources.files(__package__) / "kernels.cl").read_text(
        "utf-8"
    )


def _dense(node: Node, operands: Operands) -> Launch:
    assert isinstance(node.op, FullyConnected)
    x, weights, *bias = node.inputs
    units, depth = weights.shape
    rows, (least, most) = math.prod(x.shape) // depth, node.op.activation.limits

    def constant(name: str, tensor: Tensor, pattern: Pattern) -> Argument:
        return operands.tensor(name, tensor, layout=pattern.of(tensor.shape) if rows > 1 else None)

    arguments = {
        "x": operands.tensor("input", x),
        "weights": constant("weights", weights, _PANELS),
        "bias": constant("bias", bias[0], _PADDED) if bias else Argument("null"),
        **_values(K=depth, least=least, most=most),
    }
    if rows == 1:
        return "dense_row", arguments, [_LANES, units], [_LANES, 1]
    items = [-(-rows // _ROWS), -(-units // 16)]
    return "dense", arguments | _values(M=rows, N=units), items, list(_GROUP)


def _matmul(node: Node, operands: Operands) -> Launch:
    assert isinstance(node.op, BatchMatMul)
    (a, b), (*stacks, rows, columns) = node.inputs, node.outputs[0].shape

    def starts(x: Tensor) -> np.typing.NDArray[np.int32]:
        numbers = np.arange(math.prod(x.shape[:-2]), dtype=np.int32).reshape(x.shape[:-2])
        return np.broadcast_to(numbers * math.prod(x.shape[-2:]), stacks).ravel()

    def steps(x: Tensor, is_transposed: bool) -> list[int]:
        return [1, x.shape[-1]] if is_transposed else [x.shape[-1], 1]

    table = np.stack([starts(a), starts(b)], axis=1).astype(np.int32)
    arguments = {
        "a": operands.tensor("a", a),
        "b": operands.tensor("b", b),
        "starts": operands.tensor("starts", Tensor("starts", table.shape, DType.INT32, data=table)),
        **_values(M=rows, N=columns, K=node.op.terms([a.shape, b.shape])),
        **_values(a_steps=steps(a, node.op.transpose_a), b_steps=steps(b, node.op.transpose_b)),
    }
    return "batch_matmul", arguments, [columns, rows, len(table)], [_TILE, _TILE, 1]


def _values(**numbers: object) -> dict[str, Argument]:
    return {name: Argument("value", value) for name, value in numbers.items()}

"""Reads a TFLite model."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.content import MOST_COPIED_BYTES, Content, Extent, ModelFiles
from npuvet.formats.four_bits import unpacked
from npuvet.formats.network import (
    Cut,
    Edge,
    Group,
    MalformedError,
    Network,
    Operation,
    Readers,
    require_count,
    require_order,
    require_weights,
)
from npuvet.formats.tflite import (
    FORMAT,
    buffers,
    cutting,
    outside,
    signatures,
    subgraphs,
    variables,
)
from npuvet.formats.tflite.subgraphs import listed
from npuvet.formats.tflite.traits import traits
from npuvet.formats.tflite.types import NAMES
from npuvet.tensor import Array, DType, Quantization

_RECURRENT = ("LSTM", "RNN")


def read_file(path: Path) -> Network:
    require_weights((whole := Extent.whole(path)).nbytes)
    if whole.nbytes <= MOST_COPIED_BYTES:
        return read(path.read_bytes(), path.parent)
    return _read(whole.values().data, ModelFiles({buffers.FILE: [whole]}, path), path.parent)


def read(content: bytes, folder: Path) -> Network:
    return _read(content, content, folder)


def _read(content: bytes | memoryview, own: Content, folder: Path) -> Network:
    with _undamaged():
        root = schema.Model.GetRootAs(content)
        require_count(root.BuffersLength() + root.SubgraphsLength(), "buffers and subgraphs")
        graphs = [root.Subgraphs(number) for number in range(root.SubgraphsLength())]
        require_count(sum(graph.TensorsLength() for graph in graphs), "tensors")
        require_count(sum(graph.OperatorsLength() for graph in graphs), "ops")
        model = schema.ModelT.InitFromObj(root)
        outside.bring_in_appended(model, content)
        return TFLiteNetwork(b"" if outside.bring_in_external(model, folder) else own, model)


@contextlib.contextmanager
def _undamaged() -> Iterator[None]:
    try:
        yield
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError):
        raise MalformedError(
            "it is a TFLite model that is cut short or damaged. Fetch or convert it again"
        ) from None


class TFLiteNetwork(Network):
    format = FORMAT

    def __init__(
        self, content: Content, model: Any, subgraph: int = 0, first_index: int = 0
    ) -> None:
        """It has no `content` if the file as it is would not run this subgraph."""
        self._content, self._model, self._subgraph = content, model, subgraph
        graph = self._graph = model.subgraphs[subgraph]
        made = {number for op in graph.operators or () for number in listed(op.outputs)}
        made.update(listed(graph.inputs))
        self._edges = [self._edge(t, n in made) for n, t in enumerate(graph.tensors)]
        self._numbers = {edge: number for number, edge in enumerate(self._edges)}
        self.inputs, self.outputs = self._picked(graph.inputs), self._picked(graph.outputs)
        operators = graph.operators or ()
        self.operations = [self._operation(*each) for each in enumerate(operators, first_index)]
        shared = {t.buffer: self._stored(t) for each in model.subgraphs for t in each.tensors or ()}
        self.parameter_bytes = sum(shared.values())
        self.is_stateful = any(
            tensor.isVariable or tensor.type == schema.TensorType.RESOURCE
            for number in (subgraph, *subgraphs.reached(model, operators))
            for tensor in model.subgraphs[number].tensors or ()
        )
        self._signatures = {} if subgraph else signatures.by_name(model)
        self.signatures = list(self._signatures)
        self.other_signatures = signatures.others(self._signatures)
        self.left_out = [f"signature {name}" for name in self.other_signatures]

    @cached_property
    def content(self) -> Content:
        return self._content or cutting.as_first(self._model, self._subgraph)

    @property
    def names(self) -> tuple[Sequence[str], Sequence[str]]:
        """Those of its signature, where that has one for each."""
        for table in self._model.signatureDefs or ():
            if table.subgraphIndex == self._subgraph:
                inputs = signatures.names(table.inputs, self._graph.inputs)
                outputs = signatures.names(table.outputs, self._graph.outputs)
                return inputs or super().names[0], outputs or super().names[1]
        return super().names

    def with_variables(self) -> tuple[Network, Network]:
        with _undamaged():
            model, *numbers = variables.exposed(self._model, self._subgraph)
            own, start = (_Exposed(b"", model, number) for number in numbers)
        own.is_stateful = start.is_stateful = False
        return own, start

    def signature(self, name: str) -> Network:
        number = self._signatures[name].subgraphIndex
        if not number:
            return self
        with _undamaged():
            model, added = signatures.self_sufficient(self._model, number)
            network = TFLiteNetwork(b"", model, number, -added)
        network.label = name
        require_order(network)
        return network

    def constant(self, edge: Edge) -> Array | None:
        tensor = self._graph.tensors[self._numbers[edge]]
        if edge.dtype is None or tensor.sparsity or tensor.isVariable:
            return None
        if not edge.stored_bytes:
            return None if edge.size else np.zeros(edge.shape or (), edge.dtype.numpy)
        data = self._model.buffers[tensor.buffer].data
        if edge.dtype.bits == 4:
            return unpacked(np.frombuffer(data, np.uint8), edge.dtype, edge.size).reshape(
                edge.shape or ()
            )
        return np.frombuffer(data, edge.dtype.numpy, edge.size).reshape(edge.shape or ())

    def block_scales(self, edge: Edge) -> Quantization | None:
        """Of a matrix whose scales are in a tensor of their own. Raises ValueError."""
        tensor = self._graph.tensors[self._numbers[edge]]
        if not (numbers := cutting.block_tensors(tensor)):
            return None
        details, shape = tensor.quantization.details, edge.shape or ()
        scales = self.constant(self._edges[numbers["scales"]])
        is_plain = numbers["zeroPoints"] < 0 and not listed(getattr(details, "blockShape", None))
        if scales is None or len(shape) != 2 or details.blockSize < 1 or not is_plain:
            raise ValueError("its blocks are not of the usual kind")
        return Quantization.of(
            scales.reshape(shape[0], -(-shape[1] // details.blockSize)),
            np.zeros(1),
            1,
            details.blockSize,
        )

    def cut(self, cut: Cut) -> Content:
        return cutting.cut_out(self._model, self._subgraph, self._numbers, cut)

    def may_need_setup(self, operation: Operation) -> bool:
        edges = (*operation.inputs, *operation.outputs)
        return operation.has_body or any(edge and edge.type == "resource" for edge in edges)

    def _stored(self, tensor: Any) -> int:
        data = self._model.buffers[tensor.buffer].data
        return 0 if data is None else len(data)

    def _edge(self, tensor: Any, is_made: bool) -> Edge:
        name, type_name = (tensor.name or b"").decode(errors="replace"), NAMES.get(tensor.type, "")
        table, scales, zero_points = tensor.quantization, [], []
        if table and "int" in type_name:
            scales, zero_points = listed(table.scale), listed(table.zeroPoint)
        if not all(0 <= scale < math.inf for scale in scales):
            raise MalformedError(f"tensor {name[:80]!r} has a scale that is not a positive number")
        if max(cutting.block_tensors(tensor).values(), default=0) >= len(self._graph.tensors):
            raise MalformedError(f"tensor {name[:80]!r} has its scales in a tensor that is missing")
        scales = scales if any(scales) else []
        shape = tuple(listed(tensor.shape))
        edge = Edge(
            name=name,
            type=type_name or f"type {tensor.type}",
            shape=shape,
            free={axis: "" for axis, size in enumerate(listed(tensor.shapeSignature)) if size < 0},
            scales=tuple(scales),
            zero_points=tuple(np.resize(zero_points or [0], len(scales)).tolist()),
            # Old converters gave a depthwise bias the axis of its weights.
            axis=table.quantizedDimension if scales and len(shape) > 1 else 0,
            stored_bytes=None if is_made else self._stored(tensor),
        )
        if is_made and scales and edge.dtype and not _can_be_quantized(edge, edge.dtype):
            raise MalformedError(f"tensor {name[:80]!r} has a quantization that does not fit it")
        needed = edge.bytes if edge.dtype else 0
        if edge.stored_bytes and edge.stored_bytes < needed and not tensor.sparsity:
            raise MalformedError(
                f"tensor {name[:80]!r} is {edge.describe()}, which takes {needed:,} bytes, "
                f"and the file holds {edge.stored_bytes:,} for it"
            )
        return edge

    def _picked(self, numbers: Any) -> tuple[Edge, ...]:
        if min(listed(numbers), default=0) < 0:
            raise IndexError
        return tuple(self._edges[number] for number in listed(numbers))

    def _operation(self, index: int, operator: Any) -> Operation:
        kind = subgraphs.kind(self._model, operator)
        inputs = tuple(None if n < 0 else self._edges[n] for n in listed(operator.inputs))
        outputs = self._picked(operator.outputs)
        return Operation(
            index=index,
            kind=kind,
            inputs=inputs,
            outputs=outputs,
            native=operator,
            name=outputs[0].name if outputs else "",
            macs=_macs(kind, operator.builtinOptions, inputs, outputs),
            axis=getattr(operator.builtinOptions, "axis", 0) if kind == "GATHER" else 0,
            **traits(self._model, self._graph, operator),
        )


class _Exposed(TFLiteNetwork):
    def grouped(self, live: Sequence[Operation], readers: Readers) -> Iterable[Group]:
        """An op that overwrites variable tensors goes with those that then copy them."""
        groups: list[tuple[Operation, list[Operation]]] = []
        for operation in live:
            first = listed(operation.native.inputs)[:1]
            if operation.kind == "RESHAPE" and self._graph.tensors[first[0]].isVariable:
                groups[-1][1].append(operation)
            else:
                groups.append((operation, [operation]))
        return groups


def _can_be_quantized(edge: Edge, dtype: DType) -> bool:
    least, most = dtype.limits
    counts = (1, *(edge.shape or ())[edge.axis :][:1])
    return len(edge.scales) in counts and all(least <= zero <= most for zero in edge.zero_points)


def _macs(kind: str, options: Any, inputs: Sequence[Any], outputs: Sequence[Edge]) -> int:
    if kind in ("CONV_2D", "FULLY_CONNECTED"):
        return outputs[0].size * int(math.prod(inputs[1].shape[1:]))
    if kind in ("DEPTHWISE_CONV_2D", "CONV_3D"):
        return outputs[0].size * int(math.prod(inputs[1].shape[:-1]))
    if kind == "TRANSPOSE_CONV":
        return int(inputs[2].size * math.prod(inputs[1].shape[:-1]))
    if kind == "BATCH_MATMUL" and len(inputs[0].shape) > 1:
        return outputs[0].size * int(inputs[0].shape[-2 if options and options.adjX else -1])
    if kind.endswith(_RECURRENT):
        matrices = (x.size for x in inputs[1:] if x and x.stored_bytes and len(x.shape) == 2)
        return int(math.prod(inputs[0].shape[:-1]) * sum(matrices))
    return 0

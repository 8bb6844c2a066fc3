"""Reads an ONNX model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from npuvet.formats.content import Content
from npuvet.formats.network import (
    Cut,
    Edge,
    Group,
    MalformedError,
    Network,
    Operation,
    Readers,
    require_count,
    require_weights,
)
from npuvet.formats.onnx import (
    FORMAT,
    bodies,
    decoders,
    disputes,
    groups,
    nodes,
    quantization,
    raw_data,
    shapes,
    tensors,
    types,
    weights,
)
from npuvet.formats.onnx.library import messages
from npuvet.formats.reading import require_size
from npuvet.tensor import Array, Shape

_DAMAGED = "it is not a whole ONNX model: it is cut short, damaged or another kind of file"


def read_file(path: Path) -> Network:
    require_size(path)
    return read(path.read_bytes(), path.parent, path)


def read(content: bytes, folder: Path, path: Path | None = None) -> Network:
    outline, raw = raw_data.split(content)
    try:
        model = messages.ModelProto.FromString(outline)
    except DecodeError:
        raise MalformedError(_DAMAGED) from None
    if not model.HasField("graph") or not model.opset_import:
        raise MalformedError(_DAMAGED)
    require_count(len(model.graph.node), "ops")
    require_count(len(model.graph.initializer) + len(model.graph.input), "tensors")
    try:
        decoders.set_head_sizes(model.graph)
        return OnnxNetwork(content, model, folder, path=path, raw=raw)
    except (ValueError, TypeError):  # such as a name that is not text
        raise MalformedError(_DAMAGED) from None


class OnnxNetwork(Network):
    format = FORMAT

    def __init__(
        self,
        content: bytes,
        model: Any,
        folder: Path,
        sizes: Sequence[Shape] | None = None,
        path: Path | None = None,
        raw: Mapping[int, memoryview] | None = None,
    ) -> None:
        """`path` is the file that has this very `content`, if one has. `raw` has the values that
        `raw_data.split` has taken out of the model."""
        self._file, self._model, self._folder = content, model, folder
        self._sizes, self._path = sizes, path
        graph = model.graph
        self.opset = max((s.version for s in model.opset_import if nodes.is_own(s)), default=1)
        self._constants = nodes.constants(graph)
        self._split = raw = raw or {}
        initializers = list(graph.initializer)  # while these are held, each keeps its identity
        of_tensor = {id(initializers[place]): values for place, values in raw.items()}
        self._raw = {name: of_tensor.get(id(each)) for name, each in self._constants.items()}
        held = {
            name: tensors.stored_bytes(each, folder, self._raw[name])
            for name, each in self._constants.items()
        }
        constants = set(map(id, self._constants.values()))
        others = (each for each in nodes.every_tensor(graph) if id(each) not in constants)
        self.parameter_bytes = sum(held.values()) + sum(
            tensors.stored_bytes(each, folder, of_tensor.get(id(each))) for each in others
        )
        require_weights(self.parameter_bytes)

        for name, sparse in nodes.sparse_constants(graph).items():
            self._constants[name] = tensors.densified(name, sparse, folder)
            held[name], self._raw[name] = len(self._constants[name].raw_data), None

        inputs = [value for value in graph.input if value.name not in held]
        ordered = nodes.in_order(graph)
        edges = shapes.edges(model, [node for _, node in ordered], inputs, self._constants, sizes)
        for name, tensor in self._constants.items():
            kind = types.NAMES.get(tensor.data_type, "unknown")
            edges[name] = Edge(
                name=name, type=kind, shape=tuple(tensor.dims), stored_bytes=held[name]
            )
        edges.update(quantization.scaled(graph, edges, self._values))

        def edge(name: str) -> Edge:
            if not isinstance(name, str):  # the library gives bytes for what is not UTF-8
                raise MalformedError(_DAMAGED)
            return edges.get(name) or edges.setdefault(name, Edge(name=name, type="", shape=None))

        self.inputs = [edge(value.name) for value in inputs]
        self.outputs = [edge(value.name) for value in graph.output]
        self.operations, inner = [], bodies.Bodies(model)
        for index, node in ordered:
            operands = tuple(edge(name) if name else None for name in nodes.reads(node))
            results = tuple(map(edge, filter(None, node.output)))
            self.operations.append(
                Operation(
                    index=index,
                    kind=nodes.kind(node),
                    inputs=operands,
                    outputs=results,
                    native=node,
                    name=node.name,
                    macs=nodes.macs(node, operands, results),
                    axis=nodes.attributes(node).get("axis", 0) if node.op_type == "Gather" else 0,
                    dispute=disputes.dispute(node, inner.inside(node), self.opset, operands),
                    **inner.traits(node),
                )
            )

    @cached_property
    def content(self) -> Content:
        return weights.of_file(self._file, self._model, self._folder, self._path)

    def constant(self, edge: Edge) -> Array | None:
        return self._values(edge.name)

    def _values(self, name: str) -> Array | None:
        tensor = self._constants.get(name)
        return None if tensor is None else tensors.to_array(tensor, self._folder, self._raw[name])

    def stored(self, edge: Edge | None) -> Edge | None:
        """The integer tensor of which this one is the dequantized form, or else itself."""
        return self.dequantizers[edge].inputs[0] if edge in self.dequantizers else edge

    @cached_property
    def dequantizers(self) -> dict[Edge | None, Operation]:
        """By the tensor that each gives."""
        conversions = (op for op in self.operations if op.kind == nodes.DEQUANTIZE)
        return {edge: op for op in conversions for edge in op.outputs if op.inputs}

    def grouped(self, live: Sequence[Operation], readers: Readers) -> Iterable[Group]:
        return groups.grouped(live, readers, self.inputs, self.outputs)

    def sized(self, shapes: Sequence[Shape]) -> Network:
        if [edge.shape for edge in self.inputs] == list(shapes):
            return self
        return OnnxNetwork(self._file, self._model, self._folder, shapes, self._path, self._split)

    def with_fixed_draws(self) -> Network:
        if not any(operation.is_random and operation.has_body for operation in self.operations):
            return self
        model = messages.ModelProto.FromString(self._file)
        if not self.format.module("fixed_draws").fix(model, self.opset):
            return self
        return OnnxNetwork(model.SerializeToString(), model, self._folder, self._sizes)

    def with_flag(self, flag: Edge, value: bool) -> Network:
        model = messages.ModelProto.FromString(self._file)
        decoders.take_branch(model, flag.name, value)
        return read(model.SerializeToString(), self._folder)

    def cut(self, cut: Cut) -> Content:
        source = self._model
        model = messages.ModelProto(
            # From version 4 on, a constant need not be an input too.
            ir_version=max(source.ir_version, 4),
            opset_import=source.opset_import,
            functions=source.functions,
            producer_name="npuvet",
        )
        graph = model.graph
        graph.name = "cut"
        graph.node.extend(operation.native for operation in cut.operations)
        if cut.seed is not None:
            bodies.set_seeds(model, cut)
        graph.input.extend(shapes.declared(edge, cut.forms.get(edge)) for edge in cut.inputs)
        graph.output.extend(shapes.declared(edge, cut.forms.get(edge)) for edge in cut.outputs)
        made = {edge for operation in cut.operations for edge in operation.outputs}
        values = {}
        for edge in dict.fromkeys(x for operation in cut.operations for x in operation.inputs):
            if edge and edge in cut.fixed:
                graph.initializer.append(tensors.from_array(edge.name, cut.fixed[edge]))
            elif edge and edge.is_constant and edge not in made:
                if (raw := self._raw[edge.name]) is not None:
                    values[len(graph.initializer)] = raw
                graph.initializer.append(self._constants[edge.name])
                graph.initializer[-1].name = edge.name
        return weights.of_cut(model, values, self._folder)

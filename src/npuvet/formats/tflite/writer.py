"""Writes a Graph as a TFLite model.

Packing a table is slow in Python, and most cases differ only in numbers. So a model is an outline
of tables, which is packed once for all graphs of its form, and then the contents that it points to.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.four_bits import stored_bytes
from npuvet.formats.model import Model
from npuvet.formats.tflite.ops import export
from npuvet.formats.tflite.ops.row import Operator, Variable, require_expressible
from npuvet.formats.tflite.types import CODES
from npuvet.graph import Graph, Node
from npuvet.ops.conversion import Dequantize
from npuvet.ops.dot_product import DotProduct
from npuvet.tensor import DType, Tensor

_ALIGNMENT = 16  # of a buffer's data: the schema asks for it, and its Python classes forget to
_OFFSET = struct.Struct("<I")

_Indices = tuple[int, ...]
_Key = tuple[str, int]  # of one of the contents: a field, and the index of its tensor or operator


class _TensorForm(NamedTuple):
    name: str
    type_code: int
    axis: int | None  # of its quantization, if it has any
    constant: bool
    variable: bool
    blocks: tuple[int, int] | None  # the tensor that holds their scales, and their size
    signature: _Indices = ()  # its shape with −1 for each free axis, if it has one


class _OperatorForm(NamedTuple):
    code: tuple[str, int]  # name and version
    options: str
    inputs: _Indices
    outputs: _Indices


def opset_for(graph: Graph) -> int:
    """TFLite has none."""
    _exported(graph)
    return 0


def _exported(graph: Graph) -> tuple[list[Node], list[Operator]]:
    nodes = [each for node in graph.nodes for each in _with_real_weights(node)]
    operators = [export(node, graph.spelling.operator * (node is nodes[-1])) for node in nodes]
    for tensor in graph.tensors:
        require_expressible(tensor.dtype in CODES, tensor.dtype.value)
    return nodes, operators


def write(graph: Graph) -> Model:
    nodes, operators = _exported(graph)
    used = [x for operator in operators for x in operator.inputs if x is not None]
    tensors = dict.fromkeys(
        (
            *graph.inputs,
            *(
                x
                for node in nodes
                for x in (*node.inputs, *node.outputs)
                if x in used or x.data is None
            ),
            *used,
        )
    )
    scales = {x: _block_scales(x) for x in tensors if x.quantization.block}
    index = {x: at for at, x in enumerate((*tensors, *scales.values()))}
    live = (
        [x for x in tensors if x.data is not None and x.dtype.bits != 4]
        if graph.spelling.live
        else []
    )

    def indices(tensors: Sequence[Tensor | None]) -> _Indices:
        return tuple([-1 if x is None else index[x] for x in tensors])

    operator_forms = tuple(
        _OperatorForm(
            (operator.name, operator.version),
            type(operator.options).__name__.removesuffix("T") if operator.options else "",
            indices(operator.inputs),
            indices(node.outputs),
        )
        for node, operator in zip(nodes, operators, strict=True)
    )
    forms = tuple(
        _form(x, x in live, index.get(scales.get(x, x), -1), graph.free.get(x, ())) for x in index
    )
    outline = _outline(
        forms, operator_forms, indices([*graph.inputs, *live]), indices(graph.outputs)
    )
    # Room for everything from the start, since the builder grows by doubling and copying.
    builder = flatbuffers.Builder(4096 + sum(map(_room, index)))
    offsets = dict(_contents(builder, list(index), forms, operators))
    is_stateful = any(form.variable for form in forms)
    return Model(
        outline.followed_by(builder, offsets), {x.name: x.values for x in live}, is_stateful
    )


def _with_real_weights(node: Node) -> list[Node]:
    """A kernel with floats and narrow weights is a hybrid one, so others dequantize them."""
    x, *others = node.inputs
    is_mixed = (
        isinstance(node.op, DotProduct) and x.dtype.is_float and others[0].dtype is not x.dtype
    )
    if not is_mixed or getattr(node.op, "hybrid", False):
        return [node]
    real = Tensor(f"{others[0].name}_real", others[0].shape, x.dtype)
    return [
        Node(Dequantize(dtype=x.dtype), (others[0],), (real,)),
        replace(node, inputs=(x, real, *others[1:])),
    ]


def _block_scales(tensor: Tensor) -> Tensor:
    scales = tensor.quantization.tables(tensor.shape)[0].astype(np.float16)
    return Tensor(f"{tensor.name}_scales", scales.shape, DType.FLOAT16, data=scales)


def _form(tensor: Tensor, is_live: bool, scales: int, free: Collection[int]) -> _TensorForm:
    own, is_constant = tensor.quantization, tensor.data is not None and not is_live
    axis, blocks = (
        own.axis if tensor.is_scaled else None,
        (scales, own.block) if own.block else None,
    )
    signature = tuple(-1 if n in free else x for n, x in enumerate(tensor.shape)) if free else ()
    code, is_variable = CODES[tensor.dtype], isinstance(tensor, Variable)
    return _TensorForm(tensor.name, code, axis, is_constant, is_variable, blocks, signature)


def _room(tensor: Tensor) -> int:
    return 12 * len(tensor.quantization.scales) + (0 if tensor.data is None else tensor.data.nbytes)


def _contents(
    builder: Any,
    tensors: Sequence[Tensor],
    forms: Sequence[_TensorForm],
    operators: Sequence[Operator],
) -> Iterator[tuple[_Key, int]]:
    """Pack all that an outline leaves open, and tell the offset of each."""
    for at, (tensor, form) in enumerate(zip(tensors, forms, strict=True)):
        yield ("shape", at), _vector(builder, "i", tensor.shape)
        if tensor.is_scaled and not form.blocks:
            own = tensor.quantization
            yield ("scale", at), _vector(builder, "f", own.scales)
            zero_points = own.zero_points or [own.zero_point] * len(own.scales)
            yield ("zero_point", at), _vector(builder, "q", zero_points)
        if form.constant:
            builder.Prep(_ALIGNMENT, len(content := stored_bytes(tensor.values)))
            yield ("data", at), builder.CreateByteVector(content)
    for at, operator in enumerate(operators):
        if operator.options:
            yield ("options", at), operator.options.Pack(builder)


def _vector(builder: Any, code: str, values: Sequence[float]) -> int:
    """The bytes of `CreateNumpyVector`, whose checks take longer than a few numbers do."""
    content = struct.pack(f"<I{len(values)}{code}", len(values), *values)
    builder.Prep(struct.calcsize(code), len(content) - _OFFSET.size)  # with room for the length
    end, builder.head = builder.head, builder.head - len(content)
    builder.Bytes[builder.head : end] = content
    return int(builder.Offset())


class _Outline:
    """A packed model, with a gap for each offset to a shape, a quantization, data or options."""

    def __init__(
        self,
        tensors: Sequence[_TensorForm],
        operators: Sequence[_OperatorForm],
        inputs: _Indices,
        outputs: _Indices,
    ) -> None:
        builder = self._builder = flatbuffers.Builder()
        self._gaps: dict[_Key, int] = {}  # counted from the end, as a builder counts
        description = builder.CreateString("npuvet")
        self._buffers = [schema.BufferT().Pack(builder)]
        codes = list(dict.fromkeys(operator.code for operator in operators))
        code_tables = self._tables([_operator_code(*code).Pack(builder) for code in codes])
        subgraph = self._subgraph(
            self._tables([self._tensor(*each) for each in enumerate(tensors)]),
            self._tables([self._operator(*each, codes) for each in enumerate(operators)]),
            _vector(builder, "i", inputs),
            _vector(builder, "i", outputs),
        )
        subgraphs, buffers = self._tables([subgraph]), self._tables(self._buffers)

        schema.ModelStart(builder)
        schema.ModelAddVersion(builder, 3)
        schema.ModelAddOperatorCodes(builder, code_tables)
        schema.ModelAddSubgraphs(builder, subgraphs)
        schema.ModelAddDescription(builder, description)
        schema.ModelAddBuffers(builder, buffers)
        model = schema.ModelEnd(builder)
        builder.Prep(_ALIGNMENT, 0)  # which makes its whole length a multiple of that too
        builder.Finish(model, file_identifier=b"TFL3")

    def followed_by(self, contents: Any, offsets: dict[_Key, int]) -> bytes:
        """The whole model, given a builder that holds the contents at these offsets."""
        contents.Prep(_ALIGNMENT, 0)
        outline, length = bytearray(self._builder.Output()), contents.Offset()
        for key, gap in self._gaps.items():
            _OFFSET.pack_into(outline, len(outline) - gap, gap + length - offsets[key])
        return b"".join((outline, memoryview(contents.Bytes)[contents.Head() :]))

    def _subgraph(self, tensors: int, operators: int, inputs: int, outputs: int) -> int:
        builder = self._builder
        schema.SubGraphStart(builder)
        schema.SubGraphAddTensors(builder, tensors)
        schema.SubGraphAddInputs(builder, inputs)
        schema.SubGraphAddOutputs(builder, outputs)
        schema.SubGraphAddOperators(builder, operators)
        return int(schema.SubGraphEnd(builder))

    def _tensor(self, at: int, tensor: _TensorForm) -> int:
        builder, quantization = self._builder, 0
        name = builder.CreateString(tensor.name)
        signature = _vector(builder, "i", tensor.signature) if tensor.signature else 0
        if tensor.constant:
            schema.BufferStart(builder)
            self._leave_gap(schema.BufferAddData, ("data", at))
            self._buffers.append(schema.BufferEnd(builder))
        if tensor.blocks:
            table, details = schema.QuantizationParametersT(), schema.BlockwiseQuantizationT()
            (details.scales, details.blockSize), details.zeroPoints = tensor.blocks, -1
            table.details, table.detailsType = (
                details,
                schema.QuantizationDetails.BlockwiseQuantization,
            )
            quantization = table.Pack(builder)
        elif tensor.axis is not None:
            schema.QuantizationParametersStart(builder)
            self._leave_gap(schema.QuantizationParametersAddScale, ("scale", at))
            self._leave_gap(schema.QuantizationParametersAddZeroPoint, ("zero_point", at))
            schema.QuantizationParametersAddQuantizedDimension(builder, tensor.axis)
            quantization = schema.QuantizationParametersEnd(builder)
        schema.TensorStart(builder)
        self._leave_gap(schema.TensorAddShape, ("shape", at))
        schema.TensorAddBuffer(builder, len(self._buffers) - 1 if tensor.constant else 0)
        schema.TensorAddName(builder, name)
        schema.TensorAddQuantization(builder, quantization)
        schema.TensorAddType(builder, tensor.type_code)
        schema.TensorAddIsVariable(builder, tensor.variable)
        schema.TensorAddShapeSignature(builder, signature)
        schema.TensorAddHasRank(builder, True)
        return int(schema.TensorEnd(builder))

    def _operator(self, at: int, operator: _OperatorForm, codes: list[tuple[str, int]]) -> int:
        builder = self._builder
        inputs, outputs = (_vector(builder, "i", x) for x in (operator.inputs, operator.outputs))
        schema.OperatorStart(builder)
        schema.OperatorAddOpcodeIndex(builder, codes.index(operator.code))
        schema.OperatorAddInputs(builder, inputs)
        schema.OperatorAddOutputs(builder, outputs)
        if operator.options:
            self._leave_gap(schema.OperatorAddBuiltinOptions, ("options", at))
            kind = getattr(schema.BuiltinOptions, operator.options)
            schema.OperatorAddBuiltinOptionsType(builder, kind)
        return int(schema.OperatorEnd(builder))

    def _leave_gap(self, add_field: Callable[[Any, int], None], key: _Key) -> None:
        add_field(self._builder, 1)  # any offset but 0, which would leave the field out
        self._gaps[key] = self._builder.Offset()

    def _tables(self, tables: Sequence[int]) -> int:
        self._builder.StartVector(_OFFSET.size, len(tables), _OFFSET.size)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return int(self._builder.EndVector())


_outline = functools.lru_cache(maxsize=1024)(_Outline)


def _operator_code(name: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, name)
    table = schema.OperatorCodeT()
    table.builtinCode = code
    table.deprecatedBuiltinCode = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    table.version = version
    return table

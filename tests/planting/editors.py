"""Rewrites one op of a model, in each format. Changes to values are made in float32."""

import copy

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from tests.planting.sites import Outline


class Editor:
    def clamped(self, x, limit):
        return self("Max", self("Min", x, limit), -limit)


def _as_constant(value):
    values = np.asarray(value)
    return values if values.dtype == bool else values.astype(np.float32)


class OnnxEditor(Editor):
    HEIGHT = 2

    @staticmethod
    def outline(content):
        graph = onnx.load_from_string(content).graph
        made = frozenset(name for node in graph.node for name in node.output)
        return Outline(made, frozenset(each.name for each in graph.output))

    def __init__(self, content, site):
        self.site, self._model = site, onnx.load_from_string(content)
        graph = self._graph = self._model.graph
        self._place = next(n for n, x in enumerate(graph.node) if site.result.name in x.output)
        self._node = copy.deepcopy(graph.node[self._place])
        self._added, self._count, self._is_placed = [], 0, False

    def content(self):
        if not self._is_placed:
            # Or ONNX Runtime would still take it for part of a norm, and fuse the fault away.
            self.change_result(lambda edit, y: edit("Neg", edit("Neg", y)))
        del self._graph.node[self._place]
        for node in reversed(self._added):
            self._graph.node.insert(self._place, node)
        return self._model.SerializeToString()

    def __call__(self, kind, *operands, **attributes):
        names = [x if isinstance(x, str) else self._constant(_as_constant(x)) for x in operands]
        if kind.startswith("Reduce"):
            attributes["keepdims"] = 0
        self._added.append(helper.make_node(kind, names, [self._name()], **attributes))
        return self._added[-1].output[0]

    def gathered(self, x, places, axis):
        return self("Gather", x, self._constant(places), axis=axis)

    def change_operand(self, place, change):
        node = self._node
        node.input[place] = self._changed(node.input[place], change, self.site.operand(place))

    def change_result(self, change):
        self._node.output[0] = self._name()
        self._added.append(self._node)
        self._give(self._node.output[0], change)

    def replace(self, function):
        self._give(self._node.input[0], function)

    def set_constant(self, place, values):
        self._node.input[place] = self._constant(values)

    def swap_operands(self):
        self._node.input[:] = list(self._node.input)[::-1]

    def move_axis(self):
        """To the one before. Before opset 13, a softmax then spans both."""
        rank = len(self.site.operand(0).shape)
        for attribute in self._node.attribute:
            if attribute.name == "axis":
                attribute.i = (attribute.i - 1) % rank
            elif attribute.name == "axes":
                attribute.ints[0] = (attribute.ints[0] - 1) % rank

    def drop_strides(self):
        next(each for each in self._node.attribute if each.name == "strides").ints[:] = [1, 1]

    def _give(self, name, change):
        self._changed(name, change, self.site.result)
        self._added[-1].output[0], self._is_placed = self.site.result.name, True

    def _changed(self, name, change, edge):
        dtype, values = np.dtype(edge.type), change(self, self("Cast", name, to=1))
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            values = self("Max", self("Min", self("Round", values), limits.max), limits.min)
        return self("Cast", values, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _constant(self, values):
        self._graph.initializer.append(numpy_helper.from_array(values, self._name()))
        return self._graph.initializer[-1].name

    def _name(self):
        self._count += 1
        return f"planted_{self._count}"


class Number(int):
    """That of a tensor, as opposed to a constant's value."""


_TFLITE_OPS = {
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "Where": "SELECT_V2",
}


class TFLiteEditor(Editor):
    HEIGHT = 1

    @staticmethod
    def outline(content):
        graph = schema.ModelT.InitFromPackedBuf(content, 0).subgraphs[0]
        names = [tensor.name.decode() for tensor in graph.tensors]
        made = frozenset(names[n] for operator in graph.operators for n in operator.outputs)
        return Outline(made, frozenset(names[n] for n in graph.outputs))

    def __init__(self, content, site):
        self.site, self._model = site, schema.ModelT.InitFromPackedBuf(content, 0)
        graph = self._graph = self._model.subgraphs[0]
        names = [graph.tensors[each.outputs[0]].name.decode() for each in graph.operators]
        self._next = names.index(site.result.name)  # where the next new op goes
        self._operator = operator = graph.operators[self._next]
        operator.inputs, operator.outputs = list(operator.inputs), list(operator.outputs)

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def __call__(self, kind, *operands):
        numbers = [
            x if isinstance(x, Number) else self._constant(_as_constant(x)) for x in operands
        ]
        shape, options = np.broadcast_shapes(*map(self._shape, numbers)), None
        if kind.startswith("Reduce"):
            numbers.append(self._constant(np.arange(len(shape), dtype=np.int32)))
            shape, options = (), schema.ReducerOptionsT()
        result = self._tensor(shape, "BOOL" if kind == "Less" else "FLOAT32")
        return self._add(_TFLITE_OPS.get(kind, kind.upper()), numbers, result, options)

    def gathered(self, x, places, axis):
        shape = list(self._shape(x))
        shape[axis] = len(places)
        operands = [x, self._constant(places.astype(np.int32))]
        return self._add("GATHER", operands, self._tensor(shape), schema.GatherOptionsT(axis=axis))

    def change_operand(self, place, change):
        original = self._operator.inputs[place]
        self._operator.inputs[place] = self._changed(original, change, self._like(original))

    def change_result(self, change):
        result = self._operator.outputs[0]
        self._operator.outputs[0] = self._like(result)
        self._next += 1
        self._changed(self._operator.outputs[0], change, result)

    def set_constant(self, place, values):
        number = self._operator.inputs[place] = self._like(self._operator.inputs[place])
        self._fill(number, values)

    def drop_strides(self):
        self._operator.builtinOptions.strideH = self._operator.builtinOptions.strideW = 1

    def _changed(self, number, change, result):
        if self._graph.tensors[number].type == schema.TensorType.FLOAT32:
            return self._add("MUL", [change(self, Number(number)), self("Abs", 1)], result)
        real = self._add("DEQUANTIZE", [number], self._tensor(self._shape(number)))
        return self._add("QUANTIZE", [change(self, real)], result)

    def _add(self, kind, operands, result, options=None):
        number = getattr(schema.BuiltinOperator, kind)
        code = schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        self._model.operatorCodes.append(code)
        operator = schema.OperatorT(
            opcodeIndex=len(self._model.operatorCodes) - 1, inputs=operands, outputs=[result]
        )
        if options:
            name = type(options).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            operator.builtinOptions = options
        self._graph.operators.insert(self._next, operator)
        self._next += 1
        return result

    def _shape(self, number):
        return tuple(self._graph.tensors[number].shape)

    def _tensor(self, shape, dtype="FLOAT32"):
        return self._named(schema.TensorT(shape=shape, type=getattr(schema.TensorType, dtype)))

    def _like(self, number):
        return self._named(copy.copy(self._graph.tensors[number]))

    def _named(self, tensor):
        tensor.name = f"planted_{len(self._graph.tensors)}"
        self._graph.tensors.append(tensor)
        return Number(len(self._graph.tensors) - 1)

    def _constant(self, values):
        number = self._tensor(values.shape, values.dtype.name.upper())
        self._fill(number, values)
        return number

    def _fill(self, number, values):
        self._graph.tensors[number].buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))


EDITORS = {"onnx": OnnxEditor, "tflite": TFLiteEditor}

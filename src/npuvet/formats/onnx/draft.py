"""An ONNX graph under construction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from npuvet.formats import model
from npuvet.formats.model import InexpressibleError
from npuvet.formats.onnx import schemas, tensors
from npuvet.formats.onnx.types import TYPES
from npuvet.graph import Graph
from npuvet.ops.activation import Activation
from npuvet.tensor import Array, DType, Tensor, dtype_of


class TooEarlyError(Exception):
    """The graph needs a later opset."""

    def __init__(self, opset: int) -> None:
        self.opset = opset


class Draft:
    """Ops are written on floats. A quantized tensor is dequantized for each op that reads it."""

    def __init__(self, graph: Graph, opset: int, held: Mapping[Tensor, bool]) -> None:
        """`held` tells which tensors have their channels first."""
        self.held, self.spelling, self.opset = held, graph.spelling, opset
        self._channels_first = False  # in the op that is being written
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.given: dict[str, Array] = {}  # the constants that are inputs
        self.floats = DType.FLOAT32  # the type of the real numbers of the op that is being written
        self._rank = 0  # of the first operand of the op that is being written
        self._transposed: dict[Tensor, Tensor] = {}
        self._written: dict[Tensor, tuple[Array, str]] = {}  # so that readers share a constant
        self._types: dict[str, DType | None] = {x.name: x.dtype for x in graph.tensors}

    def require_opset(self, opset: int) -> None:
        if opset > self.opset:
            raise TooEarlyError(opset)

    def laid_out(self, tensors: Sequence[Tensor], channels_first: bool) -> tuple[Tensor, ...]:
        """Goes on in this layout, and gives the tensors in it."""
        self._channels_first, self._rank = channels_first, len(tensors[0].shape)
        return tuple(
            x if self.held.get(x, channels_first) is channels_first else self._in_other_layout(x)
            for x in tensors
        )

    def _in_other_layout(self, x: Tensor) -> Tensor:
        if x not in self._transposed:
            self._transposed[x] = other = replace(x, name=f"{x.name}_transposed")
            self._types[other.name], self.floats, last = x.dtype, DType.FLOAT32, len(x.shape) - 1
            order = [0, last, *range(1, last)]
            order = order if self._channels_first else [0, *range(2, last + 1), 1]
            if x.is_scaled and x.is_computable:
                self.store(self.node("Transpose", self.read(x), perm=order), other)
            else:
                self.node("Transpose", x.name, outputs=[other.name], perm=order)
        return self._transposed[x]

    def node(self, kind: str, *inputs: str, outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Add a node and return its first output. An attribute that is None is left out."""
        domain, _, kind = kind.rpartition(".")
        name = f"{kind}{len(self.nodes)}"
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        outputs, result = outputs or [f"{name}_output"], self._types.get(inputs[0])
        node = helper.make_node(kind, inputs, outputs, name, domain=domain or None, **attributes)
        if not domain and kind != "SimplifiedLayerNormalization":  # which only ONNX Runtime has
            if self.spelling.opset:
                self._drop_defaults(node)
            types, names = (
                tuple(map(self._types.get, inputs)),
                tuple(x.name for x in node.attribute),
            )
            opset, result = schemas.earliest(kind, self.opset, types, names)
            self.require_opset(opset)
        self.nodes.append(node)
        self._types.setdefault(outputs[0], result)
        return outputs[0]

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        name, array = f"constant{len(self.constants)}", np.asarray(values, dtype)
        self.constants.append(tensors.from_array(name, array))
        self._types[name] = dtype_of(array.dtype)
        return name

    def argument(self, values: Any, dtype: Any = np.int64) -> str:
        """A constant, or an input if the graph's spelling asks for that."""
        array = np.array(values, dtype, order="C")
        if not self.spelling.live or array.dtype.name.endswith("int4"):
            return self.constant(array, dtype)
        self.given[name := f"given{len(self.given)}"] = array
        self._types[name] = dtype_of(array.dtype)
        return name

    def with_axes(
        self, kind: str, x: str, axes: Sequence[int] | None, since: int, **own: Any
    ) -> str:
        """Add a node whose axes are an attribute, and from some opset on an input."""
        if axes is not None and self.opset >= since:
            return self.node(kind, x, self.argument(axes), **own)
        return self.node(kind, x, axes=axes, **own)

    def stored(self, tensor: Tensor, data: Array | None = None) -> str:
        """A tensor's own values. `data` is a constant's, if the op wants it laid out otherwise."""
        if tensor.data is None:
            return tensor.name
        if data is None:
            data = model.channels_first(tensor.data) if self._channels_first else tensor.data
        if tensor.is_scaled and tensor.dtype is DType.INT64:
            if np.abs(data).max() >= 2**31:
                raise InexpressibleError("ONNX has no quantized bias of more than 32 bits")
            data = data.astype(np.int32)
        if tensor not in self._written or not np.array_equal(self._written[tensor][0], data):
            self._written[tensor] = data, self.argument(data, data.dtype)
        return self._written[tensor][1]

    def read(self, tensor: Tensor, data: Array | None = None, axis: int | None = None) -> str:
        """A tensor's real values. The scales of `data` lie along `axis`."""
        name = self.stored(tensor, data)
        if tensor.is_scaled:
            return self._converted("DequantizeLinear", name, tensor, self._types[name], axis)
        if tensor.dtype.is_computed and tensor.dtype.is_float and tensor.dtype is not self.floats:
            return self.cast(name, self.floats)
        return name

    def cast(self, name: str, dtype: DType) -> str:
        result = self.node("Cast", name, to=TYPES[dtype].code)
        self._types[result] = dtype
        return result

    def store(self, real: str, tensor: Tensor, **attributes: Any) -> None:
        """Make `real` the values of an op's output."""
        if tensor.is_scaled:
            self._converted(
                "QuantizeLinear", real, tensor, tensor.dtype, outputs=[tensor.name], **attributes
            )
        else:
            (outputs,) = (node.output for node in self.nodes if real in node.output)
            outputs[list(outputs).index(real)] = tensor.name

    def activated(self, real: str, activation: Activation, dtype: DType | None = None) -> str:
        if activation is Activation.NONE:
            return real
        if activation is Activation.RELU:
            return self.node("Relu", real)
        own = (dtype or self.floats).numpy
        return self.node("Clip", real, *(self.constant(at, own) for at in activation.limits))

    def requantized(self, real: str, like: Tensor) -> str:
        """Quantize and dequantize, as a quantizer would between two nodes."""
        if not like.is_scaled:
            return real
        quantization = self.quantization(like, like.dtype)
        stored = self.node("QuantizeLinear", real, *quantization)
        return self.node("DequantizeLinear", stored, *quantization)

    def axis(self, axis: int) -> int:
        if not self._channels_first:
            return axis
        return self.per_axis(range(self._rank)).index(axis % self._rank)

    def per_axis(self, values: Sequence[int]) -> list[int]:
        """A number for each axis of a tensor, in the order that the model has them."""
        moved = self._channels_first and len(values) > 2
        return [values[0], values[-1], *values[1:-1]] if moved else list(values)

    def quantization(
        self, tensor: Tensor, dtype: DType, *, turned: bool = False
    ) -> tuple[str, str]:
        """The scales and the zero points. Those of a matrix that is `turned` are turned too."""
        self.require_opset(TYPES[dtype].opset)
        scales, zero_points = (
            x.T if turned else x for x in tensor.quantization.tables(tensor.shape)
        )
        return self.constant(scales, self.floats.numpy), self.constant(zero_points, dtype.numpy)

    def _converted(
        self, kind: str, name: str, tensor: Tensor, dtype: Any, axis: int | None = None, **more: Any
    ) -> str:
        own = tensor.quantization
        axis = own.axis if axis is None else axis
        if not own.is_per_tensor:
            self.require_opset(13)
            more.update(axis=axis, block_size=own.block or None)
        result = self.node(
            kind, name, *self.quantization(tensor, dtype, turned=axis != own.axis), **more
        )
        self._types[result] = self.floats if kind == "DequantizeLinear" else dtype
        return result

    def _drop_defaults(self, node: NodeProto) -> None:
        opset, _ = schemas.earliest(node.op_type, self.opset, (), ())
        usual = schemas.defaults(node.op_type, opset)
        for attribute in list(node.attribute):
            if usual.get(attribute.name) == helper.get_attribute_value(attribute):
                node.attribute.remove(attribute)

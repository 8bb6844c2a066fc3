"""An ONNX graph under construction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from npuvet.formats.model import InexpressibleError, Model
from npuvet.formats.onnx.types import TYPES
from npuvet.ops.activation import Activation
from npuvet.tensor import Array, DType, Tensor

_NCHW_AXES = (0, 2, 3, 1)  # where each axis of an NHWC image goes


class Draft:
    """Ops are written on floats. A quantized tensor is dequantized for each op that reads it."""

    def __init__(self, channels_first: bool) -> None:
        self.layout = Model(b"", channels_first)
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.opset = 19

    def require_opset(self, opset: int) -> None:
        self.opset = max(self.opset, opset)

    def node(self, kind: str, *inputs: str, outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Add a node and return its first output."""
        name = f"{kind}{len(self.nodes)}"
        outputs = outputs or [f"{name}_output"]
        self.nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs[0]

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def read(self, tensor: Tensor, data: Array | None = None, axis: int = 0) -> str:
        """A tensor's real values. `data` is a constant's, laid out with its scales along `axis`."""
        name, dtype = tensor.name, tensor.dtype
        if tensor.data is not None:
            data = self.layout.from_graph(tensor.data) if data is None else data
            if dtype is DType.INT64:
                if np.abs(data).max() >= 2**31:
                    raise InexpressibleError("ONNX has no quantized bias of more than 32 bits")
                dtype = DType.INT32
            name = self.constant(data, dtype.numpy)
        if not tensor.is_scaled:
            return name
        per_axis: dict[str, Any] = {"axis": axis} if len(tensor.quantization.scales) > 1 else {}
        return self.node("DequantizeLinear", name, *self._quantization(tensor, dtype), **per_axis)

    def store(self, real: str, tensor: Tensor) -> None:
        """Make `real` the values of an op's output."""
        if tensor.is_scaled:
            quantization = self._quantization(tensor, tensor.dtype)
            self.node("QuantizeLinear", real, *quantization, outputs=[tensor.name])
        else:
            (outputs,) = (node.output for node in self.nodes if real in node.output)
            outputs[list(outputs).index(real)] = tensor.name

    def activated(self, real: str, activation: Activation) -> str:
        if activation is Activation.NONE:
            return real
        if activation is Activation.RELU:
            return self.node("Relu", real)
        return self.node("Clip", real, *(self.constant(at, np.float32) for at in activation.limits))

    def requantized(self, real: str, like: Tensor) -> str:
        """Quantize and dequantize, as a quantizer would between two nodes."""
        if not like.is_scaled:
            return real
        quantization = self._quantization(like, like.dtype)
        stored = self.node("QuantizeLinear", real, *quantization)
        return self.node("DequantizeLinear", stored, *quantization)

    def axis(self, axis: int) -> int:
        return _NCHW_AXES[axis] if self.layout.channels_first else axis

    def per_axis(self, values: Sequence[int]) -> list[int]:
        """A number for each axis of a tensor, in the order that the model has them."""
        moved = self.layout.channels_first and len(values) == 4
        return [values[axis] for axis in (0, 3, 1, 2)] if moved else list(values)

    def _quantization(self, tensor: Tensor, dtype: DType) -> tuple[str, str]:
        self.require_opset(TYPES[dtype].opset)
        scales = np.array(tensor.quantization.scales).squeeze()
        zero_points = np.full(scales.shape, tensor.quantization.zero_point)
        return self.constant(scales, np.float32), self.constant(zero_points, dtype.numpy)

"""ONNX's reference evaluator, which is written in NumPy."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from .. import foreign
from ..target import Placement, RefusedError, Session, Target, require


class OnnxReference(Target):
    name = "onnx-ref"
    on_cpu = True
    summary = "ONNX's reference evaluator"
    script = "onnx_reference"
    formats = ("onnx",)

    def __init__(self, options: dict[str, str]) -> None:
        self._evaluator = require("onnx.reference", "onnx").ReferenceEvaluator
        self._mended = _mended_ops()

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"onnx": require("onnx", "onnx").__version__}

    def load(self, model: bytes) -> Session:
        try:
            parsed = require("onnx").load_model_from_string(model)
            evaluator = self._evaluator(parsed, new_ops=self._mended)
        except Exception as error:  # its errors have no common base
            raise RefusedError(str(error)[:300]) from None
        constants = {tensor.name for tensor in parsed.graph.initializer}
        return _Session(evaluator, [n for n in evaluator.input_names if n not in constants])


def _mended_ops() -> list[Any]:
    """The evaluator has no DequantizeLinear before opset 19, wraps a quantized value that passes 32
    bits, and skips a loop that has no condition."""
    load = require("onnx.reference.ops", "onnx").load_op
    dequantize, quantize, loop = (
        load("", x) for x in ("DequantizeLinear", "QuantizeLinear", "Loop")
    )

    def clamped(self: Any, x: Any, scale: Any, *rest: Any, **named: Any) -> Any:
        if x.dtype in (np.float32, np.float64):
            most = 2.0**20 * float(np.abs(scale).max())
            x = np.asarray(np.clip(x, -most, most), x.dtype)
        return quantize._run(self, x, scale, *rest, **named)

    def turning(self: Any, count: Any, condition: Any = None, *rest: Any, **named: Any) -> Any:
        condition = np.array(True) if condition is None else condition
        return loop._run(self, count, condition, *rest, **named)

    return [
        type("DequantizeLinear", (dequantize,), {}),
        type("QuantizeLinear", (quantize,), {"_run": clamped}),
        type("Loop", (loop,), {"_run": turning}),
    ]


class _Session(Session):
    def __init__(self, evaluator: Any, inputs: Sequence[str]) -> None:
        self._evaluator, self._inputs = evaluator, inputs

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            outputs = self._evaluator.run(None, dict(zip(self._inputs, inputs)))
        arrays = [np.array(output) for output in outputs]
        if not all(foreign.holds_numbers(array.dtype) for array in arrays):
            raise RefusedError("an output is not an array of numbers")
        return arrays

    def close(self) -> None:
        self._evaluator = None

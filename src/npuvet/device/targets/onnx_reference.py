"""ONNX's reference evaluator, which is written in NumPy."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from ..target import Placement, RefusedError, Session, Target, require


class OnnxReference(Target):
    name = "onnx-ref"
    summary = "ONNX's reference evaluator"
    script = "onnx_reference"
    formats = ("onnx",)

    def __init__(self, options: dict[str, str]) -> None:
        self._evaluator = require("onnx.reference", "onnx").ReferenceEvaluator

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"onnx": require("onnx", "onnx").__version__}

    def load(self, model: bytes) -> Session:
        try:
            parsed = require("onnx").load_model_from_string(model)
            evaluator = self._evaluator(parsed, new_ops=_missing_ops(parsed))
        except Exception as error:  # its errors have no common base
            raise RefusedError(str(error)[:300]) from None
        constants = {tensor.name for tensor in parsed.graph.initializer}
        return _Session(evaluator, [n for n in evaluator.input_names if n not in constants])


def _missing_ops(model: Any) -> list[Any]:
    """The evaluator has no DequantizeLinear before opset 19, and skips a loop with no condition."""
    newer = require("onnx.reference.ops.op_dequantize_linear", "onnx").DequantizeLinear_21
    loop = require("onnx.reference.ops.op_loop", "onnx").Loop

    def dequantize(self: Any, *operands: Any, axis: int = 1, **_: Any) -> Any:
        return newer._run(self, *operands, axis=axis)

    def iterate(self: Any, count: Any, condition: Any = None, *rest: Any, **named: Any) -> Any:
        return loop._run(
            self, count, np.array(True) if condition is None else condition, *rest, **named
        )

    ops = [type("Loop", (loop,), {"_run": iterate})]
    if any(each.domain in ("", "ai.onnx") and each.version < 19 for each in model.opset_import):
        ops.append(type("DequantizeLinear", (newer,), {"_run": dequantize}))
    return ops


class _Session(Session):
    def __init__(self, evaluator: Any, inputs: Sequence[str]) -> None:
        self._evaluator, self._inputs = evaluator, inputs

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            outputs = self._evaluator.run(None, dict(zip(self._inputs, inputs)))
        arrays = [np.array(output) for output in outputs]
        if any(array.dtype.kind not in "biuf" for array in arrays):
            raise RefusedError("an output is not an array of numbers")
        return arrays

    def close(self) -> None:
        self._evaluator = None

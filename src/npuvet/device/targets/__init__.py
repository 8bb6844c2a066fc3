"""The targets by name. Importing one loads no runtime."""

from __future__ import annotations

import importlib

from ..target import Target

# An agent starts anew after each crash, and compiles what it imports. So it imports only its own.
_CLASSES = {
    "xnnpack": ".litert:Xnnpack",
    "litert-ref": ".litert:ReferenceKernels",
    "litert-cpu": ".litert:OptimizedKernels",
    "delegate": ".litert:Delegate",
    "litert-gpu": ".litert_gpu:LiteRTGpu",
    "tflite-micro": ".tflite_micro:TFLiteMicro",
    "onnx-ref": ".onnx_reference:OnnxReference",
    "onnxruntime": ".onnx_runtime:OnnxRuntime",
    "openvino": ".open_vino:OpenVino",
    "tvm": ".tvm:Tvm",
    "iree": ".iree:Iree",
    "tosa": ".tosa:Tosa",
    "vela": ".vela:Vela",
    "vart": ".vart:Vart",
    "openvx": ".open_vx:OpenVX",
    "command": ".command:Command",
    "c": ".c_host:CHost",
    "cortex-m": ".cortex_m:CortexM",
    "opencl": "..opencl.target:OpenCL",
}
NAMES = tuple(_CLASSES)


def built_in(name: str) -> type[Target]:
    module, _, attribute = _CLASSES[name].partition(":")
    kind: type[Target] = getattr(importlib.import_module(module, __name__), attribute)
    return kind

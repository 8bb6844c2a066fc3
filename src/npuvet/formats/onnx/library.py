"""The parts of the `onnx` package that reading needs: its messages, schemas and shape inference.

They are loaded without the rest, whose import can take ten times as long as inspecting a model.
A later `import onnx` finds them and does not load them again.
"""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import PathFinder
from typing import Any


def _module(name: str) -> Any:
    if name not in sys.modules:
        package = importlib.util.find_spec("onnx")
        spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
        if not spec or not spec.loader:
            raise ModuleNotFoundError(name="onnx")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


messages = _module("onnx.onnx_ml_pb2")
shape_inference = _module("onnx.onnx_cpp2py_export").shape_inference
definitions = _module("onnx.onnx_cpp2py_export").defs

"""ONNX Runtime, with any of its execution providers."""

from __future__ import annotations

import ctypes
import os
import re
from typing import Any, Sequence

import numpy as np

from .. import foreign
from ..target import Placement, RefusedError, Session, Target, UnavailableError, require

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_CPU = "CPUExecutionProvider"
# Providers often leave the conversions at a model's edges to the CPU, and compute the op itself.
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "Cast")
# The types that NumPy lacks: ONNX's code for each, and the runtime's name.
_CODES = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e5m2": 19}
_FOREIGN = {"tensor({})".format(name.replace("_", "")): name for name in _CODES}
_REFUSAL = re.compile("not supported|NOT_IMPLEMENTED")


def _runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = require("onnxruntime", "onnxruntime")
    runtime.disable_telemetry_events()
    return runtime


class OnnxRuntime(Target):
    name = "onnxruntime"
    summary = "ONNX Runtime: provider=NAME, optimize=LEVEL, session.KEY, or a key of the provider"
    script = "onnx_runtime"
    formats = ("onnx",)
    optional = None
    threads = True

    def __init__(self, options: dict[str, str]) -> None:
        self._runtime = runtime = _runtime()
        options = dict(options)
        wanted, level = options.pop("provider", "cpu"), options.pop("optimize", "all")
        available = {name.lower(): name for name in runtime.get_available_providers()}
        provider = available.get(
            wanted.lower(), available.get(f"{wanted.lower()}executionprovider")
        )
        if provider is None:
            names = ", ".join(available.values())
            raise UnavailableError(f"this ONNX Runtime has no provider {wanted}. It has {names}")
        if level not in _LEVELS:
            raise UnavailableError(f"optimize is one of {', '.join(_LEVELS)}")

        self._settings = settings = runtime.SessionOptions()
        settings.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, _LEVELS[level])
        settings.intra_op_num_threads = 1
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for key in [key for key in options if key.startswith(("session.", "ep.", "mlas."))]:
            settings.add_session_config_entry(key, options.pop(key))
        if provider == _CPU and options:
            raise UnavailableError(f"the CPU provider has no option {next(iter(options))!r}")
        if provider != _CPU and not hasattr(
            runtime.InferenceSession, "get_provider_graph_assignment_info"
        ):
            # Too old to tell placement, so make it refuse any model that would fall back.
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        self._provider, self._options = provider, options

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"onnxruntime": _runtime().__version__}

    def load(self, model: bytes) -> Session:
        providers = [(self._provider, self._options)]
        try:
            session = self._runtime.InferenceSession(
                model, self._settings, providers, enable_fallback=0
            )
        except Exception as error:  # its errors have no common base
            raise RefusedError(str(error)) from None
        return _Session(session, self._provider)


class _Session(Session):
    def __init__(self, session: Any, provider: str) -> None:
        self._session, self._provider = session, provider
        self._inputs = [argument.name for argument in session.get_inputs()]
        ports = (*session.get_inputs(), *session.get_outputs())
        self._has_foreign = any(port.type in _FOREIGN for port in ports)
        self._has_run = False

    def placement(self) -> Placement:
        if self._provider not in self._session.get_providers():
            return Placement([], ["the model"])
        if self._provider == _CPU or not hasattr(
            self._session, "get_provider_graph_assignment_info"
        ):
            return Placement(["the model"], [])
        nodes = [
            (node.op_type, part.ep_name == self._provider)
            for part in self._session.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]
        taken, left = ([op for op, on in nodes if on is side] for side in (True, False))
        edges = len(self._inputs) + len(self._session.get_outputs())
        others = [op for op in left if op not in _CONVERSIONS]
        # More conversions than the model has edges mean that the provider left its quantization.
        if taken and len(left) - len(others) <= edges:
            left = others
        return Placement(taken if set(taken) - set(_CONVERSIONS) or not left else [], left)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        is_first, self._has_run = not self._has_run, True
        try:
            if not self._has_foreign:
                return list(self._session.run(None, dict(zip(self._inputs, inputs))))
            values = dict(zip(self._inputs, map(_as_value, inputs)))
            return list(map(_as_array, self._session.run_with_ort_values(None, values)))
        except Exception as error:
            # Some kernels look at their attributes and types only when they first run.
            if is_first and _REFUSAL.search(str(error)):
                raise RefusedError(str(error)) from None
            raise

    def close(self) -> None:
        self._session = None


def _as_value(array: Any) -> Any:
    kind, name = _runtime().OrtValue, foreign.name_of(array.dtype)
    if name:
        return kind.ortvalue_from_numpy_with_onnx_type(foreign.bits(array), _CODES[name])
    return kind.ortvalue_from_numpy(array)


def _as_array(value: Any) -> Any:
    if value.data_type() not in _FOREIGN:
        return value.numpy().copy()
    array = np.empty(value.shape(), foreign.dtype(_FOREIGN[value.data_type()]))
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array

"""ONNX Runtime, with any of its execution providers."""

from __future__ import annotations

import ctypes
import os
import re
import tempfile
from typing import Any, Iterable, Mapping, Sequence

import numpy as np

from .. import foreign, printing
from ..profile import Profile
from ..target import Placement, RefusedError, Session, Target, UnavailableError, require, threads_of
from . import providers
from .onnx_profiler import Profiler

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# Providers often leave the conversions at a model's edges to the CPU, and compute the op itself.
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "Cast")
# The types that NumPy lacks: ONNX's code for each, and the runtime's name.
_CODES = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e5m2": 19}
_FOREIGN = {"tensor({})".format(name.replace("_", "")): name for name in _CODES}
_REFUSAL = re.compile("not supported|NOT_IMPLEMENTED")
_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_LEFT_NODES = "fallback to CPU EP has been explicitly disabled"  # its error has no code of its own
_LOGGED_ERROR = re.compile(r"\[E:onnxruntime[^\]]*\] ([^\x1b\n]*)")
# A model of one Relu on float32[1, 4], in opset 13. The agent's Python may lack `onnx`.
_ONE_RELU = bytes.fromhex(
    "08073a3b0a0c0a0178120179220452656c751201675a130a0178120e0a0c08011208"
    "0a0208010a02080462130a0179120e0a0c080112080a0208010a02080442040a00100d"
)


def _runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = require("onnxruntime", "onnxruntime")
    runtime.disable_telemetry_events()
    return runtime


class OnnxRuntime(Target):
    name = "onnxruntime"
    summary = "ONNX Runtime: provider=NAME, optimize=LEVEL, threads=N, and its own other keys"
    script = "onnx_runtime"
    formats = ("onnx",)
    optional = None
    threads = takes_files = True
    _profiler: Profiler | None = None

    def __init__(self, options: dict[str, str]) -> None:
        self._runtime, options = _runtime(), dict(options)
        self._threads, self._level = threads_of(options), options.pop("optimize", "all")
        options.pop("threads", "")
        if self._level not in _LEVELS:
            raise UnavailableError(f"optimize is one of {', '.join(_LEVELS)}")
        own = [key for key in options if key.startswith(("session.", "ep.", "mlas."))]
        self._entries = {key: options.pop(key) for key in own}
        self._provider = providers.find(self._runtime, options.pop("provider", "cpu"), options)
        self._is_cpu = self._provider.name == providers.CPU
        if self._is_cpu and options:
            raise UnavailableError(f"the CPU provider has no option {next(iter(options))!r}")
        if not self._is_cpu:
            self._require_provider()

    @classmethod
    def fixes_sizes(cls, options: Mapping[str, str]) -> bool:
        return providers.takes_no_free_axes(options)

    @classmethod
    def is_cpu(cls, options: Mapping[str, str]) -> bool:
        return options.get("provider", "cpu").lower().startswith("cpu")

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"onnxruntime": _runtime().__version__}

    def driver(self) -> dict[str, str]:
        return {} if self._is_cpu else self._provider.facts()

    def load_file(self, path: str) -> Session:
        return self.load(path)

    def load(self, model: bytes | str) -> Session:
        try:
            self._profiler = Profiler(self._provider.name) if self.is_profiling else None
            return _Session(self._loaded(model), self._provider.name, self._profiler)
        except Exception as error:  # its errors have no common base
            if self._is_cpu or _LEFT_NODES in str(error):
                raise RefusedError(str(error)) from None
            failure = f"the provider claimed the model and failed to load it: {error}"
        try:
            self._session(model, providers.Provider(providers.CPU, {}))
        except Exception as error:
            raise RefusedError(str(error)) from None
        raise RuntimeError(failure)

    def _loaded(self, model: bytes | str) -> Any:
        """With fallback allowed, OpenVINO's provider runs on the CPU what its NPU fails to compile,
        and still reports the nodes as its own. So a provider must first compile without it.

        The runtime looks for nodes that are left over only after all the others have compiled.
        """
        try:
            return self._session(model, self._provider, is_strict=not self._is_cpu)
        except Exception as error:
            can_tell = hasattr(self._runtime.InferenceSession, "get_provider_graph_assignment_info")
            if _LEFT_NODES not in str(error) or not can_tell:
                raise
        return self._session(model, self._provider)

    def _session(
        self, model: bytes | str, provider: providers.Provider, is_strict: bool = False
    ) -> Any:
        runtime = self._runtime
        settings = runtime.SessionOptions()
        level = getattr(runtime.GraphOptimizationLevel, _LEVELS[self._level])
        settings.graph_optimization_level, settings.intra_op_num_threads = level, self._threads
        entries = {"session.record_ep_graph_assignment_info": "1", **self._entries}
        if is_strict:
            entries[_NO_FALLBACK] = "1"
        elif model is _ONE_RELU or provider is not self._provider:
            entries.pop(_NO_FALLBACK, "")
        for entry in entries.items():
            settings.add_session_config_entry(*entry)
        if self._profiler and provider is self._provider:
            self._profiler.set_up(settings)
        if provider.devices:
            settings.add_provider_for_devices(provider.devices, dict(provider.options))
        named = None if provider.devices else [(provider.name, dict(provider.options))]
        return runtime.InferenceSession(model, settings, named, enable_fallback=0)

    def _require_provider(self) -> None:
        """With no device, or a wrong option, the runtime only logs an error and takes the CPU."""
        with tempfile.TemporaryFile() as log:
            try:
                with printing.sent_to(log):
                    present = self._session(_ONE_RELU, self._provider).get_providers()
            except Exception as error:
                raise UnavailableError(_gist(str(error))) from None
            log.seek(0)
            said = log.read().decode(errors="replace")
        if errors := _LOGGED_ERROR.findall(said):
            raise UnavailableError(_gist(errors[0]))
        if self._provider.name not in present:
            print(said)
            raise UnavailableError(f"ONNX Runtime could not create {self._provider.name}")


def _gist(words: str) -> str:
    """Without the C++ file and signature that its errors begin with."""
    return re.sub(r"^\S+:\d+ .*?\(.*\)(?: const)? (?=\[|[A-Z])", "", words).strip().rstrip(".")


class _Session(Session):
    def __init__(self, session: Any, provider: str, profiler: Profiler | None = None) -> None:
        self._session, self._provider, self._profiler = session, provider, profiler
        self._inputs = [argument.name for argument in session.get_inputs()]
        ports = (*session.get_inputs(), *session.get_outputs())
        self._has_foreign = any(port.type in _FOREIGN for port in ports)
        self._has_run = False

    def placement(self) -> Placement:
        if self._provider not in self._session.get_providers():
            return Placement([], ["the model"])
        if self._provider == providers.CPU or not hasattr(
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
        excused = []
        if taken and len(left) - len(others) <= edges:
            left, excused = others, [op for op in left if op in _CONVERSIONS]
        return Placement(taken if set(taken) - set(_CONVERSIONS) or not left else [], left, excused)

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

    def profile(self, inputs: Sequence[Any], turns: Iterable[object]) -> Profile:
        super().profile(inputs, turns)
        assert self._profiler is not None
        return self._profiler.read(self._session)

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

"""OpenVINO, on any of its devices and from either format."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from typing import Any, Iterable, Mapping, Sequence

from .. import foreign
from ..profile import Kernel, Profile
from ..target import Placement, RefusedError, Session, Target, UnavailableError, poison, require

# OpenVINO gives the values of these types as arrays of another of the same size.
_FOREIGN = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
_REDUCED = {"f16": "fp16", "bf16": "bf16"}


def _runtime() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return require("openvino", "openvino")


class OpenVino(Target):
    name = "openvino"
    summary = "OpenVINO: device=NAME, format=onnx or tflite; other keys are the device's properties"
    script = "open_vino"
    formats = ("onnx", "tflite")
    optional = None
    via_float = True
    threads = takes_files = True

    def __init__(self, options: dict[str, str]) -> None:
        self._core = _runtime().Core()
        self._properties = dict(options)
        self._format = self._properties.pop("format", "onnx")
        self._device = self._properties.pop("device", "CPU").upper()
        available = self._core.available_devices
        # AUTO and HETERO choose for themselves, and could run the model on the CPU unseen.
        if self._device not in {*available, *(name.partition(".")[0] for name in available)}:
            raise UnavailableError(
                f"there is no device {self._device}. It has {', '.join(available)}"
            )
        if self._device == "CPU":
            # Or it takes bf16 on the processors that have it, and all cores in every agent.
            defaults = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": "1"}
            self._properties = {**defaults, **self._properties}
        self._counts = self._properties.get("PERF_COUNT", "").upper() in ("YES", "TRUE")
        try:
            self._core.set_property(self._device, self._properties)
        except RuntimeError as error:
            raise UnavailableError(str(error).strip().splitlines()[-1]) from None

    @classmethod
    def fixes_sizes(cls, options: Mapping[str, str]) -> bool:
        return options.get("device", "").upper().startswith("NPU")

    @classmethod
    def is_cpu(cls, options: Mapping[str, str]) -> bool:
        return options.get("device", "CPU").upper() == "CPU"

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"openvino": _runtime().__version__}

    def driver(self) -> dict[str, str]:
        facts = {"device": self._core.get_property(self._device, "FULL_DEVICE_NAME")}
        with contextlib.suppress(RuntimeError):  # not every device has the property
            hint = self._core.get_property(self._device, "INFERENCE_PRECISION_HINT").get_type_name()
            facts.update({"precision": _REDUCED[hint]} if hint in _REDUCED else {})
        return facts

    def load_file(self, path: str) -> Session:
        return self.load(path)

    def load(self, model: bytes | str) -> Session:
        try:
            more = {"PERF_COUNT": "YES"} if self.is_profiling else {}
            compiled = self._core.compile_model(self._read(model), self._device, more)
            return _Session(compiled, self._counts)
        except RuntimeError as error:
            raise RefusedError(str(error)) from None

    def _read(self, model: bytes | str) -> Any:
        if self._format == "onnx" or isinstance(model, str):
            return self._core.read_model(model)
        with tempfile.TemporaryDirectory() as folder:  # it reads TFLite only from a file
            path = os.path.join(folder, "model.tflite")
            with open(path, "wb") as file:
                file.write(model)
            return self._core.read_model(path)


class _Session(Session):
    def __init__(self, compiled: Any, counts: bool) -> None:
        self._request, self._counts = compiled.create_infer_request(), counts
        self._compiled = compiled

    def placement(self) -> Placement:
        # One device compiles all of a model, or refuses it.
        return Placement(["the model"], [])

    def poison(self, run: int) -> bool:
        for tensor in self._request.output_tensors:
            values = tensor.data
            values[...] = poison(values.dtype, run)
        return True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        self._request.infer(list(map(_as_tensor, inputs)))
        return [_values(tensor).copy() for tensor in self._request.output_tensors]

    def counters(self) -> dict[str, float]:
        if not self._counts:
            return {}
        nodes = self._request.profiling_info
        return {"device_ms": 1000 * sum(node.real_time.total_seconds() for node in nodes)}

    def profile(self, inputs: Sequence[Any], turns: Iterable[object]) -> Profile:
        fused = {}
        with contextlib.suppress(RuntimeError):  # not every device shows its graph
            for node in self._compiled.get_runtime_model().get_ordered_ops():
                names = node.get_rt_info()["originalLayersNames"].astype(str)
                fused[node.get_friendly_name(), node.get_rt_info()["layerType"].astype(str)] = names
        for _ in turns:
            self.run(inputs)
        kernels = [  # it gives the mean over the runs
            Kernel(
                name=node.node_name,
                kind=node.node_type,
                ms=1000 * node.real_time.total_seconds(),
                names=[node.node_name, *fused.get((node.node_name, node.node_type), "").split(",")],
                is_transfer=node.node_type == "Reorder",
            )
            for node in self._request.profiling_info
            if node.status.name == "EXECUTED"
        ]
        return Profile([kernels])

    def close(self) -> None:
        self._request = self._compiled = None


def _values(tensor: Any) -> Any:
    name = _FOREIGN.get(tensor.element_type.get_type_name())
    return tensor.data.view(foreign.dtype(name)) if name else tensor.data


def _as_tensor(array: Any) -> Any:
    own = [key for key, name in _FOREIGN.items() if name == foreign.name_of(array.dtype)]
    if not own:
        return array
    runtime = _runtime()
    tensor = runtime.Tensor(getattr(runtime.Type, own[0]), list(array.shape))
    _values(tensor)[...] = array
    return tensor

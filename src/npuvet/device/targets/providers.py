"""ONNX Runtime's execution providers: how one is found, and what its options mean for a verdict."""

from __future__ import annotations

import importlib.util
import os
from dataclasses import dataclass, field
from typing import Any, Mapping

from ..target import ON_A_CPU, UnavailableError, require

CPU = "CPUExecutionProvider"

_KINDS = ("npu", "gpu", "cpu")  # in the order in which a plug-in's devices are preferred
_FOR_CPUS = ("xnnpack", "dnnl", "acl", "armnn")
_FOR_GPUS = ("cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx", "dml", "webgpu")
_ON = ("1", "true")


@dataclass(frozen=True)
class Provider:
    name: str
    options: Mapping[str, str]
    devices: list[Any] = field(default_factory=list)
    """The chosen one, if the provider is a plug-in."""

    def facts(self) -> dict[str, str]:
        """For the report: its device, and the arithmetic that it has for float32."""
        short, device = _short(self.name), self._device()
        facts = {"provider": self.name, "device": device}
        is_left_open = short == "openvino" and device.upper() == "AUTO"
        if is_left_open or "cpu" in device.lower():
            facts.update(ON_A_CPU)
        if precision := self._precision(device.lower()):
            facts["precision"] = precision
        return facts

    def _device(self) -> str:
        short, options = _short(self.name), self.options
        if short == "qnn" and ("backend_path" in options or not self.devices):
            library = os.path.basename(options.get("backend_path", ""))
            return library or options.get("backend_type", "htp")
        if self.devices:
            hardware = self.devices[0].device
            return f"{hardware.type.name} {hardware.vendor}".strip()
        if short == "openvino":
            return options.get("device_type", "CPU")
        if short in _FOR_GPUS:
            return f"GPU {options.get('device_id', 0)}"
        return "CPU" if short in _FOR_CPUS else "unknown"

    def _precision(self, device: str) -> str:
        short, options = _short(self.name), {key: x.lower() for key, x in self.options.items()}
        if short == "cuda":
            return "tf32" * (options.get("use_tf32", "1") in _ON)
        if short == "tensorrt":
            return "fp16" if options.get("trt_fp16_enable") in _ON else "tf32"
        if short == "qnn" and ("htp" in device or "npu" in device):
            return "fp16" * (options.get("enable_htp_fp16_precision", "1") in _ON)
        if short == "openvino":
            is_reduced = "gpu" in device and options.get("precision", "fp16") == "fp16"
            return "fp16" * ("npu" in device or is_reduced)
        return ""


def takes_no_free_axes(options: Mapping[str, str]) -> bool:
    device = options.get("device_type", options.get("device", "")).lower()
    return _short(options.get("provider", "")) == "qnn" or "npu" in device


def find(runtime: Any, wanted: str, options: Mapping[str, str]) -> Provider:
    """One that is built in, or a plug-in from its package or from `library=`."""
    available = {_short(name): name for name in runtime.get_available_providers()}
    if _short(wanted) in available and "library" not in options:
        return Provider(available[_short(wanted)], options)
    options = dict(options)
    library, name = options.pop("library", ""), wanted
    if not library:
        stem = wanted.lower().replace("executionprovider", "").replace("-", "_")
        names = (f"onnxruntime_ep_{stem}", f"onnxruntime_{stem}") if stem.isidentifier() else ()
        package = next(filter(importlib.util.find_spec, names), None)
        if package is None:
            raise UnavailableError(
                f"this ONNX Runtime has no provider {wanted}. It has "
                f"{', '.join(available.values())}. For a plug-in, install its package or give "
                "library=PATH"
            )
        library, name = require(package).get_library_path(), require(package).get_ep_name()
    if not hasattr(runtime, "register_execution_provider_library"):
        raise UnavailableError("a plug-in provider needs ONNX Runtime 1.23 or later")
    built_in = {each.ep_name for each in runtime.get_ep_devices()} - {name}
    try:
        runtime.register_execution_provider_library(name, os.path.expanduser(library))
    except Exception as error:  # its errors have no common base
        raise UnavailableError(str(error)) from None
    devices = [each for each in runtime.get_ep_devices() if each.ep_name not in built_in]
    device = _chosen(devices, options.pop("device", "").lower(), wanted)
    return Provider(device.ep_name, options, [device])


def _chosen(devices: list[Any], wanted: str, provider: str) -> Any:
    kinds = [each.device.type.name.lower() for each in devices]
    if wanted.isdecimal() and int(wanted) < len(devices):
        return devices[int(wanted)]
    for kind in [wanted] if wanted else _KINDS:
        if kind in kinds:
            return devices[kinds.index(kind)]
    has = f"It has {', '.join(kinds)}" if kinds else "See that its driver is installed"
    raise UnavailableError(f"the provider {provider} finds no {wanted or 'device'} here. {has}")


def _short(name: str) -> str:
    return name.lower().replace("executionprovider", "")

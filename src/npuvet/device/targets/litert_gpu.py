"""LiteRT's GPU accelerator, through its compiled-model interface."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from ..target import Placement, RefusedError, Session, Target, UnavailableError, require


class LiteRTGpu(Target):
    name = "litert-gpu"
    summary = "LiteRT's GPU accelerator; precision=reduced lets it use fp16"
    formats = ("tflite",)
    optional = ("precision",)
    via_float = True

    def __init__(self, options: dict[str, str]) -> None:
        precision = options.get("precision", "full")
        if precision not in ("full", "reduced"):
            raise UnavailableError("precision is full or reduced")
        self._api = api = require("ai_edge_litert.compiled_model")
        self._options = api.Options(
            hardware_accelerators=api.HardwareAccelerator.GPU | api.HardwareAccelerator.CPU,
            gpu_options=api.GpuOptions(enforce_f32=precision == "full"),
        )
        self._environment = api._create_default_environment()

    @classmethod
    def versions(cls) -> dict[str, str]:
        require("ai_edge_litert.compiled_model")
        return {"ai_edge_litert": require("ai_edge_litert").__version__}

    def load(self, model: bytes) -> Session:
        try:
            compiled = self._api.CompiledModel.from_buffer(
                model, environment=self._environment, options=self._options
            )
        except RuntimeError as error:
            raise RefusedError(str(error)) from None
        return _Session(compiled, model)


class _Session(Session):
    def __init__(self, compiled: Any, model: bytes) -> None:
        self._compiled, self._model = compiled, model  # it reads the model in place
        self._inputs = compiled.create_input_buffers(0)
        self._outputs = compiled.create_output_buffers(0)

    def placement(self) -> Placement:
        # LiteRT tells only whether the GPU took everything.
        if self._compiled.is_fully_accelerated():
            return Placement(["the model"], [])
        return Placement([], ["all or part of the model"])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        for buffer, array in zip(self._inputs, inputs):
            buffer.write(array)
        self._compiled.run_by_index(0, self._inputs, self._outputs)
        outputs = []
        for buffer in self._outputs:
            details = buffer.get_tensor_details()
            count = int(np.prod(details["shape"]))
            outputs.append(
                buffer.read(count, np.dtype(details["dtype"]).type).reshape(details["shape"])
            )
        return outputs

    def close(self) -> None:
        self._inputs = self._outputs = []
        self._compiled.close()

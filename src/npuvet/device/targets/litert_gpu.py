"""LiteRT's GPU accelerator, through its compiled-model interface."""

from __future__ import annotations

import contextlib
import functools
import os
import struct
from typing import Any, Sequence

import numpy as np

from ..target import Placement, RefusedError, Session, Target, UnavailableError, poison, require

_API = "ai_edge_litert.compiled_model"
_SCHEMA = "ai_edge_litert.schema_py_generated"
_SIGNATURES = 18  # where a model's table of fields has `signature_defs`


class LiteRTGpu(Target):
    name = "litert-gpu"
    summary = "LiteRT's GPU accelerator; precision=reduced lets it use fp16"
    script = "litert_gpu"
    formats = ("tflite",)
    optional = ("precision",)
    via_float = True
    resizes = False

    def __init__(self, options: dict[str, str]) -> None:
        precision = options.get("precision", "full")
        if precision not in ("full", "reduced"):
            raise UnavailableError(f"precision={precision} is neither full nor reduced")
        self._full = precision == "full"
        self._environment = _environment()

    @classmethod
    def versions(cls) -> dict[str, str]:
        _environment()
        return {"ai_edge_litert": require("ai_edge_litert").__version__}

    def driver(self) -> dict[str, str]:
        """LiteRT does not name its adapter, so this is only what the user chose, if anything."""
        chosen = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")
        return {"vulkan_driver": os.path.basename(chosen)} if chosen else {}

    def load(self, model: bytes) -> Session:
        model = _without_signatures(model)
        # The GPU goes alone. Beside the CPU, XNNPACK would take what it leaves, and LiteRT would
        # still call the model fully accelerated.
        try:
            compiled = _compile(model, self._environment, ["GPU"], self._full)
        except RuntimeError as error:
            reason = str(error)
        else:
            return _Session(compiled, model, on_gpu=True)
        with contextlib.suppress(RuntimeError):
            compiled = _compile(model, self._environment, ["GPU", "CPU"], self._full)
            return _Session(compiled, model, on_gpu=False)
        try:
            _compile(model, self._environment, ["CPU"], self._full).close()
        except RuntimeError as error:
            raise RefusedError(str(error)) from None
        raise RuntimeError(f"the GPU claimed the model and failed to load it: {reason}")


def _without_signatures(model: bytes) -> bytes:
    """Only then does LiteRT run the first subgraph, with its tensors in that subgraph's order."""
    try:
        root = require(_SCHEMA).Model.GetRootAs(model)
        if not root.SignatureDefsLength():
            return model
    except (struct.error, TypeError):  # LiteRT will refuse it
        return model
    length = root._tab.Vector(root._tab.Offset(_SIGNATURES)) - 4  # it precedes the items
    return b"".join((memoryview(model)[:length], bytes(4), memoryview(model)[length + 4 :]))


def _compile(model: bytes, environment: Any, accelerators: Sequence[str], full: bool) -> Any:
    api = require(_API)
    kinds = sum(api.HardwareAccelerator[name] for name in accelerators)
    options = api.Options(
        hardware_accelerators=api.HardwareAccelerator(kinds),
        gpu_options=api.GpuOptions(enforce_f32=full),
    )
    return api.CompiledModel.from_buffer(model, environment=environment, options=options)


@functools.lru_cache(maxsize=None)
def _environment() -> Any:
    """LiteRT's environment, with a GPU in it. LiteRT looks for one only when it has a model."""
    environment, model = require(_API)._create_default_environment(), _one_relu()
    try:
        _compile(model, environment, ["GPU"], full=True).close()
    except RuntimeError:
        raise UnavailableError(
            "LiteRT found no GPU that it can use. On Linux, install the Vulkan loader and your "
            "GPU's Vulkan driver: libvulkan1 and mesa-vulkan-drivers on Debian, which also hold "
            "lavapipe, a GPU in software"
        ) from None
    return environment


def _one_relu() -> bytes:
    schema = require(_SCHEMA)
    relu = schema.BuiltinOperator.RELU
    graph = schema.SubGraphT(
        tensors=[schema.TensorT(name=name, shape=[1, 1, 1, 4]) for name in "xy"],
        inputs=[0],
        outputs=[1],
        operators=[schema.OperatorT(inputs=[0], outputs=[1])],
    )
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=relu, builtinCode=relu)],
        subgraphs=[graph],
        buffers=[schema.BufferT()],
    )
    builder = require("flatbuffers").Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _Session(Session):
    def __init__(self, compiled: Any, model: bytes, *, on_gpu: bool) -> None:
        self._compiled, self._model = compiled, model  # it reads the model in place
        self._inputs = compiled.create_input_buffers(0)
        self._outputs = compiled.create_output_buffers(0)
        self._on_gpu = on_gpu
        details = (buffer.get_tensor_details() for buffer in self._outputs)
        self._forms = [(each["shape"], np.dtype(each["dtype"])) for each in details]

    def placement(self) -> Placement:
        if self._on_gpu:
            return Placement(["the model"], [])
        graph = require(_SCHEMA).Model.GetRootAs(self._model).Subgraphs(0)
        if graph.OperatorsLength() == 1:
            return Placement([], ["the model"])
        # LiteRT does not tell part from none, and an application would get a wrong part's result.
        return Placement(["perhaps part of the model"], ["all or part of the model"])

    def poison(self, run: int) -> bool:
        for buffer, (shape, dtype) in zip(self._outputs, self._forms):
            buffer.write(_portable(np.full(shape, poison(dtype, run), dtype)))
        return True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self._forms]
        for buffer, array in zip(self._inputs, inputs):
            buffer.write(_portable(np.ascontiguousarray(array)))
        self._compiled.run_by_index(0, self._inputs, self._outputs)
        for buffer, output in zip(self._outputs, outputs):
            view = _portable(output)
            view[:] = buffer.read(view.size, view.dtype.type)
        return outputs

    def close(self) -> None:
        self._inputs = self._outputs = []
        self._compiled.close()


def _portable(array: Any) -> Any:
    """A flat view that the buffers take. They have no 16-bit integers, but take their bytes."""
    flat = array.reshape(-1)
    return flat.view(np.uint8) if flat.dtype in (np.int16, np.uint16) else flat

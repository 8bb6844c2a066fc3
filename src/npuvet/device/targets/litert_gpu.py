"""LiteRT's GPU and NPU accelerators, through its compiled-model interface."""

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
_MISSING = {
    "GPU": "On Linux, install the Vulkan loader and your GPU's Vulkan driver: libvulkan1 and "
    "mesa-vulkan-drivers on Debian, which also hold lavapipe, a GPU in software",
    "NPU": "Install its vendor's SDK, and name the folders of its compiler plug-in and its "
    "dispatch library with plugins= and dispatch=",
}


class LiteRTGpu(Target):
    name = "litert-gpu"
    summary = "LiteRT's GPU, or with accelerator=npu its NPU; precision=reduced lets a GPU use fp16"
    script = "litert_gpu"
    formats = ("tflite",)
    optional = ("precision", "accelerator", "plugins", "dispatch")
    via_float = True
    resizes = False

    def __init__(self, options: dict[str, str]) -> None:
        precision = options.get("precision", "full")
        if precision not in ("full", "reduced"):
            raise UnavailableError(f"precision={precision} is neither full nor reduced")
        self._full = precision == "full"
        self._kind = options.get("accelerator", "gpu").upper()
        if self._kind not in _MISSING:
            raise UnavailableError("it takes accelerator=gpu or accelerator=npu")
        folders = (os.path.expanduser(options.get(key, "")) for key in ("plugins", "dispatch"))
        self._environment = _environment(self._kind, *folders)

    @classmethod
    def versions(cls) -> dict[str, str]:
        require(_API)
        return {"ai_edge_litert": require("ai_edge_litert").__version__}

    @classmethod
    def look_for_device(cls) -> None:
        _environment("GPU", "", "")

    def driver(self) -> dict[str, str]:
        """LiteRT does not name its adapter, so this is only what the user chose, if anything."""
        if self._kind == "NPU":
            return {"device": "NPU"}
        chosen = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES")
        facts = {"vulkan_driver": os.path.basename(chosen)} if chosen else {}
        return facts if self._full else {**facts, "precision": "fp16"}

    def load(self, model: bytes) -> Session:
        model = without_signatures(model)
        # The accelerator goes alone. Beside the CPU, XNNPACK would take what it leaves, and LiteRT
        # would still call the model fully accelerated.
        try:
            compiled = _compile(model, self._environment, [self._kind], self._full)
        except RuntimeError as error:
            reason = str(error)
        else:
            return _Session(compiled, model, is_whole=True)
        with contextlib.suppress(RuntimeError):
            compiled = _compile(model, self._environment, [self._kind, "CPU"], self._full)
            return _Session(compiled, model, is_whole=False)
        try:
            _compile(model, self._environment, ["CPU"], self._full).close()
        except RuntimeError as error:
            raise RefusedError(str(error)) from None
        raise RuntimeError(f"the {self._kind} claimed the model and failed to load it: {reason}")


def without_signatures(model: bytes) -> bytes:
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
def _environment(kind: str, plugins: str, dispatch: str) -> Any:
    """LiteRT's environment, with that accelerator. It looks for one only when it has a model."""
    api = require(_API)
    if plugins or dispatch:
        runtime = os.path.dirname(api.__file__)
        environment = api.Environment.create(
            runtime_path=runtime, compiler_plugin_path=plugins, dispatch_library_path=dispatch
        )
    else:
        environment = api._create_default_environment()
    for is_quantized in (False, True):  # an NPU may have no floats
        with contextlib.suppress(RuntimeError):
            _compile(_one_relu(is_quantized), environment, [kind], full=True).close()
            return environment
    raise UnavailableError(f"LiteRT found no {kind} that it can use. {_MISSING[kind]}")


def _one_relu(is_quantized: bool) -> bytes:
    schema = require(_SCHEMA)
    relu, own = schema.BuiltinOperator.RELU, {}
    if is_quantized:
        scales = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
        own = {"type": schema.TensorType.INT8, "quantization": scales}
    graph = schema.SubGraphT(
        tensors=[schema.TensorT(name=name, shape=[1, 1, 1, 4], **own) for name in "xy"],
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
    def __init__(self, compiled: Any, model: bytes, *, is_whole: bool) -> None:
        self._compiled, self._model = compiled, model  # it reads the model in place
        self._inputs = compiled.create_input_buffers(0)
        self._outputs = compiled.create_output_buffers(0)
        self._is_whole = is_whole
        details = (buffer.get_tensor_details() for buffer in self._outputs)
        self._forms = [(each["shape"], np.dtype(each["dtype"])) for each in details]

    def placement(self) -> Placement:
        if self._is_whole:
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

"""IREE: from ONNX through its own importer, or from TFLite through TOSA."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from importlib import metadata
from typing import Any, Mapping, Sequence

import numpy as np

from .. import foreign, ports, programs
from ..compiler import Compiled, Compiler, Processor, Workspace, fingerprint
from ..target import Placement, RefusedError, Session, Target, UnavailableError, require
from . import tosa

_CPU = "local-sync"
# For each type, IREE's name on a command line and in Python.
_TYPES = {
    "bool": ("i1", "BOOL_8"),
    "bfloat16": ("bf16", "BFLOAT_16"),
    "float8_e4m3fn": ("f8E4M3FN", "FLOAT_8_E4M3_FN"),
    "float8_e5m2": ("f8E5M2", "FLOAT_8_E5M2"),
    **{f"float{bits}": (f"f{bits}", f"FLOAT_{bits}") for bits in (16, 32, 64)},
    **{f"{u}int{bits}": (f"i{bits}", f"INT_{bits}") for u in ("u", "") for bits in (8, 16, 32, 64)},
}


class IreeCompiler(Compiler):
    def __init__(self, options: dict[str, str], processor: Processor) -> None:
        self._is_onnx = options.get("format", "onnx") == "onnx"
        self._packages = [require("iree.compiler", "iree")]
        if self._is_onnx:
            require("onnx", "iree")
        else:
            self._packages.append(tosa.converter())
        self._program = require("iree.compiler.tools.binaries", "iree").find_tool("iree-compile")
        try:
            own = shlex.split(options.get("flags", ""))
        except ValueError as error:
            raise UnavailableError(f"cannot split flags= into words: {error}") from None
        usual = {
            **_device_flags(options, processor),
            "--mlir-print-op-on-diagnostic": "false",
        }
        given = {flag.partition("=")[0] for flag in own}
        self._flags = [*(f"{key}={x}" for key, x in usual.items() if key not in given), *own]
        with tempfile.TemporaryDirectory() as folder:  # or a wrong flag would fail every case
            work = Workspace(folder)
            empty, result = work.write("empty.mlir", b"func.func @f() { return }"), work.path("f")
            if work.status_of(self._program, empty, *self._flags, "-o", result):
                raise UnavailableError("iree-compile does not take these options")

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"iree_compiler": _version("compiler")}

    def build(self) -> dict[str, str]:
        return fingerprint(*self._packages, os.path.realpath(self._program))

    def compile(self, model: bytes, work: Workspace) -> Compiled:
        source = _imported(model, work) if self._is_onnx else tosa.converted(model, work)
        work.call(self._program, source, *self._flags, "-o", work.path("model.vmfb"))
        return Compiled(work.read("model.vmfb"))


def _device_flags(options: Mapping[str, str], processor: Processor) -> dict[str, str]:
    driver = options.get("device", _CPU).partition(":")[0]
    if not driver.startswith("local"):
        return {"--iree-hal-target-device": driver}
    flags = {
        "--iree-hal-target-device": "local",
        "--iree-hal-local-target-device-backends": "llvm-cpu",
        "--iree-llvmcpu-target-cpu": options.get("cpu", processor.core or "generic"),
    }
    if processor.core != "host":
        flags["--iree-llvmcpu-target-triple"] = f"{processor.machine}-unknown-linux-gnu"
    return flags


def _imported(model: bytes, work: Workspace) -> str:
    """As `iree-import-onnx` does, which takes longer to start than a small model to compile."""
    onnx, importer = require("onnx"), require("iree.compiler.extras.onnx_importer")
    work.write("model.onnx", model)
    inferred = onnx.shape_inference.infer_shapes(onnx.load_from_string(model), data_prop=True)
    inferred.graph.name = "main"
    with require("iree.compiler.ir").Context() as context:
        try:
            info = importer.ModelInfo(inferred)
            module = info.create_module(context=context).operation
            importer.NodeImporter.define_function(info.main_graph, module).import_all()
        except importer.OnnxImportError as error:
            raise RefusedError(str(error)) from None
        # With the names of the nodes, which its errors then give.
        return work.write("model.mlir", module.get_asm(enable_debug_info=True).encode())


def _version(part: str) -> str:
    require(f"iree.{part}", "iree")
    try:
        return metadata.version(f"iree-base-{part}")
    except metadata.PackageNotFoundError:
        return "from source"


class Iree(Target):
    name = "iree"
    summary = "IREE, compiled on the host for the processor that runs it; flags= go to iree-compile"
    formats = ("onnx", "tflite")
    compiler = IreeCompiler
    needs_ports = True
    optional = ("format", "device", "cpu", "flags", "program")

    def __init__(self, options: dict[str, str]) -> None:
        self._name = options.get("device", _CPU)
        self._program = options.get("program") and programs.found(options["program"])
        if not self._program:
            self._runtime = runtime = require("iree.runtime", "iree")
            try:
                self._config = runtime.Config(device=runtime.get_device(self._name))
            except (RuntimeError, ValueError) as error:
                raise UnavailableError(f"IREE has no device {self._name}: {error}") from None

    @classmethod
    def fixes_sizes(cls, options: Mapping[str, str]) -> bool:
        return "program" in options or options.get("format") == "tflite"

    def driver(self) -> dict[str, str]:
        if self._program:
            return {"program_sha256": programs.digest([self._program])}
        return {"iree_runtime": _version("runtime")}

    @classmethod
    def is_cpu(cls, options: Mapping[str, str]) -> bool:
        return options.get("device", _CPU).startswith("local-")

    def load(self, model: bytes) -> Session:
        _, outputs, content = ports.parted(model)
        if self._program:
            return _ProgramSession([self._program, f"--device={self._name}"], content, outputs)
        return _Session(self._runtime, self._config, content, outputs)


def _names(array: Any) -> tuple[str, str]:
    return _TYPES[foreign.name_of(array.dtype) or array.dtype.name]


class _Session(Session):
    """It makes its own buffers, since IREE's plain call takes only NumPy's types."""

    def __init__(self, runtime: Any, config: Any, content: bytes, outputs: Sequence[Any]) -> None:
        self._runtime, self._device, self._outputs = runtime, config.device, outputs
        module = runtime.VmModule.copy_buffer(config.vm_instance, content)
        self._context = runtime.VmContext(config.vm_instance, [*config.default_vm_modules, module])
        self._main = module.lookup_function("main")
        codes = runtime.HalElementType.__members__
        self._types = {int(codes[x]): name for name, (_, x) in _TYPES.items() if x in codes}

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        runtime = self._runtime
        given, results = runtime.VmVariantList(len(inputs)), runtime.VmVariantList(1)
        for array in inputs:
            code = runtime.HalElementType.__members__.get(_names(array)[1])
            if code is None:
                raise RefusedError(f"IREE's Python has no type {array.dtype}")
            view = self._device.allocator.allocate_buffer_copy(
                runtime.MemoryType.DEVICE_LOCAL,
                runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING,
                self._device,
                foreign.bits(array),
                code,
            )
            given.push_ref(view)
        self._context.invoke(self._main, given, results)
        arrays = [
            self._array(results.get_as_object(number, runtime.HalBufferView))
            for number in range(len(results))
        ]
        return ports.as_declared(self._outputs, arrays)

    def _array(self, view: Any) -> Any:
        dtype = ports.Port(self._types[int(view.element_type)], None).dtype
        bits = view.map().asarray(view.shape, np.dtype(f"u{dtype.itemsize}"))
        return bits.copy().view(dtype)

    def close(self) -> None:
        self._context = self._main = None


class _ProgramSession(Session):
    """Through `iree-run-module`, for a board whose Python has no IREE."""

    def __init__(self, words: Sequence[str], content: bytes, outputs: Sequence[Any]) -> None:
        if any(port.shape is None for port in outputs):
            raise RefusedError("an output's shape is open, which program= cannot tell")
        self._work, self._outputs = Workspace(tempfile.mkdtemp()), outputs
        self._words = [*words, f"--module={self._work.write('model.vmfb', content)}"]

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        work, words = self._work, [*self._words, "--function=main"]
        for number, array in enumerate(inputs):
            form = "x".join([*map(str, array.shape), _names(array)[0]])
            words.append(f"--input={form}=@{work.write(f'input{number}.bin', array.tobytes())}")
        # Each is emptied, or the last run's could pass for this one's.
        paths = [work.write(f"output{number}.bin", b"") for number in range(len(self._outputs))]
        programs.run([*words, *(f"--output=@{path}" for path in paths)])
        pairs = zip(paths, self._outputs)
        return [np.fromfile(path, port.dtype).reshape(port.shape) for path, port in pairs]

    def close(self) -> None:
        shutil.rmtree(self._work.folder, ignore_errors=True)

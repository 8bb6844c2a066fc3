"""Arm's converter from TFLite to TOSA, for the reference model or for the ML SDK on Vulkan."""

from __future__ import annotations

import ctypes
import glob
import json
import os
import re
import tempfile
from importlib import metadata
from typing import Any, Mapping, Sequence

from .. import foreign, ports, printing
from ..compiler import Compiled, Compiler, Processor, Workspace, fingerprint
from ..target import (
    Placement,
    RefusedError,
    Session,
    Target,
    UnavailableError,
    UndefinedError,
    require,
)

_LAYERS = "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation"
_MOST_SAID = 2000  # bytes of one run's messages, since it has one for each element
_LACKING = re.compile(r"could not allocate op (.*?\))(?:Subgraph|\n|$)")
_VULKAN_FORMATS = {
    "bool": "R8_BOOL_ARM",
    **{f"float{bits}": f"R{bits}_SFLOAT" for bits in (16, 32)},
    **{f"int{bits}": f"R{bits}_SINT" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"R{bits}_UINT" for bits in (8, 16, 32)},
}


def converter() -> Any:
    return require("tosa_converter_for_tflite", "tosa")


def converted(model: bytes, work: Workspace) -> str:
    """The path of its MLIR, as bytecode, since other tools cannot parse the converter's text."""
    library, source = converter(), work.write("model.tflite", model)
    try:
        library.tflite_flatbuffer_to_tosa_mlir(source, work.path("model.mlirbc"))
    except RuntimeError as error:
        failure = work.failure(str(error))
        # An error about one of TFLite's own ops is its reader's no to the model.
        is_unread = re.match("(unregistered operation )?'tfl\\.", str(failure))
        raise (RefusedError(str(failure)) if is_unread else failure) from None
    if b"tfl\0" in work.read("model.mlirbc"):  # it leaves an op that it cannot convert as it is
        form, names = library.TosaConverterOutputFormat.Text, library.TosaConverterDebugInfo.Enable
        library.tflite_flatbuffer_to_tosa_mlir(source, work.path("left.mlir"), form, names)
        text = work.read("left.mlir").decode(errors="replace")
        places = dict(re.findall(r'(?m)^(#loc\d*) = loc\("([^"]*)"', text))
        left = re.findall(r'(?m)= "?tfl\.(?!no_value|pseudo)(\w+).*?(#loc\d*)?\)?$', text)
        for kind, place in left:
            print(f"not converted: {kind} {places.get(place, '')}")
        if left:
            raise RefusedError(f"it does not convert {', '.join(sorted({x for x, _ in left}))}")
    return work.path("model.mlirbc")


def _is_vulkan(options: Mapping[str, str]) -> bool:
    device = options.get("device", "reference").lower()
    if device not in ("reference", "vulkan"):
        raise UnavailableError("it takes device=reference or device=vulkan")
    return device == "vulkan"


def _version(module: str, package: str, extra: str = "tosa") -> dict[str, str]:
    require(module, extra)
    return {package.replace("-", "_"): metadata.version(package)}


class TosaCompiler(Compiler):
    def __init__(self, options: dict[str, str], processor: Processor) -> None:
        self._packages = [converter(), require("tosa_tools", "tosa")]
        self._tools = os.path.join(self._packages[1].__path__[0], "bin")
        self._to_vulkan = ""
        if _is_vulkan(options):
            self._packages.append(sdk := require("model_converter", "tosa-vulkan"))
            self._to_vulkan = os.path.join(sdk.__path__[0], "binaries/bin/model-converter")

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {
            **_version("tosa_converter_for_tflite", "tosa-converter-for-tflite"),
            **_version("tosa_tools", "tosa-tools"),
        }

    def build(self) -> dict[str, str]:
        native = require("_tosa_converter_for_tflite_wrapper").__file__
        return fingerprint(native, *self._packages)

    def compile(self, model: bytes, work: Workspace) -> Compiled:
        signless, serialized = work.path("model.mlir"), work.path("model.tosa")
        opt, translate = (os.path.join(self._tools, x) for x in ("tosa-opt", "tosa-translate"))
        source = converted(model, work)
        work.call(opt, source, "--tosa-convert-integer-type-to-signless", "-o", signless)
        work.call(translate, "--serialize", signless, "-o", serialized)
        if self._to_vulkan:
            work.call(self._to_vulkan, "--input", serialized, "--output", work.path("model.vgf"))
        return Compiled(work.read("model.vgf" if self._to_vulkan else "model.tosa"))


class Tosa(Target):
    name = "tosa"
    summary = "Arm's converter to TOSA, with device=reference or, for its ML SDK, device=vulkan"
    formats = ("tflite",)
    compiler = TosaCompiler
    resizes = False
    needs_ports = True
    optional = ("device", "emulation")

    def __init__(self, options: dict[str, str]) -> None:
        self._is_vulkan = _is_vulkan(options)
        if options.get("emulation", "yes") not in ("yes", "no"):
            raise UnavailableError("it takes emulation=yes or emulation=no")
        if not self._is_vulkan:
            os.environ.setdefault("OMP_NUM_THREADS", "1")
            os.environ["TOSA_MODEL_NO_BACKTRACE"] = "1"  # or it starts gdb at each error
            self._facts = {"simulator": "the TOSA reference model"}
            self._runtime = require("tosa_tools.tosa_reference_model", "tosa")
            return
        self._facts = _version("scenario_runner", "ai-ml-sdk-scenario-runner", "tosa-vulkan")
        if options.get("emulation") != "no":
            _turn_on_emulation()
            self._facts["simulator"] = "Arm's emulation layers for Vulkan"
        self._runtime = require("scenario_runner")
        try:
            _scenario(self._runtime, b"", [], [])
        except RuntimeError as error:
            raise UnavailableError(f"the ML SDK finds no Vulkan device: {error}") from None

    def driver(self) -> dict[str, str]:
        return self._facts

    @classmethod
    def is_cpu(cls, options: Mapping[str, str]) -> bool:
        return options.get("device", "reference").lower() == "reference"

    def load(self, model: bytes) -> Session:
        inputs, outputs, content = ports.parted(model)
        if self._is_vulkan:
            return _VulkanSession(_scenario(self._runtime, content, inputs, outputs), outputs)
        return _ReferenceSession(self._runtime, content, outputs)


def _turn_on_emulation() -> None:
    """It is too late for LD_LIBRARY_PATH, but the loader finds a library that is loaded already."""
    folder = os.path.join(require("emulation_layer", "tosa-vulkan").__path__[0], "deploy")
    for library in glob.glob(os.path.join(glob.escape(folder), "lib*", "libVkLayer_*.so")):
        ctypes.CDLL(library)
    os.environ.setdefault("VK_LAYER_PATH", os.path.join(folder, "share/vulkan/explicit_layer.d"))
    os.environ.setdefault("VK_INSTANCE_LAYERS", _LAYERS)


def _scenario(runtime: Any, graph: bytes, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """Its tensors are named by their numbers: the inputs, and then the outputs."""
    resources: list[Any] = []
    for number, port in enumerate((*inputs, *outputs)):
        if port.type not in _VULKAN_FORMATS:
            raise RefusedError(f"the ML SDK takes no tensor of {port.type}")
        tensor = {
            "uid": str(number),
            "dims": list(port.shape),
            "format": f"VK_FORMAT_{_VULKAN_FORMATS[port.type]}",
            "shader_access": "readonly" if number < len(inputs) else "writeonly",
        }
        resources.append({"tensor": tensor})
    bindings = [{"set": 0, "id": n, "resource_ref": str(n)} for n in range(len(resources))]
    with tempfile.TemporaryDirectory() as folder:
        work, commands = Workspace(folder), []
        if graph:
            resources.append({"graph": {"uid": "graph", "src": work.write("model.vgf", graph)}})
            commands.append({"dispatch_graph": {"graph_ref": "graph", "bindings": bindings}})
        text = json.dumps({"resources": resources, "commands": commands})
        return runtime.load_scenario(work.write("scenario.json", text.encode()))


def _signless(array: Any) -> Any:
    bits = foreign.bits(array)
    return bits.view(f"i{bits.itemsize}") if bits.dtype.kind == "u" else bits


class _ReferenceSession(Session):
    def __init__(self, runtime: Any, graph: bytes, outputs: Sequence[ports.Port]) -> None:
        self._runtime, self._graph, self._outputs = runtime, graph, outputs

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with tempfile.TemporaryFile() as log:  # it gives its reasons only in print
            try:
                with printing.sent_to(log):
                    outputs, status = self._runtime.run(self._graph, list(map(_signless, inputs)))
                problem = status.name
            except (RuntimeError, ValueError) as error:
                problem = str(error)
            log.seek(0)
            said = log.read(_MOST_SAID).decode(errors="replace")
        print(said, end="")
        if lacking := _LACKING.search(said):
            raise RefusedError(f"TOSA has no {' '.join(lacking[1].split())}")
        if problem != "TOSA_VALID":
            kind = UndefinedError if problem == "TOSA_UNPREDICTABLE" else RuntimeError
            raise kind(f"the reference model ended with {problem}")
        return ports.as_declared(self._outputs, outputs)

    def close(self) -> None:
        self._graph = b""


class _VulkanSession(Session):
    def __init__(self, scenario: Any, outputs: Sequence[Any]) -> None:
        self._scenario, self._outputs = scenario, outputs

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        scenario = self._scenario
        for number, array in enumerate(inputs):
            scenario.upload(scenario.get_tensor_id(str(number)), array)
        scenario.run()
        numbers = range(len(inputs), len(inputs) + len(self._outputs))
        arrays = [scenario.download(scenario.get_tensor_id(str(n))).copy() for n in numbers]
        shaped = [array.reshape(port.shape) for array, port in zip(arrays, self._outputs)]
        return ports.as_declared(self._outputs, shaped)

    def close(self) -> None:
        self._scenario = None

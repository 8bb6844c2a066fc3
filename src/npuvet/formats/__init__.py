"""Model formats: a Graph as bytes, and a model file as a Network."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import cast

from npuvet.device.extras import EXTRAS, how_to_add
from npuvet.errors import NpuvetError
from npuvet.formats.model import Model
from npuvet.graph import Graph
from npuvet.precision import Precision

FORMATS = ("tflite", "onnx")
WRITTEN = (*FORMATS, "opencl")  # those in which a case can be given to a target
COMPILED = {"xmodel": (".xmodel",), "nbg": (".nb", ".rknn")}  # read only, with their suffixes
SUFFIXES = (".tflite", ".onnx", *(suffix for each in COMPILED.values() for suffix in each))


def write(graph: Graph, format_name: str, precision: Precision = Precision.FP32) -> Model:
    """Raises InexpressibleError if the format has no way to say it.

    Only kernels are written for a precision. A runtime chooses its own.
    """
    return writer(format_name)(graph, *[precision] * (format_name == "opencl"))


def writer(format_name: str) -> Callable[..., Model]:
    if format_name not in WRITTEN:
        raise NpuvetError(f"there is no format {format_name!r}. Choose from {', '.join(WRITTEN)}.")
    return cast(Callable[..., Model], part(format_name, "writer").write)


def part(format_name: str, module: str) -> ModuleType:
    """A module of a format's package, loaded only now since its library may be an extra."""
    try:
        return importlib.import_module(f"npuvet.formats.{format_name}.{module}")
    except ModuleNotFoundError as error:
        cure = how_to_add(format_name) if format_name in EXTRAS else "Install npuvet again"
        raise NpuvetError(f"{format_name} models need the package {error.name}. {cure}.") from None

"""Model formats: a Graph as bytes, and a model file as a Network."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import cast

from npuvet.errors import NpuvetError
from npuvet.formats.model import Model
from npuvet.graph import Graph

FORMATS = ("tflite", "onnx")
COMPILED = {"xmodel": (".xmodel",), "nbg": (".nb", ".rknn")}  # read only, with their suffixes
SUFFIXES = (".tflite", ".onnx", *(suffix for each in COMPILED.values() for suffix in each))


def write(graph: Graph, format_name: str) -> Model:
    """Raises InexpressibleError if the format has no way to say it."""
    return writer(format_name)(graph)


def writer(format_name: str) -> Callable[[Graph], Model]:
    if format_name not in FORMATS:
        raise NpuvetError(f"there is no format {format_name!r}. Choose from {', '.join(FORMATS)}.")
    return cast(Callable[[Graph], Model], part(format_name, "writer").write)


def part(format_name: str, module: str) -> ModuleType:
    """A module of a format's package, loaded only now since its library may be an extra."""
    try:
        return importlib.import_module(f"npuvet.formats.{format_name}.{module}")
    except ModuleNotFoundError as error:
        raise NpuvetError(
            f"{format_name} models need the package {error.name}. "
            f"In npuvet's folder, run: pip install '.[{format_name}]'"
        ) from None

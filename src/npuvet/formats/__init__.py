"""Model formats: bytes from a Graph."""

import importlib
from collections.abc import Callable
from typing import cast

from npuvet.errors import NpuvetError
from npuvet.formats.model import Model
from npuvet.graph import Graph

FORMATS = ("tflite", "onnx")


def write(graph: Graph, format_name: str) -> Model:
    """Raises InexpressibleError if the format has no way to say it."""
    return writer(format_name)(graph)


def writer(format_name: str) -> Callable[[Graph], Model]:
    if format_name not in FORMATS:
        raise NpuvetError(f"there is no format {format_name!r}. Choose from {', '.join(FORMATS)}.")
    try:
        module = importlib.import_module(f"npuvet.formats.{format_name}.writer")
    except ModuleNotFoundError as error:
        raise NpuvetError(
            f"{format_name} models need the package {error.name}. "
            f"In npuvet's folder, run: pip install '.[{format_name}]'"
        ) from None
    return cast(Callable[[Graph], Model], module.write)

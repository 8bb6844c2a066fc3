"""Model formats: bytes from a Graph."""

import importlib

from npuvet.errors import NpuvetError
from npuvet.formats.model import Model
from npuvet.graph import Graph

FORMATS = ("tflite", "onnx")


def write(graph: Graph, format_name: str) -> Model:
    """Raises InexpressibleError if the format has no way to say it."""
    if format_name not in FORMATS:
        raise NpuvetError(f"there is no format {format_name!r}. Choose from {', '.join(FORMATS)}.")
    try:
        writer = importlib.import_module(f"npuvet.formats.{format_name}.writer")
    except ModuleNotFoundError as error:
        raise NpuvetError(
            f"{format_name} models need the package {error.name}. "
            f"In npuvet's folder, run: pip install '.[{format_name}]'"
        ) from None
    model: Model = writer.write(graph)
    return model

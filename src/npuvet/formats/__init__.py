"""Model formats: a Graph as bytes, and a model file as a Network."""

from npuvet.errors import NpuvetError
from npuvet.formats import c, nbg, onnx, opencl, tflite, xmodel
from npuvet.formats.format import Format
from npuvet.formats.model import Model
from npuvet.graph import Graph

# A file is of the first whose mark it bears.
FORMATS: dict[str, Format] = {
    each.FORMAT.name: each.FORMAT for each in (tflite, onnx, opencl, xmodel, nbg, c)
}
DEFAULT = tflite.FORMAT
CUTTABLE = [each for each in FORMATS.values() if not each.is_compiled]


def writable(name: str) -> Format:
    """Raises NpuvetError unless cases can be written in a format of this name."""
    known = {each.name: each for each in FORMATS.values() if each.suite}
    if name not in known:
        raise NpuvetError(f"there is no format {name!r}. Choose from {', '.join(known)}.")
    return known[name]


def write(graph: Graph, name: str) -> Model:
    return writable(name).write(graph)

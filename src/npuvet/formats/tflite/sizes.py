"""Takes the free axes out of a TFLite model."""

from collections.abc import Sequence

from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.content import Content, as_bytes, fits_in_bytes
from npuvet.tensor import Shape


def written(content: Content, shapes: Sequence[Shape]) -> Content:
    """Only for the sizes that the file has, since it takes a runtime to carry others through."""
    if not fits_in_bytes(content):
        return content
    changed = bytearray(as_bytes(content))
    graph = schema.Model.GetRootAs(changed).Subgraphs(0)
    inputs = [graph.Tensors(graph.Inputs(number)) for number in range(graph.InputsLength())]
    if [tuple(map(x.Shape, range(x.ShapeLength()))) for x in inputs] != list(shapes):
        return content
    for tensor in map(graph.Tensors, range(graph.TensorsLength())):
        if tensor.ShapeSignatureLength() == tensor.ShapeLength() > 0:
            tensor.ShapeSignatureAsNumpy()[:] = tensor.ShapeAsNumpy()
    return bytes(changed)

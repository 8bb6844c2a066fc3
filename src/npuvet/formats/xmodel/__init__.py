"""AMD's .xmodel: a graph compiled for a DPU, or the quantized graph that it was compiled from."""

from npuvet.formats.format import Format

FORMAT = Format(
    name="xmodel", title="an .xmodel", target="vart", suffixes=(".xmodel",), extra="xmodel"
)

"""AMD's .xmodel: a graph compiled for a DPU, or the quantized graph that it was compiled from."""

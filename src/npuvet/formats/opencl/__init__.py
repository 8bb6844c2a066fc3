"""A Graph as launches of OpenCL kernels."""

"""A Graph as launches of OpenCL kernels."""

from npuvet.formats.format import Format

FORMAT = Format(name="opencl", target="opencl", extra="opencl", suite="opencl", is_kernels=True)

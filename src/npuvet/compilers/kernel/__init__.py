"""The user's own OpenCL kernels: their spec, their cases and their launches."""

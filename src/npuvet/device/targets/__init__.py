"""The targets by name. Importing one loads no runtime."""

from __future__ import annotations

from ..opencl.target import OpenCL
from ..target import Target
from .c_host import CHost
from .command import Command
from .cortex_m import CortexM
from .litert import Delegate, OptimizedKernels, ReferenceKernels, Xnnpack
from .litert_gpu import LiteRTGpu
from .onnx_reference import OnnxReference
from .onnx_runtime import OnnxRuntime
from .open_vino import OpenVino
from .open_vx import OpenVX
from .tflite_micro import TFLiteMicro
from .vart import Vart

_ALL: tuple[type[Target], ...] = (
    Xnnpack,
    ReferenceKernels,
    OptimizedKernels,
    Delegate,
    LiteRTGpu,
    TFLiteMicro,
    OnnxReference,
    OnnxRuntime,
    OpenVino,
    Vart,
    OpenVX,
    Command,
    CHost,
    CortexM,
    OpenCL,
)
TARGETS = {target.name: target for target in _ALL}

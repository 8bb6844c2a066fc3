"""All that the rest of npuvet knows of a model format."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from types import ModuleType

from npuvet.device.extras import how_to_add
from npuvet.errors import NpuvetError
from npuvet.formats.model import Model
from npuvet.graph import Graph
from npuvet.precision import Precision


@dataclass(frozen=True, kw_only=True)
class Format:
    """Its package has a `reader` if it has suffixes, and a `writer` if it has a suite."""

    name: str
    """That of its package, and what a target lists among its formats."""
    title: str = ""
    """Goes before "model", as in "an ONNX"."""
    target: str
    """The one that runs it unless the user names another."""
    suffixes: tuple[str, ...] = ()
    marks: tuple[tuple[int, bytes], ...] = ()
    """Bytes by which a file is known whatever its suffix, each with its offset."""
    extra: str = ""
    """The extra of npuvet that installs its library."""
    suite: str = ""
    """The default one, if cases can be written in it."""
    reference_runtimes: tuple[str, ...] = ()
    """In order of trust, for ops with no exact reference. With none, it is run only whole."""
    via_float: bool = False
    """Whether it defines quantized ops by dequantizing, computing in floats and quantizing."""
    has_open_sizes: bool = False
    """Whether a free axis has no size in the file, so that its user must give one."""
    takes_plugins: bool = False
    is_source_code: bool = False
    """Whether a model is a folder that the host builds."""
    is_kernels: bool = False
    """Whether a model is launches of kernels, which npuvet's own code loads and a spec may give."""

    @property
    def is_compiled(self) -> bool:
        return not self.reference_runtimes

    def write(self, graph: Graph, precision: Precision = Precision.FP32) -> Model:
        """Raises InexpressibleError if it has no way to say this graph.

        Only kernels are written for a precision. A runtime chooses its own.
        """
        model: Model = self.module("writer").write(graph, *[precision] * self.is_kernels)
        return model

    def module(self, name: str) -> ModuleType:
        """Of its package, loaded only now since its library may be an extra."""
        try:
            return importlib.import_module(f"npuvet.formats.{self.name}.{name}")
        except ModuleNotFoundError as error:
            cure = how_to_add(self.extra) if self.extra else "Install npuvet again"
            raise NpuvetError(
                f"{self.name} models need the package {error.name}. {cure}."
            ) from None

    def __str__(self) -> str:
        return self.name

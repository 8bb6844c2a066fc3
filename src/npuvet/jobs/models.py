"""Opens the MODEL of any command, and the source that a compiled one is judged by."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from npuvet.errors import NpuvetError
from npuvet.formats import reading
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.jobs.criteria import StrPath
from npuvet.link.site import Site

if TYPE_CHECKING:  # C and the link are imported where needed, so that `inspect` starts fast
    from npuvet.formats.c.network import CNetwork


@dataclass(frozen=True)
class Reference:
    source: StrPath
    """The model that was compiled: a .tflite, an .onnx or a quantized .xmodel."""
    _: KW_ONLY
    matches: Mapping[str, str] = field(default_factory=dict)
    """The source's tensor for a compiled one, each by name or number, where that is ambiguous."""
    bits: int | None = None
    """To which a float source was quantized, if the compiled inputs and outputs do not show it."""

    @cached_property
    def model(self) -> ModelFile:
        model = reading.read_any(Path(self.source))
        if isinstance(model, Compiled) and not model.is_source:
            raise NpuvetError(f"{self.source} is compiled. --reference takes {model.sources}.")
        return model


@dataclass(frozen=True)
class Opener:
    target: str | None
    reference: Reference | None
    site: Site
    timeout: float

    def is_model(self, folder: Path) -> bool:
        """Whether a folder is one model, and not a folder of models."""
        from npuvet.link.spec import TargetSpec

        if self.target:
            return TargetSpec.parse(self.target).format == "c"
        return any(folder.glob("*.c"))

    def open(self, path: Path) -> ModelFile:
        if self.is_model(path) if path.is_dir() else reading.is_library(path):
            return self.open_c(path)
        model = reading.read_any(path)
        if self.reference and not isinstance(model, Compiled):
            raise NpuvetError(f"{path} is its own reference. --reference is for a compiled model.")
        return model

    def open_c(self, path: Path, includes: Sequence[Path] = ()) -> CNetwork:
        """Builds a folder of C sources, or a shared library, for the target."""
        from npuvet.jobs.c.opening import open_network
        from npuvet.link.device import Connection
        from npuvet.link.spec import TargetSpec

        spec = TargetSpec.for_model(self.target, "c")
        if spec.format != "c":
            raise NpuvetError(f"{spec.name} cannot run C. Give --target c or cortex-m.")
        if not path.is_dir() and not reading.is_library(path):
            raise NpuvetError(f"{path} is neither a folder of C sources nor a shared library.")
        reading.require_size(path)
        source = self.reference.model if self.reference else None
        return open_network(path, Connection(spec, self.site, self.timeout), source, includes)

"""The model from which a compiled one was made, as the user names it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path

from npuvet import arguments
from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats import reading
from npuvet.formats.compiled import Compiled, ModelFile


@arguments.options
@dataclass(frozen=True)
class Reference:
    source: StrPath
    """The model that was compiled: a .tflite, an .onnx or a quantized .xmodel."""
    _: KW_ONLY
    matches: Mapping[str, str] = field(default_factory=dict)
    """The source's tensor for a compiled one, each by name or number, where that is ambiguous."""
    bits: int | None = None
    """To which a float source was quantized, if the compiled inputs and outputs do not show it."""

    def __getstate__(self) -> dict[str, object]:
        """Another process reads the file itself, wherever it was started."""
        return {"source": Path(self.source).absolute(), "matches": self.matches, "bits": self.bits}

    @cached_property
    def model(self) -> ModelFile:
        model = reading.read_any(Path(self.source))
        if isinstance(model, Compiled) and not model.is_source:
            raise NpuvetError(f"{self.source} is compiled. --reference takes {model.sources}.")
        return model

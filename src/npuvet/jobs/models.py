"""Finds and opens the MODEL of any command."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats import CUTTABLE, FORMATS, c, reading
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.link.site import Site
from npuvet.printable import quoted
from npuvet.reference.source_file import Reference

if TYPE_CHECKING:  # C and the link are imported where needed, so that `inspect` starts fast
    from npuvet.formats.c.network import CNetwork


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
            return TargetSpec.parse(self.target).format.is_source_code
        if any(folder.glob("*.c")):
            return True
        # Generators keep their C in folders of its own, and perhaps its source beside them.
        return any(folder.rglob("*.c")) and not any(_of_suffixes(folder, x) for x in self.suffixes)

    @property
    def suffixes(self) -> list[Sequence[str]]:
        """Those of the models in a folder. Compiled models lie beside their sources, so only the
        first kind that it holds is taken."""
        from npuvet.link.spec import TargetSpec

        plain = [suffix for each in CUTTABLE for suffix in each.suffixes]
        compiled = [x for each in FORMATS.values() if each.is_compiled for x in each.suffixes]
        if self.target:
            own = TargetSpec.parse(self.target).format
            return [own.suffixes if own.is_compiled and own.suffixes else plain]
        return [compiled] if self.reference else [plain, compiled]

    def open(self, path: Path) -> ModelFile:
        if self.is_model(path) if path.is_dir() else reading.is_library(path):
            return self.open_c(path)
        model = reading.read_any(path)
        if self.reference and not isinstance(model, Compiled):
            raise NpuvetError(f"{path} is its own reference. --reference is for a compiled model.")
        return model

    def open_c(self, path: Path, includes: Sequence[Path] = ()) -> CNetwork:
        """Builds a folder of C sources, or a shared library, for the target."""
        from npuvet.compilers.c.opening import open_network
        from npuvet.link.device import Connection
        from npuvet.link.spec import TargetSpec

        spec = TargetSpec.for_model(self.target, c.FORMAT)
        if not spec.format.is_source_code:
            more = ", with no compile=" * spec.compiles
            raise NpuvetError(f"{spec.name} cannot run C. Give --target c or cortex-m{more}.")
        if not path.is_dir() and not reading.is_library(path):
            raise NpuvetError(f"{path} is neither a folder of C sources nor a shared library.")
        reading.require_size(path)
        source = self.reference.model if self.reference else None
        return open_network(path, Connection(spec, self.site, self.timeout), source, includes)


def find_models(paths: Sequence[StrPath], opener: Opener) -> dict[str, Path]:
    """The files by name: their path from the folder given, or as much as tells them apart."""
    found: dict[Path, tuple[Path, int]] = {}
    for path in map(Path, paths):
        files = [path]
        if path.is_dir() and not opener.is_model(path):
            files = _models_in(path, opener)
        for file in files:
            depth = len(file.relative_to(path).parts) or 1
            found.setdefault(Path(os.path.abspath(file)), (file, depth))
    for more in range(max((len(whole.parts) for whole in found), default=1)):
        named = {
            "/".join(map(quoted, whole.parts[1:][-depth - more :])): file
            for whole, (file, depth) in found.items()
        }
        if len(named) == len(found):
            break
    return named


def _models_in(folder: Path, opener: Opener) -> list[Path]:
    for suffixes in opener.suffixes:
        if files := _of_suffixes(folder, suffixes):
            return files
    wanted = " or ".join(suffix for suffixes in opener.suffixes for suffix in suffixes)
    raise NpuvetError(f"{folder} holds no file that ends in {wanted}.")


def _of_suffixes(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    found = (x for x in folder.rglob("*") if x.suffix.lower() in suffixes)
    return sorted(x for x in found if all(part[0] != "." for part in x.relative_to(folder).parts))

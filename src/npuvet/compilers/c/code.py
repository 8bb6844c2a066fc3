"""The user's code, compiled: a folder of C sources, or a shared library."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from npuvet.compilers.c import objects
from npuvet.compilers.c.toolchain import Symbol, Toolchain, ToolError
from npuvet.errors import NpuvetError

MOST_FILES = 2000
# TVM's wrapper of its STM32 struct needs 32 bits and a linker script, and the harness replaces it.
_NEVER = ("ai_runtime_api.c",)
_SKIPPING = "If the network does not need a file, leave it out with skip=PATTERN in --target."


@dataclass(frozen=True)
class Unit:
    source: Path | None
    built: Path
    symbols: Sequence[Symbol]
    """Its global ones, defined or wanted."""

    def defines(self, name: str) -> bool:
        return any(x.name == name and x.kind not in "Uwv" for x in self.symbols)


@dataclass(frozen=True)
class Code:
    path: Path
    units: Sequence[Unit]
    headers: Sequence[Path]
    libraries: Mapping[str, bytes] = field(default_factory=dict)
    """What must lie beside the program, by the name under which it is looked for."""

    @property
    def symbols(self) -> list[Symbol]:
        return [symbol for unit in self.units for symbol in unit.symbols]

    def home(self, name: str) -> Unit | None:
        return next((unit for unit in self.units if unit.defines(name)), None)

    def header_texts(self) -> Iterator[str]:
        return (path.read_text(errors="replace") for path in self.headers)


def of_library(path: Path, toolchain: Toolchain, scratch: Path) -> Code:
    told = toolchain.tool("objdump", f"read {path}", "-p", path.absolute())
    soname = re.search(r"^\s*SONAME\s+([^/\s]+)$", told, re.MULTILINE)
    copy = scratch / (soname[1] if soname else "libnetwork.so")
    content = path.read_bytes()
    copy.write_bytes(content)
    unit = Unit(None, copy, toolchain.symbols(copy, "-D"))
    return Code(path, [unit], sorted(path.parent.glob("*.h")), {copy.name: content})


def of_folder(
    folder: Path, toolchain: Toolchain, scratch: Path, skip: str, includes: Sequence[Path]
) -> Code:
    files = list(itertools.islice(_files(folder), MOST_FILES + 1))
    if len(files) > MOST_FILES:
        raise NpuvetError(
            f"{folder} has over {MOST_FILES:,} C files. Give the network's own folder."
        )
    headers = [path for path in files if path.suffix == ".h"]
    patterns = [*_NEVER, *filter(None, skip.split("+"))]
    sources = [
        x for x in files if x.suffix == ".c" and not _matches(x.relative_to(folder), patterns)
    ]
    if not sources:
        raise NpuvetError(f"{folder} holds no .c file{' that is not skipped' * bool(skip)}.")
    flags = [*toolchain.flags, *_search_path(folder, headers), *(f"-I{x}" for x in includes)]

    def compiled(number: int, source: Path) -> Unit:
        # A main() of its own gets another name, and the linker then drops it.
        own = [*flags, f"-Dmain=npuvet_unused_main_{number}"]
        built = objects.compile_to(scratch / f"{number}.{source.stem}.o", source, toolchain, own)
        readable = built
        if any(flag.startswith("-flto") for flag in own):  # nm cannot size what is not yet code
            readable = scratch / f"{number}.plain"
            objects.compile_to(readable, source, toolchain, [*own, "-fno-lto"])
        return Unit(source, built, toolchain.symbols(readable, "-g"))

    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        units = list(threads.map(compiled, itertools.count(), map(_as_argument, sources)))
    except ToolError as error:
        if ".h: No such file" in error.said:
            cure = "Name the header's folder with cflags=-IFOLDER in --target, or in CFLAGS."
            raise ToolError(error.task, error.said, cure) from None
        raise (ToolError(error.task, error.said, _SKIPPING) if sources[1:] else error) from None
    finally:
        threads.shutdown(cancel_futures=True)
    return Code(folder, units, headers)


def link_error(error: ToolError) -> ToolError:
    cures = {
        "multiple definition": _SKIPPING,
        "undefined reference": "Put the missing source in the folder, or its library in LDLIBS.",
    }
    cure = next((cure for sign, cure in cures.items() if sign in error.said), "")
    return ToolError(error.task, error.said, cure)


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        wanted = (name for name in sorted(names) if name.endswith((".c", ".h")) and name[0] != ".")
        yield from (path for name in wanted if (path := Path(parent, name)).is_file())


def _matches(relative: Path, patterns: Sequence[str]) -> bool:
    names = [*relative.parts, *map(str, (relative, *relative.parents[:-1]))]
    return any(fnmatch.filter(names, pattern.rstrip("/")) for pattern in patterns)


def _as_argument(path: Path) -> Path:
    """A compiler would take a name such as `-o.c` or `@list.c` for an order."""
    return path.absolute() if str(path)[0] in "-@" else path


def _search_path(folder: Path, headers: Sequence[Path]) -> list[str]:
    """Any folder may hold a `time.h`, so only the usual ones come before the system's."""
    inner = sorted({x for header in headers for x in header.relative_to(folder).parents[:-1]})
    options = {x: "-I" if x.name.lower() in ("inc", "include") else "-idirafter" for x in inner}
    root = folder.absolute()
    return [f"-I{root}", *(f"{option}{root / x}" for x, option in options.items())]

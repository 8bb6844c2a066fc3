"""Compiles one file, or finds its object in the cache."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from npuvet.cache_folder import CacheFolder
from npuvet.compilers.c.toolchain import Toolchain

_LIMIT = 512 << 20
_READING = ("@", "-fprofile-use", "-fplugin")  # flags that name a file which shapes the object


def compile_to(
    made: Path, source: Path, toolchain: Toolchain, flags: Sequence[str], whole: bytes = b""
) -> Path:
    """The key is the preprocessed text, so it covers every header, wherever that was found.

    Preprocessing is spared if the `whole` text is known, but for the system's headers.
    """
    task = f"compile {source}"
    has_paths = any(flag.startswith(("-g", "-fsanitize")) for flag in flags)

    def key() -> str | None:
        if any(flag.startswith(_READING) for flag in flags):
            return None
        text = whole or toolchain.call(task, *flags, "-E", source)
        if b".incbin" in text:  # it takes in a file that the text does not show
            return None
        # What folders of headers decide is in the text already.
        deciding = [flag for flag in flags if not flag.startswith(("-I", "-idirafter"))]
        how = repr((toolchain.compiler, toolchain.version, deciding)).encode()
        lines = text if has_paths else _unmarked(text)
        return hashlib.sha256(how + lines).hexdigest()

    before = key()
    cache = _cache(os.environ.get("NPUVET_C_CACHE") or platformdirs.user_cache_path("npuvet") / "c")
    if before and (content := cache.read(before)):
        made.write_bytes(content)
        return made
    toolchain.call(task, *flags, "-c", source, "-o", made)
    if before and before == key():  # and nobody was saving the file meanwhile
        cache.write(before, made.read_bytes())
    return made


def _unmarked(text: bytes) -> bytes:
    """Without the paths and line numbers, which only debugging information and sanitizers hold."""
    return b"\n".join(line for line in text.split(b"\n") if not line.startswith(b"# "))


@functools.cache
def _cache(folder: str | Path) -> CacheFolder:
    return CacheFolder(Path(folder), ".npuvet-object", _LIMIT)

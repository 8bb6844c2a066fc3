"""Compiles one file, or finds its object in the cache."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from npuvet.compilers.c.toolchain import Toolchain

_SUFFIX = ".npuvet-object"  # nothing else in the folder is ever touched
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
    if before and (content := _read(before)):
        made.write_bytes(content)
        return made
    toolchain.call(task, *flags, "-c", source, "-o", made)
    if before and before == key():  # and nobody was saving the file meanwhile
        with contextlib.suppress(OSError):
            _write(before, made.read_bytes())
    return made


def _unmarked(text: bytes) -> bytes:
    """Without the paths and line numbers, which only debugging information and sanitizers hold."""
    return b"\n".join(line for line in text.split(b"\n") if not line.startswith(b"# "))


def _folder() -> Path:
    return Path(os.environ.get("NPUVET_C_CACHE") or platformdirs.user_cache_path("npuvet") / "c")


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _read(key: str) -> bytes | None:
    path = _folder() / f"{key}{_SUFFIX}"
    with contextlib.suppress(OSError):
        whole = path.read_bytes()
        if whole[:32] == _seal(key, whole[32:]):
            os.utime(path)
            return whole[32:]
    return None


def _write(key: str, content: bytes) -> None:
    """An entry appears by renaming, so parallel runs need no lock. The least recently used go."""
    folder = _folder()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, suffix=_SUFFIX, delete=False) as draft:
        draft.write(_seal(key, content) + content)
    os.replace(draft.name, folder / f"{key}{_SUFFIX}")
    entries = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}")}
    kept = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        kept += entries[path].st_size
        if kept > _LIMIT:
            path.unlink()

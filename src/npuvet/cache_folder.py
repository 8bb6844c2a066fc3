"""A folder of entries within a size limit, from which the least recently used go first."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from pathlib import Path

_SLACK = 16  # a process trims each time that it has written this fraction of the limit


class CacheFolder:
    """Entries appear by renaming, so parallel runs need no lock, and any failure is only a miss.

    Nothing in the folder is ever touched but the files with its suffix.
    """

    def __init__(self, folder: Path, suffix: str, limit: int) -> None:
        self._folder, self._suffix, self._limit = folder, suffix, limit
        self._written: int | None = None

    @property
    def has_grown(self) -> bool:
        """Since it was last trimmed."""
        return bool(self._written)

    def read(self, key: str) -> bytes | None:
        path = self._folder / (key + self._suffix)
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size <= self._limit:
                whole = path.read_bytes()
                if whole[:32] == _seal(key, content := whole[32:]):
                    with contextlib.suppress(OSError):  # it may be another user's
                        os.utime(path)
                    return content
        return None

    def write(self, key: str, content: bytes) -> None:
        if len(content) > self._limit:
            return
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            # With the same suffix, so that a draft left by a killed run is trimmed like an entry.
            draft = self._folder / f"draft-{os.urandom(8).hex()}{self._suffix}"
            try:
                with open(draft, "xb") as file:
                    file.writelines((_seal(key, content), content))
                os.replace(draft, self._folder / (key + self._suffix))
            except OSError:
                os.unlink(draft)
                raise
            # The first write trims too, or many short runs would never do so.
            self._written = (self._limit if self._written is None else self._written) + len(content)
            if self._written * _SLACK > self._limit:
                self.trim()

    def trim(self) -> None:
        entries = []
        for path in self._folder.glob(f"*{self._suffix}"):
            with contextlib.suppress(OSError):  # another run may be trimming too
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        kept = 0
        for _, size, path in sorted(entries, reverse=True):
            kept += size
            if kept > self._limit:
                with contextlib.suppress(OSError):
                    path.unlink()
        self._written = 0


def _seal(key: str, content: bytes) -> bytes:
    """Ties the content to its name, so that neither damage nor a mix-up goes unseen."""
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


@functools.cache
def source_digest() -> bytes:
    """Of npuvet's own source, which changes even between two builds of one version."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).digest()

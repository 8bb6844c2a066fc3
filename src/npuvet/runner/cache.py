"""Keeps expected values on disk, for hosts on which the reference is slow."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from npuvet.bounds import Bounds
from npuvet.errors import NpuvetError
from npuvet.judge.compare import Expected
from npuvet.precision import Arithmetic
from npuvet.suites.built_case import BuiltCase

DEFAULT_MEGABYTES = 4096

_SUFFIX = ".npuvet-bounds"  # nothing else in the folder is ever touched
_SLACK = 16  # a process trims each time that it has written this fraction of the limit


class Cache:
    """A folder of entries, each a digest and then arrays. The least recently used go first.

    Entries appear by renaming, so parallel runs need no lock, and any failure is only a miss.
    """

    def __init__(self, folder: Path, megabytes: float = DEFAULT_MEGABYTES) -> None:
        if not 0 < megabytes < float("inf"):
            raise NpuvetError("the size of the cache must be above 0.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise NpuvetError(f"cannot keep a cache in {folder}: {error.strerror}.") from None
        self._folder, self._limit = folder, int(megabytes * 2**20)
        self._written = 0

    def get(
        self,
        model: bytes,
        built: BuiltCase,
        arithmetic: Arithmetic,
        compute: Callable[[], Expected],
    ) -> Expected:
        digest = hashlib.sha256(_reference_version() + repr(arithmetic).encode())
        for content in (model, *(x.tobytes() for inputs in built.runs for x in inputs)):
            digest.update(content)
        path = self._folder / (digest.hexdigest() + _SUFFIX)
        with contextlib.suppress(OSError):
            is_entry = path.is_file() and path.stat().st_size <= self._limit
            if is_entry and (expected := _read(path, built)):
                os.utime(path)
                return expected
        expected = compute()
        with contextlib.suppress(OSError):
            self._write(path, expected)
        return expected

    def trim(self) -> None:
        entries = []
        for path in self._folder.glob(f"*{_SUFFIX}"):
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

    def _write(self, path: Path, expected: Expected) -> None:
        stream = io.BytesIO()
        for bounds in (bounds for outputs in expected for bounds in outputs):
            np.save(stream, np.stack(bounds.storable()))
        content = stream.getvalue()
        if len(content) > self._limit:
            return
        # With the same suffix, so that a draft left by a killed run is trimmed like an entry.
        descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", self._folder)
        try:
            with open(descriptor, "wb") as file:
                file.writelines((_seal(path, content), content))
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise
        self._written += len(content)
        if self._written * _SLACK > self._limit:
            self.trim()


def _read(path: Path, built: BuiltCase) -> Expected | None:
    whole = path.read_bytes()
    seal, content = whole[:32], whole[32:]
    if seal != _seal(path, content):
        return None
    stream = io.BytesIO(content)
    outputs = built.graph.outputs
    return [[Bounds(tensor, *np.load(stream)) for tensor in outputs] for _ in built.runs]


def _seal(path: Path, content: bytes) -> bytes:
    """Ties the content to its name, so that neither damage nor a mix-up goes unseen."""
    digest = hashlib.sha256(path.name.encode())
    digest.update(content)
    return digest.digest()


@functools.cache
def _reference_version() -> bytes:
    """A digest of npuvet's own source, which changes even between two builds of one version."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).digest()

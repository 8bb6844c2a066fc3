"""Keeps expected values on disk, for hosts on which the reference is slow."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from npuvet.bounds import Bounds
from npuvet.cache_folder import CacheFolder, source_digest
from npuvet.errors import NpuvetError
from npuvet.judge.compare import Expected
from npuvet.precision import Arithmetic
from npuvet.suites.built_case import BuiltCase

DEFAULT_MEGABYTES = 4096


class Cache:
    def __init__(self, folder: Path, megabytes: float = DEFAULT_MEGABYTES) -> None:
        if not 0 < megabytes < float("inf"):
            raise NpuvetError("the size of the cache must be above 0.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise NpuvetError(f"cannot keep a cache in {folder}: {error.strerror}.") from None
        self._folder = CacheFolder(folder, ".npuvet-bounds", int(megabytes * 2**20))

    def get(
        self,
        model: bytes,
        built: BuiltCase,
        arithmetic: Arithmetic,
        compute: Callable[[], Expected],
    ) -> Expected:
        digest = hashlib.sha256(source_digest() + repr(arithmetic).encode())
        for content in (model, *(x.tobytes() for inputs in built.runs for x in inputs)):
            digest.update(content)
        if (kept := self._folder.read(digest.hexdigest())) is not None:
            stream, outputs = io.BytesIO(kept), built.graph.outputs
            return [[Bounds(tensor, *np.load(stream)) for tensor in outputs] for _ in built.runs]
        expected, stream = compute(), io.BytesIO()
        for bounds in (bounds for each in expected for bounds in each):
            np.save(stream, np.stack(bounds.storable()))
        self._folder.write(digest.hexdigest(), stream.getvalue())
        return expected

    def trim(self) -> None:
        self._folder.trim()

"""Keeps what the reference has computed on disk, for later runs and other targets."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import io
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuvet.bounds import Bounds
from npuvet.cache_folder import CacheFolder, source_digest
from npuvet.device import wire
from npuvet.errors import NpuvetError
from npuvet.judge.compare import Expected
from npuvet.precision import Arithmetic
from npuvet.tensor import Array

if TYPE_CHECKING:
    from npuvet.suites.built_case import BuiltCase

DEFAULT_MEGABYTES = 4096
# A real model's reference may borrow from the runtimes, and NumPy orders its sums.
_PACKAGES: tuple[str, ...] = ("numpy", "ai-edge-litert", "onnx", "onnxruntime")
_PACKAGES += tuple(f"onnxruntime-{build}" for build in ("gpu", "openvino", "qnn"))

Entry = tuple[dict[str, Any], list[Array]]  # what JSON can hold, and arrays: never code


def key_of(said: object, arrays: Iterable[Array] = ()) -> str:
    """Of the words of `said`, and the types, shapes and values of the arrays."""
    digest = hashlib.sha256()
    for piece in wire.encode({"said": repr(said)}, list(arrays)):
        digest.update(piece)
    return digest.hexdigest()


class Cache:
    def __init__(self, folder: Path, megabytes: float = DEFAULT_MEGABYTES) -> None:
        if not 0 < megabytes < float("inf"):
            raise NpuvetError("the size of the cache must be above 0.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise NpuvetError(f"cannot keep a cache in {folder}: {error.strerror}.") from None
        self._folder = CacheFolder(folder.absolute(), ".npuvet-bounds", int(megabytes * 2**20))
        self._about: object = ()

    def of_model(self, fingerprint: str) -> Cache:
        """One whose keys hold for that model alone."""
        versions = []
        for name in _PACKAGES:
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions.append((name, metadata.version(name)))
        cache = copy.copy(self)
        cache._about = fingerprint, versions
        return cache

    def read(self, key: str) -> Entry | None:
        kept = self._folder.read(self._name(key))
        with contextlib.suppress(wire.GarbledError):
            return None if kept is None else wire.decode(io.BytesIO(kept).readinto, len(kept))
        return None

    def write(self, key: str, entry: Entry) -> None:
        self._folder.write(self._name(key), b"".join(wire.encode(*entry)))

    def arrays(self, key: str, compute: Callable[[], Sequence[Array]]) -> Sequence[Array]:
        """If there are none, that is not kept."""
        if entry := self.read(key):
            return entry[1]
        if found := compute():
            self.write(key, ({}, list(found)))
        return found

    def get(
        self,
        model: bytes,
        built: BuiltCase,
        arithmetic: Arithmetic,
        compute: Callable[[], Expected],
    ) -> Expected:
        """The bounds of a generated case."""
        given = (x for inputs in built.runs for x in inputs)
        key = key_of((arithmetic, hashlib.sha256(model).hexdigest()), given)
        if entry := self.read(key):
            ends, outputs = iter(entry[1]), built.graph.outputs
            return [[Bounds(x, next(ends), next(ends)) for x in outputs] for _ in built.runs]
        expected = compute()
        self.write(key, ({}, [end for run in expected for x in run for end in x.storable()]))
        return expected

    def trim(self) -> None:
        self._folder.trim()

    def _name(self, key: str) -> str:
        return hashlib.sha256(source_digest() + repr((self._about, key)).encode()).hexdigest()

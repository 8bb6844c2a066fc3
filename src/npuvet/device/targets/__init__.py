"""The targets by name. Importing one loads no runtime."""

from __future__ import annotations

from ..target import Target
from .litert import Delegate, OptimizedKernels, ReferenceKernels, Xnnpack

_ALL: tuple[type[Target], ...] = (Xnnpack, ReferenceKernels, OptimizedKernels, Delegate)
TARGETS = {target.name: target for target in _ALL}

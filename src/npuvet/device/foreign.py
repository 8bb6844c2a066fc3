"""The types that NumPy lacks. Without ml_dtypes, an array of one holds the bits of its values."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

# Each name, with the type of its bits and the bits of a NaN.
TYPES = {"bfloat16": ("u2", 0x7FC0), "float8_e4m3fn": ("u1", 0x7F), "float8_e5m2": ("u1", 0x7F)}


@functools.lru_cache(maxsize=None)
def dtype(name: str) -> Any:
    """That of ml_dtypes, or else unsigned integers that are marked with the name."""
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except ImportError:
        return np.dtype(TYPES[name][0], metadata={"bits_of": name})


def name_of(own: Any) -> str:
    """Empty for one of NumPy's own types."""
    if own.metadata:
        return str(own.metadata.get("bits_of", ""))
    name = own.type.__name__
    return str(name) if name in TYPES else ""


def holds_numbers(own: Any) -> bool:
    return own.kind in "biuf" or bool(name_of(own))


def bits(array: Any) -> Any:
    """An array of one of NumPy's own types stays as it is."""
    name = name_of(array.dtype)
    return array.view(TYPES[name][0]) if name else array

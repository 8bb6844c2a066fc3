"""The attributes of an op, a tensor or a subgraph, each checked as it is taken."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from npuvet.formats.network import MalformedError
from npuvet.formats.xmodel.schema import text

_WHOLE = ("int32", "uint32", "int64", "uint64")


class Attributes:
    """A method raises MalformedError for a wrong type or range, or for a lack with no default."""

    def __init__(self, entries: Any, owner: str) -> None:
        self._entries, self._owner = entries, owner

    @cached_property
    def _values(self) -> dict[bytes, Any]:
        return {entry.key: entry.value for entry in self._entries}

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._values

    def flag(self, key: str, default: bool) -> bool:
        return bool(self._take(key, "true or false", "bool")) if key in self else default

    def integer(self, key: str, least: int, most: int, default: int | None = None) -> int:
        if default is not None and key not in self:
            return default
        value: int = self._take(key, "a whole number", *_WHOLE)
        if not least <= value <= most:
            raise self._error(key, f"is {value:,}, and must be from {least:,} to {most:,}")
        return value

    def integers(
        self, key: str, count: int | None, least: int, most: int, default: int | None = None
    ) -> tuple[int, ...]:
        values = self._take(key, "whole numbers", "integers").value if key in self else ()
        if not values and default is not None:
            return (default,) * (count or 0)
        if not values or count not in (None, len(values)):
            raise self._error(key, f"has {len(values):,} values, and needs {count or 'some'}")
        if not least <= min(values) <= max(values) <= most:
            raise self._error(key, f"must have values from {least:,} to {most:,}")
        return tuple(values)

    def number(self, key: str, default: float | None = None) -> float:
        if default is not None and key not in self:
            return default
        return float(self._take(key, "a number", "float", "double"))

    def text(self, key: str, default: str | None = None) -> str:
        if default is not None and key not in self:
            return default
        return text(self._take(key, "text", "text"))

    def data(self, key: str) -> bytes:
        return bytes(self._take(key, "bytes", "bytes").value) if key in self else b""

    def is_zero(self, key: str) -> bool:
        """Whether a list of values is absent, or holds nothing but zeros."""
        return key not in self or not any(self._take(key, "a list", "bytes", "floats").value)

    def texts(self, key: str) -> dict[str, str]:
        entries = self._take(key, "a map of text", "texts_by_name").value if key in self else ()
        return {text(entry.key): text(entry.value) for entry in entries}

    def blobs(self, key: str) -> dict[str, bytes]:
        entries = self._take(key, "a map of bytes", "bytes_by_name").value if key in self else ()
        return {text(entry.key): entry.value.value for entry in entries}

    def _take(self, key: str, expected: str, *kinds: str) -> Any:
        if key not in self:
            raise self._error(key, "is missing")
        value = self._values[key.encode()]
        if (kind := value.WhichOneof("kind")) not in kinds:
            raise self._error(key, f"is not {expected}")
        return getattr(value, kind)

    def _error(self, key: str, problem: str) -> MalformedError:
        return MalformedError(f"the attribute {key} of {self._owner} {problem}")

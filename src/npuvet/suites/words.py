"""Spells a dataclass's fields as `key=value` words, and reads them back."""

from __future__ import annotations

import dataclasses
import enum
import functools
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any

_FLAGS = {"yes": True, "no": False}
_SCALAR = "scalar"


def spell(value: Any, *, omit: str = "") -> Iterator[str]:
    """A word for each field that is not at its default."""
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        if item != field.default and field.name != omit:
            yield f"{field.name}={_spell(item)}"


def read(kind: Any, words: Mapping[str, str]) -> dict[str, Any]:
    """The values of those words that are fields of `kind`."""
    values = {}
    for field in dataclasses.fields(kind):
        if field.name in words:
            values[field.name] = _read(field.name, _hints(kind)[field.name], words[field.name])
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"it needs {field.name}=")
    return values


@functools.lru_cache
def _hints(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _spell(item: object) -> str:
    if isinstance(item, bool):
        return "yes" if item else "no"
    if isinstance(item, enum.Enum):
        return str(item.value)
    if isinstance(item, tuple):
        return "x".join(map(str, item)) or _SCALAR
    return str(item)


def _read(key: str, hint: Any, text: str) -> Any:
    if hint is int:
        least = 0 if key == "seed" else 1
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
            raise ValueError(f"{key} needs whole numbers from {least} to 999999999")
        return int(text)
    if typing.get_origin(hint) is tuple:
        sizes = () if text == _SCALAR else tuple(_read(key, int, part) for part in text.split("x"))
        slots = typing.get_args(hint)
        if ... not in slots and len(sizes) != len(slots):
            raise ValueError(f"{key} needs {len(slots)} sizes, joined by x")
        return sizes
    options = _FLAGS if hint is bool else {member.value: member for member in hint}
    if text not in options:
        raise ValueError(f"{key} is one of {', '.join(options)}")
    return options[text]

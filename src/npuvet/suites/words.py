"""Spells a dataclass's fields as `key=value` words, and reads them back."""

from __future__ import annotations

import dataclasses
import enum
import functools
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from npuvet.ops.fields import OR_NONE, SIGNED

_FLAGS = {"yes": True, "no": False}
_SCALAR = "scalar"
_FLOAT = re.compile(r"-?[0-9]{1,3}(\.[0-9]{1,4})?(e-[0-9]{1,2})?")


def spell(value: Any, *, omit: str = "", defaults: bool = False) -> Iterator[str]:
    """A word for each field that is not at its default, or with `defaults` for every one."""
    kind: Any = type(value)
    for name, default in field_defaults(kind).items():
        item = getattr(value, name)
        if (defaults or item != default) and name != omit:
            yield f"{name}={spelled(item)}"


def read(kind: Any, words: Mapping[str, str]) -> dict[str, Any]:
    """The values of those words that are fields of `kind`."""
    values = {}
    for field in dataclasses.fields(kind):
        if field.name in words:
            values[field.name] = read_one(kind, field.name, words[field.name])
        elif field.default is dataclasses.MISSING:
            raise ValueError(f"it needs {field.name}=")
    return values


def made(kind: Any, values: Mapping[str, Any]) -> Any:
    """From the values of its fields. Raises ValueError if one is missing."""
    for name, default in field_defaults(kind).items():
        if default is dataclasses.MISSING and name not in values:
            raise ValueError(f"it needs {name}=")
    return kind(**values)


def read_one(kind: Any, key: str, text: str) -> Any:
    return _read(key, _hints(kind)[key], text)


def has_default(kind: Any, key: str) -> bool:
    return field_defaults(kind).get(key, dataclasses.MISSING) is not dataclasses.MISSING


def holds_sizes(kind: Any, key: str) -> bool:
    """Whether a field is one whole number, or a tuple of them."""
    hint, _ = _unmarked(_hints(kind)[key])
    return hint is int or typing.get_origin(hint) is tuple


@functools.cache
def field_defaults(kind: Any) -> dict[str, Any]:
    """MISSING stands for a field that has none."""
    return {field.name: field.default for field in dataclasses.fields(kind)}


@functools.cache
def _hints(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def spelled(item: object) -> str:
    if isinstance(item, bool):
        return "yes" if item else "no"
    if isinstance(item, enum.Enum):
        return str(item.value)
    if isinstance(item, tuple):
        return "x".join(map(str, item)) or _SCALAR
    return str(item)


def _unmarked(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """A type, and what `Annotated` has added to it."""
    marks = getattr(hint, "__metadata__", ())
    return hint.__origin__ if marks else hint, marks


def _read(key: str, hint: Any, text: str) -> Any:
    hint, marks = _unmarked(hint)
    if SIGNED in marks:
        if not re.fullmatch(r"-?[0-9]{1,9}", text):
            raise ValueError(f"{key} needs whole numbers")
        return int(text)
    if hint is float:
        # The id is spelled from the value, and must be read again.
        if not _FLOAT.fullmatch(text) or not _FLOAT.fullmatch(spelled(float(text))):
            raise ValueError(f"{key} needs a number such as 0.25 or 1e-05")
        return float(text)
    if hint is int:
        least = 0 if OR_NONE in marks else 1
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
            raise ValueError(f"{key} needs whole numbers from {least} to 999999999")
        return int(text)
    if hint is str:
        if not re.fullmatch(r"[a-z0-9_.-]{0,80}", text):
            raise ValueError(f"{key} needs letters, digits, dots and dashes")
        return text
    if typing.get_origin(hint) is tuple:
        slots, parts = typing.get_args(hint), [] if text == _SCALAR else text.split("x")
        sizes = tuple(_read(key, slots[0], part) for part in parts)
        counts = [mark for mark in marks if isinstance(mark, int)] + [len(slots)] * (
            ... not in slots
        )
        if counts and len(sizes) != counts[0]:
            raise ValueError(f"{key} needs {counts[0]} sizes, joined by x")
        return sizes
    options = _FLAGS if hint is bool else {member.value: member for member in hint}
    if text not in options:
        raise ValueError(f"{key} is one of {', '.join(options)}")
    return options[text]

"""Reads a spec's files, and says which key is at fault."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from npuvet.errors import NpuvetError, SpecError
from npuvet.files import content_of, readable

Value = TypeVar("Value")

MOST_BYTES = 4 << 20  # of each file, and of a source with all that it includes


@contextlib.contextmanager
def at(key: str) -> Iterator[None]:
    """Puts the key before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise SpecError(f"{key}: {str(error).rstrip('.')}.") from None


def text_of(path: Path, *, errors: str = "strict") -> str:
    try:
        with readable(path):
            content = io.BytesIO(content_of(path, MOST_BYTES >> 20))
            text = io.TextIOWrapper(content, "utf-8-sig", errors).read()
    except NpuvetError as error:  # to which `at` adds the key
        raise ValueError(str(error).rstrip(".")) from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8")
    return text


def converted(kind: type[Value], value: Any, key: str = "") -> Value:
    """TOML's values as a Struct, with the library's complaint put in a spec's words."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
    path = key + path.rstrip("`")
    if field := re.fullmatch(r"Object (missing|contains) \w+ field `(.*)`", problem, re.DOTALL):
        path += f".{field[2]}"
        problem = "it is missing" if field[1] == "missing" else "there is no such key"
        if field[1] == "contains" and path == f"{key}.{field[2]}":
            known = msgspec.structs.fields(kind)  # type: ignore[arg-type]
            problem += f". Choose from {', '.join(each.encode_name for each in known)}"
    problem = problem.replace("object", "table").replace(" | null", "")
    raise SpecError(f"{path.lstrip('.')}: {problem[0].lower()}{problem[1:]}.")


def listed(value: Value | list[Value]) -> list[Value]:
    """Wherever a spec takes a list, one item may stand alone."""
    return value if isinstance(value, list) else [value]

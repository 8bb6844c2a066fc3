"""Finds a function's prototype and a struct's fields in C, where they are written plainly.

What cannot be read stays unknown, and is then taken on trust from the source model.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

_TYPES = {
    "float": "float32",
    "double": "float64",
    "_Float16": "float16",
    "bool": "bool",
    "_Bool": "bool",
    **{f"{u}int{bits}_t": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
_SIZE = re.compile(r"(?:(?:_*restrict_*|static|const)\s+)*(\d+)")


@dataclass(frozen=True)
class Parameter:
    text: str
    type: str
    """NumPy's name, if it has one."""
    shape: tuple[int, ...] | None
    is_constant: bool
    is_number: bool
    """Whether it is surely no pointer."""

    @property
    def size(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)


@dataclass(frozen=True)
class Prototype:
    parameters: tuple[Parameter, ...]
    has_status: bool


def without_comments(text: str) -> str:
    return re.sub(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/|//[^\n]*', r"\1 ", text, flags=re.DOTALL)


def prototype(text: str, function: str, end: str = "{") -> Prototype | None:
    """Of its definition, or with `;` of its declaration, unless conditions leave more than one."""
    pattern = rf"\b(?!return|else)(\w+)\s+{function}\s*\(([^(){{}};#]*)\)\s*[{end}]"
    found = re.findall(pattern, without_comments(text))
    if len(found) != 1:
        return None
    result, listed = found[0]
    words = [" ".join(each.split()) for each in listed.split(",")]
    parameters = tuple(_parameter(each) for each in words if each not in ("", "void"))
    return Prototype(parameters, result in ("int", "int32_t"))


def _parameter(text: str) -> Parameter:
    head = re.findall(r"\w+", re.split(r"[*\[]", text)[0])
    sizes = [_SIZE.fullmatch(each.strip()) for each in re.findall(r"\[(.*?)\]", text)]
    is_sized = bool(sizes) and all(sizes) and "*" not in text
    kind = next((_TYPES[word] for word in head if word in _TYPES), "")
    return Parameter(
        text=text,
        type=kind,
        shape=tuple(int(size[1]) for size in sizes if size) if is_sized else None,
        is_constant="const" in head,
        is_number=not sizes and "*" not in text and bool(kind or {"int", "size_t"} & set(head)),
    )


def fields(text: str, struct: str) -> list[str] | None:
    """The names in a struct of pointers."""
    found = re.search(rf"\bstruct\s+{struct}\s*{{([^{{}}#]*)}}", without_comments(text))
    return re.findall(r"\*\s*(\w+)\s*[;,]", found[1]) if found else None

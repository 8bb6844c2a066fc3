"""Holds what a Python caller gives to the annotations, so that a mistake is named at once."""

from __future__ import annotations

import collections.abc
import dataclasses
import difflib
import functools
import inspect
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from npuvet.errors import ArgumentError

Options = TypeVar("Options", bound=type)

_WORDS: dict[object, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    bytes: "bytes",
    os.PathLike: "a path",
    collections.abc.Callable: "a function",
    collections.abc.Mapping: "a dict",
}
_PROTOCOLS = {"Serializable": "a ModelProto", "ArrayLike": "an array"}


def checked_arguments(
    function: Callable[..., Any], title: str, given: tuple[Any, ...], named: dict[str, Any]
) -> inspect.BoundArguments:
    """Where a list is wanted, any iterable or a single item becomes one. None is the default."""
    signature, hints = _signature(function)
    for name in named.keys() - signature.parameters.keys():
        near = difflib.get_close_matches(name, signature.parameters, 1)
        raise ArgumentError(
            f"{title} has no argument {name}." + "".join(f" Try {x}." for x in near)
        )
    try:
        bound = signature.bind(*given, **named)
    except TypeError as error:
        raise ArgumentError(f"{title}: {error}.") from None
    for name, value in list(bound.arguments.items()):
        hint, default = hints.get(name, Any), signature.parameters[name].default
        if value is None and default is not inspect.Parameter.empty and hint not in (int, float):
            del bound.arguments[name]
            bound.arguments.update({} if "<factory>" in repr(default) else {name: default})
            continue
        bound.arguments[name] = value = _as_wanted(value, hint)
        if not _fits(value, hint):
            shown = reprlib.repr(value)
            raise ArgumentError(f"{title}: {name} takes {_described(hint)}, and not {shown}.")
    return bound


def options(kind: Options) -> Options:
    """For a dataclass that callers make."""
    original: Any = vars(kind)["__init__"]
    original.__annotations__ = {field.name: field.type for field in dataclasses.fields(kind)}

    @functools.wraps(original)
    def start(*given: Any, **named: Any) -> None:
        bound = checked_arguments(original, kind.__name__, given, named)
        original(*bound.args, **bound.kwargs)

    type.__setattr__(kind, "__init__", start)
    return kind


@functools.cache
def _signature(function: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    return inspect.signature(function), typing.get_type_hints(function)


def _choices(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _as_wanted(value: Any, hint: Any) -> Any:
    lists = [x for x in _choices(hint) if typing.get_origin(x) is collections.abc.Sequence]
    if not lists or _fits(value, hint):
        return value
    if _fits(value, typing.get_args(lists[0])[0]):
        return [value] if value != "" else []
    is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if is_many else value


def _fits(value: Any, hint: Any) -> bool:
    if len(choices := _choices(hint)) > 1:
        return any(_fits(value, each) for each in choices)
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Any:
        return True
    if kind in (int, float, bool):
        is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
        return is_number and (kind is not int or not math.isfinite(value) or value == int(value))
    if kind is collections.abc.Mapping:
        return isinstance(value, Mapping) and all(
            _fits(key, parts[0]) and _fits(_as_wanted(each, parts[1]), parts[1])
            for key, each in value.items()
        )
    if kind in (collections.abc.Sequence, tuple):
        if not isinstance(value, list | tuple) or (kind is tuple and len(value) != len(parts)):
            return False
        return all(_fits(each, parts[0]) for each in value)
    return isinstance(value, kind)


def _described(hint: Any) -> str:
    words = []
    for each in (x for x in _choices(hint) if x is not types.NoneType):
        kind, parts = typing.get_origin(each) or each, typing.get_args(each)
        if kind is collections.abc.Sequence:
            words += [*_described(parts[0]).replace(" or ", ", ").split(", "), "a list of those"]
        elif kind is tuple:
            words.append(f"{len(parts)} whole numbers")
        else:
            words.append(
                _WORDS.get(kind) or (_PROTOCOLS.get(kind.__name__) or f"an npuvet.{kind.__name__}")
            )
    *others, last = sorted(dict.fromkeys(words), key=lambda word: word.startswith("a list"))
    return " or ".join(filter(None, (", ".join(others), last)))

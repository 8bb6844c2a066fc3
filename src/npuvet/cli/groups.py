"""Lets a command take a whole group of shared options as one parameter."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any


class OptionGroup:
    """In `Annotated[T, OptionGroup(build)]`, the options are the parameters of `build`, and the
    command gets the T that it makes of them."""

    def __init__(
        self, build: Callable[..., Any], without: Collection[str] = (), **defaults: Any
    ) -> None:
        self.build = build
        self.parameters = [
            each.replace(default=defaults.get(each.name, each.default))
            for each in inspect.signature(build).parameters.values()
            if each.name not in without
        ]


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: with a parameter for each option."""
    groups: dict[str, OptionGroup] = {}
    parameters: list[inspect.Parameter] = []
    for each in inspect.signature(command).parameters.values():
        match getattr(each.annotation, "__metadata__", ()):
            case [OptionGroup() as group]:
                groups[each.name] = group
                parameters += group.parameters
            case _:
                parameters.append(each)

    @functools.wraps(command)
    def call(**given: Any) -> None:
        built = {
            name: group.build(**{each.name: given.pop(each.name) for each in group.parameters})
            for name, group in groups.items()
        }
        command(**given, **built)

    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    call.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call

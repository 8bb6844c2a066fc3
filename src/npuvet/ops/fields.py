"""The types with which a spec says what each of its fields is.

Grouping, shrinking and the search for a like case go by these, and never by a field's name.
"""

import enum
import functools
import typing
from collections.abc import Mapping
from typing import Annotated

from npuvet.tensor import Shape


class Role(enum.Enum):
    OPERAND = "the shape of an operand, in the op's order"
    INDICES = "the shape of a constant operand that holds places"
    WINDOW = "a window's size or steps, which shrinking spares at first"
    DILATION = "the distance between a window's taps"
    AXIS = "one or more axes"
    CHANNELS = "the output's channels"


SIGNED = "may be zero or negative"  # in an id, a plain int is a size
OR_NONE = "may be zero"

Index = Annotated[int, SIGNED]
Count = Annotated[int, OR_NONE]
Indices = tuple[Index, ...]
Operand = Annotated[Shape, Role.OPERAND]
# A number among the marks is how many sizes the field has.
Signal = Annotated[Operand, 3]
Image = Annotated[Operand, 4]
Volume = Annotated[Operand, 5]
Steps = Annotated[Shape, Role.WINDOW]
Window = Annotated[Steps, 2]
Gaps = Annotated[Shape, Role.DILATION]
Dilation = Annotated[Gaps, 2]
Pads = Annotated[Indices, 4]  # before each axis, and then after each
Axis = Annotated[Index, Role.AXIS]
Axes = Annotated[Indices, Role.AXIS]
Channels = Annotated[int, Role.CHANNELS]


@functools.cache
def roles(kind: type) -> Mapping[str, Role]:
    """The role of each field that has one."""
    hints = typing.get_type_hints(kind, include_extras=True)
    marks = ((name, x) for name, hint in hints.items() for x in getattr(hint, "__metadata__", ()))
    return {name: mark for name, mark in marks if isinstance(mark, Role)}


@functools.cache
def named(kind: type, *wanted: Role) -> tuple[str, ...]:
    """The fields that have one of these roles."""
    return tuple(name for name, role in roles(kind).items() if role in wanted)

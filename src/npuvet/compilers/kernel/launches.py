"""A spec's `[[kernel]]`: its condition, its options, its arguments and its sizes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from npuvet.compilers.kernel.expression import Expression, Scope
from npuvet.compilers.kernel.reading import at, converted, listed
from npuvet.device.opencl.plan import ADDRESSING, TYPES, Argument, Operand, Stage
from npuvet.errors import SpecError
from npuvet.formats.opencl.layout import Pattern
from npuvet.formats.opencl.operands import Operands
from npuvet.tensor import Tensor

_MOST_ITEMS, _MOST_SCRATCH = 1 << 31, 1 << 27
_KINDS = ("tensor", "value", "local", "scratch", "sampler")
# The kinds of argument that each further key goes with.
_GOES_WITH = {
    "layout": ("tensor",),
    "becomes": ("tensor",),
    "channels": ("tensor", "scratch"),
    "zeroed": ("tensor", "scratch"),
    "type": ("tensor", "scratch", "value"),
    "name": ("scratch",),
}


class _Kernel(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    args: dict[str, Any]
    items: int | str | list[int | str] = msgspec.field(name="global")
    local: int | str | list[int | str] | None = None
    when: bool | str = True
    follows: bool = False
    options: str | list[str] = ""
    defines: dict[str, Any] = {}


class _Argument(msgspec.Struct, forbid_unknown_fields=True):
    tensor: str | None = None
    value: Any = None
    local: int | str | None = None
    scratch: int | str | Annotated[list[int | str], msgspec.Meta(min_length=1)] | None = None
    sampler: str | None = None
    layout: str | None = None
    becomes: str | None = None
    channels: Literal[1, 2, 4] = 4
    zeroed: bool = False
    type: str = ""
    name: str = ""


class Options:
    """What a build is given: fixed words, and macros that follow from the case."""

    def __init__(self, prefix: str, words: str | list[str], defines: Mapping[str, Any]) -> None:
        self._words = " ".join(listed(words)).split()
        if any(word.startswith("-I") for word in self._words):
            raise SpecError(f"{prefix}options: give the folder of -I in `includes`.")
        self.defines = {k: Expression(f"{prefix}defines.{k}", v) for k, v in defines.items()}
        for name, expression in self.defines.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise SpecError(f"{expression.key}: that is not the name of a macro.")

    def words(self, scope: Scope) -> Iterator[str]:
        """A macro that is false is left undefined."""
        yield from self._words
        for name, expression in self.defines.items():
            value = expression.value(scope)
            if isinstance(value, bool):
                yield from [f"-D{name}"] * value
            else:
                text = value if isinstance(value, str) else _literal(expression.number(scope))
                yield f"-D{name}={text}"


class Launch:
    def __init__(self, key: str, table: Any, is_tensor: Callable[[str], bool]) -> None:
        found = converted(_Kernel, table, key)
        self.key, self._name, self.follows = key, found.name, found.follows
        self.when = Expression(f"{key}.when", found.when)
        self._options = Options(f"{key}.", found.options, found.defines)
        self._items = [Expression(f"{key}.global", size) for size in listed(found.items)]
        group = [] if found.local is None else listed(found.local)
        self._group = [Expression(f"{key}.local", size) for size in group]
        if not 1 <= len(self._items) <= 3:
            raise SpecError(f"{key}.global: it takes 1 to 3 sizes.")
        if len(self._group) not in (0, len(self._items)):
            raise SpecError(f"{key}.local: it needs as many sizes as `global` has.")
        self._bindings = [
            _Binding(f"{key}.args.{name}", name, given, is_tensor)
            for name, given in found.args.items()
        ]

    @property
    def expressions(self) -> list[Expression]:
        """All but the condition."""
        given = (number for binding in self._bindings for number in binding.numbers)
        return [*self._items, *self._group, *self._options.defines.values(), *given]

    def stage(
        self, shared: Options, scope: Scope, tensors: Mapping[str, Tensor], operands: Operands
    ) -> Stage:
        items, group = (
            [size.count(scope, _MOST_ITEMS) for size in sizes]
            for sizes in (self._items, self._group)
        )
        options = " ".join([*shared.words(scope), *self._options.words(scope)])
        arguments = {x.parameter: x.argument(scope, tensors, operands) for x in self._bindings}
        return Stage(self.key, self._name, options, arguments, items, group or None)


class _Binding:
    """One argument. Whether a tensor is a buffer, an image or a value is the signature's to say."""

    def __init__(
        self, key: str, parameter: str, given: Any, is_tensor: Callable[[str], bool]
    ) -> None:
        self._key, self.parameter, self._is_null = key, parameter, given == "NULL"
        if not isinstance(given, dict):
            is_named = isinstance(given, str) and is_tensor(given)
            given = {"tensor" if is_named else "value": 0 if self._is_null else given}
        self._table = table = converted(_Argument, given, key)
        kinds = [kind for kind in _KINDS if kind in given]
        if len(kinds) != 1:
            raise SpecError(f"{key}: it needs just one of {', '.join(_KINDS)}.")
        (self._kind,) = kinds
        for word in (x for x in given if self._kind not in _GOES_WITH.get(x, _KINDS)):
            raise SpecError(f"{key}.{word}: it does not go with `{self._kind}`.")
        for word, choices in (("type", TYPES), ("sampler", ADDRESSING)):
            if word in given and given[word] not in choices:
                raise SpecError(f"{key}.{word}: it is one of {', '.join(choices)}.")
        for word in ("tensor", "becomes"):
            if word in given and not is_tensor(given[word]):
                raise SpecError(f"{key}.{word}: the op has no tensor {given[word]}.")
        is_output = [(name or "").startswith("output") for name in (table.tensor, table.becomes)]
        if table.becomes and is_output != [False, True]:
            raise SpecError(f"{key}.becomes: only an input can become an output.")
        is_numeric = self._kind in ("value", "local", "scratch")
        self.numbers = [Expression(key, x) for x in listed(given[self._kind])] if is_numeric else []
        with at(f"{key}.layout"):
            self._pattern = None if table.layout is None else Pattern.parse(table.layout)

    def argument(self, scope: Scope, tensors: Mapping[str, Tensor], operands: Operands) -> Argument:
        table, how = self._table, {"channels": self._table.channels, "zeroed": self._table.zeroed}
        if self._is_null:
            return Argument("null")
        if self._kind == "sampler":
            return Argument("sampler", table.sampler)
        if self._kind == "value":
            return Argument("value", [x.number(scope) for x in self.numbers], table.type)
        if self._kind == "local":
            return Argument("local", self.numbers[0].count(scope, _MOST_ITEMS))
        if self._kind == "scratch":
            shape = [size.count(scope, _MOST_SCRATCH) for size in self.numbers]
            if math.prod(shape) > _MOST_SCRATCH:
                raise SpecError(f"{self._key}: it passes the limit of {_MOST_SCRATCH:,} values.")
            name = table.name or self.parameter
            if any(x.name == name and x.shape != shape and not x.dtype for x in operands.listed):
                raise SpecError(f"{self._key}: an earlier launch gave {name} another size.")
            found = operands.add(Operand(name, shape, "", **how))  # type: ignore[arg-type]
        elif table.tensor and table.tensor in tensors:
            tensor, becomes = tensors[table.tensor], tensors.get(table.becomes or "")
            if becomes and (becomes.shape, becomes.dtype) != (tensor.shape, tensor.dtype):
                raise SpecError(f"{self._key}.becomes: the two differ in shape or type.")
            with at(f"{self._key}.layout"):
                layout = self._pattern and self._pattern.of(tensor.shape)
            found = operands.tensor(table.tensor, tensor, becomes=becomes, layout=layout, **how)
        else:
            return Argument("absent")
        return Argument(found.kind, found.value, table.type)


def require_outputs(key: str, listed: Sequence[Operand], count: int) -> None:
    results = [operand.result for operand in listed if operand.result is not None]
    for place in range(count):
        if results.count(place) != 1:
            name = "output" if count == 1 else f"output{place + 1}"
            problem = "is given in two unlike ways" if place in results else "is no argument"
            raise SpecError(f"{key}.args: {name} {problem}.")


def _literal(number: float) -> str:
    if isinstance(number, int):
        return str(number)
    if math.isfinite(number):
        return f"{np.format_float_scientific(number, trim='0')}f"
    return "-INFINITY" if number < 0 else "INFINITY"

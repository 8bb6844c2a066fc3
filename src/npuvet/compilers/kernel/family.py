"""The cases that a spec is for: its `[case]` names their sizes, and its `[sweep]` lists values."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

from npuvet.compilers.kernel.expression import RESERVED, Expression, Scope
from npuvet.compilers.kernel.reading import at, listed
from npuvet.errors import SpecError
from npuvet.ops.activation import Activation
from npuvet.ops.spec import OpSpec
from npuvet.suites import design, words
from npuvet.suites.case import Case, OpCase
from npuvet.suites.recipe import Recipe, runs_for
from npuvet.tensor import DType

Row = Mapping[str, Any]  # a value for each size's name, and for each word that is swept

_PADS = ("pad_top", "pad_bottom", "pad_left", "pad_right")
_LIMITS = ("activation_min", "activation_max")
_OF_DATA = ("data", "runs", "seed", "reach")  # words that change nothing for a kernel
_MOST_VALUES = 1000  # of one key


class Family:
    def __init__(
        self, kind: type[OpSpec], dtype: DType, case: Mapping[str, Any], sweep: Mapping[str, Any]
    ) -> None:
        self.kind, self.dtype = kind, dtype
        fields = dataclasses.fields(kind)
        self._fields = [field.name for field in fields]
        self._defaults = {x.name: x.default for x in fields if x.default is not dataclasses.MISSING}
        recipe = [field.name for field in dataclasses.fields(Recipe)]
        self._words = [*self._fields, *(word for word in recipe if word not in ("dtype", "seed"))]
        self.slots: dict[str, list[Expression]] = {}
        self.values: dict[str, list[Any]] = {}
        self.sizes: list[str] = []
        for word, given in case.items():
            if word not in self._fields:
                known = ", ".join(self._fields)
                raise SpecError(f"case.{word}: {kind.name} has no such word. It has {known}.")
            if words.holds_sizes(kind, word):
                self.slots[word] = [Expression(f"case.{word}", size) for size in listed(given)]
            else:
                self.values[word] = self._read(f"case.{word}", word, listed(given))
        every = [size for sizes in self.slots.values() for size in sizes]
        self.sizes = list(dict.fromkeys(size.text for size in every if size.is_a_name))
        for size in every:
            size.require_names(self.sizes)
            if size.is_a_name and size.text in {*self._words, *RESERVED, "output", "weights"}:
                raise SpecError(f"{size.key}: the name {size.text} is taken. Choose another.")
        for key, given in sweep.items():
            if key in case or key not in (*self.sizes, *self._words):
                known = ", ".join(x for x in (*self.sizes, *self._words) if x not in case)
                raise SpecError(f"sweep.{key}: only these can be swept: {known}.")
            self.values[key] = self._read(f"sweep.{key}", key, listed(given))
        for word in self._fields:
            if word not in (*self._defaults, *self.slots, *self.values):
                raise SpecError(f"case.{word}: it is missing, and {kind.name} needs it.")

    @property
    def names(self) -> list[str]:
        """Those that any of its scopes has."""
        limits = _LIMITS if "activation" in self._fields else ()
        pads = _PADS if "pads" in self._fields else ()
        return [*self.sizes, *self._fields, "output", *limits, *pads]

    def vary(self, word: str) -> None:
        """A real number that a kernel is given, such as `alpha`, varies unless it is set."""
        if isinstance(self._defaults.get(word), float):
            self.values.setdefault(word, list(design.tried(self.kind).attributes.get(word, [1.0])))

    def case(self, row: Row) -> OpCase:
        """Raises ValueError if there is no such case."""
        given = {key: value for key, value in row.items() if key not in self.sizes}
        given |= {word: tuple(x.value(row) for x in sizes) for word, sizes in self.slots.items()}
        spelled = (f"{word}={words.spelled(value)}" for word, value in given.items())
        case = OpCase.parse("/".join([self.kind.name, self.dtype.value, *spelled]))
        runs = max(case.recipe.runs, runs_for(case.spec))
        return OpCase(case.spec, dataclasses.replace(case.recipe, runs=runs))

    def scope(self, case: Case) -> Scope:
        """What an expression may read. Raises ValueError if the case is not of this family."""
        spec, recipe = case.spec, case.recipe
        if spec is None or type(spec) is not self.kind or recipe.dtype is not self.dtype:
            raise ValueError(f"it is for {self.kind.name} in {self.dtype.value}")
        own = {word: getattr(spec, word) for word in self._fields}
        sizes = self._matched(own)
        allowed = {word: [default] for word, default in self._defaults.items()}
        for word, values in {**allowed, "per_channel": [False], **self.values}.items():
            if word not in (*self.sizes, *self.slots, *_OF_DATA):
                value = own[word] if word in own else getattr(recipe, word)
                if value not in values:
                    raise ValueError(f"it does not sweep {word}={words.spelled(value)}")
        scope = {key: x.value if isinstance(x, enum.Enum) else x for key, x in own.items()}
        scope |= zip(_LIMITS, own.get("activation", Activation.NONE).limits, strict=True)
        scope |= zip(_PADS, (pad for slide in spec.slides for pad in slide.pads), strict=False)
        return {**scope, **sizes, "output": spec.output}

    def _matched(self, own: Mapping[str, Any]) -> dict[str, int]:
        """The value of each size's name."""
        pairs: list[tuple[str, Expression, int]] = []
        for word, sizes in self.slots.items():
            values = own[word] if isinstance(own[word], tuple) else (own[word],)
            if len(values) != len(sizes):
                raise ValueError(f"its {word} has {len(sizes)} sizes")
            pairs += [(word, *each) for each in zip(sizes, values, strict=True)]
        found = {size.text: value for _, size, value in pairs if size.is_a_name}
        for word, size, value in pairs:
            if size.value(found) != value:
                raise ValueError(f"its {word} is {', '.join(x.text for x in self.slots[word])}")
        return found

    def _read(self, key: str, word: str, values: Sequence[Any]) -> list[Any]:
        with at(key):
            if not 1 <= len(values) <= _MOST_VALUES:
                raise ValueError(f"it takes 1 to {_MOST_VALUES:,} values")
            if word in self.sizes:
                if any(type(value) is not int for value in values):
                    raise ValueError("it takes whole numbers")
                return list(dict.fromkeys(values))
            owner = self.kind if word in self._fields else Recipe
            spelled = (words.spelled(tuple(x) if isinstance(x, list) else x) for x in values)
            return [words.read_one(owner, word, text.lower()) for text in dict.fromkeys(spelled)]

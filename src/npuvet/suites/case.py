"""A case, and the id from which alone it is rebuilt."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from npuvet.ops import SPECS
from npuvet.ops.blocks import Block
from npuvet.ops.function import FunctionSpec
from npuvet.ops.spec import MOST_ACTIVATIONS, OpSpec
from npuvet.suites import words
from npuvet.suites.builder import build
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.recipe import Recipe, Scales

MOST_RUN_VALUES = 2 * MOST_ACTIVATIONS


class Case(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def op(self) -> str:
        """The row of the summary that it counts in."""

    @property
    def spec(self) -> OpSpec | None:
        """A graph has none, but one for each of its ops."""

    @property
    def recipe(self) -> Recipe: ...

    @property
    def is_block(self) -> bool:
        """Whether it has several ops."""

    @property
    def impossible(self) -> str | None:
        """Why it has no model, if it has none."""

    @property
    def traits(self) -> Sequence[str]:
        """Its attributes as `key=value`, for telling one group of cases from another."""

    def build(self) -> BuiltCase: ...


@dataclass(frozen=True)
class OpCase:
    """A case whose id spells it out: `op/dtype/key=value/...`."""

    spec: OpSpec
    recipe: Recipe
    impossible = None

    @classmethod
    def parse(cls, text: str) -> OpCase:
        """Raises ValueError with the reason. Words may come in any order and letter case."""
        op, dtype, *pairs = [*text.lower().rstrip("/").split("/"), ""]
        kind = FunctionSpec if op == FunctionSpec.name else SPECS.get(op)
        if kind is None:
            near = ", ".join(difflib.get_close_matches(op, SPECS, 5))
            raise ValueError("it must start with an op" + f", such as {near}" * bool(near))
        types = [option.value for option in kind.types]
        if dtype not in types:
            raise ValueError(f"after the op comes one of {', '.join(types)}")
        keys = [field.name for field in dataclasses.fields(kind) + dataclasses.fields(Recipe)]
        keys.remove("dtype")
        given = {"dtype": dtype}
        for key, _, value in (pair.partition("=") for pair in pairs[:-1]):
            if key not in keys:
                raise ValueError(f"{op} has no {key!r}; it has {', '.join(keys)}")
            if key in given:
                raise ValueError(f"it has {key} twice")
            given[key] = value
        case = cls(kind(**words.read(kind, given)), Recipe(**words.read(Recipe, given)))
        case.recipe.require_fit(case.spec)
        if case.spec.footprint * case.recipe.runs > MOST_RUN_VALUES:
            raise ValueError(f"its runs together pass the limit of {MOST_RUN_VALUES:,} values")
        return case

    @cached_property
    def id(self) -> str:
        head = [self.op, self.recipe.dtype.value]
        return "/".join([*head, *words.spell(self.spec), *words.spell(self.recipe, omit="dtype")])

    @property
    def op(self) -> str:
        return self.spec.name

    @property
    def is_block(self) -> bool:
        return isinstance(self.spec, Block)

    @property
    def traits(self) -> Sequence[str]:
        shape = self.spec.output
        return [
            *words.spell(self.spec, defaults=True),
            *words.spell(self.recipe, omit="seed", defaults=True),
            f"rank={len(shape)}",
            *(["batch>1"] if len(shape) > 1 and shape[0] > 1 else []),
        ]

    def build(self) -> BuiltCase:
        recipe = self.recipe
        if not self.spec.quantizes and recipe.dtype.is_quantized:
            recipe = dataclasses.replace(recipe, scales=Scales.NONE)
        return build(self.id, recipe, self.spec.build)

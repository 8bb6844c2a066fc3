"""A graph as its id spells it out.

    graph/int8/a=input:1x4x4x3/b=conv2d:a:kernel=3x3:filters=3/c=add:b+a/out=c/seed=7

An id holds every choice, so that it does not depend on how graphs are drawn.
"""

from __future__ import annotations

import dataclasses
import difflib
import functools
import itertools
import re
import string
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from npuvet.ops import SPECS
from npuvet.ops.blocks import Block
from npuvet.ops.fields import Count
from npuvet.ops.spec import require, require_at_most
from npuvet.suites import words
from npuvet.suites.recipe import Recipe
from npuvet.tensor import DType, Shape

GRAPH, INPUT, CONSTANT = "graph", "input", "constant"
DRAWN = "_"  # an operand that the op's own spec draws
FREE_AXES = ("n", "m")
MOST_NODES, MOST_RUNS = 500, 16
OPS = {name: kind for name, kind in SPECS.items() if Block not in kind.__mro__}

Sizes = tuple[int | str, ...]  # a shape in which a name stands for a free axis

_LABEL = "[a-z]{1,2}"  # so that none is a word of the whole graph
_TENSOR = re.compile(rf"{_LABEL}(\.[1-9][0-9]{{0,2}})?")
_NUMBER = re.compile(r"-?[0-9]{1,6}(\.[0-9]{1,12})?(e-[0-9]{1,2})?")
_OF_RECIPE = ("scales", "opset", "seed")


@dataclass(frozen=True, kw_only=True)
class OpWords:
    """Those that any op of a graph may have, beside the fields of its spec."""

    type: DType = dataclasses.field(default=None)  # type: ignore[assignment]
    """If it is not that of its operands."""
    plain: bool = False
    """Whether its 8-bit or 16-bit integers have no scale, if no operand tells."""
    per_channel: bool = False
    shares: str = ""
    """The label of an earlier op whose weights it has too."""


@dataclass(frozen=True, kw_only=True)
class SourceWords:
    """Those of an input or a constant."""

    type: DType = dataclasses.field(default=None)  # type: ignore[assignment]
    plain: bool = False
    positive: bool = False
    power: Count = 2
    """Its values go up to about 2 to this power."""
    value: str = ""
    """The one number that a constant holds everywhere."""


@dataclass(frozen=True)
class NodeSpec:
    """An op, an input or a constant. Its results are `label`, `label.1` and so on."""

    label: str
    op: str
    operands: tuple[str, ...] = ()
    """Each is an earlier result, a number, or DRAWN. The spec draws any that follow, too."""
    words: Mapping[str, Any] = field(default_factory=dict)
    shape: Sizes = ()
    """Of an input or a constant."""

    @classmethod
    def parse(cls, text: str) -> NodeSpec:
        label, _, rest = text.partition("=")
        op, *parts = rest.split(":")
        if op not in (*OPS, INPUT, CONSTANT):
            near = ", ".join(difflib.get_close_matches(op, OPS, 5))
            raise ValueError(
                f"{label} must be an input, a constant or an op" + f", such as {near}" * bool(near)
            )
        head = parts.pop(0) if parts and "=" not in parts[0] else ""
        kinds, given = _word_kinds(op), {}
        for key, _, value in (part.partition("=") for part in parts):
            require(key in kinds, f"{op} has no {key!r}; it has {', '.join(kinds)}")
            require(key not in given, f"{label} has {key} twice")
            given[key] = words.read_one(kinds[key][0], key, value)
        if op in OPS:
            return cls(label, op, tuple(map(_operand, filter(None, head.split("+")))), given)
        require(head, f"{label} needs a shape")
        if "value" in given:
            require(op == CONSTANT and is_number(given["value"]), "a constant's value is a number")
        sizes = (x if x in FREE_AXES and op == INPUT else _size(x) for x in head.split("x"))
        return cls(label, op, (), given, () if head == words.spelled(()) else tuple(sizes))

    @cached_property
    def text(self) -> str:
        head = "+".join(self.operands) if self.is_op else words.spelled(self.shape)
        told = (f"{key}={words.spelled(value)}" for key, value in self.told.items())
        return f"{self.label}={':'.join(filter(None, (self.op, head, *told)))}"

    @cached_property
    def told(self) -> dict[str, Any]:
        """The words that are not at their defaults, in the order of an id."""
        own, kinds = self.words, _word_kinds(self.op)
        return {key: own[key] for key, (_, usual) in kinds.items() if own.get(key, usual) != usual}

    @property
    def is_op(self) -> bool:
        return self.op not in (INPUT, CONSTANT)

    @cached_property
    def read(self) -> tuple[str, ...]:
        """Its operands that are earlier results."""
        return tuple(x for x in self.operands if x != DRAWN and not is_number(x))

    @property
    def needs(self) -> set[str]:
        """The labels of the nodes that it cannot do without."""
        return {*map(label_of, self.read), *filter(None, [self.words.get("shares")])}

    def but(self, **changes: Any) -> NodeSpec:
        """With these words. One that is None goes."""
        given = {**self.words, **changes}
        return dataclasses.replace(self, words={k: x for k, x in given.items() if x is not None})

    def reading(self, others: Mapping[str, str]) -> NodeSpec:
        return dataclasses.replace(self, operands=tuple(others.get(x, x) for x in self.operands))


@dataclass(frozen=True)
class GraphSpec:
    recipe: Recipe
    nodes: tuple[NodeSpec, ...]
    outputs: tuple[str, ...]
    free: tuple[Shape, ...] = ()
    """For each free axis, its size on each run."""

    @classmethod
    def parse(cls, text: str) -> GraphSpec:
        """Raises ValueError with the reason. Whether the ops fit shows only when it is built."""
        _, dtype, *parts = [*text.lower().rstrip("/").split("/"), ""]
        require_at_most(len(parts) - 1, MOST_NODES, "parts")
        nodes, given = dict[str, NodeSpec](), {"dtype": dtype}
        for part in parts[:-1]:
            key, _, value = part.partition("=")
            require(key not in nodes and key not in given, f"it has {key} twice")
            if re.fullmatch(_LABEL, key):
                nodes[key] = node = NodeSpec.parse(part)
                for missing in node.needs - (nodes.keys() - {key}):
                    raise ValueError(f"{key} needs {missing}, which does not come before it")
            else:
                known = ("out", "free", *_OF_RECIPE)
                require(
                    key in known,
                    f"a graph has no {key!r}; it has labels, and {', '.join(known)}",
                )
                given[key] = value
        outputs = tuple(filter(None, given.get("out", "").split("+")))
        is_result = (
            _TENSOR.fullmatch(x) and label_of(x) in nodes and nodes[label_of(x)].is_op
            for x in outputs
        )
        require(
            outputs and all(is_result) and len(set(outputs)) == len(outputs),
            "out= needs results of ops, each once, joined by +",
        )
        axes = filter(None, given.get("free", "").split("+"))
        free = tuple(tuple(map(_size, axis.split("x"))) for axis in axes)
        runs = set(map(len, free)) or {2}
        require(
            len(runs) == 1 and 2 <= max(runs) <= MOST_RUNS and len(free) <= len(FREE_AXES),
            f"free= needs 2 to {MOST_RUNS} sizes for n, and may add as many for m",
        )
        named = {x for node in nodes.values() for x in node.shape if isinstance(x, str)}
        require(named <= set(FREE_AXES[: len(free)]), "free= needs sizes for each free axis")
        return cls(Recipe(**words.read(Recipe, given)), tuple(nodes.values()), outputs, free)

    @cached_property
    def id(self) -> str:
        parts = [GRAPH, self.recipe.dtype.value, *(node.text for node in self.nodes)]
        parts.append(f"out={'+'.join(self.outputs)}")
        parts += [f"free={'+'.join(map(words.spelled, self.free))}"] * bool(self.free)
        return "/".join([*parts, *words.spell(self.recipe, omit="dtype")])

    @cached_property
    def ops(self) -> list[NodeSpec]:
        return [node for node in self.nodes if node.is_op]

    @cached_property
    def by_label(self) -> dict[str, NodeSpec]:
        return {node.label: node for node in self.nodes}

    @cached_property
    def read(self) -> set[str]:
        """The results that some op reads."""
        return {x for node in self.nodes for x in node.read}


def label_of(tensor: str) -> str:
    return tensor.partition(".")[0]


def is_number(operand: str) -> bool:
    return bool(_NUMBER.fullmatch(operand))


def labels(taken: Iterable[str] = ()) -> Iterator[str]:
    """Those that are left, in order."""
    letters, used = string.ascii_lowercase, set(taken)
    every = itertools.chain(letters, map("".join, itertools.product(letters, repeat=2)))
    return (label for label in every if label not in used)


def _operand(text: str) -> str:
    require(
        text == DRAWN or is_number(text) or _TENSOR.fullmatch(text),
        f"{text[:40]!r} is no label and no number",
    )
    return text


def _size(text: str) -> int:
    require(re.fullmatch("[1-9][0-9]{0,8}", text), f"{text[:40]!r} is no size")
    return int(text)


@functools.cache
def _word_kinds(op: str) -> dict[str, tuple[Any, Any]]:
    """For each word of a node, the class that has it as a field, and its default."""
    kinds: tuple[Any, ...] = (OPS[op], OpWords) if op in OPS else (SourceWords,)
    return {x.name: (kind, x.default) for kind in kinds for x in dataclasses.fields(kind)}

"""Draws an op's words for an operand that a graph already has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from npuvet.ops.broadcast import Broadcast, BroadcastSpec
from npuvet.ops.fields import Role, named
from npuvet.ops.movement import MovementSpec, Target
from npuvet.ops.space import Choices, Forms
from npuvet.ops.spec import OpSpec, require
from npuvet.suites.draw import Draw
from npuvet.suites.words import field_defaults, has_default
from npuvet.tensor import Shape

_SMALL = (2, 2, 3, 3, 4, 4, 5, 6, 8)
_CHANNELS = (1, 2, 3, 4, 4, 5, 8, 8, 16, 17)
_ATTENTION_IN_THREE_AXES = ("multi_head_attention", "group_query_attention", "projected_attention")


def drawn(kind: type[OpSpec], shape: Shape | None, draw: Draw, *, plain: bool) -> Choices:
    """With no shape, the op gets operands of its own. Raises ValueError if the draw is no good.

    Most of the words that have a default keep it in a `plain` one, as in the ops that get fused.
    """
    if shape is not None and field_defaults(kind).keys() <= {"input", "reach"}:
        return {}
    forms = _forms(kind)
    choices = {
        name: draw.choice(x) for name, x in (*forms.attributes.items(), *forms.varied.items())
    }
    for name, most in forms.depth.items():
        choices[name] = min(
            draw.choice(_CHANNELS if name in ("filters", "units") else _SMALL), most
        )
    if shape is not None and "rank" in choices:
        choices["rank"] = len(shape)
    if (
        shape is not None
        and issubclass(kind, MovementSpec)
        and {"rank", "length", "other"} <= choices.keys()
    ):
        own = {
            key: x for key, x in choices.items() if key not in ("rank", "length", "other", "place")
        }
        own |= {"axis": choices["place"].axis(draw, len(shape))} if "place" in choices else {}
        words = kind.words(draw, shape, own | {"input": shape})
    else:
        spec = kind.drawn(draw, **choices)
        words = {name: getattr(spec, name) for name in field_defaults(kind)}
    if plain:
        # Forms that give a word one value only have no use for its default.
        settled = [key for key, values in forms.attributes.items() if len(values) == 1]
        settled += named(kind, Role.AXIS)
        kept = (key for key in words if not has_default(kind, key) or key in settled)
        words = {key: words[key] for key in (*kept, *(x for x in words if draw.fraction() < 0.1))}
    if shape is None:
        return words
    for name in (*named(kind, Role.OPERAND)[:1], "reach", "balance"):
        words.pop(name, None)
    fitted = _FITTED.get(kind.name) or _by_family(kind)
    return fitted(words, shape, draw) if fitted else words


@functools.cache
def ranks(kind: type[OpSpec]) -> frozenset[int]:
    """Those that its first operand may have."""
    if kind.name in _RANKS:
        return frozenset(_RANKS[kind.name])
    if "rank" in _forms(kind).varied:
        return frozenset(_forms(kind).varied["rank"])
    draw, found = Draw(kind.name), set[int]()
    for _ in range(16):
        try:
            words = drawn(kind, None, draw, plain=False)
        except ValueError:
            continue
        found.update(len(words[name]) for name in named(kind, Role.OPERAND)[:1])
    return frozenset(found)


def shape(draw: Draw, rank: int, *, is_large: bool = False) -> Shape:
    """Of an input. A large one has room for tiles and for blocks of channels."""
    channels = draw.choice((16, 24, 32, 33, 64) if is_large else _CHANNELS)
    sizes = (7, 8, 12, 16) if is_large and rank < 5 else _SMALL[: 9 if rank < 5 else 5]
    middle = [draw.choice(sizes) for _ in range(rank - 2)]
    if rank == 4 and draw.fraction() < 0.4:
        middle[1] = middle[0]
    if rank < 3:
        return (*[draw.choice((1, *sizes))] * (rank - 1), max(channels, 3) * (3 - rank))
    return draw.choice((1, 1, 1, 2, 2, 3)), *middle, channels


@functools.cache
def _forms(kind: type[OpSpec]) -> Forms:
    return kind.forms()


Fitting = Callable[[Choices, Shape, Draw], Choices]


def _by_family(kind: type[OpSpec]) -> Fitting | None:
    if issubclass(kind, BroadcastSpec):
        return _broadcast
    if kind.name in _ATTENTION_IN_THREE_AXES:
        return _heads
    return _matrices if named(kind, Role.OPERAND)[:2] == ("a", "b") else None


def _broadcast(words: Choices, x: Shape, draw: Draw) -> Choices:
    other = draw.choice([Broadcast.ALL, *Broadcast]).shapes(x)[1] if x else ()
    is_same = draw.fraction() < 0.3
    return words | {"b": x if is_same else other}


def _where(words: Choices, x: Shape, draw: Draw) -> Choices:
    return {
        "condition": x,
        "a": x,
        "b": draw.choice((x, x, (), x[-1:])),
        "constant_b": draw.fraction() < 0.3,
    }


def _matrices(words: Choices, x: Shape, draw: Draw) -> Choices:
    require(len(x) > 1 or not words.get("transpose_a"), "a vector has no transpose")
    depth, columns = x[-2 if words.get("transpose_a") else -1], draw.choice(_CHANNELS)
    b = (columns, depth) if words.get("transpose_b") else (depth, columns)
    stack = x[:-2] if len(words.get("b", ())) > 2 else ()
    words = words | {"b": (*stack, *b)} | ({"c": (columns,)} if words.get("c") else {})
    return {key: value for key, value in words.items() if key != "twice"}


def _heads(words: Choices, x: Shape, draw: Draw) -> Choices:
    batch, tokens, width = x
    heads = draw.choice(_divisors(width))
    return words | {"query": (batch, heads, tokens, width // heads), "keys": tokens}


def _projected(words: Choices, x: Shape, draw: Draw) -> Choices:
    return words | {"query": (x[0], 2, x[1], 2), "keys": x[1], "width": x[2]}


def _split(words: Choices, x: Shape, draw: Draw) -> Choices:
    size = x[words["axis"]]
    require(size > 1, "there is nothing to split")
    count = draw.choice([n for n in _divisors(size) if 1 < n <= 4] or [0])
    first = draw.choice(range(1, size))
    is_even = count and draw.fraction() < 0.6
    parts = (size // count,) * count if is_even else (first, size - first)
    return {
        "axis": words["axis"],
        "parts": parts,
        "counted": bool(is_even and words.get("counted")),
    }


def _reshape(words: Choices, x: Shape, draw: Draw) -> Choices:
    """It joins two axes, cuts one in two, adds one or flattens."""
    at = draw.choice(range(len(x)))
    part = draw.choice(_divisors(x[at]))
    options = [
        (*x[:at], math.prod(x[at : at + 2]), *x[at + 2 :]),
        (*x[:at], part, x[at] // part, *x[at + 1 :]),
        (*x[:at], *x[at : at + 2][::-1], *x[at + 2 :]),
        (x[0], math.prod(x[1:])),
        (*[1] * (4 - len(x)), *x),
    ]
    sizes, target = list(draw.choice(options)), words.get("target", Target.FULL)
    if target is Target.FULL and draw.fraction() < 0.5:
        sizes[draw.choice((0, 0, at % len(sizes)))] = -1
    return {"shape": tuple(sizes), "target": target}


def _slice(words: Choices, x: Shape, draw: Draw) -> Choices:
    """Mostly on one axis or two."""
    sizes = tuple(draw.choice(range(1, n + 1)) if draw.fraction() < 0.5 else n for n in x)
    begin = tuple(draw.choice(range(n - size + 1)) for n, size in zip(x, sizes, strict=True))
    return words | {"begin": begin, "size": sizes}


def _squeeze(words: Choices, x: Shape, draw: Draw) -> Choices:
    ones = [axis - len(x) * draw.choice((0, 1)) for axis, size in enumerate(x) if size == 1]
    require(ones, "it has no axis of size 1")
    return {"axes": tuple(ones[: draw.choice((0, 1, 1, 2))])}


def _expand(words: Choices, x: Shape, draw: Draw) -> Choices:
    grown = tuple(
        draw.choice((1, 2, 3)) if size == 1 else draw.choice((size, size, 1)) for size in x
    )
    return {"shape": (*[2] * (1 not in x and draw.fraction() < 0.8), *grown)}


def _joined(words: Choices, x: Shape, draw: Draw) -> Choices:
    """The graph gives it all of its operands."""
    return {"axis": words.get("axis", 0)}


def _einsum(words: Choices, x: Shape, draw: Draw) -> Choices:
    equation = words["equation"]
    first = equation.replace("-", ".").partition(".")[0]
    require(len(first) == len(x) and "_" not in equation, "its first operand has other axes")
    given, letters = dict(zip(first, x, strict=True)), sorted(set(filter(str.isalpha, equation)))
    return words | {"sizes": tuple(given.get(letter) or draw.choice((2, 3)) for letter in letters)}


def _grouped(words: Choices, x: Shape, draw: Draw) -> Choices:
    groups = draw.choice(_divisors(x[-1])[1:] or [1])
    own = {"filters": groups * draw.choice((1, 2, 3))} if "filters" in words else {}
    return words | own | {"groups": groups}


def _divisors(size: int) -> list[int]:
    return [n for n in range(1, min(size, 8) + 1) if not size % n]


_FITTED: dict[str, Fitting] = {
    "where": _where,
    "projected_attention": _projected,
    "split": _split,
    "slice": _slice,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "expand": _expand,
    "concatenation": _joined,
    "pack": _joined,
    "einsum": _einsum,
    "grouped_conv2d": _grouped,
    "group_norm": _grouped,
}
_RANKS: dict[str, Any] = {
    **dict.fromkeys(_ATTENTION_IN_THREE_AXES, (3,)),
    # These draw all of their operands, and so can only start a branch.
    **dict.fromkeys(
        ("range", "fill", "one_hot", "embedding_lookup", "embed_layer_norm", "dequantize_axis"), ()
    ),
    "einsum": (1, 2, 3, 4),
    "squeeze": (2, 3, 4, 5, 6),
}

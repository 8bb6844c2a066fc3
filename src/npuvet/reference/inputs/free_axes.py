"""Gives sizes to the free axes of a model's inputs, so that those which share a name agree.

A name may be an expression of other names, such as `past_sequence_length + sequence_length`.
"""

from __future__ import annotations

import ast
import bisect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from npuvet.formats.network import Edge
from npuvet.tensor import Shape

_LONGEST_NAME = 200
_LARGEST = 1 << 20  # of a size that is worked out
_NAMELESS = ("", "?", "None", "-1")
_OPERATORS: Mapping[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
}


def solved(edges: Sequence[Edge], chosen: Sequence[Shape | None], free_size: int) -> list[Shape]:
    """The shape of each input. The `chosen` ones stand, and tell the sizes of their axes' names."""
    names = {name for edge in edges for name in edge.free.values() if name not in _NAMELESS}
    formulas = {name: _parsed(name, names) for name in sorted(names)}
    usual: dict[str, int] = {}
    for edge in edges:
        for axis, name in edge.free.items():
            for each in _variables(formulas[name]) if name in formulas else ():
                usual[each] = max(usual.get(each, 1), _usual(axis, name, free_size))
    # A decoder whose cache grows by one takes one token at a time.
    usual.update((x, 1) for x in usual.keys() & names if f"past_{x} + 1" in names)

    given = {
        name: shape[axis]
        for edge, shape in zip(edges, chosen, strict=True)
        for axis, name in edge.free.items()
        if shape is not None and name in formulas
    }
    known: dict[str, int] = {}
    for name in sorted(given, key=lambda name: len(_variables(formulas[name]))):
        known |= _solution(formulas[name], given[name], known, usual)

    def size(axis: int, name: str) -> int:
        if name in given:
            return given[name]
        value = _value(formulas[name], usual | known) if name in formulas else None
        # A name such as `max-length` only looks like an expression.
        if value is None or (not value and known.keys().isdisjoint(_variables(formulas[name]))):
            return _usual(axis, name, free_size)
        return value

    return [
        tuple(
            size(n, edge.free[n]) if n in edge.free else k for n, k in enumerate(edge.shape or ())
        )
        if shape is None
        else shape
        for edge, shape in zip(edges, chosen, strict=True)
    ]


def _usual(axis: int, name: str, free_size: int) -> int:
    """A free axis is taken as a batch, or as a length."""
    is_length = "batch" not in name.lower() and (axis > 0 or "seq" in name.lower())
    return free_size if is_length else 1


def _parsed(name: str, names: set[str]) -> ast.expr:
    """A name that is no expression stands for itself."""
    own, text = name.removeprefix("total_"), name
    if own != name and {own, f"past_{own}"} <= names:  # as ONNX Runtime's decoders name them
        text = f"past_{own} + {own}"
    try:
        if len(text) <= _LONGEST_NAME:
            formula = ast.parse(text.strip(), mode="eval").body
            _evaluated(formula, dict.fromkeys(_variables(formula), 7))
            return formula
    except (SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
        pass
    return ast.Name(name)


def _variables(formula: ast.expr) -> list[str]:
    called = [node.func for node in ast.walk(formula) if isinstance(node, ast.Call)]
    found = (x.id for x in ast.walk(formula) if isinstance(x, ast.Name) and x not in called)
    return list(dict.fromkeys(found))


def _solution(
    formula: ast.expr, size: int, known: Mapping[str, int], usual: Mapping[str, int]
) -> dict[str, int]:
    """Sizes for its unknown names with which it gives this size, if a search finds any."""
    unknown = [name for name in _variables(formula) if name not in known]
    for name in unknown:
        for most in (_LARGEST, max(size // 2, 1), 1):
            others = {each: min(usual[each], most) for each in unknown}
            value = _search(formula, size, name, {**known, **others})
            if value is not None and (value or len(unknown) == 1 or most == 1):
                return {**others, name: value}
    return {}


def _search(formula: ast.expr, size: int, name: str, sizes: Mapping[str, int]) -> int | None:
    """The least size for one name. Expressions of sizes rise with each of them."""
    if isinstance(formula, ast.Name):
        return size

    def result(value: int) -> float:
        try:
            return _evaluated(formula, {**sizes, name: value})
        except ArithmeticError:
            return -math.inf

    least = bisect.bisect_left(range(_LARGEST), float(size), key=result)
    return least if result(least) == size else None


def _value(formula: ast.expr, sizes: Mapping[str, int]) -> int | None:
    try:
        value = math.floor(_evaluated(formula, sizes))
    except ArithmeticError:
        return None
    return value if 0 <= value <= _LARGEST else None


def _evaluated(node: ast.expr, sizes: Mapping[str, int]) -> float:
    match node:
        case ast.Name(id=name):
            return sizes[name]
        case ast.Constant(value=int(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluated(operand, sizes)
        case ast.BinOp(left=a, op=op, right=b):
            return float(_OPERATORS[type(op)](_evaluated(a, sizes), _evaluated(b, sizes)))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return float(_FUNCTIONS[name.lower()](*(_evaluated(x, sizes) for x in arguments)))
    raise ValueError("it is no expression of sizes")

"""The arithmetic of a spec. Python's parser reads it, and only what is listed here is computed."""

from __future__ import annotations

import ast
import math
import operator
import warnings
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import Any

from npuvet.compilers.kernel.reading import at
from npuvet.errors import SpecError

Scope = Mapping[str, Any]

OPEN = "TODO"
"""What `--init` writes where it cannot guess."""

_LONGEST = 400  # characters, which also bounds its depth and the size of its numbers
_LARGEST_SHIFT = 63


def _divided(a: Any, b: Any) -> Any:
    """Exactly, so that ceil(N / 4) is right for any N, and a lost remainder shows."""
    return a / b if float in (type(a), type(b)) else Fraction(a, b)


def _shifted(a: Any, b: Any) -> Any:
    if b > _LARGEST_SHIFT:
        raise OverflowError(f"a shift is at most {_LARGEST_SHIFT}")
    return a << b


_ARITHMETIC: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divided,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: _shifted,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil": math.ceil,
    "floor": math.floor,
    "round_up": lambda value, step: math.ceil(_divided(value, step)) * step,
    "min": min,
    "max": max,
    "prod": lambda sizes: math.prod(map(_number, sizes)),
    "sqrt": math.sqrt,
}
_CONSTANTS = {"true": True, "false": False}
_ALLOWED = (
    *(*_ARITHMETIC, *_COMPARISONS, ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.And),
    *(ast.Or, ast.Not, ast.IfExp, ast.Call, ast.Subscript, ast.List, ast.Tuple, ast.Name),
    *(ast.Constant, ast.Load),
)
RESERVED = {*_FUNCTIONS, *_CONSTANTS, "NULL"}


class Expression:
    """Raises SpecError, which names the `key`, whether it is read or computed."""

    def __init__(self, key: str, given: object) -> None:
        self.key, self.text = key, str(given).strip()
        with at(key):
            self._tree = _parsed(given)
        nodes = list(ast.walk(self._tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        used = (node.id for node in nodes if isinstance(node, ast.Name) and node not in called)
        self.names = [name for name in dict.fromkeys(used) if name not in _CONSTANTS]

    @property
    def is_a_name(self) -> bool:
        return self.names == [self.text]

    def require_names(self, known: Collection[str]) -> None:
        for name in self.names:
            if name not in known:
                problem = f"fill in the {OPEN}" if name == OPEN else f"there is no {name}"
                raise SpecError(f"{self.key}: {problem}. Use {', '.join(known)}.")

    def value(self, scope: Scope) -> Any:
        try:
            return _computed(self._tree, scope)
        except ZeroDivisionError:
            problem = "it divides by zero"
        except KeyError as error:
            problem = f"this case has no {error.args[0]}"
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            problem = str(error)
        raise self._error(f"cannot be computed: {problem}", scope)

    def number(self, scope: Scope) -> int | float:
        value = self.value(scope)
        if not isinstance(value, int | float | Fraction) or (
            not isinstance(value, float) and not -(2**63) <= value < 2**64
        ):
            raise self._error(f"is {str(value)[:40]}, and not a number of 64 bits", scope)
        return int(value) if isinstance(value, int) else float(value)

    def count(self, scope: Scope, most: int) -> int:
        value = self.number(scope)
        if not 1 <= value <= most or value % 1:
            cure = ". Use ceil() or //" * (math.isfinite(value) and value % 1 > 0)
            raise self._error(f"is {value}, and not a whole number from 1 to {most:,}{cure}", scope)
        return int(value)

    def _error(self, problem: str, scope: Scope) -> SpecError:
        given = ", ".join(f"{name} = {scope[name]}" for name in self.names if name in scope)
        return SpecError(f"{self.key}: {f'with {given}, ' * bool(given)}{self.text} {problem}.")


def _parsed(given: object) -> ast.expr:
    if isinstance(given, int | float):
        return ast.Constant(given)
    if not isinstance(given, str) or len(given) > _LONGEST:
        raise ValueError(f"it takes a number, or an expression of up to {_LONGEST} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(" ".join(given.split()), mode="eval").body
    except (SyntaxError, MemoryError, RecursionError):
        cure = ". Write and, or, not, and `x if c else y`" * any(c in given for c in "&|!?")
        raise ValueError(f"{given!r} is not an expression{cure}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") not in _FUNCTIONS:
            raise ValueError(f"the only functions are {', '.join(_FUNCTIONS)}")
        if not isinstance(node, _ALLOWED):
            raise ValueError(f"{given!r} has more than arithmetic, comparisons and conditions")
    return tree


def _computed(node: ast.expr, scope: Scope) -> Any:
    def of(part: ast.expr) -> Any:
        value = _computed(part, scope)
        return int(value) if isinstance(value, Fraction) and value.denominator == 1 else value

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return _CONSTANTS[name] if name in _CONSTANTS else scope[name]
        case ast.UnaryOp(ast.Not(), operand):
            return not of(operand)
        case ast.UnaryOp(op, operand):
            return _ARITHMETIC[type(op)](_number(of(operand)))
        case ast.BinOp(left, op, right):
            result = _ARITHMETIC[type(op)](_number(of(left)), _number(of(right)))
            return int(result) if isinstance(result, Fraction) and not result % 1 else result
        case ast.BoolOp(op, parts):
            return (all if isinstance(op, ast.And) else any)(map(of, parts))
        case ast.Compare(left, ops, others):
            values = list(map(of, [left, *others]))
            return all(_COMPARISONS[type(op)](*values[n : n + 2]) for n, op in enumerate(ops))
        case ast.IfExp(test, body, otherwise):
            return of(body if of(test) else otherwise)
        case ast.Call(ast.Name(name), parts):
            return _FUNCTIONS[name](*map(of, parts))
        case ast.Subscript(whole, index):
            return of(whole)[of(index)]
        case ast.List(parts) | ast.Tuple(parts):
            return tuple(map(of, parts))
    raise AssertionError(node)


def _number(value: Any) -> Any:
    if not isinstance(value, int | float | Fraction):
        raise TypeError(f"{value!r} is not a number")
    return value

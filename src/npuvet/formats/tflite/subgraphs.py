"""Which subgraphs of a TFLite model an operator runs."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_OPTIONS = ("builtinOptions", "builtinOptions2")


def listed(vector: Any) -> list[Any]:
    return [] if vector is None else list(np.ravel(vector).tolist())


def kind(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == schema.BuiltinOperator.CUSTOM:
        return f"CUSTOM:{(code.customCode or b'').decode(errors='replace')}"
    return str(_KINDS.get(number, f"BUILTIN_{number}"))


def called(operator: Any) -> list[int]:
    """The numbers of the subgraphs that its options name."""
    tables = filter(None, (getattr(operator, name) for name in _OPTIONS))
    return [n for table in tables for field in _calls(table) for n in listed(vars(table)[field])]


def reached(model: Any, operators: Iterable[Any]) -> list[int]:
    """The subgraphs that they call, and those that these call in turn."""
    pending, found = [number for operator in operators for number in called(operator)], set()
    while pending:
        if (number := pending.pop()) not in found and 0 <= number < len(model.subgraphs):
            found.add(number)
            pending += [
                n for inner in model.subgraphs[number].operators or () for n in called(inner)
            ]
    return sorted(found)


def renumbered(original: Any, places: Mapping[int, int]) -> Any:
    """A copy of an operator, which calls the same subgraphs at their new places."""
    operator = copy.copy(original)
    for name in _OPTIONS if called(original) else ():
        options = copy.copy(getattr(original, name))
        for field in _calls(options) if options else ():
            numbers = [places.get(number, -1) for number in listed(vars(options)[field])]
            setattr(options, field, numbers[0] if np.isscalar(vars(options)[field]) else numbers)
        setattr(operator, name, options)
    return operator


def _calls(options: Any) -> list[str]:
    return [name for name in vars(options) if "subgraph" in name.lower() or "called" in name]

"""A TFLite model's signatures, and what one needs in order to run without the others."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from npuvet.formats.network import MalformedError
from npuvet.formats.tflite import subgraphs
from npuvet.formats.tflite.subgraphs import listed


def by_name(model: Any) -> dict[str, Any]:
    """Their tables. One whose key is empty or is taken is named for its subgraph."""
    found: dict[str, Any] = {}
    for table in model.signatureDefs or ():
        key = (table.signatureKey or b"").decode(errors="replace")
        found[key if key and key not in found else f"subgraph{table.subgraphIndex}"] = table
    return found


def others(tables: Mapping[str, Any]) -> list[str]:
    """One name for each subgraph but the first that has a signature."""
    names: dict[int, str] = {}
    for name, table in tables.items():
        names.setdefault(table.subgraphIndex, name)
    return [name for number, name in names.items() if number]


def names(maps: Any, tensors: Any) -> list[str]:
    """The names that a signature gives these tensors, or none unless each has its own."""
    known = {x.tensorIndex: (x.name or b"").decode(errors="replace") for x in maps or ()}
    found = [known.get(number, "") for number in listed(tensors)]
    return found if all(found) and len(set(found)) == len(found) else []


def self_sufficient(model: Any, number: int) -> tuple[Any, int]:
    """The model with a subgraph that fills its variables and tables, and the ops added for that.

    Signatures share those, and so one may leave the CALL_ONCE that fills them to another.
    Raises MalformedError if only running another signature gives a variable its value.
    """
    graph, setup = model.subgraphs[number], {}
    own = list(graph.operators or ())
    used = [graph, *(model.subgraphs[n] for n in subgraphs.reached(model, own))]
    kinds = {subgraphs.kind(model, op) for each in used for op in each.operators or ()}
    if not kinds.isdisjoint(("VAR_HANDLE", "HASHTABLE")):
        for operator in (op for each in model.subgraphs for op in each.operators or ()):
            if subgraphs.kind(model, operator) == "CALL_ONCE":
                setup[tuple(subgraphs.called(operator))] = operator
        for operator in (op for op in own if subgraphs.kind(model, op) == "CALL_ONCE"):
            setup.pop(tuple(subgraphs.called(operator)), None)
    model, graph = copy.copy(model), copy.copy(graph)
    graph.operators = [*setup.values(), *own]
    model.subgraphs = [*model.subgraphs[:number], graph, *model.subgraphs[number + 1 :]]
    if _reads_unset(model, graph, set(), {number}):
        raise MalformedError("it reads a variable that only another signature sets")
    return model, len(setup)


def _reads_unset(model: Any, graph: Any, assigned: set[Any], seen: set[int]) -> bool:
    variables: dict[int, Any] = {}  # by the tensors that are their handles
    for operator in graph.operators or ():
        kind, options = subgraphs.kind(model, operator), operator.builtinOptions
        handles = [variables[number] for number in listed(operator.inputs) if number in variables]
        if kind == "VAR_HANDLE" and options:
            name = (options.container or b"", options.sharedName or b"")
            variables.update(dict.fromkeys(listed(operator.outputs), name))
        elif kind == "READ_VARIABLE":
            if not assigned.issuperset(handles):
                return True
        else:  # an assignment, or a loop or branch that may hold one
            assigned.update(handles)
        for number in (n for n in subgraphs.called(operator) if n not in seen):
            seen.add(number)
            if _reads_unset(model, model.subgraphs[number], assigned, seen):
                return True
    return False

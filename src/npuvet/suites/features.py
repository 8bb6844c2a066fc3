"""The facts about a case by which failures can be told from passes."""

from __future__ import annotations

import dataclasses
import enum
import math

from npuvet.ops.fields import Role, named, roles
from npuvet.ops.function import FunctionSpec
from npuvet.ops.spec import OpSpec
from npuvet.suites import words
from npuvet.suites.recipe import Recipe
from npuvet.tensor import Shape

# A number can be compared and divided. A word can only be the same or not.
Features = dict[str, int | str]

_PAIRS = (Role.WINDOW, Role.DILATION)


def features(op: str, spec: OpSpec, recipe: Recipe) -> Features:
    found: Features = {"op": op, "type": recipe.dtype.value}
    for part in (spec, recipe):
        kind: type = type(part)
        for field in dataclasses.fields(part):
            value, role = getattr(part, field.name), roles(kind).get(field.name)
            if isinstance(value, bool | enum.Enum | float) or role in (*_PAIRS, Role.AXIS):
                found[field.name] = words.spelled(value)
            elif isinstance(value, int) and role is not Role.CHANNELS:
                found[field.name] = value
    del found["dtype"], found["seed"]

    if isinstance(spec, FunctionSpec):
        return found | {f"size {n}": size for n, size in enumerate(spec.sizes, 1)}
    output, operands = spec.output, spec.operand_shapes
    found |= {"rank": len(output), "terms of a sum": spec.terms, "outputs": math.prod(output)}
    if len(output) > 1:
        found |= {"batch": output[0], "output pixels": math.prod(output[:-1])}
    if output:
        found["output channels"] = output[-1]
    if len(operands) == 2:
        found |= _two_operands(output, *operands.values())
    else:
        for name, x in operands.items():
            found |= _operand(name, x, output)
    if spec.weighted and output:
        found["weights"] = spec.terms * output[-1]
    return found | _window(spec)


def _operand(name: str, x: Shape, output: Shape) -> Features:
    found: Features = {f"{name} rank": len(x), f"{name} channels": math.prod(x[-1:])}
    if len(x) == len(output) == 4:
        found |= {f"{name} height": x[1], f"{name} width": x[2]}
        found |= {"output height": output[1], "output width": output[2]}
    return found


def _two_operands(output: Shape, a: Shape, b: Shape) -> Features:
    return {
        "broadcast": "no" if math.prod(a) == math.prod(b) == math.prod(output) else "yes",
        "ranks": "equal" if len(a) == len(b) else "unequal",
        "lower rank": min(len(a), len(b)),
        "smaller operand": min(math.prod(a), math.prod(b)),
    }


def _window(spec: OpSpec) -> Features:
    found: Features = {}
    for name in named(type(spec), *_PAIRS):
        if len(pair := getattr(spec, name)) == 2:
            down, across = pair
            found |= {f"{name} height": down, f"{name} width": across, f"larger {name}": max(pair)}
            found[f"{name} shape"] = (
                "square" if down == across else "tall" if down > across else "wide"
            )
    if pads := [slide.pads for slide in spec.slides]:
        is_even = all(before == after for before, after in pads)
        found["pads"] = "none" if not any(map(any, pads)) else "even" if is_even else "uneven"
    return found

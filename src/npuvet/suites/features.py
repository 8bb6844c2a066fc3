"""The facts about a case by which failures can be told from passes."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Sequence

from npuvet.ops.function import FunctionSpec
from npuvet.ops.spec import OpSpec
from npuvet.ops.window import Slide
from npuvet.suites import words
from npuvet.suites.recipe import Recipe

# A number can be compared and divided. A word can only be the same or not.
Features = dict[str, int | str]

_PAIRS = ("kernel", "stride", "dilation")


def features(op: str, spec: OpSpec, recipe: Recipe) -> Features:
    found: Features = {"op": op, "type": recipe.dtype.value}
    for part in (spec, recipe):
        for field in dataclasses.fields(part):
            value = getattr(part, field.name)
            if isinstance(value, bool | enum.Enum | float) or field.name in (
                *_PAIRS,
                "axes",
                "axis",
            ):
                found[field.name] = words.spelled(value)
            if field.name in ("groups", "multiplier", "block", "runs"):
                found[field.name] = value
    del found["dtype"]

    if isinstance(spec, FunctionSpec):
        return found | {f"size {n}": size for n, size in enumerate(spec.sizes, 1)}
    output = spec.output
    found |= {"rank": len(output), "terms of a sum": spec.terms, "outputs": math.prod(output)}
    if len(output) > 1:
        found |= {"batch": output[0], "output pixels": math.prod(output[:-1])}
    if output:
        found["output channels"] = output[-1]
    if x := getattr(spec, "input", None):
        found |= {"input rank": len(x), "input channels": x[-1]}
        if len(x) == len(output) == 4:
            found |= {"input height": x[1], "input width": x[2]}
            found |= {"output height": output[1], "output width": output[2]}
    if spec.weighted and output:
        found["weights"] = spec.terms * output[-1]
    return found | _window(spec) | _operands(spec)


def slides(spec: OpSpec) -> Sequence[Slide]:
    """Its window's paths down and across, if it has a window."""
    if not hasattr(op := getattr(spec, "op", None), "slides"):
        return ()
    shapes = [getattr(spec, name) for name in ("input", "weights") if hasattr(spec, name)]
    return tuple(op.slides(*shapes))  # type: ignore[union-attr]


def _window(spec: OpSpec) -> Features:
    found: Features = {}
    for name in _PAIRS:
        pair: Sequence[int] = getattr(spec, name, ())
        if len(pair) == 2:
            down, across = pair
            found |= {f"{name} height": down, f"{name} width": across, f"larger {name}": max(pair)}
            found[f"{name} shape"] = (
                "square" if down == across else "tall" if down > across else "wide"
            )
    if pads := [slide.pads for slide in slides(spec)]:
        is_even = all(before == after for before, after in pads)
        found["pads"] = "none" if not any(map(any, pads)) else "even" if is_even else "uneven"
    return found


def _operands(spec: OpSpec) -> Features:
    a, b = (getattr(spec, name, None) for name in "ab")
    if a is None or b is None:
        return {}
    return {
        "broadcast": "no" if math.prod(a) == math.prod(b) == math.prod(spec.output) else "yes",
        "ranks": "equal" if len(a) == len(b) else "unequal",
        "lower rank": min(len(a), len(b)),
        "smaller operand": min(math.prod(a), math.prod(b)),
    }

"""A spec's `[function]`: the user's Python as the reference, and the inputs that it takes."""

from __future__ import annotations

import functools
import math
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from npuvet.compilers.kernel.expression import Expression, Scope
from npuvet.compilers.kernel.reading import at, converted, text_of
from npuvet.errors import SpecError
from npuvet.ops.function import Function
from npuvet.ops.spec import MOST_ACTIVATIONS
from npuvet.precision import Precision
from npuvet.suites.builder import GraphBuilder, build
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.case import Case
from npuvet.tensor import Array, Shape, Tensor


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    file: str
    name: str
    inputs: Annotated[dict[str, Any], msgspec.Meta(min_length=1, max_length=32)]
    ulps: float | str
    magnitude: str = ""


class _Input(msgspec.Struct, forbid_unknown_fields=True):
    shape: Annotated[list[int | str], msgspec.Meta(max_length=6)]
    reach: Annotated[float, msgspec.Meta(ge=1e-30, le=1e30)] = 4
    positive: bool = False


class UserFunction:
    """It holds the file's text, so that a worker needs no file."""

    def __init__(self, table: Any, folder: Path) -> None:
        self._table = found = converted(_Table, table, "function")
        self._path = folder / found.file
        with at("function.file"):
            self.text = text_of(self._path)
        self.inputs, self._shapes = dict[str, _Input](), list[list[Expression]]()
        for name, given in found.inputs.items():
            key = f"function.inputs.{name}"
            one = converted(_Input, given if isinstance(given, dict) else {"shape": given}, key)
            self.inputs[name] = one
            self._shapes.append([Expression(key, size) for size in one.shape])
        every = [size for shape in self._shapes for size in shape]
        self.sizes = list(dict.fromkeys(name for size in every for name in size.names))
        self._ulps = Expression("function.ulps", found.ulps)
        self._ulps.require_names(self.sizes)

    def shapes(self, scope: Scope) -> list[Shape]:
        """Raises ValueError if these sizes give it no inputs."""
        shapes = [tuple(x.count(scope, MOST_ACTIVATIONS) for x in shape) for shape in self._shapes]
        if sum(map(math.prod, shapes)) > MOST_ACTIVATIONS:
            raise ValueError(f"its inputs pass the limit of {MOST_ACTIVATIONS:,} values")
        return shapes

    def build(self, case: Case, scope: Scope, precision: Precision) -> BuiltCase:
        ulps = self._ulps.number(scope)
        if not 0 <= ulps < math.inf:
            raise SpecError(f"function.ulps: it is {ulps}, and must be from 0 up.")
        value = functools.partial(self._called, "name")
        magnitude = functools.partial(self._called, "magnitude") if self._table.magnitude else value
        op = Function(value=value, magnitude=magnitude, ulps=ulps)

        def connect(builder: GraphBuilder) -> Sequence[Tensor]:
            inputs = zip(self.shapes(scope), self.inputs.values(), strict=True)
            operands = [builder.operand(s, reach=x.reach, positive=x.positive) for s, x in inputs]
            return builder.apply(op, *operands)

        with np.errstate(all="ignore"):
            built = build(case.id, case.recipe, connect)
            if precision is Precision.FP16:  # so that the stated error need not cover the inputs'
                runs = (tuple(x.astype("f2").astype("f4") for x in run) for run in built.runs)
                built = BuiltCase(built.graph, tuple(runs))
        for run in built.runs:
            reals = [x.astype(np.float64) for x in run]
            values, sizes = value(reals), magnitude(reals)
            if [x.shape for x in values] != [x.shape for x in sizes]:
                raise SpecError("function.magnitude: its shapes are not those of the result.")
            if any(np.isnan(x).any() for x in (*values, *sizes)):
                raise SpecError(
                    f"function.inputs: the function gives NaN in {case.id}. "
                    "Keep them in its domain with `positive` and `reach`."
                )
        return built

    def _called(self, key: str, inputs: Sequence[Array]) -> tuple[Array, ...]:
        name = getattr(self._table, key)
        function = getattr(_module(self.text, str(self._path)), name, None)
        if not callable(function):
            raise SpecError(f"function.{key}: {self._path} has no function {name}.")
        given = {name: x.copy() for name, x in zip(self.inputs, inputs, strict=True)}
        try:
            with np.errstate(all="ignore"):
                answer = function(**given)
            parts = [np.asarray(x) for x in (answer if isinstance(answer, tuple) else [answer])]
        except (Exception, SystemExit) as error:
            shapes = ", ".join(f"{name} of {list(x.shape)}" for name, x in given.items())
            raise SpecError(f"function.{key}: on {shapes}, {name} raised {error!r}.") from None
        if not parts or any(x.dtype.kind not in "biuf" or not x.size for x in parts):
            raise SpecError(f"function.{key}: {name} must return an array, or a tuple of them.")
        return tuple(x.astype(np.float64) for x in parts)


@functools.lru_cache(maxsize=4)
def _module(text: str, path: str) -> types.ModuleType:
    module = sys.modules["npuvet_function"] = types.ModuleType("npuvet_function")
    module.__file__ = path
    try:
        exec(compile(text, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise SpecError(f"function.file: {path} raised {error!r}.") from None
    return module

"""A kernel's spec, read whole, so that it can go to a worker that has none of its files."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from npuvet.compilers.kernel import source
from npuvet.compilers.kernel.expression import Scope
from npuvet.compilers.kernel.family import Family
from npuvet.compilers.kernel.function import UserFunction
from npuvet.compilers.kernel.launches import Launch, Options, require_outputs
from npuvet.compilers.kernel.reading import at, converted, listed, text_of
from npuvet.compilers.kernel.sweep import sweep
from npuvet.errors import SpecError
from npuvet.formats.model import InexpressibleError, Model
from npuvet.formats.opencl.operands import Operands
from npuvet.graph import Graph
from npuvet.ops import SPECS, fields
from npuvet.ops.blocks import Block
from npuvet.ops.function import FunctionSpec
from npuvet.ops.spec import OpSpec
from npuvet.precision import Precision
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.case import Case, OpCase
from npuvet.tensor import DType, Tensor

FORMAT = 1
OPS = {name: kind for name, kind in SPECS.items() if not issubclass(kind, Block)}

_NUMBERED = re.compile(r"(?:input|output)[1-9][0-9]*")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    source: str | Annotated[list[str], msgspec.Meta(min_length=1)]
    kernel: Annotated[list[Any], msgspec.Meta(min_length=1, max_length=64)]
    op: str | None = None
    function: dict[str, Any] | None = None
    type: str = "float32"
    precision: Precision = Precision.FP32
    includes: str | list[str] = []
    options: str | list[str] = ""
    defines: dict[str, Any] = {}
    case: dict[str, Any] = {}
    sweep: dict[str, Any] = {}


def input_names(kind: type[OpSpec]) -> list[str]:
    """What a spec calls an op's inputs. Each is also `input1`, `input2` and so on."""
    return [
        *fields.named(kind, fields.Role.OPERAND, fields.Role.INDICES),
        *["weights", "bias"] * kind.weighted,
    ]


class Spec:
    """Every method raises SpecError, which names the file and the key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        table = _table(path)
        with at(str(path)):
            found = converted(_File, table)
            self.precision = found.precision
            self._source = _source(found, path.parent)
            self._function = None
            if found.function is not None:
                self._function = UserFunction(found.function, path.parent)
            self._family = self._read_family(found)
            function = self._function
            self._inputs = list(function.inputs) if function else input_names(self._family.kind)
            self._options = Options("", found.options, found.defines)
            self._routes = self._read_routes(found.kernel)
        whole = [table, self._source, function and function.text]
        self.digest = hashlib.sha256(json.dumps(whole, default=str).encode()).hexdigest()[:16]

    def cases(self, seed: int) -> list[OpCase]:
        keys = [route[0].key for route in self._routes]
        with at(str(self.path)):
            return sweep(self._family, keys, lambda case: self._route(case)[0][0].key, seed)

    def exclusion(self, case: Case) -> str | None:
        """Why the spec is not for this case, if it is not."""
        try:
            self._route(case)
        except SpecError as error:
            raise SpecError(f"{self.path}: {error}") from None
        except ValueError as error:
            return f"the spec does not take it: {error}"
        return None

    def build(self, case: Case, precision: Precision) -> BuiltCase:
        if not self._function or self.exclusion(case):
            return case.build()
        with at(str(self.path)):
            return self._function.build(case, self._family.scope(case), precision)

    def model(self, case: Case, graph: Graph, precision: Precision) -> Model:
        if reason := self.exclusion(case):
            raise InexpressibleError(reason)
        (route, scope), tensors = self._route(case), self._tensors(graph)
        scope = {**_facts(tensors), **scope, "output": graph.outputs[0].shape}
        operands = Operands(graph)
        with at(str(self.path)):
            stages = [x.stage(self._options, scope, tensors, operands) for x in route]
            require_outputs(route[0].key, operands.listed, len(graph.outputs))
        return operands.model(self._source, stages, precision, self.digest)

    def _route(self, case: Case) -> tuple[list[Launch], Scope]:
        """The first kernel whose condition holds, and those that follow it. Or ValueError."""
        scope = self._family.scope(case)
        if self._function:
            try:
                self._function.shapes(scope)
            except SpecError as error:  # as for N - 1, where N is 1
                raise ValueError(str(error)) from None
        for route in self._routes:
            if route[0].when.value(scope):
                return [launch for launch in route if launch.when.value(scope)], scope
        raise ValueError("no kernel's `when` holds")

    def _read_family(self, found: _File) -> Family:
        if (found.op is None) == (self._function is None):
            raise SpecError("op: give either it or a [function].")
        if self._function and found.case:
            raise SpecError("case: a function's sizes are named by function.inputs.")
        kind = FunctionSpec if self._function else OPS.get(str(found.op).lower())
        if kind is None:
            raise SpecError(f"op: it is one of {', '.join(OPS)}.")
        types = [dtype.value for dtype in kind.types]
        if found.type not in types:
            raise SpecError(f"type: for {kind.name} it is one of {', '.join(types)}.")
        case = {"sizes": self._function.sizes} if self._function else found.case
        return Family(kind, DType(found.type), case, found.sweep)

    def _read_routes(self, tables: list[Any]) -> list[list[Launch]]:
        named, family = [*self._inputs, "output"], self._family
        if family.dtype.is_quantized:
            named += ["weights_scales"] * family.kind.weighted
        for name in set(named) & set(family.sizes):
            raise SpecError(f"case: {name} is the name of both a size and a tensor.")
        launches = [
            Launch(
                f"kernel[{n}]", table, lambda name: name in named or bool(_NUMBERED.fullmatch(name))
            )
            for n, table in enumerate(tables)
        ]
        facts = ("_scale", "_zero_point") if family.dtype.is_quantized else ()
        known = [*family.names, *(name + fact for name in named for fact in ("", *facts))]
        routes: list[list[Launch]] = []
        for launch in launches:
            launch.when.require_names(family.names)
            for expression in (*launch.expressions, *self._options.defines.values()):
                numbered = [x for x in expression.names if _NUMBERED.fullmatch(x.partition("_")[0])]
                expression.require_names(list(dict.fromkeys([*known, *numbered])))
                for name in expression.names:
                    family.vary(name)
            if launch.follows and not routes:
                raise SpecError(f"{launch.key}.follows: no kernel comes before it.")
            routes += [] if launch.follows else [[]]
            routes[-1].append(launch)
        return routes

    def _tensors(self, graph: Graph) -> dict[str, Tensor]:
        (node,) = graph.nodes
        tensors = {f"input{n}": x for n, x in enumerate(node.inputs, 1)}
        tensors |= {f"output{n}": x for n, x in enumerate(node.outputs, 1)}
        tensors |= zip(self._inputs, node.inputs, strict=False)
        if self._family.kind.weighted and (weights := node.inputs[1]).is_scaled:
            channels = node.outputs[0].shape[-1:]
            scales = np.full(channels, weights.quantization.scales, np.float32)
            tensors["weights_scales"] = Tensor("", channels, DType.FLOAT32, data=scales)
        return {**tensors, "output": node.outputs[0]}


def _table(path: Path) -> dict[str, Any]:
    try:
        table: dict[str, Any] = msgspec.toml.decode(text_of(path))
    except (msgspec.DecodeError, RecursionError) as error:
        cure = f" `npuvet kernel {path} --init` writes a spec for it." * (path.suffix == ".cl")
        raise SpecError(f"{path} is not TOML: {str(error)[:200]}.{cure}") from None
    except ValueError as error:
        raise SpecError(f"{error}.") from None
    if "format" not in table:
        raise SpecError(f"{path}: format: it is missing. Start the spec with format = {FORMAT}.")
    if isinstance(table["format"], int) and table["format"] > FORMAT:
        raise SpecError(f"{path}: format: it is from a newer npuvet. Upgrade this one to read it.")
    return table


def _source(found: _File, folder: Path) -> str:
    includes = [folder / name for name in listed(found.includes)]
    with at("includes"):
        for missing in (each for each in includes if not each.is_dir()):
            raise ValueError(f"{missing} is not a folder")
    with at("source"):
        return source.joined([folder / name for name in listed(found.source)], includes)


def _facts(tensors: dict[str, Tensor]) -> Scope:
    """Each tensor's shape, and its quantization. Only `weights_scales` has several scales."""
    facts: dict[str, Any] = {}
    for name, tensor in tensors.items():
        facts |= {name: tensor.shape, f"{name}_zero_point": tensor.quantization.zero_point}
        if len(tensor.quantization.scales) == 1:
            facts[f"{name}_scale"] = tensor.quantization.scale
    return facts

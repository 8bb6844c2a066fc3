"""Writes a first spec for a .cl file, from the names and types of its kernels' parameters."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from npuvet.compilers.kernel.expression import OPEN
from npuvet.compilers.kernel.reading import at, text_of
from npuvet.compilers.kernel.source import COMMENT
from npuvet.compilers.kernel.spec import FORMAT, OPS, input_names
from npuvet.device.opencl.plan import TYPES
from npuvet.errors import NpuvetError
from npuvet.files import StrPath, write_whole
from npuvet.jobs import given
from npuvet.ops.fields import Role, named
from npuvet.ops.spec import OpSpec
from npuvet.suites import design, words
from npuvet.suites.case import OpCase

_ATTRIBUTE = r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)"
_KERNEL = re.compile(r"\b(?:__)?kernel\s+void\s+(\w+)\s*\(([^()]*)\)\s*\{")
_IMAGE = ["N", "H", "W", "C"]
_CASES: dict[str, dict[str, Any]] = {
    "fully_connected": {"input": ["M", "K"], "units": "N"},
    "batch_matmul": {"a": ["M", "K"], "b": ["K", "N"]},
    "conv2d": {"input": _IMAGE, "kernel": [3, 3], "filters": "F"},
    "depthwise_conv2d": {"input": _IMAGE, "kernel": [3, 3]},
    "transposed_conv2d": {"input": _IMAGE, "kernel": [3, 3], "filters": "F"},
    "max_pool2d": {"input": _IMAGE, "kernel": [2, 2]},
    "average_pool2d": {"input": _IMAGE, "kernel": [2, 2]},
    "softmax": {"input": ["M", "N"]},
}


@given.public
def write_kernel_spec(
    source: StrPath, *, op: str = "fully_connected", out: StrPath | None = None
) -> Path:
    """Write a spec to start from, beside the source unless `out` is given. It overwrites none."""
    path, kind = Path(source), OPS.get(op.lower())
    if kind is None:
        raise NpuvetError(f"there is no op {op!r}. Choose from {', '.join(OPS)}.")
    with at("the source"):
        text = re.sub(COMMENT, " ", text_of(path, errors="replace"))
    text = re.sub(rf"^[ \t]*#(?:\\\n|.)*|{_ATTRIBUTE}", " ", text, flags=re.MULTILINE)
    kernels = dict(_KERNEL.findall(text))
    if not kernels:
        raise NpuvetError(f"{path} has no `kernel void NAME(...)`. Give the .cl file with one.")
    spec = path.with_suffix(".toml") if out is None else Path(out)
    name = path.name if spec.parent.resolve() == path.parent.resolve() else str(path.resolve())
    if re.search("[\ud800-\udfff]", name):
        raise NpuvetError(f"a spec is UTF-8, and the name {name} is not. Rename the file.")
    text = "".join(f"{line}\n" for line in _lines(name, kind, kernels))
    write_whole(spec, text.encode(), "xb", " Name another file with --out.")
    return spec


def _lines(source: str, kind: type[OpSpec], kernels: Mapping[str, str]) -> Iterator[str]:
    case = _case(kind)
    sizes = dict.fromkeys(re.findall(r"'(\w+)'", str(list(case.values()))))
    yield f"# Check each guess, and fill in each {OPEN}. docs/opencl.md lists every key."
    yield from (f"format = {FORMAT}", f"source = {_toml(source)}", f'op = "{kind.name}"')
    yield f'type = "{kind.first_type().value}"'
    yield from ("includes = []", 'options = ""', "", "[case]")
    yield from (f"{word} = {_toml(value)}" for word, value in case.items())
    yield from ("", "[sweep]  # a size that is not listed takes every tail")
    attributes = design.tried(kind).attributes
    for word in (x.name for x in dataclasses.fields(kind) if x.name not in case):
        if word in attributes:
            yield f"# {word} = {_toml([words.spelled(value) for value in attributes[word]])}"
    for name, parameters in kernels.items():
        yield from ("", "[[kernel]]", f'name = "{name}"')
        if len(kernels) > 1:
            yield f'when = "{OPEN}"  # the first kernel whose condition holds is run'
        yield f'global = ["{OPEN}"]  # such as "ceil({next(reversed(sizes), "output[-1]")} / 4)"'
        yield from ("# local = [8]", "", "[kernel.args]")
        tensors = input_names(kind)
        for declared in filter(None, (" ".join(x.split()) for x in parameters.split(","))):
            parameter = re.findall(r"\w+", declared.partition("[")[0] or "_")[-1:] or ["_"]
            if declared != "void":
                guess = _guess(declared, parameter[0], tensors, {x.lower(): x for x in sizes})
                if "layout" in guess:
                    yield '# A guess: weights as [K][N]. For [N][K], write "n k -> n k".'
                yield f"{parameter[0]} = {guess}  # {declared}"


def _case(kind: type[OpSpec]) -> dict[str, Any]:
    """The words that the op needs. Where sizes depend on each other, those of one real case."""
    needed = [x.name for x in dataclasses.fields(kind) if x.default is dataclasses.MISSING]
    if kind.name in _CASES:
        return _CASES[kind.name]
    if tuple(needed) == named(kind, Role.OPERAND):
        with contextlib.suppress(ValueError):  # where a list will not do
            OpCase.parse(
                "/".join([kind.name, kind.first_type().value, *(f"{x}=4" for x in needed)])
            )
            return {word: ["N"] for word in needed}
    cases = (x for x in design.of_op(kind, 0) if x.recipe.dtype is kind.first_type())
    spec = next(x.spec for x in cases if "int4" not in x.id)
    changed = (word.partition("=")[0] for word in words.spell(spec))
    values = {word: getattr(spec, word) for word in changed}
    return {k: x if words.holds_sizes(kind, k) else words.spelled(x) for k, x in values.items()}


def _guess(declared: str, name: str, tensors: list[str], sizes: Mapping[str, str]) -> str:
    """Takes the tensor that it gives out of `tensors`."""
    parts = set(declared.replace("__", " ").replace("*", " ").split()[:-1])
    is_image = any(part.startswith("image") for part in parts)
    if "sampler_t" in parts:
        return '{ sampler = "clamp" }'
    if "local" in parts:
        return f'{{ local = "{OPEN}" }}'
    if "*" not in declared and not is_image:
        return f'"{sizes.get(name.lower(), OPEN)}"'
    is_input = parts & {"const", "constant", "read_only"} or (
        is_image and "write_only" not in parts
    )
    if not is_input:
        tensor = "output"
    elif tensors:
        tensor = tensors.pop(tensors.index("bias") if "bias" in name and "bias" in tensors else 0)
    else:
        return '"NULL"'
    is_plain = is_image or any(part.rstrip("0123456789") in TYPES for part in parts)
    more = ', layout = "n k -> k n"' * (tensor == "weights" and "k" in sizes)
    more += ', type = "float"' * (not is_plain)
    return f'{{ tensor = "{tensor}"{more} }}' if more else f'"{tensor}"'


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

"""A built kernel's parameters, and whether a plan's arguments fit them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np

from .plan import TYPES, Argument, MistakeError, Operand, Stage

_TYPE = re.compile(r"(unsigned ?)?([a-z]+?)(2|3|4|8|16)? ?\*?")
# What a parameter of each kind takes, and that in the words of a spec.
_TAKES = {
    "buffer": (("operand", "null", "absent"), 'a tensor, "NULL" or { scratch = COUNT }'),
    "image": (("operand",), "a tensor"),
    "local": (("local",), "{ local = BYTES }"),
    "sampler": (("sampler",), '{ sampler = "clamp" }'),
    "value": (("value", "operand"), "a number or an expression"),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    type_name: str
    kind: str  # a key of _TAKES
    is_read_only: bool
    is_constant: bool  # whether it is in the constant address space, which is small

    @property
    def element(self) -> tuple[str, int]:
        """One of TYPES and the width of its vector. The type is empty for a typedef or a struct."""
        found = _TYPE.fullmatch(self.type_name)
        name = f"{'u' * bool(found[1])}{found[2]}" if found else ""
        return (name, int(found[3] or 1)) if found and name in TYPES else ("", 0)


def parameters(cl: Any, kernel: Any) -> list[Parameter]:
    info, space = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    found = []
    for place in range(kernel.num_args):
        name, type_name, address, access = (
            kernel.get_arg_info(place, what)
            for what in (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.ACCESS_QUALIFIER)
        )
        if type_name.startswith(("image", "sampler_t")):
            kind = "sampler" if type_name == "sampler_t" else "image"
        else:
            kind = {space.PRIVATE: "value", space.LOCAL: "local"}.get(address, "buffer")
        is_constant = address == space.CONSTANT
        is_read_only = is_constant or (
            kind == "image" and access == cl.kernel_arg_access_qualifier.READ_ONLY
        )
        found.append(Parameter(name, type_name, kind, is_read_only, is_constant))
    return found


def matched(stage: Stage, signature: Sequence[Parameter]) -> list[Argument]:
    """The argument for each parameter."""
    names = [parameter.name for parameter in signature]
    for name, argument in stage.arguments.items():
        if name not in names and argument.kind != "absent":
            raise MistakeError(
                f"{stage.key}.args.{name}: {stage.name} has no such parameter. "
                f"It has {', '.join(names)}"
            )
    for parameter in signature:
        kinds, words = _TAKES[parameter.kind]
        given = stage.arguments.get(parameter.name)
        if given is None or given.kind not in kinds:
            lack = "it is missing. " if given is None else ""
            raise mistake(stage, parameter, f"{lack}It takes {words}")
        if parameter.kind == "image" and parameter.type_name != "image2d_t":
            raise mistake(stage, parameter, "npuvet makes only images of two dimensions")
    return [stage.arguments[name] for name in names]


def stored_type(stage: Stage, parameter: Parameter, operand: Operand) -> Any:
    """The NumPy type in which a kernel holds an operand."""
    stated = stage.arguments[parameter.name].type
    if parameter.kind == "image" and not stated:
        return np.dtype(operand.dtype or "float32")
    stored = _element_type(stage, parameter)
    own = np.dtype(operand.dtype or stored)
    if (stored.kind == "f") != (own.kind == "f") or (
        stored != own and own.kind != "f" and not stated
    ):
        cure = "" if stated else ". If the kernel reads it as another type, give its own as `type`"
        raise mistake(stage, parameter, f"{operand.name} is {own}, and not {stored}{cure}")
    return stored


def by_value(stage: Stage, parameter: Parameter, numbers: Any) -> Any:
    """A scalar or a vector, as the bytes that the kernel takes."""
    dtype, values = _element_type(stage, parameter), np.ravel(numbers)
    if len(values) != (parameter.element[1] or len(values)):
        raise mistake(stage, parameter, f"It was given {len(values)} values")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if dtype.kind != "f" and (cast != values).any():
        raise mistake(stage, parameter, f"It cannot hold {', '.join(map(str, values))}")
    return np.append(cast, cast[-1:]) if len(cast) == 3 else cast  # three take the room of four


def mistake(stage: Stage, parameter: Parameter, problem: str) -> MistakeError:
    return MistakeError(
        f"{stage.key}.args.{parameter.name}: in {stage.name} this is "
        f"`{parameter.type_name} {parameter.name}`. {problem[0].upper()}{problem[1:]}"
    )


def _element_type(stage: Stage, parameter: Parameter) -> Any:
    stated, (declared, _) = stage.arguments[parameter.name].type, parameter.element
    if not (stated or declared):
        raise mistake(stage, parameter, 'say what that type stands for, as in type = "float"')
    if stated and declared and stated != declared and parameter.kind == "value":
        raise mistake(stage, parameter, f"it is no {stated}")
    return np.dtype(TYPES[stated or declared])

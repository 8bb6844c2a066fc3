"""Finds the network in compiled code, and tells the harness how to call it."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from npuvet.compilers.c.code import Code
from npuvet.errors import NpuvetError
from npuvet.formats.c import declarations, stai
from npuvet.formats.c.declarations import Prototype
from npuvet.formats.c.network import CNetwork, Description
from npuvet.formats.network import Edge, Ports

_LEAST_STRUCT_BYTES = 60  # of TVM's STM32 struct, with pointers of 32 bits
_USUAL_ENTRY = "entry"  # onnx2c's


class MismatchError(NpuvetError):
    """The source's inputs and outputs are not what the network's entry takes."""


class Interface(enum.Enum):
    TVM_STM32 = "TVM STM32"
    TVM_AOT = "TVM AOT"
    STAI = "stai"
    FUNCTION = "plain function"


@dataclass(frozen=True)
class Entry:
    interface: Interface
    name: str
    symbol: str


@dataclass(frozen=True)
class Call:
    glue: str
    """The file in harness/ that makes it."""
    macros: Mapping[str, str]
    """What the glue needs to have defined."""
    description: Description | None
    """None where only the built program can tell."""


def find(code: Code, function: str, name: str) -> Entry:
    functions = [x.name for x in code.symbols if x.kind in "TW" and x.name.isidentifier()]
    structs = [x.name for x in code.symbols if x.kind in "DR" and x.size >= _LEAST_STRUCT_BYTES]
    found = [
        Entry(interface, match[1], symbol)
        for interface, pattern, symbols in (
            (Interface.TVM_STM32, r"(\w+)_network", structs),
            (Interface.TVM_AOT, r"tvmgen_(\w+)_run", functions),
            (Interface.STAI, r"stai_(\w+)_get_context_size", functions),
        )
        for symbol in dict.fromkeys(symbols)
        if (match := re.fullmatch(pattern, symbol))
    ]
    if function and name:
        raise NpuvetError("give entry= for a plain function or name= for any other, not both.")
    if function or not (found or name):
        symbol = function or _USUAL_ENTRY
        if symbol in functions:
            plain = Entry(Interface.FUNCTION, symbol, symbol)
            return next((entry for entry in found if entry.symbol == symbol), plain)
        own = sorted((x for x in set(functions) if not x.startswith(("npuvet_", "_"))), key=len)
        lacks = f"exports no function {function}" if function else "has no known interface"
        raise NpuvetError(
            f"{code.path} {lacks}. For a plain function, give entry=NAME in --target, "
            f"as in c:entry=NAME. It has: {', '.join(own[:8]) or 'none'}{', ...' * (len(own) > 8)}"
        )
    chosen = [entry for entry in found if name in ("", entry.name)]
    if len(chosen) != 1:
        has = f"{len(chosen)} networks" if chosen else f"no network named {name}"
        names = ", ".join(entry.name for entry in found) or "there are none"
        raise NpuvetError(f"{code.path} has {has}. Choose one with name=NAME in --target: {names}.")
    return chosen[0]


def call_of(entry: Entry, code: Code, source: Ports | None) -> Call:
    named = {"NPUVET_ENTRY": entry.symbol}
    if entry.interface is Interface.TVM_STM32:
        return Call("tvm_stm32.c", named, None)
    if entry.interface is Interface.STAI:
        header = next((x for x in code.header_texts() if stai.is_header(x, entry.name)), None)
        told = stai.read(header, entry.name) if header else _of_source(entry, source)
        return Call("stai.c", {"STAI(step)": f"stai_{entry.name}_##step"}, told)

    told, prototype = _of_source(entry, source), _prototype(entry, code)
    if entry.interface is Interface.TVM_AOT:
        if prototype and len(prototype.parameters) != 2:
            raise NpuvetError(
                f"{entry.symbol} takes more than its inputs and outputs. Generate it with "
                "--executor-aot-interface-api c, and with no pools or devices as arguments."
            )
        arguments = [
            _row(entry, code, "inputs", told.inputs),
            _row(entry, code, "outputs", told.outputs),
        ]
        has_status, constant = True, told.inputs
    else:
        _require_weights(entry, code)
        arguments = [f"IN({n})" for n in range(len(told.inputs))]
        arguments += [f"OUT({n})" for n in range(len(told.outputs))]
        has_status = bool(prototype and prototype.has_status)
        constant = _constant_inputs(entry, prototype, told) if prototype else []
    named |= {
        "NPUVET_HAS_STATUS": f"{has_status:d}",
        "NPUVET_RESULT": "int32_t" if has_status else "void",
        "NPUVET_PARAMETERS": ", ".join(["void *"] * len(arguments)),
        "NPUVET_ARGUMENTS": ", ".join(arguments),
    }
    return Call("function.c", named, replace(told, constant_inputs=constant))


def _of_source(entry: Entry, source: Ports | None) -> Description:
    if source is None:
        raise NpuvetError(
            f"nothing tells the types and shapes of the tensors of {entry.name}. "
            f"Give --reference {CNetwork.sources}."
        )
    for edge in (*source.inputs, *source.outputs):
        if edge.shape is None or edge.dtype is None:
            raise MismatchError(f"the source does not fix the type and shape of {edge.name}.")
    return Description(
        inputs=[replace(edge, free={}) for edge in source.inputs],
        outputs=[replace(edge, free={}) for edge in source.outputs],
        is_stateful=source.is_stateful,
        is_from_source=True,
    )


def _prototype(entry: Entry, code: Code) -> Prototype | None:
    home = code.home(entry.symbol)
    if home and home.source:
        return declarations.prototype(home.source.read_text(errors="replace"), entry.symbol)
    declared = (declarations.prototype(text, entry.symbol, ";") for text in code.header_texts())
    return next(filter(None, declared), None)


def _require_weights(entry: Entry, code: Code) -> None:
    """emx-onnx-cgen leaves large weights to a loader. Without it they would all be zero."""
    home = code.home(f"{entry.symbol}_load")
    if home and any(symbol.name.startswith("fopen") for symbol in home.symbols):
        raise NpuvetError(
            f"{entry.symbol}_load reads the weights from a file. "
            "Generate them into the C, with --large-weight-threshold 0."
        )


def _constant_inputs(entry: Entry, prototype: Prototype, told: Description) -> list[Edge]:
    """Raises NpuvetError where the prototype shows that the source is another model."""
    edges, parameters = [*told.inputs, *told.outputs], prototype.parameters
    cure = f"Give --reference {CNetwork.sources}, and generate the C for fixed sizes."
    if len(parameters) != len(edges):
        raise MismatchError(
            f"{entry.symbol} has {len(parameters)} parameters, and the source has "
            f"{len(edges)} inputs and outputs. {cure}"
        )
    for each, edge in zip(parameters, edges, strict=True):
        is_misplaced = each.is_constant and edge in told.outputs
        is_other = each.type not in ("", edge.type) or each.size not in (None, edge.size)
        if each.is_number or is_other or is_misplaced:
            raise MismatchError(
                f"{entry.symbol} takes `{each.text}` where the source has "
                f"{edge.name}, {edge.describe()}. {cure}"
            )
    return [edge for each, edge in zip(parameters, edges, strict=True) if each.is_constant]


def _row(entry: Entry, code: Code, side: str, edges: Sequence[Edge]) -> str:
    """In the order of the struct's fields, if they bear the source's names."""
    struct = f"tvmgen_{entry.name}_{side}"
    texts = (text for text in code.header_texts() if struct in text)
    fields = next(filter(None, (declarations.fields(text, struct) for text in texts)), None)
    names = [re.sub(r"\W", "_", edge.name, flags=re.ASCII) for edge in edges]
    if fields and len(fields) != len(edges):
        raise MismatchError(
            f"{struct} has {len(fields)} fields, and the source {len(edges)} {side}."
        )
    order = map(names.index, fields) if fields and set(fields) == set(names) else range(len(edges))
    macro = "IN" if side == "inputs" else "OUT"
    return f"ROW({', '.join(f'{macro}({n})' for n in order)})"

"""A network in C: what it tells of itself, and the program that was built around it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from npuvet.device.c.bundle import Buffer, Bundle
from npuvet.formats.c import FORMAT
from npuvet.formats.compiled import Compiled
from npuvet.formats.network import Edge


@dataclass(frozen=True, kw_only=True)
class Description:
    inputs: Sequence[Edge]
    outputs: Sequence[Edge]
    constant_inputs: Sequence[Edge] = ()
    """Those that it promises to leave alone."""
    rooms: Mapping[Edge, int] = field(default_factory=dict)
    """The bytes that it wants for a tensor, where that may be more than the tensor holds."""
    arenas: Sequence[int] = ()
    states: Sequence[int] = ()
    """The bytes of each buffer for activations, and of each that lasts from run to run."""
    is_stateful: bool = False
    is_from_source: bool = False
    nodes: int | None = None
    macs: int | None = None
    parameter_bytes: int | None = None
    texts: Mapping[str, str] = field(default_factory=dict)
    """Its name, date and versions."""

    def bundle(self, files: Mapping[str, bytes], label: str) -> Bundle:
        def tensors(edges: Sequence[Edge]) -> list[Buffer]:
            return [
                Buffer(
                    x.name, x.type, x.shape or (), self.rooms.get(x, 0), x in self.constant_inputs
                )
                for x in edges
            ]

        arenas, states = ([Buffer("", "uint8", [n]) for n in x] for x in (self.arenas, self.states))
        return Bundle(files, label, tensors(self.inputs), tensors(self.outputs), arenas, states)


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """What an image takes of a chip, in bytes."""

    machine: str
    flash: int
    flash_limit: int
    static: int
    heap: int | None
    stack: int | None
    """These two are from one run on zeros, and None if it failed."""
    ram_limit: int

    @property
    def ram(self) -> int:
        return self.static + (self.heap or 0) + (self.stack or 0)

    @property
    def ram_parts(self) -> str:
        if self.heap is None:
            return "variables alone, as a run could not be measured"
        return f"{self.static:,} of variables, {self.heap:,} of heap and {self.stack:,} of stack"


class CNetwork(Compiled):
    format = FORMAT
    sources = "the .onnx or .tflite that it was generated from"

    def __init__(
        self,
        description: Description,
        bundle: Bundle,
        *,
        interface: str,
        compiler: str,
        footprint: Footprint | None = None,
    ) -> None:
        self.description, self._bundle, self._footprint = description, bundle, footprint
        self._interface, self._compiler = interface, compiler
        self.inputs, self.outputs = description.inputs, description.outputs
        self.is_stateful, self.is_from_source = description.is_stateful, description.is_from_source
        self.ops = {}
        self.macs, self.parameter_bytes = description.macs, description.parameter_bytes
        self.activation_bytes = sum(description.arenas) if description.arenas else None

    @cached_property
    def content(self) -> bytes:
        return self._bundle.packed()

    def facts(self) -> Mapping[str, Any]:
        facts = {
            **self.description.texts,
            "interface": self._interface,
            "nodes": self.description.nodes,
            "compiler": self._compiler,
        }
        if used := self._footprint:
            facts.update(
                machine=used.machine,
                flash_bytes=used.flash,
                static_ram_bytes=used.static,
                ram_bytes=None if used.heap is None else used.ram,
                peak_stack_bytes=used.stack,
            )
        return facts

    def rows(self) -> Sequence[tuple[str, str]]:
        headings = {"tool_version": "tool", "api_version": "API"}
        rows = [(headings.get(key, key), text) for key, text in self.description.texts.items()]
        if self.description.nodes is not None:
            rows.append(("nodes", f"{self.description.nodes:,}"))
        rows.append(("interface", self._interface))
        if self.is_from_source:
            rows.append(("", "It does not describe its tensors: those above are the source's"))
        rows.append(("compiler", self._compiler))
        if used := self._footprint:
            rows += [
                ("machine", used.machine),
                ("flash", f"{used.flash:,} of {used.flash_limit:,} bytes"),
                ("RAM", f"{used.ram:,} of {used.ram_limit:,} bytes: {used.ram_parts}"),
            ]
        return rows

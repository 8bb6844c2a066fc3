"""The compile stage of the targets for C: it runs the user's generator, and builds the result."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import ClassVar

from npuvet.compilers.c import machines
from npuvet.compilers.c.fitting import TooLargeError
from npuvet.compilers.c.interfaces import MismatchError
from npuvet.compilers.c.opening import open_network
from npuvet.compilers.c.toolchain import Toolchain, ToolError
from npuvet.device import foreign
from npuvet.device.c.target import GENERATOR_OPTIONS
from npuvet.device.compiler import Compiled, Compiler, Processor, Workspace
from npuvet.device.programs import CompileProgram
from npuvet.device.target import RefusedError, UnavailableError
from npuvet.errors import NpuvetError
from npuvet.formats import FORMATS
from npuvet.formats.network import MalformedError
from npuvet.link.device import Connection
from npuvet.link.spec import TargetSpec

_NAMING_FILES = ("-I", "-i", "-L", "-l", "@")  # flags that bring in files which npuvet never sees


class _Generator(Compiler):
    target: ClassVar[str]

    def __init__(self, options: dict[str, str], processor: Processor) -> None:
        example = "compile=tool {model} -o {folder}/model.c"
        self._program = CompileProgram(options, "model|folder", example)
        self._format = FORMATS[options.get("format", "onnx")]
        own = {key: value for key, value in options.items() if key not in GENERATOR_OPTIONS}
        self._connection = Connection(TargetSpec(self.target, tuple(own.items())))
        try:
            machine = machines.chosen(own) if self.target == "cortex-m" else None
            self._toolchain = Toolchain.chosen(own, machine)
        except NpuvetError as error:
            raise UnavailableError(str(error).rstrip(".")) from None

    def build(self) -> dict[str, str]:
        toolchain, generator = self._toolchain, self._program.build()
        if not generator or toolchain.link_flags:
            return {}
        if any(flag.startswith(_NAMING_FILES) for flag in toolchain.flags):
            return {}
        flags = hashlib.sha256(repr((toolchain.compiler, toolchain.flags)).encode()).hexdigest()
        return {**generator, "c_compiler": toolchain.version, "c_flags_sha256": flags}

    def compile(self, model: bytes, work: Workspace) -> Compiled:
        try:
            source = self._format.module("reader").read(model, Path())
        except MalformedError as error:
            raise RefusedError(str(error)) from None
        if odd := {edge.type for edge in (*source.inputs, *source.outputs)} & set(foreign.TYPES):
            raise RefusedError(f"npuvet cannot pass {min(odd)} to a network in C")
        (folder := Path(work.path("c"))).mkdir()
        self._program.run(model, work, self._format.name, folder=str(folder))
        if not any(folder.rglob("*.c")):
            raise RuntimeError("the generator wrote no C")
        try:
            return Compiled(open_network(folder, self._connection, source).content)
        except (TooLargeError, MismatchError) as error:
            raise RefusedError(str(error)) from None
        except ToolError as error:
            print(error.said)
            first = next((line for line in error.said.splitlines() if "error" in line), "")
            raise RuntimeError(f"its C does not build: {first.rpartition('error: ')[2]}") from None
        except NpuvetError as error:  # such as no entry of that name, which every case would meet
            raise UnavailableError(str(error).rstrip(".")) from None


COMPILERS = {name: type("Generator", (_Generator,), {"target": name}) for name in ("c", "cortex-m")}

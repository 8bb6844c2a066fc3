"""A vendor's program, run on model and tensor files."""

from __future__ import annotations

import io
import os
import re
import shutil
import tempfile
import zipfile
from typing import Any, Mapping, Sequence

import numpy as np

from .. import foreign, ports, programs
from ..compiler import Compiled, Compiler, Processor, Workspace
from ..programs import FIELD
from ..target import UNKNOWN_PLACEMENT, Placement, RefusedError, Session, Target, UnavailableError

_KNOWN = "model|folder|inputs|outputs|(?:in|out)put[0-9]{1,4}"
_SUFFIXES = {"raw": "bin", "npy": "npy", "nbg": "nb"}
_EXAMPLE = "run=tool {model} --input {inputs} --output {outputs}"
_COMPILED = "model.compiled"


class CommandCompiler(Compiler):
    """All that the program leaves in `{folder}` goes to the device, as an archive."""

    def __init__(self, options: dict[str, str], processor: Processor) -> None:
        example = "compile=tool {model} -o {compiled}"
        self._program = programs.CompileProgram(options, "model|compiled|folder", example)
        self._format = options.get("format", "tflite")
        if "compiled" not in self._program.fields and "{folder}" not in options["run"]:
            raise UnavailableError("compile= writes to {folder}, and run= does not read from it")

    def build(self) -> dict[str, str]:
        return self._program.build()

    def compile(self, model: bytes, work: Workspace) -> Compiled:
        os.mkdir(folder := work.path("compiled"))
        result = os.path.join(folder, _COMPILED)
        format = _SUFFIXES.get(self._format, self._format)
        self._program.run(model, work, format, folder=folder, compiled=result)
        made = [os.path.join(at, name) for at, _, names in os.walk(folder) for name in names]
        if not made or ("compiled" in self._program.fields and not os.path.exists(result)):
            raise RuntimeError("the program wrote no compiled model")
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w", strict_timestamps=False) as archive:
            for path in sorted(made):
                archive.write(path, os.path.relpath(path, folder))
        return Compiled(stream.getvalue())


class Command(Target):
    name = "command"
    summary = "a program that runs a model on tensor files, and perhaps one that compiles it"
    script = "command"
    formats = ("tflite", "onnx", "nbg")
    resizes = False
    needs_ports = True
    compiler = CommandCompiler
    required = ("run",)
    optional = ("format", "files", "refused", "compile", "version")

    def __init__(self, options: dict[str, str]) -> None:
        self.is_compiled = self.compiles(options)
        self.words = programs.words_of(
            options, "run", _KNOWN + "|compiled" * self.is_compiled, _EXAMPLE
        )
        if not {"model", "compiled", "folder"} & set(FIELD.findall(options["run"])):
            raise UnavailableError(f"run= does not pass the model. Write it as {_EXAMPLE}")
        self.files, self.format = options.get("files", "raw"), options.get("format", "tflite")
        if self.files not in ("raw", "npy"):
            raise UnavailableError("it takes files=raw or files=npy")
        self.refused = programs.refusing_status(options)

    @classmethod
    def compiles(cls, options: Mapping[str, str]) -> bool:
        return "compile" in options

    def driver(self) -> dict[str, str]:
        return {"program_sha256": programs.digest(self.words[:1]), **UNKNOWN_PLACEMENT}

    def load(self, model: bytes) -> Session:
        _, outputs, content = ports.parted(model)
        if not outputs:
            raise RefusedError("the model does not tell its outputs")
        if self.files == "raw" and any(not dtype or shape is None for dtype, shape in outputs):
            raise RefusedError("an output's shape or type is open, which only files=npy can tell")
        return _Session(self, content, outputs)


class _Session(Session):
    def __init__(self, command: Command, model: bytes, outputs: Sequence[ports.Port]) -> None:
        self._command, self._outputs = command, outputs
        self._folder = tempfile.mkdtemp()
        if command.is_compiled:
            self._model = os.path.join(self._folder, _COMPILED)
            with zipfile.ZipFile(io.BytesIO(model)) as archive:
                for entry in archive.infolist():  # which may be a program
                    os.chmod(archive.extract(entry, self._folder), entry.external_attr >> 16)
        else:
            self._model = self._path("model", command.format)
            with open(self._model, "wb") as file:
                file.write(model)

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        command = self._command
        sources = [self._path(f"input{n}", command.files) for n in range(len(inputs))]
        results = [self._path(f"output{n}", command.files) for n in range(len(self._outputs))]
        for path, array in zip(sources, map(foreign.bits, inputs)):
            content = io.BytesIO()  # NumPy's own error for a full disk does not say that it is one
            np.save(content, array) if command.files == "npy" else content.write(array.tobytes())
            with open(path, "wb") as file:
                file.write(content.getbuffer())
        for path in filter(os.path.exists, results):  # or the last run's could pass for this one's
            os.remove(path)
        programs.run(self._words(sources, results), command.refused)
        return [self._read(path, port) for path, port in zip(results, self._outputs)]

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, stem: str, kind: str) -> str:
        return os.path.join(self._folder, f"{stem}.{_SUFFIXES.get(kind, kind)}")

    def _words(self, sources: list[str], results: list[str]) -> list[str]:
        """A word with `{inputs}` or `{outputs}` in it is repeated for each file."""
        values = {"model": [self._model], "compiled": [self._model], "folder": [self._folder]}
        for role, paths in (("input", sources), ("output", results)):
            values.update({f"{role}{n}": [path] for n, path in enumerate(paths)})
            values[f"{role}s"] = paths
            fields = FIELD.findall(" ".join(self._command.words))
            named = {field for field in fields if re.fullmatch(f"{role}[0-9]+", field)}
            if named and named != {f"{role}{n}" for n in range(len(paths))}:
                raise RefusedError(f"run= names {len(named)} {role}s, and it has {len(paths)}")
        words = []
        for word in self._command.words:
            count = max((len(values[field]) for field in FIELD.findall(word)), default=1)
            for n in range(count):
                chosen = {field: paths[n % len(paths)] for field, paths in values.items() if paths}
                words.append(FIELD.sub(lambda found, chosen=chosen: chosen[found[1]], word))  # type: ignore[misc]
        return words

    def _read(self, path: str, port: Any) -> Any:
        name, (dtype, shape) = os.path.basename(path), port
        if not os.path.isfile(path):
            raise RuntimeError(f"the program did not write {name}")
        if self._command.files == "npy":
            array = np.load(path)
            if array.dtype.kind not in "biuf":
                raise RuntimeError(f"{name} does not hold numbers")
            return array
        size, wanted = os.path.getsize(path), port.dtype.itemsize * int(np.prod(shape))
        if size != wanted:
            raise RuntimeError(f"{name} has {size:,} bytes, and {dtype}{shape} takes {wanted:,}")
        return np.fromfile(path, port.dtype).reshape(shape)

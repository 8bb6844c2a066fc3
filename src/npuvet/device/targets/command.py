"""A vendor's program, run on model and tensor files."""

from __future__ import annotations

import hashlib
import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from typing import Any, Sequence

import numpy as np

from .. import foreign, wire
from ..target import UNKNOWN_PLACEMENT, Placement, RefusedError, Session, Target, UnavailableError

_FIELD = re.compile(r"\{(\w*)\}")
_KNOWN = re.compile("model|folder|inputs|outputs|(?:in|out)put[0-9]{1,4}")
_SUFFIXES = {"raw": "bin", "npy": "npy", "nbg": "nb"}
_EXAMPLE = "run=tool {model} --input {inputs} --output {outputs}"


class Command(Target):
    name = "command"
    summary = "a program that runs a model on tensor files"
    script = "command"
    formats = ("tflite", "onnx", "nbg")
    resizes = False
    needs_ports = True
    required = ("run",)
    optional = ("format", "files", "refused")

    def __init__(self, options: dict[str, str]) -> None:
        try:
            self.words = shlex.split(options["run"])
        except ValueError as error:
            raise UnavailableError(f"cannot split run= into words: {error}") from None
        fields = _FIELD.findall(options["run"])
        for field in fields:
            if not _KNOWN.fullmatch(field):
                raise UnavailableError(f"run= has no field {{{field}}}. Write it as {_EXAMPLE}")
        if not {"model", "folder"} & set(fields):
            raise UnavailableError(f"run= does not pass the model. Write it as {_EXAMPLE}")
        program = shutil.which(os.path.expanduser(self.words[0]))
        if not program:
            raise UnavailableError(f"there is no program {self.words[0]!r} that can be run")
        self.words[0] = program
        self.files, self.format = options.get("files", "raw"), options.get("format", "tflite")
        if self.files not in ("raw", "npy"):
            raise UnavailableError("it takes files=raw or files=npy")
        refused = options.get("refused")
        if refused is not None and not (refused.isdecimal() and 0 < int(refused) < 256):
            raise UnavailableError("refused= takes an exit status from 1 to 255")
        self.refused = None if refused is None else int(refused)

    def driver(self) -> dict[str, str]:
        with open(self.words[0], "rb") as program:
            digest = hashlib.sha256(program.read()).hexdigest()
        return {"program_sha256": digest, **UNKNOWN_PLACEMENT}

    def load(self, model: bytes) -> Session:
        stream = io.BytesIO(model)
        outputs = wire.decode(stream.readinto)[0]["outputs"]
        if not outputs:
            raise RefusedError("the model does not tell its outputs")
        if self.files == "raw" and any(not dtype or shape is None for dtype, shape in outputs):
            raise RefusedError("an output's shape or type is open, which only files=npy can tell")
        return _Session(self, stream.read(), outputs)


class _Session(Session):
    def __init__(self, command: Command, model: bytes, outputs: Sequence[Any]) -> None:
        self._command, self._outputs = command, outputs
        self._folder = tempfile.mkdtemp()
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
        status = subprocess.run(self._words(sources, results)).returncode
        if status < 0:  # the program's crash is the agent's
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        if status:
            error = RefusedError if status == command.refused else RuntimeError
            raise error(f"{os.path.basename(command.words[0])} exited with status {status}")
        return [self._read(path, *port) for path, port in zip(results, self._outputs)]

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, stem: str, kind: str) -> str:
        return os.path.join(self._folder, f"{stem}.{_SUFFIXES.get(kind, kind)}")

    def _words(self, sources: list[str], results: list[str]) -> list[str]:
        """A word with `{inputs}` or `{outputs}` in it is repeated for each file."""
        values = {"model": [self._model], "folder": [self._folder]}
        for role, paths in (("input", sources), ("output", results)):
            values.update({f"{role}{n}": [path] for n, path in enumerate(paths)})
            values[f"{role}s"] = paths
            fields = _FIELD.findall(" ".join(self._command.words))
            named = {field for field in fields if re.fullmatch(f"{role}[0-9]+", field)}
            if named and named != {f"{role}{n}" for n in range(len(paths))}:
                raise RefusedError(f"run= names {len(named)} {role}s, and it has {len(paths)}")
        words = []
        for word in self._command.words:
            count = max((len(values[field]) for field in _FIELD.findall(word)), default=1)
            for n in range(count):
                chosen = {field: paths[n % len(paths)] for field, paths in values.items() if paths}
                words.append(_FIELD.sub(lambda found, chosen=chosen: chosen[found[1]], word))  # type: ignore[misc]
        return words

    def _read(self, path: str, dtype: str, shape: Sequence[int]) -> Any:
        name = os.path.basename(path)
        if not os.path.isfile(path):
            raise RuntimeError(f"the program did not write {name}")
        if self._command.files == "npy":
            array = np.load(path)
            if array.dtype.kind not in "biuf":
                raise RuntimeError(f"{name} does not hold numbers")
            return array
        own = foreign.dtype(dtype) if dtype in foreign.TYPES else np.dtype(dtype)
        size, wanted = os.path.getsize(path), own.itemsize * int(np.prod(shape))
        if size != wanted:
            raise RuntimeError(f"{name} has {size:,} bytes, and {dtype}{shape} takes {wanted:,}")
        return np.fromfile(path, own).reshape(shape)

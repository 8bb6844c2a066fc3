"""Apache TVM: its ONNX front end, its default pipeline and its virtual machine."""

from __future__ import annotations

import json
import os
import platform
import shutil
import tempfile
import traceback
import warnings
from typing import Any, Mapping, Sequence

import numpy as np

from ..compiler import Compiled, Compiler, Processor, Workspace, failure, fingerprint
from ..target import Placement, RefusedError, Session, Target, UnavailableError, require, threads_of


class TvmCompiler(Compiler):
    def __init__(self, options: dict[str, str], processor: Processor) -> None:
        self._tvm, self._onnx = require("tvm", "tvm"), require("onnx", "tvm")
        self._front_end = require("tvm.relax.frontend.onnx", "tvm")
        is_foreign, triple = (
            processor.machine != platform.machine(),
            f"{processor.machine}-linux-gnu",
        )
        self._linker = options.get("cc", f"{triple}-g++" if is_foreign else "")
        if not any(map(shutil.which, [self._linker] if self._linker else ["g++", "gcc", "cc"])):
            raise UnavailableError(
                f"TVM links with {self._linker or 'g++'}. Install it, or name another with cc="
            )
        usual = {"kind": "llvm", **({"mtriple": triple} if is_foreign else {})}
        if is_foreign and processor.core:
            usual["mcpu"] = processor.core
        try:
            self._target = self._tvm.target.Target(options.get("target", json.dumps(usual)))
        except Exception as error:  # its errors have no common base
            raise UnavailableError(f"TVM does not take this target=: {_gist(error)}") from None

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"tvm": require("tvm", "tvm").__version__}

    def build(self) -> dict[str, str]:
        with open("/proc/self/maps") as lines:  # a build from source keeps them outside the package
            libraries = {line.split(None, 5)[-1].strip() for line in lines if "libtvm" in line}
        return fingerprint(self._tvm, *sorted(libraries))

    def compile(self, model: bytes, work: Workspace) -> Compiled:
        tvm = self._tvm
        work.write("model.onnx", model)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                module = self._front_end.from_onnx(self._onnx.load_from_string(model))
            work.write("model.relax.py", module.script().encode())
            module = tvm.relax.transform.DecomposeOpsForInference()(module)
            program = tvm.compile(module, target=self._target)
            linker = {"cc": self._linker} if self._linker else {}
            program.export_library(work.path("model.so"), **linker)
        except (tvm.error.OpError, NotImplementedError) as error:
            raise RefusedError(_gist(error)) from None
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if "frontend" in last.filename and (last.line or "").startswith(("raise", "assert")):
                raise RefusedError(_gist(error) or str(last.line)) from None  # on purpose, then
            found = failure(f"{type(error).__name__}: {_gist(error)}")
            raise found from (None if isinstance(found, RefusedError) else error)
        return Compiled(work.read("model.so"))


class Tvm(Target):
    name = "tvm"
    summary = "Apache TVM, compiled on the host; target=JSON is TVM's own, and device= runs it"
    formats = ("onnx",)
    compiler = TvmCompiler
    optional = ("target", "cc", "device", "threads")

    def __init__(self, options: dict[str, str]) -> None:
        os.environ["TVM_NUM_THREADS"] = str(threads_of(options))
        self._tvm, name = require("tvm", "tvm"), options.get("device", "cpu")
        try:
            self._device = self._tvm.device(name)
            exists = self._device.exist
        except Exception as error:
            raise UnavailableError(f"TVM has no device {name}: {_gist(error)}") from None
        if not exists:
            raise UnavailableError(f"TVM finds no device {name} here")

    @classmethod
    def is_cpu(cls, options: Mapping[str, str]) -> bool:
        return options.get("device", "cpu") == "cpu"

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"tvm_runtime": require("tvm", "tvm").__version__}

    def load(self, model: bytes) -> Session:
        # Each has a name of its own, or the loader would give an earlier library again.
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(model)
            file.flush()
            library = self._tvm.runtime.load_module(file.name)
        machine = require("tvm.runtime.vm").VirtualMachine(library, self._device)
        return _Session(self._tvm, machine, self._device)


class _Session(Session):
    def __init__(self, tvm: Any, machine: Any, device: Any) -> None:
        self._tvm, self._machine, self._device = tvm, machine, device
        self._main = machine["main"]

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        result = self._main(*(self._tvm.runtime.tensor(x, self._device) for x in inputs))
        return self._arrays(result)

    def _arrays(self, value: Any) -> list[Any]:
        """What depends on sizes alone comes as a shape or as a plain number."""
        if isinstance(value, self._tvm.runtime.Tensor):
            return [value.numpy()]
        if isinstance(value, require("tvm_ffi").Shape):
            return [np.array(list(value), np.int64)]
        if isinstance(value, (int, float)):
            return [np.array(value, np.float32 if isinstance(value, float) else None)]
        return [array for each in value for array in self._arrays(each)]

    def close(self) -> None:
        self._machine = self._main = None


def _gist(error: Exception) -> str:
    return next(filter(str.strip, str(error).splitlines()), "").strip()

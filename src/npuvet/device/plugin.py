"""Makes a target of a user's Python file, which needs nothing of npuvet."""

from __future__ import annotations

import contextlib
import hashlib
import linecache
import subprocess
import sys
import traceback
from types import ModuleType
from typing import Any, ClassVar, Iterable, Iterator, Mapping, Sequence

import numpy as np

from . import foreign
from .compiler import Compiled, Compiler, CrashedError, Processor, Workspace
from .profile import Kernel, Profile
from .target import UNKNOWN_PLACEMENT, Placement, RefusedError, Session, Target, UnavailableError

_MODULE = "npuvet_plugin"


class PluggedCompiler(Compiler):
    module: ClassVar[Any]

    def __init__(self, options: dict[str, str], processor: Processor) -> None:
        self._options = options

    def build(self) -> dict[str, str]:
        with _starting(self.module.compile.__code__.co_filename):
            told: Any = getattr(self.module, "compiler_versions", dict)()
            return {str(key): str(value) for key, value in told.items()}

    def compile(self, model: bytes, work: Workspace) -> Compiled:
        try:
            made = self.module.compile(model, {"folder": work.folder, **self._options})
        except NotImplementedError as error:
            raise RefusedError(str(error) or "it is not implemented") from None
        except subprocess.CalledProcessError as error:
            for said in filter(None, (error.stdout, error.stderr)):
                print(said.decode(errors="replace") if isinstance(said, bytes) else said)
            program = str(error.cmd if isinstance(error.cmd, str) else error.cmd[0])
            if error.returncode < 0:
                raise CrashedError.of(program, error.returncode) from None
            raise RuntimeError(f"{program} exited with status {error.returncode}") from None
        except RuntimeError:
            traceback.print_exc()
            raise
        if not isinstance(made, (bytes, bytearray, memoryview)):
            raise UnavailableError(f"compile must return bytes, not {type(made).__name__}")
        return Compiled(bytes(made))


class Plugged(Target):
    """The host's subclass has what it read in the file, and the agent's has the module."""

    script = "plugin"
    optional = None
    module: ClassVar[Any]
    digest: ClassVar[str]

    def __init__(self, options: dict[str, str]) -> None:
        self._options = options
        with _starting(self.name):
            getattr(self.module, "start", dict)(dict(options))

    @classmethod
    def fixes_sizes(cls, options: Mapping[str, str]) -> bool:
        return cls.compiles(options) and not cls.free_axes

    @classmethod
    def versions(cls) -> dict[str, str]:
        with _starting(cls.name):
            return {str(k): str(v) for k, v in getattr(cls.module, "versions", dict)().items()}

    def driver(self) -> dict[str, str]:
        model = getattr(self.module, "Model", None)
        placement = {} if hasattr(model, "placement") else UNKNOWN_PLACEMENT
        return {"plugin_sha256": self.digest, **placement}

    def load(self, model: bytes) -> Session:
        with _calling():
            return _Session(self.module.Model(model, dict(self._options)))

    def load_file(self, path: str) -> Session:
        with _calling():
            return _Session(self.module.Model(path, dict(self._options)))


def loaded(name: str, source: str) -> type[Target]:
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)  # for tracebacks
    with _starting(name):
        exec(compile(source, name, "exec", dont_inherit=True), module.__dict__)
    only_compiles = hasattr(module, "compile") and not hasattr(module, "Model")
    if not only_compiles and not hasattr(getattr(module, "Model", None), "run"):
        raise UnavailableError("it needs a class Model, with a method run(self, inputs)")
    digest = hashlib.sha256(source.encode()).hexdigest()
    compiler = type("PluginCompiler", (PluggedCompiler,), {"module": module})
    known = {"name": name, "module": module, "digest": digest, "compiler": compiler}
    return type("Plugin", (Plugged,), {**known, "threads": getattr(module, "THREADS", False)})


class _Session(Session):
    def __init__(self, model: Any) -> None:
        self._model = model

    def placement(self) -> Placement:
        if not hasattr(self._model, "placement"):
            return Placement(["the model"], [])
        with _calling():
            on_device, fallen_back = self._model.placement()
            return Placement(list(map(str, on_device)), list(map(str, fallen_back)))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with _calling():
            # Both ways they are copied: a runtime may work in place, or keep its buffers.
            outputs = self._model.run([array.copy() for array in inputs])
            if not isinstance(outputs, (list, tuple)):
                raise TypeError(f"run must return a list of arrays, not {type(outputs).__name__}")
            arrays = [np.array(output, order="C") for output in outputs]
            if not all(foreign.holds_numbers(array.dtype) for array in arrays):
                raise TypeError("run must return arrays of numbers")
            return arrays

    def counters(self) -> dict[str, float]:
        with _calling():
            return {str(k): float(v) for k, v in getattr(self._model, "counters", dict)().items()}

    def profile(self, inputs: Sequence[Any], turns: Iterable[object]) -> Profile:
        runs = []
        for _ in turns if hasattr(self._model, "profile") else ():
            self.run(inputs)
            with _calling():
                runs.append(list(map(_kernel, self._model.profile())))
        return Profile(runs)

    def close(self) -> None:
        model, self._model = self._model, None
        if hasattr(model, "close"):
            model.close()


def _kernel(told: Any) -> Kernel:
    if not isinstance(told, Mapping) or "ms" not in told:
        raise TypeError("profile must return a list of dicts, each with a time under 'ms'")
    ops = [*told.get("ops", ()), *(told[key] for key in ("index", "name") if key in told)]
    return Kernel(
        name=str(told.get("name", "")),
        kind=str(told.get("op", "")),
        ms=float(told["ms"]),
        indices=[int(op) for op in ops if not isinstance(op, str)],
        names=[op for op in ops if isinstance(op, str)],
        is_complete=True,
        is_on_cpu=bool(told.get("on_cpu")),
        is_transfer=bool(told.get("transfer")),
    )


@contextlib.contextmanager
def _starting(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == name]
        place = f"line {lines[-1]}: " if lines else ""
        raise UnavailableError(f"{place}{type(error).__name__}: {error}") from None


@contextlib.contextmanager
def _calling() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise RefusedError(str(error) or "it is not implemented") from None
    except Exception:
        traceback.print_exc()  # into the case's log
        raise

"""LiteRT's interpreter: its own kernels, XNNPACK, and external delegates."""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import math
import os
from typing import Any, ClassVar, Iterable, NamedTuple, Sequence

import numpy as np

from ..profile import Profile
from ..target import (
    Placement,
    RefusedError,
    Session,
    Target,
    UnavailableError,
    poison,
    require,
    threads_of,
)

_PACKAGES = ("ai_edge_litert", "tflite_runtime")

# A run pushes the caller's code out of the processor's caches. So up to this many bytes, an output
# is poisoned most quickly by the very code that then sets the inputs.
_SMALL = 1 << 17


def _package() -> str:
    for package in _PACKAGES:
        if importlib.util.find_spec(package):
            return package
    raise UnavailableError(
        "this Python has no LiteRT. Install ai-edge-litert or tflite-runtime in it"
    )


def _runtime() -> Any:
    return require(f"{_package()}.interpreter")


class _LiteRT(Target):
    script = "litert"
    formats = ("tflite",)
    threads = takes_files = True
    optional: ClassVar[tuple[str, ...] | None] = ("threads",)

    resolver: ClassVar[str]
    delegated: ClassVar[bool]  # whether the device is a delegate, and the CPU's kernels a fallback
    kernel_mode: ClassVar[str] = ""  # the same kernels in the C interface, if that has them

    def __init__(self, options: dict[str, str]) -> None:
        self._runtime = _runtime()
        self._threads = threads_of(options)

    @classmethod
    def versions(cls) -> dict[str, str]:
        _runtime()
        return {_package(): str(require(_package()).__version__)}

    def load_file(self, path: str) -> Session:
        return self.load(path)

    def load(self, model: bytes | str) -> Session:
        try:
            interpreter = self._interpreter(model, self.resolver, self._delegates())
        except (RuntimeError, ValueError) as error:
            if not self.delegated:
                raise RefusedError(str(error)) from None
            # If the plain kernels take the model, then the device claimed it and failed.
            try:
                self._interpreter(model, OptimizedKernels.resolver, [])
            except (RuntimeError, ValueError) as refusal:
                raise RefusedError(str(refusal)) from None
            raise
        try:
            session = _Session(interpreter, self.delegated)
        except ValueError:  # it hands bfloat16 over only as a type that ml_dtypes has made known
            if not importlib.util.find_spec("ml_dtypes"):
                raise RefusedError("LiteRT's Python needs ml_dtypes for such a tensor") from None
            require("ml_dtypes")
            session = _Session(interpreter, self.delegated)
        if self.is_profiling and self.kernel_mode:
            from . import litert_profiler  # which most agents need not spend time on

            if litert_profiler.is_at_hand(package := require(_package())):
                how = self.kernel_mode, self._threads
                session.profiler = litert_profiler.Profiler(package, model, *how)
        return session

    def _delegates(self) -> list[Any]:
        return []

    def _interpreter(self, model: bytes | str, resolver: str, delegates: list[Any]) -> Any:
        interpreter = self._runtime.Interpreter(
            **{"model_path" if isinstance(model, str) else "model_content": model},
            experimental_delegates=delegates,
            num_threads=self._threads,
            experimental_op_resolver_type=self._runtime.OpResolverType[resolver],
        )
        interpreter.allocate_tensors()
        return interpreter


class Xnnpack(_LiteRT):
    name = "xnnpack"
    on_cpu = True
    summary = "the XNNPACK delegate that LiteRT embeds"
    resolver, kernel_mode = "BUILTIN", "xnnpack"
    delegated = True


class ReferenceKernels(_LiteRT):
    name = "litert-ref"
    on_cpu = True
    summary = "LiteRT's reference kernels"
    resolver, kernel_mode = "BUILTIN_REF", "reference"
    delegated = False


class OptimizedKernels(_LiteRT):
    name = "litert-cpu"
    on_cpu = True
    summary = "LiteRT's optimized CPU kernels"
    resolver, kernel_mode = "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "builtin"
    delegated = False


class Delegate(_LiteRT):
    name = "delegate"
    summary = "an external delegate; other keys go to it"
    required = ("path",)
    optional = None
    # With the default resolver XNNPACK would take the leftovers, and look like the delegate.
    resolver = OptimizedKernels.resolver
    delegated = True

    def __init__(self, options: dict[str, str]) -> None:
        super().__init__({})
        self._options = dict(options)
        path = os.path.expanduser(self._options.pop("path"))
        # The loader searches its own folders for a bare name, but not the current one.
        self._path = os.path.abspath(path) if os.path.exists(path) else path
        try:
            library = ctypes.CDLL(self._path)
        except OSError as error:
            raise UnavailableError(
                f"{error}. Give path= the delegate's library as it is on the machine that runs it"
            ) from None
        for symbol in ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate"):
            if not hasattr(library, symbol):
                raise UnavailableError(f"{path} is not a LiteRT delegate: it has no {symbol}")
        try:
            self._delegates()
        except ValueError as error:
            reason = str(error).partition("\n")[2].strip() or "it gave no reason"
            raise UnavailableError(
                f"{path} made no delegate: {reason}. Check its options and the device"
            ) from None

    def driver(self) -> dict[str, str]:
        if not os.path.isfile(self._path):  # found by the loader
            return {}
        with open(self._path, "rb") as library:
            return {"delegate_sha256": hashlib.sha256(library.read()).hexdigest()}

    def _delegates(self) -> list[Any]:
        # One for each model: many delegates keep the state of the graph that they were given.
        return [self._runtime.load_delegate(self._path, self._options)]


class _Session(Session):
    _has_run = False
    profiler: Any = None

    def __init__(self, interpreter: Any, delegated: bool) -> None:
        self._interpreter = interpreter
        self._delegated = delegated
        details = interpreter.get_input_details()
        self._inputs = [detail["index"] for detail in details]
        self._shapes = [tuple(detail["shape"].tolist()) for detail in details]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]
        self._nodes, self._run = _nodes(interpreter), 0
        # An output that no input's values reach is written only once, if at all.
        live = set(self._inputs)
        for node in self._nodes:
            if node.name not in ("SHAPE", "RANK", "DELEGATE") and not live.isdisjoint(node.inputs):
                live.update(node.outputs)
        rewritten = [x for x in interpreter.get_output_details() if x["index"] in live]
        small = [x for x in rewritten if _is_small(x)]
        self._fills = [[(x["index"], _fill(x, run)) for x in small] for run in (0, 1)]
        self._unfilled = [x["index"] for x in rewritten if not _is_small(x)]

    def placement(self) -> Placement:
        # The model's own nodes stay listed, followed by one DELEGATE node for each partition.
        nodes = [node for node in self._nodes if node.name != "DELEGATE"]
        partitions = [node for node in self._nodes if node.name == "DELEGATE"]
        taken = _taken(nodes, partitions) if self._delegated else {node.number for node in nodes}
        return Placement(
            [node.name for node in nodes if node.number in taken],
            [node.name for node in nodes if node.number not in taken],
        )

    def reset(self) -> bool:
        # That call leaves out resource variables.
        if any(node.name in ("VAR_HANDLE", "WHILE", "IF") for node in self._nodes):
            return False
        self._interpreter.reset_all_variables()
        return True

    def poison(self, run: int) -> bool:
        self._run = run
        for index, fill in self._fills[run % 2]:
            try:
                self._interpreter.set_tensor(index, fill)
            except ValueError:  # it has another shape by now
                _poison(self._interpreter, index, run)
        for index in self._unfilled:
            _poison(self._interpreter, index, run)
        return True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        interpreter = self._interpreter
        try:
            for index, array in zip(self._inputs, inputs):
                interpreter.set_tensor(index, array)
        except ValueError:
            if [array.shape for array in inputs] == self._shapes:
                raise
            self._resize([array.shape for array in inputs])
            return self.run(inputs)
        interpreter.invoke()
        self._has_run = True
        outputs = []
        for index in self._outputs:
            outputs.append(interpreter.get_tensor(index))
        return outputs

    def profile(self, inputs: Sequence[Any], turns: Iterable[object]) -> Profile:
        if not self.profiler:
            return Profile()
        nodes = [node for node in self._nodes if node.name != "DELEGATE"]
        parts = (_taken(nodes, [node]) for node in self._nodes if node.name == "DELEGATE")
        delegated = [(number, nodes[number].name) for part in parts for number in sorted(part)]
        found: Profile = self.profiler.profile(inputs, turns, delegated)
        return found

    def _resize(self, shapes: list[tuple[int, ...]]) -> None:
        for index, before, shape in zip(self._inputs, self._shapes, shapes):
            if shape != before:  # on aarch64, LiteRT crashes when it is told to resize a scalar
                self._interpreter.resize_tensor_input(index, shape)
        try:
            self._interpreter.allocate_tensors()
        except RuntimeError as error:
            if not self._has_run:
                raise
            # Many delegates keep to one shape, and say so here.
            raise RefusedError(f"it takes no second shape: {error}") from None
        self._shapes = shapes
        self.poison(self._run)

    def close(self) -> None:
        self._interpreter = None


class _Node(NamedTuple):
    number: int
    name: str
    inputs: list[int]
    outputs: list[int]


def _nodes(interpreter: Any) -> list[_Node]:
    """What `_get_ops_details` tells, without its look at every tensor."""
    core = interpreter._interpreter
    return [
        _Node(at, core.NodeName(at), core.NodeInputs(at).tolist(), core.NodeOutputs(at).tolist())
        for at in range(core.NumNodes())
    ]


def _taken(nodes: list[_Node], partitions: list[_Node]) -> set[int]:
    """The nodes that lie between each partition's inputs and its outputs."""
    producers = {tensor: node for node in nodes for tensor in node.outputs}
    taken = set()
    for partition in partitions:
        seen = set(partition.inputs)
        pending = list(partition.outputs)
        while pending:
            tensor = pending.pop()
            if tensor not in seen and tensor in producers:
                seen.add(tensor)
                taken.add(producers[tensor].number)
                pending += producers[tensor].inputs
    return taken


def _is_small(detail: dict[str, Any]) -> bool:
    dtype = np.dtype(detail["dtype"])
    return dtype.kind in "biuf" and math.prod(detail["shape"].tolist()) * dtype.itemsize <= _SMALL


def _fill(detail: dict[str, Any], run: int) -> Any:
    dtype = np.dtype(detail["dtype"])
    return np.full(detail["shape"], poison(dtype, run), dtype)


def _poison(interpreter: Any, index: int, run: int) -> None:
    try:
        output = interpreter.tensor(index)()
    except ValueError:  # an output whose size is found while running has no memory yet
        return
    if isinstance(output, np.ndarray):  # a scalar comes as a copy
        output[...] = poison(output.dtype, run)

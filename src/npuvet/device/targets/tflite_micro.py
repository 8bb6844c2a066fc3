"""TFLite Micro's kernels, built for the host."""

from __future__ import annotations

from typing import Any, Sequence

from ..target import Placement, RefusedError, Session, Target, UnavailableError, require

_RUNTIME = "tflite_micro.python.tflite_micro.runtime"


class TFLiteMicro(Target):
    name = "tflite-micro"
    on_cpu = True
    summary = "TFLite Micro; arena is its memory in megabytes"
    script = "tflite_micro"
    formats = ("tflite",)
    optional = ("arena",)
    resizes = False

    def __init__(self, options: dict[str, str]) -> None:
        self._runtime = require(_RUNTIME, "tflite-micro")
        arena = options.get("arena", "64")
        if not arena.isdecimal() or not 1 <= int(arena) <= 2047:
            raise UnavailableError(f"arena={arena} is not a whole number from 1 to 2047")
        self._arena = int(arena) << 20

    @classmethod
    def versions(cls) -> dict[str, str]:
        require(_RUNTIME, "tflite-micro")
        return {"tflite_micro": require("tflite_micro").__version__}

    def load(self, model: bytes) -> Session:
        try:
            interpreter = self._runtime.Interpreter.from_bytes(model, arena_size=self._arena)
        except RuntimeError as error:
            cure = "If its tensors did not fit, raise arena="
            raise RefusedError(f"{str(error).rstrip('.')}. {cure}") from None
        graph = self._runtime.schema_fb.Model.GetRootAsModel(model, 0).Subgraphs(0)
        return _Session(interpreter, graph.OutputsLength())


class _Session(Session):
    def __init__(self, interpreter: Any, outputs: int) -> None:
        self._interpreter, self._outputs = interpreter, outputs
        self._has_run = False

    def placement(self) -> Placement:
        return Placement(["the model"], [])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        for index, array in enumerate(inputs):
            if array.dtype.name == "uint16":
                raise RefusedError("TFLite Micro's Python interface takes no uint16")
            self._interpreter.set_input(array, index)
        try:
            self._interpreter.invoke()
        except RuntimeError as error:
            if self._has_run:
                raise
            # Most kernels look at their tensors' types only when they are invoked.
            raise RefusedError(str(error)) from None
        self._has_run = True
        return [self._interpreter.get_output(index).copy() for index in range(self._outputs)]

    def close(self) -> None:
        self._interpreter = None

"""AMD's DPUs, through the `xir` and `vart` modules that a board's Vitis AI runtime has."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from typing import Any, Sequence

import numpy as np

from ..target import (
    Cause,
    Placement,
    RefusedError,
    Session,
    Target,
    UnavailableError,
    poison,
    require,
)

# With any of these VART reports success for a run that was not the model's on our inputs.
_SHAMS = {
    "DEBUG_DPU_RUNNER_DRY_RUN": "skips the DPU",
    "XLNX_XRT_CU_DRY_RUN": "skips the DPU",
    "XLNX_SHORT_CIRCUIT_DPU_CODE": "skips the model's instructions",
    "XLNX_ENABLE_UPLOAD": "replaces the inputs with files",
}
_ON_A_BOARD = "Both come with the Vitis AI runtime, so use a board's own Python, with --python"
_NO_DEVICE = re.compile(
    r"factory_methods(\(\))?\.empty\(\)|no device is available|No device can use"
    r"|no core id is available|open\(.*\.xclbin\) failed"
)


def _modules() -> tuple[Any, Any]:
    try:
        xir = require("xir")
        if not hasattr(xir, "Graph"):
            raise UnavailableError("this xir is not AMD's. The one on PyPI is unrelated: remove it")
        vart = require("vart")
        if not hasattr(vart, "Runner"):
            raise UnavailableError("this vart is not AMD's: remove it")
    except UnavailableError as error:
        raise UnavailableError(f"{error}. It needs xir and vart. {_ON_A_BOARD}") from None
    return xir, vart


def _is_set(variable: str, default: str = "0") -> bool:
    return not re.fullmatch(r"\s*0*\s*", os.environ.get(variable, default))


class Vart(Target):
    name = "vart"
    summary = "AMD's DPUs, through the Vitis AI runtime"
    formats = ("xmodel",)
    resizes = False
    batches = threads = True
    optional = ("subgraph",)

    def __init__(self, options: dict[str, str]) -> None:
        for variable, effect in _SHAMS.items():
            if _is_set(variable):
                raise UnavailableError(f"with {variable} set, VART {effect}. Unset it")
        self._xir, self._vart = _modules()
        self._wanted = options.get("subgraph")
        self._lock = threading.Lock()
        self._model, self._graph = b"", None

    @classmethod
    def versions(cls) -> dict[str, str]:
        """The modules tell no version, but the names of their libraries do."""
        _modules()
        with open("/proc/self/maps", errors="replace") as maps:
            found = dict(re.findall(r"/lib(xir|vart)(?:-runner)?\.so\.([\d.]+)", maps.read()))
        return {name: found.get(name, "unknown") for name in ("xir", "vart")}

    def driver(self) -> dict[str, str]:
        """Without that check the DPU still runs, and its answers are judged as ever."""
        return {} if _is_set("XLNX_ENABLE_FINGERPRINT_CHECK", "1") else {"fingerprint_check": "off"}

    @classmethod
    def cause(cls, log: str) -> Cause | None:
        if re.search(r"\b(dpu|cu) timeout!", log):
            return Cause("the DPU did not finish in VART's time (XLNX_DPU_TIMEOUT, in ms)")
        if "run dpu failed" in log:
            return Cause("the kernel's driver failed a run, most often by a timeout. See dmesg")
        if "fingerprint check failure" in log:
            both = re.search(r"model_fingerprint (0x\w+).*?dpu_fingerprint (0x\w+)", log)
            told = f": the model has {both[1]} and the DPU has {both[2]}" if both else ""
            return Cause(
                f"the model was compiled for a DPU with another fingerprint{told}. "
                "Compile it for this one, which `xdputil query` describes",
                is_refusal=True,
            )
        if _NO_DEVICE.search(log):
            return Cause(
                "VART finds no DPU. Load a design that has one, as with `xmutil loadapp`, "
                "and see that /etc/vart.conf names its .xclbin",
                is_refusal=True,
            )
        if "cannot open library" in log:
            return Cause("VART cannot load its runner. Install it again", is_refusal=True)
        unread = re.search(r"\[FATAL\]\[(XIR_\w+)\]", log)
        if unread:
            return Cause(
                f"XIR cannot read the model ({unread[1]}). "
                "Compile it with the release of Vitis AI that the board has",
                is_refusal=True,
            )
        fatal = re.search(r"^F\d{4,8} [^\]\n]*\] *(.+)", log, re.MULTILINE)
        return Cause(f"VART said {fatal[1].strip()[:300]!r}") if fatal else None

    def load(self, model: bytes) -> Session:
        with self._lock:
            # The runners of one graph share one copy of its weights in the DPU's scarce memory.
            if self._graph is None or model != self._model:
                self._model, self._graph = model, self._deserialized(model)
            subgraph = _chosen(self._graph, self._wanted)
            return _Runner(self._graph, subgraph, self._vart.Runner.create_runner(subgraph, "run"))

    def _deserialized(self, model: bytes) -> Any:
        """From a file with no name, which cannot outlive an abort."""
        with tempfile.TemporaryFile() as file:
            file.write(model)
            file.flush()
            return self._xir.Graph.deserialize(f"/proc/self/fd/{file.fileno()}")


def _chosen(graph: Any, wanted: str | None) -> Any:
    """By name, or by its index among the DPU subgraphs. The host resolves any other way."""
    dpus = [
        child
        for child in graph.get_root_subgraph().toposort_child_subgraph()
        if child.has_attr("device") and child.get_attr("device") == "DPU"
    ]
    choices = {str(index): subgraph for index, subgraph in enumerate(dpus)}
    choices.update((subgraph.get_name(), subgraph) for subgraph in dpus)
    if wanted is None and len(dpus) == 1:
        return dpus[0]
    if wanted not in choices:
        names = ", ".join(subgraph.get_name() for subgraph in dpus) or "none"
        raise RefusedError(f"give subgraph= one of the model's DPU subgraphs, which are: {names}")
    return choices[wanted]


class _Runner(Session):
    def __init__(self, graph: Any, subgraph: Any, runner: Any) -> None:
        self._name = subgraph.get_name()
        inputs, outputs = runner.get_input_tensors(), runner.get_output_tensors()
        for tensor in (*inputs, *outputs):
            if str(tensor.dtype).lower() not in ("xint8", "int8"):
                raise RefusedError(f"{tensor.name} is {tensor.dtype}, and npuvet runs only xint8")
        self._shapes = [tuple(tensor.dims) for tensor in inputs]
        shapes = [tuple(tensor.dims) for tensor in outputs]
        batches = {shape[0] for shape in (*self._shapes, *shapes)}
        if len(batches) != 1:
            raise RefusedError("the runner's tensors do not agree on a batch")
        (self.batch,) = batches
        int8 = np.dtype(np.int8)
        self._fills = [[np.full(x, poison(int8, run), int8) for x in shapes] for run in (0, 1)]
        self._blanks = self._fills[0]
        # A runner points into its graph, so it must go first.
        self._runner, self._graph = runner, graph

    def placement(self) -> Placement:
        return Placement([f"the subgraph {self._name}"], [])

    def poison(self, run: int) -> bool:
        """This reaches the host's arrays, and not the DPU's own buffer that VART copies to them.

        So a write that the DPU skips shows only if the run before had another answer.
        """
        self._blanks = self._fills[run % 2]
        return False

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        # VART checks no shape or stride, and aborts on most types.
        if [x.shape for x in inputs] != self._shapes or any(x.dtype != np.int8 for x in inputs):
            given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs)
            taken = ", ".join(f"int8{list(shape)}" for shape in self._shapes)
            raise RefusedError(f"the runner takes {taken}, and was given {given}")
        arrays = [x if x.flags.carray else np.array(x, order="C") for x in inputs]
        outputs = [blank.copy() for blank in self._blanks]
        job = self._runner.execute_async(arrays, outputs)
        ended = self._runner.wait(job)  # even after a failure, since it frees the job's buffers
        if job[1] or ended:
            raise RuntimeError(f"VART's job had status {job[1]} at its start, {ended} at its end")
        return outputs

    def close(self) -> None:
        self._runner = None
        self._graph = None

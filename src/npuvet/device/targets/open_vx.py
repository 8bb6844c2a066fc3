"""Network Binary Graphs on a VeriSilicon NPU, or on its simulator, through libOpenVX."""

from __future__ import annotations

import contextlib
import ctypes
import os
import time
from ctypes import c_float, c_int8, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any, Sequence

import numpy as np

from ..nbg import chips, library
from ..nbg.graph import BinaryGraph, Port, Scheme, parse
from ..nbg.library import CallError, Library
from ..nbg.tables import DamagedError
from ..target import Placement, RefusedError, Session, Target, UnavailableError, poison

# OpenVX's code for each type.
_TYPES = {
    "char": 1,
    "int8": 2,
    "uint8": 3,
    "int16": 4,
    "uint16": 5,
    "int32": 6,
    "uint32": 7,
    "int64": 8,
    "uint64": 9,
    "float32": 0xA,
    "float64": 0xB,
    "float16": 0xF,
    "bfloat16": 0x81A,
}
_HELD_AS = {"char": "int8", "bfloat16": "uint16"}
_READ, _WRITE, _HOST_MEMORY = 0x11001, 0x11002, 0xE001


class _Affine(ctypes.Structure):
    _fields_ = (("scale", c_float), ("zero_point", c_int32))


class _Quantization(ctypes.Union):
    # Its other members hold pointers, and drivers differ in how many. All take a longer record.
    _fields_ = (("position", c_int8), ("affine", _Affine), ("others", c_void_p * 6))


class _TensorRecord(ctypes.Structure):
    _fields_ = (
        *(("rank", c_uint32), ("dims", ctypes.POINTER(c_uint32))),
        *(("type", c_int32), ("scheme", c_int32), ("quantization", _Quantization)),
    )


class OpenVX(Target):
    name = "openvx"
    summary = "VeriSilicon's .nb graphs, on a board's libOpenVX or on the vendor's simulator"
    formats = ("nbg",)
    optional = ("library", "simulator", "chip")
    resizes = False

    def __init__(self, options: dict[str, str]) -> None:
        self._library = library.find()
        if self._library.is_simulator and options.get("simulator") == "no":
            raise UnavailableError(f"{self._library.name} is a simulator, and simulator=no is set")
        self._handles = contextlib.ExitStack()
        try:
            self._context = self._library.make(self._handles, "Context", "vxCreateContext")
        except CallError as error:
            raise UnavailableError(
                f"{error}. See that the driver is loaded, and that this user may open /dev/galcore"
            ) from None
        self._chip = self._library.chip(self._context)

    def __del__(self) -> None:
        if hasattr(self, "_handles"):
            self._handles.close()

    @classmethod
    def versions(cls) -> dict[str, str]:
        found = library.find()
        return {"simulator" if found.is_simulator else "library": found.name}

    def driver(self) -> dict[str, str]:
        facts = {} if self._chip is None else {"chip": chips.described(self._chip)}
        if self._library.is_simulator:
            facts["simulator"] = os.environ.get("VSIMULATOR_CONFIG") or "its default chip"
        return facts

    def load(self, model: bytes) -> Session:
        # The library takes the bytes with no length, and trusts every offset in them.
        try:
            graph = parse(model)
        except DamagedError as error:
            raise RefusedError(str(error)) from None
        for port in (*graph.inputs, *graph.outputs):
            if port.object != "tensor" or port.type not in _TYPES:
                kind = f"{port.object} of {port.type}"
                raise RefusedError(f"npuvet cannot make {port.name!r}, which is a {kind}")
        if self._chip not in (None, graph.chip):
            raise RefusedError(self._other_chip(graph.chip))
        return _Session(self._library, self._context, graph, model)

    def _other_chip(self, wanted: int) -> str:
        assert self._chip is not None
        cure = "Compile the model for this one"
        if self._library.is_simulator:
            cure = "Unset VSIMULATOR_CONFIG, or set it to the simulator's name for that chip"
        return (
            f"the graph is for chip {chips.described(wanted)}, and this is "
            f"{'a simulated ' * self._library.is_simulator}{chips.described(self._chip)}. {cure}"
        )


class _Tensor:
    def __init__(self, vx: Library, owner: contextlib.ExitStack, context: Any, port: Port) -> None:
        self._vx, self._name, self.shape = vx, port.name, port.dims[::-1]
        self.dtype = np.dtype(_HELD_AS.get(port.type, port.type))
        rank = len(port.dims)
        record = _TensorRecord(rank, (c_uint32 * rank)(*port.dims), _TYPES[port.type])
        record.scheme = port.scheme.value
        if port.scheme is Scheme.DYNAMIC_FIXED_POINT:
            record.quantization.position = port.position
        elif port.scheme is Scheme.AFFINE:
            record.quantization.affine = _Affine(port.scale, port.zero_point)
        described = ctypes.byref(record), ctypes.sizeof(record)
        self.handle = vx.make(owner, "Tensor", "vxCreateTensor2", context, *described)
        sizes, strides = c_size_t * rank, np.cumprod((self.dtype.itemsize, *port.dims[:-1]))
        self._patch = rank, sizes(), sizes(*port.dims), sizes(*strides.tolist())

    def write(self, array: Any) -> None:
        if (array.dtype, array.shape) != (self.dtype, self.shape):
            raise RefusedError(
                f"{self._name} takes {self.dtype}{list(self.shape)}, "
                f"and not {array.dtype}{list(array.shape)}"
            )
        self._copy(np.ascontiguousarray(array), _WRITE)

    def read(self) -> Any:
        return self._copy(np.zeros(self.shape, self.dtype), _READ)

    def _copy(self, array: Any, usage: int) -> Any:
        memory = array.ctypes.data, usage, _HOST_MEMORY
        self._vx.call("vxCopyTensorPatch", self.handle, *self._patch, *memory)
        return array


class _Session(Session):
    def __init__(self, vx: Library, context: Any, graph: BinaryGraph, model: bytes) -> None:
        self._vx, self._engines, self._seconds = vx, graph.engines, 0.0
        # The library keeps the pointer, and patches addresses into what it points to.
        self._model = ctypes.create_string_buffer(model)
        with contextlib.ExitStack() as owner:
            imported = "vxImportKernelFromURL", context, b"vx_vivante_pointer", self._model
            try:
                kernel = vx.make(owner, "Kernel", *imported)
            except CallError as error:
                raise RefusedError(
                    f"{error}. The driver may be older than the graph's format, 0x{graph.version:X}"
                    f", or for another chip than {chips.described(graph.chip)}"
                ) from None
            self._inputs = [_Tensor(vx, owner, context, port) for port in graph.inputs]
            self._outputs = [_Tensor(vx, owner, context, port) for port in graph.outputs]
            self._graph = vx.make(owner, "Graph", "vxCreateGraph", context)
            node = vx.make(owner, "Node", "vxCreateGenericNode", self._graph, kernel)
            for number, tensor in enumerate((*self._inputs, *self._outputs)):
                vx.call("vxSetParameterByIndex", node, number, tensor.handle)
            vx.call("vxVerifyGraph", self._graph)
            self._handles = owner.pop_all()

    def placement(self) -> Placement:
        return Placement([name for name, n in self._engines.items() for _ in range(n)], [])

    def poison(self, run: int) -> bool:
        for tensor in self._outputs:
            tensor.write(np.full(tensor.shape, poison(tensor.dtype, run), tensor.dtype))
        return True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self._inputs):
            raise RefusedError(f"the graph takes {len(self._inputs)} inputs, not {len(inputs)}")
        for tensor, array in zip(self._inputs, inputs):
            tensor.write(array)
        started = time.perf_counter()
        self._vx.call("vxProcessGraph", self._graph)
        self._seconds = time.perf_counter() - started
        return [tensor.read() for tensor in self._outputs]

    def counters(self) -> dict[str, float]:
        return {"device_ms": self._seconds * 1000}

    def close(self) -> None:
        self._handles.close()

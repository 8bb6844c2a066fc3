"""LiteRT's profiler, which only its C interface has, and only for its kernels on the CPU."""

from __future__ import annotations

import ctypes
import os
import re
from typing import Any, Iterable, Sequence

import numpy as np

from ..profile import Kernel, Profile
from .litert_gpu import without_signatures

# That interface changes from one release to the next.
_KNOWN_RELEASES = ("2.4.",)
_CPU, _WRITING = 1, 1  # LiteRtHwAccelerators, and LiteRtTensorBufferLockMode
_OWN_OP, _DELEGATES_OP = 1 << 1, 1 << 3  # LiteRtProfilerEventType
_TYPE_BYTES = 512  # more than a LiteRtRankedTensorType takes
_HEAVY_OP = re.compile("CONV|FULLY_CONNECTED|BATCH_MATMUL")
_HEAVY_KERNEL = re.compile("Convolution|Deconvolution|Fully Connected|Batch Matrix")
_SYNONYMS = {"SIGMOID": "LOGISTIC", "CONVERT": "QUANTIZE", "CONSTANTPAD": "PAD"}
_KEEP = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)

Pointer = ctypes.c_void_p
Size = ctypes.c_size_t


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("start_us", ctypes.c_uint64),
        ("us", ctypes.c_uint64),
        ("memory", Size * 6),
        ("index", ctypes.c_uint64),
        ("subgraph", ctypes.c_uint64),
        ("source", ctypes.c_int),
    )


def is_at_hand(package: Any) -> bool:
    return package.__version__.startswith(_KNOWN_RELEASES) and os.path.exists(_library(package))


def _library(package: Any) -> str:
    return os.path.join(os.path.dirname(package.__file__), "libLiteRt.so")


class Profiler:
    """It loads the model anew. What it holds lasts as long as the process."""

    def __init__(self, package: Any, model: bytes | str, mode: str, threads: int) -> None:
        self._library, self._delegates = ctypes.CDLL(_library(package)), mode == "xnnpack"
        self._environment = environment = self._made("CreateEnvironment", 0, None)
        if isinstance(model, str):
            loaded = self._made("CreateModelFromFile", environment, os.fsencode(model))
        else:
            self._content = content = without_signatures(model)
            loaded = self._made("CreateModelFromBuffer", environment, content, Size(len(content)))
        options = self._made("CreateOptions")
        self._call("SetOptionsHardwareAccelerators", options, _CPU)
        self._settings = {
            b"runtime_options_string": b"enable_profiling = true\n",
            b"cpu_options": f'kernel_mode = "{mode}"\nnum_threads = {threads}\n'.encode(),
        }
        for each in self._settings.items():
            self._call("AddOpaqueOptions", options, self._made("CreateOpaqueOptions", *each, _KEEP))
        self._compiled = self._made("CreateCompiledModel", environment, loaded, options)
        signature = self._made("GetModelSignature", loaded, Size(0))
        self._inputs, self._outputs = (self._buffers(signature, x) for x in ("Input", "Output"))

    def profile(
        self, inputs: Sequence[Any], turns: Iterable[object], delegated: Sequence[tuple[int, str]]
    ) -> Profile:
        """`delegated` has the index and kind of XNNPACK's ops, in the order of its partitions."""
        for buffer, array in zip(self._inputs, map(np.ascontiguousarray, inputs)):
            size, memory = Size(), Pointer()
            self._call("GetTensorBufferPackedSize", Pointer(buffer), ctypes.byref(size))
            if size.value != array.nbytes:  # it would have to be resized
                return Profile()
            self._call("LockTensorBuffer", Pointer(buffer), ctypes.byref(memory), _WRITING)
            ctypes.memmove(memory, array.ctypes.data, array.nbytes)
            self._call("UnlockTensorBuffer", Pointer(buffer))
        profiler, runs = self._made("CompiledModelGetProfiler", self._compiled), []
        buffers = (Size(len(self._inputs)), self._inputs, Size(len(self._outputs)), self._outputs)
        for _ in turns:
            self._call("ResetProfiler", profiler)
            self._call("StartProfiler", profiler)
            self._call("RunCompiledModel", self._compiled, Size(0), *buffers)
            self._call("GetNumProfilerEvents", profiler, ctypes.byref(count := ctypes.c_int()))
            self._call("GetProfilerEvents", profiler, count, events := (_Event * count.value)())
            runs.append(_kernels(events, delegated, self._delegates))
        return Profile(runs)

    def _buffers(self, signature: Pointer, side: str) -> Any:
        self._call(f"GetNumSignature{side}s", signature, ctypes.byref(count := Size()))
        buffers = (Pointer * count.value)()
        for place in range(count.value):
            tensor = self._made(f"GetSignature{side}TensorByIndex", signature, Size(place))
            self._call(
                "GetRankedTensorType", tensor, kind := ctypes.create_string_buffer(_TYPE_BYTES)
            )
            needs = self._made(
                f"GetCompiledModel{side}BufferRequirements", self._compiled, Size(0), Size(place)
            )
            buffers[place] = self._made(
                "CreateManagedTensorBufferFromRequirements", self._environment, kind, needs
            )
        return buffers

    def _made(self, function: str, *arguments: Any) -> Pointer:
        self._call(function, *arguments, ctypes.byref(made := Pointer()))
        return made

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"LiteRt{function}")(*arguments):
            raise RuntimeError(f"LiteRt{function} gave status {status}")


def _kernels(
    events: Iterable[_Event], delegated: Sequence[tuple[int, str]], falls_back: bool
) -> list[Kernel]:
    """XNNPACK numbers its kernels itself, and keeps the ops' order. So the nth that multiplies is
    the nth such op, and any other is the next op of its kind before that. None if they differ."""
    kernels, left = [], list(delegated)
    for event in events:
        name, ms = (event.tag or b"").decode(errors="replace"), event.us / 1000
        if event.type == _OWN_OP and not event.subgraph:
            kernels.append(
                Kernel(name, name, ms, [event.index], is_complete=True, is_on_cpu=falls_back)
            )
        elif event.type == _DELEGATES_OP:
            heavy = next((n for n, x in enumerate(left) if _HEAVY_OP.search(x[1])), len(left))
            if not _HEAVY_KERNEL.match(name):
                place = next((n for n in range(heavy) if _is_kind(name, left[n][1])), None)
            elif (place := heavy) == len(left):
                return []
            if place is not None:
                indices, left = [left[place][0]], left[place + 1 :]
            else:  # a fused activation, or the quantizing of the next op's input
                is_ahead = name.startswith("Convert") or not kernels
                indices = (
                    [x[0] for x in left[heavy:][:1]] if is_ahead else list(kernels[-1].indices)
                )
            kernels.append(Kernel(name, name.partition(" (")[0], ms, indices, is_complete=True))
    return [] if any(_HEAVY_OP.search(kind) for _, kind in left) else kernels


def _is_kind(kernel: str, op: str) -> bool:
    """As "Static Reshape (NC)" is RESHAPE, and "Multiply (ND)" is MUL."""
    own = re.sub(r"Static|\(.*| ", "", kernel).upper()
    own, op = _SYNONYMS.get(own, own), re.sub("_|2D|^DE(?=QUANT)|^STRIDED", "", op)
    return own.startswith(op) or op.startswith(own) or (own == "CLAMP" and op.startswith("RELU"))

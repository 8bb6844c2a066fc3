"""One OpenCL device: its choice, its queue and the kernels that it has built."""

from __future__ import annotations

import functools
import os
import re
import warnings
from typing import Any, Sequence

from ..extras import how_to_add
from ..target import UnavailableError, require
from . import signature
from .plan import MistakeError, Stage

OCLGRIND = "Oclgrind"

_PROGRAMS_KEPT = 64
_LOG_LINES = 40
_NO_DRIVER = (
    "there is no OpenCL device. Install your device's driver, or PoCL, which runs on the CPU. "
    + how_to_add("pocl")
)


def library() -> Any:
    # A program from pyopencl's cache is a binary, of which some drivers cannot tell the signature.
    os.environ["PYOPENCL_NO_CACHE"] = "1"
    return require("pyopencl", "opencl")


def devices(cl: Any) -> list[list[Any]]:
    """Those of each platform that has any. Raises UnavailableError if none has."""

    def asked(question: Any) -> list[Any]:
        try:
            return list(question())
        except cl.Error:  # which is how both calls say that there are none
            return []

    found = list(filter(None, (asked(each.get_devices) for each in asked(cl.get_platforms))))
    if not found:
        raise UnavailableError(_NO_DRIVER)
    return found


def choose(cl: Any, platform: str, device: str) -> Any:
    """Each is a number from 0 or a part of a name, and a device may also be a kind.

    Among several, an accelerator comes before a CPU, and Oclgrind comes last.
    """
    kinds = {name: getattr(cl.device_type, name.upper()) for name in ("cpu", "gpu", "accelerator")}

    def is_it(wanted: str, number: int, name: str) -> bool:
        return wanted == str(number) if wanted.isdigit() else wanted.lower() in name.lower()

    listed, found = [], []
    for p, each in enumerate(devices(cl)):
        for d, one in enumerate(each):
            owner = f"{one.platform.name}, {one.platform.version}"
            listed.append(f"\n  platform={p},device={d}: {one.name.strip()} ({owner})")
            kind = kinds.get(device.lower())
            if is_it(platform, p, owner) and (
                one.type & kind if kind else is_it(device, d, one.name)
            ):
                found.append(one)
    if not found:
        raise UnavailableError(f"no OpenCL device fits the options. There are:{''.join(listed)}")
    return min(found, key=lambda x: (x.platform.name == OCLGRIND, bool(x.type & kinds["cpu"])))


class Driver:
    def __init__(self, cl: Any, device: Any) -> None:
        self.cl, self.device, self.context = cl, device, cl.Context([device])
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, properties=timed)
        self.has_half = "cl_khr_fp16" in device.extensions.split()
        self.needs_guards = True
        self._program = functools.lru_cache(_PROGRAMS_KEPT)(self._build)
        self._kernel = functools.lru_cache(_PROGRAMS_KEPT)(self._find)

    def kernel(self, source: str, stage: Stage) -> tuple[Any, Sequence[signature.Parameter]]:
        """Raises MistakeError, after printing the compiler's log if it has one."""
        return self._kernel(source, stage.options, stage.name, stage.key)

    def _find(
        self, source: str, options: str, name: str, key: str
    ) -> tuple[Any, Sequence[signature.Parameter]]:
        program = self._program(source, options)
        names = program.kernel_names.split(";")
        if name not in names:
            there = ", ".join(filter(None, names)) or "none"
            raise MistakeError(f"{key}.name: the source has no kernel {name}. It has {there}")
        kernel = self.cl.Kernel(program, name)
        return kernel, signature.parameters(self.cl, kernel)

    def _build(self, source: str, options: str) -> Any:
        program = self.cl.Program(self.context, source)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return program.build(["-cl-kernel-arg-info", options])
        except self.cl.Error as error:
            lines = [line for line in str(error).splitlines() if line.strip()]
        # The compiler's own lines stand between two of pyopencl's.
        start = next((n + 1 for n, x in enumerate(lines) if x.startswith("Build on")), 0)
        log = [x for x in lines[start:] if not x.startswith(("(options:", "(source saved"))]
        print("\n".join((log or lines[:1])[:_LOG_LINES]))
        lacks_half = not self.has_half and re.search(r"error.*(half|fp16)", "\n".join(log))
        raise MistakeError(
            f"the source does not build{f' with {options}' * bool(options)}"
            + ". This device has no cl_khr_fp16" * bool(lacks_half)
        )

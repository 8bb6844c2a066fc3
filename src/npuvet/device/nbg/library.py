"""Loads VeriSilicon's libOpenVX, of a board or of the simulator, and declares its functions."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from ctypes import c_char_p, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any

from ..target import UnavailableError

# The host names the library so, since a runtime is looked for before it has any options.
PATH_VARIABLE = "NPUVET_AGENT_OPENVX"
GET_SIMULATOR = "fetch VeriSilicon's acuitylite wheel, and run `npuvet simulator WHEEL`"

SYSTEM_NAMES = ("libOpenVX.so", "libOpenVX.so.1")
_HANDLE, _STATUS = c_void_p, c_int32
_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # the result, and then the arguments
    "vxCreateContext": (_HANDLE,),
    "vxCreateGraph": (_HANDLE, _HANDLE),
    "vxImportKernelFromURL": (_HANDLE, _HANDLE, c_char_p, c_void_p),
    "vxCreateGenericNode": (_HANDLE, _HANDLE, _HANDLE),
    "vxCreateTensor2": (_HANDLE, _HANDLE, c_void_p, c_size_t),
    "vxGetStatus": (_STATUS, _HANDLE),
    "vxSetParameterByIndex": (_STATUS, _HANDLE, c_uint32, _HANDLE),
    "vxVerifyGraph": (_STATUS, _HANDLE),
    "vxProcessGraph": (_STATUS, _HANDLE),
    "vxCopyTensorPatch": (_STATUS, _HANDLE, c_size_t, *[c_void_p] * 4, c_int32, c_int32),
    **{
        f"vxRelease{kind}": (_STATUS, c_void_p)
        for kind in ("Context", "Graph", "Kernel", "Node", "Tensor")
    },
}
_STATUSES = {
    -1: "failure",
    -2: "not implemented",
    -3: "not supported",
    -7: "no resources",
    -8: "no memory",
    -10: "invalid parameters",
    -12: "invalid reference",
    -14: "invalid format",
    -15: "invalid dimension",
    -17: "invalid type",
    -18: "invalid graph",
    -22: "graph abandoned",
}


class CallError(Exception):
    """A function gave a status other than success."""

    def __init__(self, function: str, status: int) -> None:
        meaning = f" ({_STATUSES[status]})" if status in _STATUSES else ""
        super().__init__(f"{function} gave status {status}{meaning}")


class Library:
    def __init__(self, loaded: ctypes.CDLL, name: str) -> None:
        self._loaded, self.name = loaded, name
        # A symbol is also looked for in the libraries that this one needs.
        self.is_simulator = hasattr(loaded, "CreateEmulator")
        for function, (result, *arguments) in _FUNCTIONS.items():
            if not hasattr(loaded, function):
                raise UnavailableError(f"{name} has no {function}, and so is not VeriSilicon's")
            declared = getattr(loaded, function)
            declared.restype, declared.argtypes = result, arguments

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._loaded, function)(*arguments):
            raise CallError(function, status)

    def make(self, owner: contextlib.ExitStack, kind: str, function: str, *arguments: Any) -> Any:
        """A handle, which `owner` releases. A failed one is not null, and is not the caller's."""
        handle = c_void_p(getattr(self._loaded, function)(*arguments))
        if status := self._loaded.vxGetStatus(handle) if handle else -1:
            raise CallError(function, status)
        owner.callback(self._release, kind, handle)
        return handle

    def _release(self, kind: str, handle: c_void_p) -> None:
        """A kernel that is only released stays in its context. Removing one releases it too."""
        can_remove = kind == "Kernel" and hasattr(self._loaded, "vxRemoveKernel")
        if not can_remove or self._loaded.vxRemoveKernel(handle):
            getattr(self._loaded, f"vxRelease{kind}")(ctypes.byref(handle))

    def chip(self, context: Any) -> int | None:
        """Unless the driver is too old to tell. It takes only its own size of the record."""
        for size in (16, 20) if hasattr(self._loaded, "vxQueryHardwareCaps") else ():
            words = (c_uint32 * 16)()
            if not self._loaded.vxQueryHardwareCaps(context, words, c_size_t(size)):
                return int(words[1]) or None
        return None


@functools.lru_cache(maxsize=None)
def find() -> Library:
    """Raises UnavailableError."""
    path = os.environ.get(PATH_VARIABLE)
    for name in [path] if path else SYSTEM_NAMES:
        try:
            return Library(ctypes.CDLL(name), name)
        except OSError as error:
            if path or not str(error).startswith(f"{name}: cannot open shared object file"):
                raise UnavailableError(f"{name} does not load ({error})") from None
    raise UnavailableError(
        "there is no libOpenVX.so. On a board, give its path as openvx:library=PATH. "
        f"For the simulator, on x86-64 Linux, {GET_SIMULATOR}"
    )

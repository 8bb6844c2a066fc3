"""The forms in which a Python caller may give models, inputs and targets.

What is in memory goes into files that last as long as the call, so all other code knows one form.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeVar, runtime_checkable

import numpy as np

from npuvet.arguments import checked_arguments
from npuvet.device import foreign
from npuvet.errors import ArgumentError, NpuvetError
from npuvet.files import StrPath, write_whole
from npuvet.formats import reading
from npuvet.formats.network import MalformedError
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.source_file import Reference


@runtime_checkable
class Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...


@runtime_checkable
class ArrayLike(Protocol):
    def __array__(self) -> Any: ...


Model = StrPath | bytes | bytearray | Serializable
Models = Model | Sequence[Model]
# A file or folder; an array; or the arrays of one run, by name or in order.
Values = StrPath | ArrayLike | Mapping[str, ArrayLike] | Sequence[ArrayLike]
AnyInputs = Inputs | Values | Sequence[Values]
AnyReference = Reference | Model
Target = StrPath | Callable[..., Any]

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


class _Call(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.prefix, self._names = "", set[str]()

    def new_path(self, stem: str, suffix: str) -> Path:
        if not self.prefix:
            self.prefix = self.enter_context(tempfile.TemporaryDirectory(prefix="npuvet-")) + os.sep
        number = len(self._names) + 1 if stem + suffix in self._names else ""
        self._names.add(name := f"{stem}{number}{suffix}")
        return Path(self.prefix, name)


_CALL = contextvars.ContextVar[_Call]("call")


def public(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Checks the arguments of a job, and keeps what the functions below make until it returns."""

    @functools.wraps(function)
    def called(*given: Parameters.args, **named: Parameters.kwargs) -> Returned:
        bound = checked_arguments(function, function.__name__, given, named)
        with _Call() as call:
            call.callback(_CALL.reset, _CALL.set(call))
            try:
                return function(*bound.args, **bound.kwargs)
            except NpuvetError as error:
                error.args = tuple(shown(x) if isinstance(x, str) else x for x in error.args)
                raise

    return called


def shown(text: StrPath) -> str:
    """Without the folder of the files that stand for what was in memory."""
    return os.fspath(text).replace(_CALL.get().prefix, "")


def model(given: Model) -> StrPath:
    if isinstance(given, str | os.PathLike):
        return given
    path = _CALL.get().new_path("model", ".bytes")
    write_whole(
        path, given.SerializeToString() if isinstance(given, Serializable) else bytes(given)
    )
    try:
        suffix = reading.format_of(path).suffixes[0]
    except MalformedError as error:
        raise NpuvetError(f"cannot read the model that was given in memory: {error}.") from None
    return path.rename(path.with_suffix(suffix))


def listed(given: Any) -> list[Any]:
    """A single one needs no list."""
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def models(given: Models) -> list[StrPath]:
    return list(map(model, listed(given)))


def reference(given: AnyReference | None) -> Reference | None:
    return given if given is None or isinstance(given, Reference) else Reference(model(given))


def inputs(given: AnyInputs | None) -> Inputs:
    if not isinstance(given, Inputs):
        return Inputs(files=files(given, "input"))
    if given.arrays is None:
        return given
    return replace(given, files=[*given.files, *files(given.arrays, "input")], arrays=None)


def files(given: Values | Sequence[Values] | None, role: str) -> list[StrPath]:
    """A list of arrays is as a list of files is: they go to the model's inputs in turn."""
    from npuvet.formats import tensor_files  # which is slow to import, for `inspect`

    paths: list[StrPath] = []
    for each in listed(given):
        if isinstance(each, str | os.PathLike):
            paths.append(each)
            continue
        if isinstance(each, list | tuple):
            each = {f"arr_{number}": array for number, array in enumerate(each)}
        arrays = each if isinstance(each, Mapping) else {"": each}
        arrays = {name: np.asarray(array) for name, array in arrays.items()}
        if any(array.dtype.kind in "OSUc" for array in arrays.values()):
            raise ArgumentError(f"{role}s take arrays of real numbers.")
        paths.append(path := _CALL.get().new_path(role, ".npy" if "" in arrays else ".npz"))
        if "" in arrays:
            np.save(path, foreign.bits(arrays[""]))
        else:
            tensor_files.write_archive(path, arrays)
    return paths


def target(given: Target | None, *, lasts: bool = False) -> str | None:
    """One in the caller's own process is served until the call returns, unless it `lasts`."""
    if given is None or isinstance(given, str | os.PathLike):
        return None if given is None else os.fspath(given)
    from npuvet.link import in_process  # which most calls need not spend time on

    served = in_process.Served(given)
    if not lasts:
        _CALL.get().callback(served.close)
    return served.name

"""Finds which of the user's files go to which of a model's inputs, or outputs."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.files import StrPath, readable
from npuvet.formats import tensor_files
from npuvet.formats.network import Edge, MalformedError, unique_names
from npuvet.reference.inputs.options import Inputs, listed, place_of
from npuvet.tensor import Array


@dataclass(frozen=True)
class Source:
    """The values for one tensor: a file, or an array that has been read from an archive."""

    path: Path
    array: Array | None = None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        with readable(path):
            yield
    except MalformedError as error:
        raise NpuvetError(f"cannot use {path}: {error}.") from None


def rows(
    words: Sequence[StrPath], edges: Sequence[Edge], role: str
) -> Iterator[tuple[str, Sequence[Source]]]:
    """Sets of one source for each edge, each with a name. `role` is `input` or `output`."""
    named = [_named(os.fspath(word), edges, role) for word in words]
    if any(place is not None for place, _ in named):
        yield from _zipped(named, edges, role)
        return
    yield from _in_order([path for _, path in named], edges, role)


def absolute(word: StrPath) -> str:
    """A file, or `NAME=FILE`, as it is found from any folder."""
    name, equals, rest = os.fspath(word).partition("=")
    if not equals or os.path.exists(word):
        return os.path.abspath(word)
    return f"{name}={Path(rest).expanduser().absolute()}"


def anchored(inputs: Inputs) -> Inputs:
    """The same for all of their files."""
    truth, labels = (x and os.path.abspath(x) for x in (inputs.truth, inputs.labels))
    return replace(inputs, files=list(map(absolute, inputs.files)), truth=truth, labels=labels)


def _named(word: str, edges: Sequence[Edge], role: str) -> tuple[int | None, Path]:
    name, equals, rest = word.partition("=")
    if not equals or os.path.exists(word):
        return None, Path(word)
    if (place := place_of(name, edges, role)) is None:
        raise NpuvetError(f"the model has no {role} {name!r}. It has {listed(edges)}.")
    return place, Path(rest).expanduser()


def _zipped(
    named: Sequence[tuple[int | None, Path]], edges: Sequence[Edge], role: str
) -> Iterator[tuple[str, Sequence[Source]]]:
    """An edge with a single file has it in every set."""
    columns = [
        list(_in_order([path for at, path in named if at == place], [edge], role))
        for place, edge in enumerate(edges)
    ]
    if not all(columns) or any(place is None for place, _ in named):
        raise NpuvetError(
            f"name every {role} or none, as NAME=FILE. The model has {listed(edges)}."
        )
    longest = max(columns, key=len)
    if any(len(column) not in (1, len(longest)) for column in columns):
        counts = ", ".join(f"{len(c)} for {x.name}" for c, x in zip(columns, edges, strict=True))
        raise NpuvetError(f"the numbers of files differ: {counts}.")
    for number, (name, _) in enumerate(longest):
        yield name, [column[number % len(column)][1][0] for column in columns]


def _in_order(
    paths: Sequence[Path], edges: Sequence[Edge], role: str
) -> Iterator[tuple[str, Sequence[Source]]]:
    """Single files go to the edges in turn. An archive or a test-data folder serves them all."""
    pending: list[Source] = []
    for path in paths:
        with reading(path):
            if path.is_dir():
                yield from _folder(path, edges, role)
                continue
            if path.stat().st_size > tensor_files.MOST_FILE_BYTES or not path.is_file():
                raise MalformedError("it is not a regular file of up to 2 GiB")
            if path.suffix.lower() == ".npz":
                yield path.stem, _archive(path, edges, role)
                continue
        pending.append(Source(path))
        if len(pending) == len(edges):
            yield pending[0].path.stem, pending
            pending = []
    if pending:
        raise NpuvetError(
            f"the model has {len(edges)} {role}s, and {len(pending)} files are left over for them. "
            f"Give a file for each, or one .npz. It has {listed(edges)}."
        )


def subfolders(path: Path) -> list[Path]:
    """Those from which a folder's inputs are taken, if it has no files of its own."""
    files, folders = _listed(path)
    return [] if files else folders


def _listed(path: Path) -> tuple[list[Path], list[Path]]:
    with readable(path):
        entries = sorted((x for x in path.iterdir() if x.name[0] != "."), key=tensor_files.natural)
        files = [x for x in entries if x.suffix.lower() in tensor_files.SUFFIXES and x.is_file()]
        return files, [x for x in entries if x.is_dir() and not x.is_symlink()]


def _folder(path: Path, edges: Sequence[Edge], role: str) -> Iterator[tuple[str, Sequence[Source]]]:
    files, folders = _listed(path)
    if test_data := [x for x in files if re.fullmatch(rf"{role}_[0-9]+\.pb", x.name.lower())]:
        yield from ((path.name, row) for _, row in _in_order(test_data, edges, role))
    elif len(edges) > 1 and {x.stem for x in files} >= set(names := unique_names(edges, role)):
        yield path.name, [Source(next(x for x in files if x.stem == name)) for name in names]
    elif files:
        if len(edges) > 1 and any(x.suffix.lower() != ".npz" for x in files):
            raise MalformedError(
                f"its files are not named for the model's {role}s, {listed(edges)}. "
                "Give a folder for each as NAME=FOLDER"
            )
        yield from _in_order(files, edges, role)
    elif folders:
        yield from _in_order(folders, edges, role)
    else:
        raise MalformedError(f"it holds no file that ends in {', '.join(tensor_files.SUFFIXES)}")


def _archive(path: Path, edges: Sequence[Edge], role: str) -> list[Source]:
    """By name, or else in the order of `numpy.savez`'s unnamed arrays."""
    arrays = tensor_files.read_archive(path)
    unnamed = [f"arr_{number}" for number in range(len(edges))]
    for names in (unique_names(edges, role), unnamed, list(arrays) * (len(arrays) == 1)):
        if len(names) == len(edges) and set(names) <= set(arrays):
            return [Source(path, arrays[name]) for name in names]
    raise MalformedError(
        f"it holds {', '.join(list(arrays)[:20]) or 'nothing'}, and the model's {role}s are "
        f"{listed(edges)}"
    )

"""The right class of each input, from a file or from the folder in which it lies."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from npuvet.errors import NpuvetError
from npuvet.formats import tensor_files
from npuvet.reference.inputs import sources
from npuvet.reference.inputs.loading import Loaded
from npuvet.reference.inputs.options import Inputs
from npuvet.reports.scores import Labels, bare
from npuvet.reports.text import read_lines

_NAMED = (re.compile(r"(.+?)\s*[,;\t]\s*(.+)"), re.compile(r"(.+?\.\w+|\S+)\s+(.+)"))


class Truth:
    def __init__(self, inputs: Inputs, classes: int) -> None:
        """For a model that scores so many classes."""
        self._classes, self._file = classes, Path(inputs.truth) if inputs.truth else None
        self._is_whole = inputs.count is None
        labels = Labels.read(Path(inputs.labels)) if inputs.labels else None
        if labels:
            labels.require_fit([classes])
        self._numbers: dict[str, list[int]] = defaultdict(list)
        for number, name in labels.names.items() if labels else ():
            self._numbers[_plain(name)].append(number)
        self._in_order: list[int] = []
        self._by_name: dict[str, list[tuple[PurePosixPath, int]]] = defaultdict(list)
        self._by_folder: dict[Path, int] = {}
        self.source = ""
        """Where the classes come from, in words. Empty if nothing tells them."""
        self.doubt = ""
        """Why folders that might be classes are not taken as those."""
        if self._file:
            self._read(self._file)
        elif classes:
            self._find_folders(inputs, is_asked=bool(labels))

    def of(self, number: int, given: Loaded) -> int | None:
        """Of the input that is so many from the first. Raises NpuvetError."""
        if self._by_folder:
            if given.name == given.path.parent.name and not given.path.stem.startswith(given.name):
                return None  # the folder is one input, of several files
            return next(
                (self._by_folder[x] for x in given.path.parents if x in self._by_folder), None
            )
        if not self._file:
            return None
        if number < len(self._in_order):
            return self._in_order[number]
        named = self._by_name.get(given.name.lower(), [])
        folders = Path(os.path.abspath(given.path)).parent.parts
        if len(named) > 1:
            named = [x for x in named if folders[len(folders) - len(x[0].parts) :] == x[0].parts]
        if len(found := {own for _, own in named}) != 1:
            many = "more than one class" if found else "no class"
            raise NpuvetError(f"{self._file} has {many} for input {number + 1:,}, {given.name}.")
        return found.pop()

    def require_count(self, count: int) -> None:
        """Classes that go by their order would be of other inputs."""
        if self._is_whole and len(self._in_order) > count:
            raise NpuvetError(
                f"{self._file} has {len(self._in_order):,} classes, and there are {count:,} inputs."
            )

    def _read(self, path: Path) -> None:
        self.source = str(path)
        if path.suffix.lower() == ".npy":
            with sources.reading(path):
                values = tensor_files.copied(tensor_files.read_array(path))
            is_one_hot = values.ndim == 2 and values.shape[1] == self._classes > 1
            values = values.argmax(1) if is_one_hot else values.ravel()
            lines = [(n, f"{x:.9g}") for n, x in enumerate(values.tolist(), 1)]
        else:
            lines = [(n, line) for n, line in read_lines(path) if line.strip(",;\t ")]
        # A first line that gives no class is a heading, if it has no digit.
        if len(lines) > 1 and not re.search("[0-9]", first := lines[0][1]):
            lines = lines[self._class(first) is None and not self._named(first) :]
        if not lines:
            raise NpuvetError(f"{path} holds no classes.")
        is_in_order = self._class(lines[0][1]) is not None
        for number, line in lines:
            if is_in_order and (found := self._class(line)) is not None:
                self._in_order.append(found)
            elif not is_in_order and (named := self._named(line)):
                file = PurePosixPath(named[0].replace("\\", "/"))
                stem = file.stem if file.suffix.lower() in tensor_files.SUFFIXES else file.name
                self._by_name[stem.lower()].append((file.parent, named[1]))
            else:
                raise NpuvetError(
                    f"{path}, line {number}: {line[:80]!r} gives no class. Each line has one, or "
                    f"each has a file's name and one: a number below {self._classes:,}, or a name "
                    "that stands once in --labels."
                )

    def _named(self, line: str) -> tuple[str, int] | None:
        for found in filter(None, (pattern.fullmatch(line) for pattern in _NAMED)):
            if (number := self._class(found[2])) is not None:
                return bare(found[1]), number
        return None

    def _class(self, word: str) -> int | None:
        word = bare(word)
        if len(numbers := self._numbers.get(_plain(word), [])) == 1:
            return numbers[0]
        is_number = re.fullmatch("[0-9]{1,9}", word) and int(word) < self._classes
        return int(word) if is_number else None

    def _find_folders(self, inputs: Inputs, *, is_asked: bool) -> None:
        roots = [Path(word) for word in inputs.files if os.path.isdir(word)]
        folders = [x for root in roots for x in sources.subfolders(root)]
        names = sorted({x.name for x in folders})
        if len(names) < 2 - is_asked or all(x.startswith("test_data_set") for x in names):
            return
        numbers = {name: self._class(name) for name in names}
        self.source = "the folders' names"
        if unknown := [name for name, number in numbers.items() if number is None]:
            if is_asked or len(names) != self._classes:
                self.source = ""
                self.doubt = (
                    f"the folder {unknown[0]!r} names no class, by its number or as --labels has "
                    f"it, and there are {len(names):,} folders for {self._classes:,} classes"
                )
                return
            numbers = {name: number for number, name in enumerate(names)}
            self.source = "the folders, in the order of their names"
        self._by_folder = {x: own for x in folders if (own := numbers[x.name]) is not None}


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ")

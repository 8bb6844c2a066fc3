"""A culprit: the part of a model that is wrong, as a model with its inputs and right outputs."""

from __future__ import annotations

import functools
import json
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.files import content_of, drafted
from npuvet.formats import CUTTABLE, content, tensor_files
from npuvet.formats.content import Content
from npuvet.formats.format import Format
from npuvet.formats.network import Edge, unique_names
from npuvet.formats.steps import Part
from npuvet.judge.verdict import Result
from npuvet.store.folder import culprit_folder
from npuvet.store.records import read_result, result_record
from npuvet.tensor import Array
from npuvet.version import __version__

FORMAT = 1
MANIFEST = "culprit.json"

_MOST_INPUTS = 16

Runs = Sequence[Sequence[Array]]


@dataclass(frozen=True)
class Culprit:
    content: Content
    format: str
    runs: Mapping[str, Sequence[Mapping[str, Array]]]
    """The `inputs`, and the `expected` and `actual` outputs where there are any."""

    @classmethod
    def of(
        cls,
        part: Part,
        format: Format,
        outputs: Sequence[Edge],
        runs: Mapping[str, Runs],
        worst: int = 0,
    ) -> Culprit:
        """Of many inputs it keeps those that lead up to the `worst`."""
        kept = slice(max(worst + 1 - _MOST_INPUTS, 0), max(worst + 1, _MOST_INPUTS))
        named = {}
        for role, every in runs.items():
            is_input = role == "inputs"
            names = unique_names(*((part.inputs, "input") if is_input else (outputs, "output")))
            named[role] = [dict(zip(names, arrays, strict=False)) for arrays in every[kept]]
        return cls(part.content, format.name, named)


# Takes a culprit with its result, and returns that result as it is to be reported.
Keep = Callable[[Result, Culprit], Result]


def keeper(out: Path | None, name: str) -> Keep | None:
    """For the model of this name in a run's folder."""
    return functools.partial(save, culprit_folder(out, name)) if out else None


def kept_in(out: Path | None, names: Iterable[str]) -> dict[str, str]:
    """The folders of those models that have a culprit there."""
    folders = {name: culprit_folder(out, name) for name in names} if out else {}
    return {name: str(folder) for name, folder in folders.items() if folder.is_dir()}


def save(folder: Path, result: Result, culprit: Culprit) -> Result:
    """A full disk must not cost the result, which then says so."""
    manifest = {"format": FORMAT, "case": result.case, "npuvet": __version__}
    manifest |= {"op_index": result.op_index, "result": result_record(result)}
    for role in culprit.runs:  # from before a resume
        shutil.rmtree(folder / role, ignore_errors=True)
    try:
        with drafted(folder) as draft:
            content.write(culprit.content, draft / f"model.{culprit.format}")
            for role, every in culprit.runs.items():
                for number, arrays in enumerate(every, start=1):
                    (draft / role).mkdir(exist_ok=True)
                    tensor_files.write_archive(draft / role / f"{number}.npz", arrays)
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    except NpuvetError as error:
        return replace(result, diagnosis=f"{result.diagnosis}\nno culprit is saved: {error}")
    return result


def load(path: Path) -> tuple[Path, Result]:
    """The model's file and the result, from a culprit's folder or its model."""
    folder = path if path.is_dir() else path.parent
    try:
        manifest = json.loads(content_of(folder / MANIFEST))
        if manifest["format"] > FORMAT:
            raise NpuvetError(f"{folder} is from a newer npuvet. Shrink it with that one.")
        result = read_result(manifest["result"])
        (file,) = filter(Path.exists, (folder / f"model.{each}" for each in CUTTABLE))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise NpuvetError(
            f"{path} is not a culprit. `npuvet check --out DIR` saves those under DIR/culprits."
        ) from None
    return file, result
